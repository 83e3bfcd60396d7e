// From an ONNX file to its quantized one, with the external data beside it if need be.

#include "base/os_batch.h"
#include "model/write.h"
#include "quantize/job.h"

enum {
    LEAST_EXTERNAL_BYTES = 1024, // shape inference wants small tensors inside
    DATA_ALIGNMENT = 64,
    LARGEST_MESSAGE = INT32_MAX, // that protobuf reads
    LARGEST_ONNXRUNTIME_BLOCK = 256,
};

typedef struct output {
    model *model;
    const char *path, *data_path;
    text file;
    os_mapping *pieces; // the tensors in the external data
    size_t piece_count;
    int64_t data_size;
} output;

// --- Writing ---

static brazen_status *place_outside(void *self, const void *data, size_t size, model_place *place) {
    output *output = self;
    if (size < LEAST_EXTERNAL_BYTES) return NULL;
    os_mapping *piece = ARENA_APPEND(&output->model->arena, output->pieces, output->piece_count);
    STATUS_TRY_MEMORY(piece);
    *piece = (os_mapping){data, size};
    *place = (model_place){os_file_name(output->data_path), (uint64_t)output->data_size};
    output->data_size += round_up((int64_t)size, DATA_ALIGNMENT);
    return NULL;
}

static brazen_status *write_data(void *self, os_sink sink) {
    static const uint8_t padding[DATA_ALIGNMENT];
    const output *output = self;
    for (size_t index = 0; index < output->piece_count; index++) {
        const os_mapping piece = output->pieces[index];
        STATUS_TRY(sink.write(sink.self, piece.bytes, piece.size));
        STATUS_TRY(sink.write(sink.self, padding, -piece.size % DATA_ALIGNMENT));
    }
    return NULL;
}

static brazen_status *write_both(output *output) {
    os_batch batch = {0};
    brazen_status *status = os_batch_stream(&batch, output->data_path, write_data, output);
    if (!status)
        status = os_batch_write(&batch, output->path, output->file.characters, output->file.length);
    return os_batch_end(&batch, status);
}

static brazen_status *check_spares_source(model *model, const char *path) {
    const char *resolved = os_resolve_path(&model->arena, path);
    if (!resolved || !model_has_source(model, resolved)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the result would replace the model's file '%s'; give it another name",
                         path);
}

static brazen_status *save(output *output, quantize_switch outside) {
    model *model = output->model;
    STATUS_TRY(model_write(model, (model_placer){place_outside, output}, &output->file));
    const bool fits = output->data_size + (int64_t)output->file.length < LARGEST_MESSAGE;
    if (!fits && outside == QUANTIZE_OFF)
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "the result is over 2 GB, which one ONNX file cannot hold; allow external data");
    if (output->piece_count && quantize_is_on(outside, !fits)) {
        STATUS_TRY(check_spares_source(model, output->data_path));
        return write_both(output);
    }
    text whole = {.arena = &model->arena};
    STATUS_TRY(model_write(model, (model_placer){0}, &whole));
    return os_write_file(output->path, whole.characters, whole.length);
}

// --- The whole job ---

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
    STATUS_TRY(check_spares_source(model, target));
    STATUS_TRY(os_check_writable(target));
    output output = {
        model, target, arena_print(&model->arena, "%s.data", target), {.arena = &model->arena}};
    STATUS_TRY_MEMORY(output.data_path);

    STATUS_TRY(methods[job->settings.method].rewrite(job));
    quantize_remove_replaced(&job->survey);
    STATUS_TRY(save(&output, (quantize_switch)job->settings.external_data));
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
