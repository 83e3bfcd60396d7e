#include "quantize/probe.h"

#include "engine/engine.h"

enum { MOST_TENSORS = 3 }; // of a watch

brazen_status *quantize_probe_add(quantize_probe *probe, arena *arena, quantize_watch watch) {
    quantize_watch *added = ARENA_APPEND(arena, probe->watches, probe->watch_count);
    STATUS_TRY_MEMORY(added);
    *added = watch;
    return NULL;
}

// --- The probed model, which borrows the nodes and the weights of the job's ---

static brazen_status *add_node(model *probed, model_node node) {
    model_node *added = ARENA_APPEND(&probed->arena, probed->graph.nodes, probed->graph.node_count);
    STATUS_TRY_MEMORY(added);
    *added = node;
    return NULL;
}

// Its nodes are a function, which has the same opset whatever the model's. The function, its call
// and the output share one name.
static brazen_status *add_watch(quantize_job *job, const quantize_probe *probe,
                                const quantize_watch *watch, model *probed) {
    arena *arena = &probed->arena;
    const char *name = quantize_name(&job->survey, watch->value->name, "_probe");
    const char *arguments[MOST_TENSORS + 1] = {watch->value->name, watch->others[0],
                                               watch->others[1]};
    const char *parameters[MOST_TENSORS];
    model_editor editor = model_edit_begin(probed, name);
    size_t count = 0;
    for (; arguments[count]; count++) parameters[count] = model_edit_parameter(&editor);
    const brazen_port result = {probe->build(&editor, parameters, watch), .rank = -1};
    editor.function.body.outputs = arena_copy(arena, &result, 1, sizeof result);
    editor.function.body.output_count = 1;

    const model_node call = {name,
                             name,
                             editor.function.domain,
                             "",
                             arena_copy(arena, arguments, count, sizeof *arguments),
                             arena_copy(arena, &name, 1, sizeof name),
                             .input_count = count,
                             .output_count = 1};
    model_function *function = ARENA_APPEND(arena, probed->functions, probed->function_count);
    brazen_port *output = ARENA_APPEND(arena, probed->graph.outputs, probed->graph.output_count);
    STATUS_TRY_MEMORY(!editor.failed && !job->survey.editor.failed && call.inputs && call.outputs &&
                      editor.function.body.outputs && function && output);
    *function = editor.function;
    *output = (brazen_port){name, .rank = -1};
    return add_node(probed, call);
}

// A watch follows its tensor's producer at once, so that the tensor lives no longer for it.
static brazen_status *fill_model(quantize_job *job, const quantize_probe *probe, model *probed) {
    const model *source = job->survey.model;
    const model_graph *graph = &source->graph;
    probed->graph =
        (model_graph){graph->name, .weights = graph->weights, .inputs = graph->inputs,
                      .weight_count = graph->weight_count, .input_count = graph->input_count};
    probed->opsets = source->opsets;
    probed->opset_count = source->opset_count;
    for (size_t index = 0; index < source->function_count; index++) {
        model_function *added =
            ARENA_APPEND(&probed->arena, probed->functions, probed->function_count);
        STATUS_TRY_MEMORY(added);
        *added = source->functions[index];
    }
    const quantize_watch *watch = probe->watches, *end = watch + probe->watch_count;
    for (size_t index = 0; index <= graph->node_count; index++) {
        const model_node *latest = index ? &graph->nodes[index - 1] : NULL;
        if (latest) STATUS_TRY(add_node(probed, *latest));
        for (; watch < end && (index == graph->node_count ||
                               (watch->value->producer == latest && !watch->others[0]));
             watch++)
            STATUS_TRY(add_watch(job, probe, watch, probed));
    }
    return NULL;
}

// Scales are to be those of the model itself, so the engine is strict unless the caller says more.
static brazen_status *open_engine(quantize_job *job, const quantize_probe *probe,
                                  brazen_engine **engine) {
    brazen_options options = *job->options;
    if (options.input_type || options.output_type)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "samples have the model's own types; leave out those of inputs and "
                             "outputs");
    if (!options.precision) options.precision = BRAZEN_FLOAT32;
    if (!probe->stage) options.device = (options_device){OPTIONS_DEVICE_CPU};
    model *probed;
    STATUS_TRY(model_create(options.arena.allocator, &probed));
    brazen_status *status = fill_model(job, probe, probed);
    if (!status) return engine_create(probed, NULL, &options, engine);
    model_destroy(probed);
    return status;
}

// --- Running ---

static brazen_status *run_sample(const quantize_probe *probe, const brazen_engine *engine,
                                 brazen_context *context, brazen_sample sample) {
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_input(engine, index)); index++)
        STATUS_TRY(brazen_context_bind_input(context, port->name, NULL, 0));
    for (size_t index = 0; index < sample.count; index++)
        STATUS_TRY(
            brazen_context_bind_input(context, sample.names[index], &sample.tensors[index], 1));
    STATUS_TRY(brazen_context_run(context));
    for (size_t index = 0; (port = brazen_engine_output(engine, index)); index++) {
        const brazen_tensor *result;
        STATUS_TRY(brazen_context_output(context, port->name, BRAZEN_HOST, &result, NULL));
        STATUS_TRY(probe->collect(&probe->watches[index], result));
    }
    return NULL;
}

static brazen_status *run_samples(const quantize_job *job, const quantize_probe *probe,
                                  const brazen_engine *engine, brazen_context *context) {
    const brazen_samples samples = job->samples;
    for (size_t index = 0;; index++) {
        brazen_sample sample = {0};
        if (samples.read && samples.read(samples.self, index, &sample))
            return status_create(BRAZEN_CANCELLED, "sample %zu could not be read; mend it", index);
        if (sample.count == 0 && index > 0) return NULL;
        if (sample.count == 0)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "there are no samples; give some typical inputs of the model");
        STATUS_TRY_AT(run_sample(probe, engine, context, sample), "sample %zu", index);
        if (!probe->stage) return NULL;
        const double part = (double)(index + 1) / (double)MAX(samples.expected, index + 2);
        STATUS_TRY(quantize_job_report(job, probe->stage, part));
    }
}

brazen_status *quantize_probe_run(quantize_job *job, const quantize_probe *probe) {
    if (probe->watch_count == 0) return NULL;
    brazen_engine *engine;
    brazen_context *context = NULL;
    STATUS_TRY(open_engine(job, probe, &engine));
    brazen_status *status = brazen_context_create(engine, NULL, &context);
    if (!status) status = run_samples(job, probe, engine, context);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return status;
}

const char *quantize_reduce(model_editor *editor, const char *type, const char *x, int rank) {
    int64_t axes[MODEL_MAX_RANK];
    size_t count = 0;
    for (int axis = MIN(rank - 1, 2); rank > 1 && axis < rank; axis++) axes[count++] = axis;
    if (count) x = MODEL_NODE(editor, type, x, model_edit_integers(editor, axes, count));
    x = MODEL_NODE(editor, type, x);
    return MODEL_NODE(editor, "Reshape", x, MODEL_INTEGERS_OF(editor, 1));
}
