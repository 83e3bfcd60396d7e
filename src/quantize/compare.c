// Each layer's error. The quantized graph joins the float model twice, as functions: once as it is,
// and once with every layer reading the float model's tensors. The two share the names of those.
#include <math.h>
#include <stdlib.h>

#include "base/number.h"
#include "quantize/probe.h"

enum { OWN, ACCUMULATED, SIGNAL, SUMS };

typedef struct layer {
    const quantize_value *value;               // in the float model
    const quantize_value *twin;                // of the same name, in the quantized one
    const model_node *quantizer, *dequantizer; // the pair that follows the twin; or null
    const char *results[2];                    // the twin in each function, by their callers' names
    double squares[SUMS];
} layer;

typedef struct comparison {
    quantize_job job;      // on the float model
    quantize_survey twins; // of the quantized one
    layer *layers;
    size_t layer_count;
} comparison;

// --- Layers ---

static bool is_linear(const model_node *node, const char *type) {
    return strcmp(node->type, type) == 0 && node->input_count >= 2 && node->output_count == 1;
}

// The first such node that reads a name.
static const model_node *find_reader(const model_node *node, const model_node *end,
                                     const char *type, const char *name) {
    for (; node < end; node++)
        if (is_linear(node, type) && strcmp(node->inputs[0], name) == 0) return node;
    return NULL;
}

// A pair with constant scales is part of the layer before it, whose Relu it may have replaced.
static void find_pair(const quantize_scope *scope, layer *layer) {
    const model_node *end = scope->graph->nodes + scope->graph->node_count;
    const model_node *first =
        find_reader(layer->twin->producer, end, "QuantizeLinear", layer->twin->name);
    if (!first || !quantize_constant(quantize_input(scope, first, 1))) return;
    layer->dequantizer = find_reader(first, end, "DequantizeLinear", first->outputs[0]);
    if (layer->dequantizer) layer->quantizer = first;
}

static brazen_status *find_layers(comparison *comparison) {
    const quantize_scope *scope = comparison->job.survey.scopes[0],
                         *twins = comparison->twins.scopes[0];
    for (size_t index = 0; index < scope->value_count; index++) {
        const quantize_value *value = scope->values[index],
                             *twin = quantize_look_up(twins, value->name);
        if (!value->producer || !number_is_float(value->type) || !twin || !twin->producer) continue;
        if (quantize_node_is(value->producer, "Constant")) continue;
        layer *added = ARENA_APPEND(&comparison->job.survey.model->arena, comparison->layers,
                                    comparison->layer_count);
        STATUS_TRY_MEMORY(added);
        *added = (layer){value, twin};
        find_pair(twins, added);
    }
    if (comparison->layer_count) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT, "the two models share no layer's name; give the "
                                                  "model that the quantized one was made from");
}

// --- The two functions ---

typedef struct graft {
    quantize_survey *twins;
    model_function function;
    model_node call;
} graft;

static void add_port(graft *graft, bool is_input, const char *inside, const char *outside) {
    arena *arena = &graft->twins->model->arena;
    model_graph *body = &graft->function.body;
    model_node *call = &graft->call;
    brazen_port *port = is_input ? ARENA_APPEND(arena, body->inputs, body->input_count)
                                 : ARENA_APPEND(arena, body->outputs, body->output_count);
    const char **name = is_input ? ARENA_APPEND(arena, call->inputs, call->input_count)
                                 : ARENA_APPEND(arena, call->outputs, call->output_count);
    graft->twins->editor.failed |= !port || !name;
    if (!port || !name) return;
    *port = (brazen_port){inside, .rank = -1};
    *name = outside;
}

// Adds the node with another first input, and returns the new name of its output.
static const char *repeat_on(quantize_survey *twins, const model_node *node, const char *input) {
    const model_node *copy = quantize_keep_node(twins, node);
    if (!copy) return "";
    copy->inputs[0] = input;
    return copy->outputs[0] = quantize_name(twins, node->outputs[0], "_own");
}

