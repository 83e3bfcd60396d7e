// From an ONNX file to its quantized one: checks, the method, and what the log says of the result.

#include "quantize/job.h"
#include "quantize/save.h"

enum { LARGEST_ONNXRUNTIME_BLOCK = 256 };

// A model keeps no type such as a map. A plain output can do without, as runtimes infer it.
static brazen_status *check_ports(const brazen_port *ports, size_t count, bool are_inputs) {
    for (size_t index = 0; index < count; index++)
        if (ports[index].type == BRAZEN_UNDEFINED && (are_inputs || ports[index].flags))
            return status_create(
                BRAZEN_UNSUPPORTED,
                "the type of '%s' cannot be written; export the model with tensors at its edges",
                ports[index].name);
    return NULL;
}

static const struct method {
    brazen_status *(*rewrite)(quantize_job *job);
    const char *subject; // what it quantizes; null if nothing
} methods[] = {
    [QUANTIZE_WEIGHT_ONLY] = {quantize_weight_only, "MatMul of a constant float matrix"},
    [QUANTIZE_DYNAMIC] = {quantize_dynamic, "product or Gather of constant floats"},
    [QUANTIZE_STATIC] = {quantize_static, "node of floats among the chosen operators"},
    [QUANTIZE_PREPARE] = {quantize_prepare},
};

static void log_unmatched(quantize_list names, const char *subject, brazen_logger logger) {
    for (size_t index = 0; index < names.count; index++)
        if (!names.words[index].has_matched)
            status_log(logger, BRAZEN_WARNING, "'%s' names no %s; check the name",
                       names.words[index].text, subject);
}

static void log_outcome(const quantize_job *job) {
    const quantize_settings *settings = &job->settings;
    const brazen_logger logger = job->options->logger;
    const char *subject = methods[settings->method].subject;
    if (!subject) return;
    log_unmatched(settings->included, subject, logger);
    log_unmatched(settings->excluded, subject, logger);
    if (settings->form != QUANTIZE_QDQ && settings->block_size > LARGEST_ONNXRUNTIME_BLOCK)
        status_log(logger, BRAZEN_WARNING,
                   "ONNX Runtime 1.24 cannot run blocks of over 256 on a CPU; choose smaller ones "
                   "for it");
    if (job->node_count == 0)
        status_log(logger, BRAZEN_WARNING, "nothing was quantized; only a %s can be", subject);
    else
        status_log(logger, BRAZEN_DETAIL, "nodes quantized: %zu", job->node_count);
}

static brazen_status *quantize(quantize_job *job, const char *target, const char *const *words) {
    model *model = job->survey.model;
    STATUS_TRY(quantize_settings_read(words, &model->arena, &job->settings));
    if (job->samples.read && job->settings.method != QUANTIZE_STATIC)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "only static quantization reads samples; ask for it, or give none");
    STATUS_TRY(check_ports(model->graph.inputs, model->graph.input_count, true));
    STATUS_TRY(check_ports(model->graph.outputs, model->graph.output_count, false));
    STATUS_TRY(quantize_check_target(model, target));
    STATUS_TRY(methods[job->settings.method].rewrite(job));
    quantize_remove_replaced(&job->survey);
    STATUS_TRY(quantize_save(model, target, (quantize_switch)job->settings.external_data));
    log_outcome(job);
    return NULL;
}

brazen_status *brazen_quantize(const char *source, const char *target, const char *const *settings,
                               const brazen_samples *samples, const brazen_options *options,
                               const brazen_progress *progress) {
    if (!source || !target)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a path is null; give the model's and the result's");
    const model_options reading = options_for_model(options_or_defaults(options));
    model *model;
    STATUS_TRY(model_read_file(source, &reading, &model));
    quantize_job job;
    brazen_status *status = quantize_job_begin(model, samples, options, progress, &job);
    if (!status) status = quantize(&job, target, settings);
    model_destroy(model);
    return status;
}