// The twin's producer writes another name, which leaves the twin's own to a parameter.
static const char *isolate(graft *graft, const layer *layer) {
    quantize_survey *twins = graft->twins;
    const model_node *producer = layer->twin->producer;
    const model_node *copy =
        &twins->editor.function.body.nodes[producer - twins->model->graph.nodes];
    const char *own = quantize_name(twins, layer->twin->name, "_own");
    for (size_t index = 0; index < copy->output_count; index++)
        if (strcmp(copy->outputs[index], layer->twin->name) == 0) copy->outputs[index] = own;
    add_port(graft, true, layer->twin->name, layer->value->name);
    if (!layer->quantizer) return own;
    return repeat_on(twins, layer->dequantizer, repeat_on(twins, layer->quantizer, own));
}

static brazen_status *add_function(model *model, model_function function) {
    model_function *added = ARENA_APPEND(&model->arena, model->functions, model->function_count);
    STATUS_TRY_MEMORY(added);
    *added = function;
    return NULL;
}

static brazen_status *add_graft(comparison *comparison, int kind, model_node *call) {
    quantize_survey *twins = &comparison->twins, *survey = &comparison->job.survey;
    const model *quantized = twins->model;
    const char *name = kind == OWN ? "quantized_layers" : "quantized_model";
    const char *domain = twins->editor.function.domain;
    graft graft = {
        twins,
        {name,
         domain,
         "",
         {name, .weights = quantized->graph.weights, .weight_count = quantized->graph.weight_count},
         .opsets = quantized->opsets,
         .opset_count = quantized->opset_count},
        {name, name, domain, ""}};
    for (size_t index = 0; index < quantized->graph.input_count; index++) {
        const brazen_port *input = &quantized->graph.inputs[index];
        if (!(input->flags & BRAZEN_PORT_HAS_DEFAULT))
            add_port(&graft, true, input->name, input->name);
    }
    for (size_t index = 0; index < quantized->graph.node_count; index++)
        STATUS_TRY_MEMORY(quantize_keep_node(twins, &quantized->graph.nodes[index]));
    for (layer *layer = comparison->layers; layer < comparison->layers + comparison->layer_count;
         layer++) {
        const char *plain = layer->dequantizer ? layer->dequantizer->outputs[0] : layer->twin->name;
        layer->results[kind] = quantize_name(survey, layer->value->name, "_compared");
        add_port(&graft, false, kind == OWN ? isolate(&graft, layer) : plain, layer->results[kind]);
    }
    STATUS_TRY(quantize_replace_nodes(twins, &(quantize_scope){&graft.function.body}));
    *call = graft.call;
    return add_function(survey->model, graft.function);
}

// The calls come last. The nodes before them stay in place, as the survey points to them.
static brazen_status *join_models(comparison *comparison) {
    quantize_survey *survey = &comparison->job.survey;
    const model *quantized = comparison->twins.model;
    for (size_t index = 0; index < quantized->function_count; index++)
        STATUS_TRY(add_function(survey->model, quantized->functions[index]));
    for (size_t index = 0; index < survey->model->graph.node_count; index++)
        quantize_keep_node(survey, &survey->model->graph.nodes[index]);
    for (int kind = OWN; kind <= ACCUMULATED; kind++) {
        model_node call;
        STATUS_TRY(add_graft(comparison, kind, &call));
        quantize_keep_node(survey, &call);
    }
    return quantize_replace_nodes(survey, survey->scopes[0]);
}

// --- Measuring ---

static const char *build_squares(model_editor *editor, const char *const *tensors,
                                 const quantize_watch *watch) {
    const char *exact = model_edit_cast(editor, tensors[0], BRAZEN_FLOAT32), *sums[SUMS];
    for (int sum = 0; sum < SUMS; sum++) {
        const char *x = exact;
        if (sum != SIGNAL)
            x = MODEL_NODE(editor, "Sub", model_edit_cast(editor, tensors[1 + sum], BRAZEN_FLOAT32),
                           exact);
        sums[sum] = quantize_reduce(editor, "ReduceSum", MODEL_NODE(editor, "Mul", x, x),
                                    watch->value->rank);
    }
    return MODEL_JOIN(editor, 0, sums[OWN], sums[ACCUMULATED], sums[SIGNAL]);
}

static brazen_status *collect_squares(const quantize_watch *watch, const brazen_tensor *result) {
    layer *layer = watch->self;
    for (int sum = 0; sum < SUMS; sum++) layer->squares[sum] += ((const float *)result->data)[sum];
    return NULL;
}

// NaN if the float model's own values are beyond measure, as a mask's may be.
static double error_of(const layer *layer, int kind) {
    if (layer->squares[kind] == 0) return 0;
    if (!isfinite(layer->squares[SIGNAL])) return NAN;
    return isnan(layer->squares[kind]) ? INFINITY
                                       : sqrt(layer->squares[kind] / layer->squares[SIGNAL]);
}

static int worst_first(const void *first, const void *second) {
    const layer *a = first, *b = second;
    const double errors[] = {fmax(error_of(a, OWN), -1), fmax(error_of(b, OWN), -1)};
    if (errors[0] != errors[1]) return errors[0] > errors[1] ? -1 : 1;
    return a->value->index < b->value->index ? -1 : 1;
}

// The node to exclude is the one before any Relu or Clip that quantization has absorbed.
static const model_node *node_of(const layer *layer) {
    const model_node *node = layer->value->producer;
    while (quantize_node_is(node, "Relu") || quantize_node_is(node, "Clip")) {
        const quantize_value *input = quantize_input(layer->value->scope, node, 0);
        if (!input || !input->producer || quantize_look_up(layer->twin->scope, input->name)) break;
        node = input->producer;
    }
    return node;
}

static brazen_status *compare(comparison *comparison, brazen_layer_report report) {
    quantize_job *job = &comparison->job;
    STATUS_TRY(quantize_find_types(job));
    STATUS_TRY(find_layers(comparison));
    STATUS_TRY(join_models(comparison));
    layer *const layers = comparison->layers, *const end = layers + comparison->layer_count;
    quantize_probe probe = {build_squares, collect_squares, "comparing"};
    for (layer *layer = layers; layer < end; layer++)
        STATUS_TRY(quantize_probe_add(
            &probe, &job->survey.model->arena,
            (quantize_watch){
                layer->value, {layer->results[OWN], layer->results[ACCUMULATED]}, layer}));
    STATUS_TRY(quantize_probe_run(job, &probe));
    qsort(layers, comparison->layer_count, sizeof *layers, worst_first);
    for (const layer *layer = layers; layer < end; layer++) {
        const model_node *node = node_of(layer);
        report.write(report.self,
                     &(brazen_layer_error){model_node_label(node), node->type, layer->value->name,
                                           error_of(layer, OWN), error_of(layer, ACCUMULATED)});
    }
    return NULL;
}

brazen_status *brazen_compare_layers(const char *source, const char *quantized,
                                     const brazen_samples *samples, brazen_layer_report report,
                                     const brazen_options *options,
                                     const brazen_progress *progress) {
    if (!source || !quantized || !report.write)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a path or the report is null; give both models, and a function");
    const model_options reading = options_for_model(options_or_defaults(options));
    model *wide = NULL, *narrow = NULL;
    comparison comparison = {0};
    brazen_status *status = model_read_file(source, &reading, &wide);
    if (!status) status = model_read_file(quantized, &reading, &narrow);
    if (!status) status = quantize_job_begin(wide, samples, options, progress, &comparison.job);
    if (!status) status = quantize_survey_model(narrow, &comparison.twins);
    if (!status) status = compare(&comparison, report);
    model_destroy(wide);
    model_destroy(narrow);
    return status;
}
