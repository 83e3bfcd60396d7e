// Readies a float model's main graph for quantization. Exporters hide weights in Constant nodes and
// behind Identity nodes, where they would count as activations, and a BatchNormalization that
// stays a node costs a second rounding.
#include <math.h>

#include "base/number.h"
#include "quantize/job.h"

enum { NORM_SCALE = 1, NORM_SHIFT, NORM_MEAN, NORM_VARIANCE, NORM_INPUTS };

// The node's result becomes a weight, if it is a constant that the file spells out.
static brazen_status *make_weight(quantize_survey *survey, const quantize_scope *scope,
                                  const model_node *node, bool *is_made) {
    quantize_value *output =
        node->output_count == 1 ? quantize_look_up(scope, node->outputs[0]) : NULL;
    quantize_value *source =
        quantize_node_is(node, "Identity") ? quantize_input(scope, node, 0) : output;
    const model_tensor *constant = quantize_constant(source);
    *is_made = constant && output && !output->is_output;
    if (!*is_made) return NULL;
    model_tensor *added =
        ARENA_APPEND(&survey->model->arena, scope->graph->weights, scope->graph->weight_count);
    STATUS_TRY_MEMORY(added);
    *added = *constant;
    added->name = output->name;
    output->weight = *added;
    output->type = added->type;
    output->fate = source->fate = QUANTIZE_REPLACED;
    return NULL;
}

// Null unless that input is a weight of floats with one for each channel.
static const model_tensor *channels_at(const quantize_scope *scope, const model_node *node,
                                       size_t index, int64_t count) {
    const quantize_value *value = quantize_input(scope, node, index);
    return quantize_is_real(value) && value->weight.count == count ? &value->weight : NULL;
}

// The Conv that a node can be folded into, or null.
static const model_node *find_conv(const quantize_scope *scope, const model_node *norm) {
    const quantize_value *x = quantize_input(scope, norm, 0);
    if (!quantize_node_is(norm, "BatchNormalization") || norm->output_count != 1 ||
        quantize_attribute(norm, "training_mode", 0) != 0)
        return NULL;
    if (!x || x->reads != 1 || !quantize_node_is(x->producer, "Conv")) return NULL;
    const model_node *conv = x->producer;
    const quantize_value *weight = quantize_input(scope, conv, 1);
    if (!quantize_is_real(weight) || weight->weight.rank < 3 || weight->weight.count == 0)
        return NULL;
    const int64_t count = weight->weight.extents[0];
    for (size_t index = NORM_SCALE; index < NORM_INPUTS; index++)
        if (!channels_at(scope, norm, index, count)) return NULL;
    return !quantize_input(scope, conv, 2) || channels_at(scope, conv, 2, count) ? conv : NULL;
}

static void replace_inputs(const quantize_scope *scope, const model_node *node) {
    for (size_t index = 1; index < node->input_count; index++) {
        quantize_value *input = quantize_input(scope, node, index);
        if (input) input->fate = QUANTIZE_REPLACED;
    }
}

// Adds the Conv that does the work of both.
static brazen_status *fold(quantize_survey *survey, const quantize_scope *scope,
                           const model_node *conv, const model_node *norm) {
    arena *arena = &survey->model->arena;
    model_tensor weight = quantize_input(scope, conv, 1)->weight;
    const int64_t count = weight.extents[0], size = weight.count / count;
    const model_tensor *old_bias = channels_at(scope, conv, 2, count);
    const size_t bytes = number_bytes(weight.type), row_bytes = (size_t)size * bytes;
    char *weights = arena_allocate(arena, (size_t)count, row_bytes);
    char *biases = arena_allocate(arena, (size_t)count, bytes);
    float *row = ARENA_NEW(arena, float, (size_t)size);
    STATUS_TRY_MEMORY(weights && biases && row);
    for (size_t channel = 0; channel < (size_t)count; channel++) {
        const double old = old_bias ? model_element(old_bias, (int64_t)channel) : 0;
        double of[NORM_INPUTS];
        for (size_t index = NORM_SCALE; index < NORM_INPUTS; index++)
            of[index] = model_element(channels_at(scope, norm, index, count), (int64_t)channel);
        const double factor =
            of[NORM_SCALE] / sqrt(of[NORM_VARIANCE] + quantize_attribute(norm, "epsilon", 1e-5));
        const double bias = (old - of[NORM_MEAN]) * factor + of[NORM_SHIFT];
        number_convert(weight.type, biases + channel * bytes, BRAZEN_FLOAT64, &bias, 1);
        number_convert(BRAZEN_FLOAT32, row, weight.type,
                       (const char *)weight.data + channel * row_bytes, (size_t)size);
        for (int64_t index = 0; index < size; index++) row[index] *= (float)factor;
        number_convert(weight.type, weights + channel * row_bytes, BRAZEN_FLOAT32, row,
                       (size_t)size);
    }
    weight.data = weights;
    const model_tensor bias = {"", weight.type, 1, weight.extents, count, biases};
    const char *inputs[] = {
        conv->inputs[0], quantize_add_weight(survey, scope, weight.name, "_folded", weight),
        quantize_add_weight(survey, scope, norm->inputs[NORM_SHIFT], "_folded", bias)};
    model_node folded = *conv;
    folded.inputs = inputs;
    folded.input_count = ARRAY_COUNT(inputs);
    folded.outputs = norm->outputs;
    folded.output_count = 1;
    replace_inputs(scope, conv);
    replace_inputs(scope, norm);
    return quantize_keep_node(survey, &folded) ? NULL : status_no_memory();
}

brazen_status *quantize_prepare(quantize_job *job) {
    quantize_survey *survey = &job->survey;
    const quantize_scope *scope = survey->scopes[0];
    const model_node *nodes = scope->graph->nodes;
    const size_t count = scope->graph->node_count;
    bool *is_gone = ARENA_NEW(&survey->model->arena, bool, count);
    STATUS_TRY_MEMORY(is_gone);
    for (size_t index = 0; index < count; index++) {
        STATUS_TRY(make_weight(survey, scope, &nodes[index], &is_gone[index]));
        const model_node *conv = find_conv(scope, &nodes[index]);
        if (conv) is_gone[conv - nodes] = true;
    }
    for (size_t index = 0; index < count; index++) {
        const model_node *conv = find_conv(scope, &nodes[index]);
        if (conv)
            STATUS_TRY(fold(survey, scope, conv, &nodes[index]));
        else if (!is_gone[index])
            quantize_keep_node(survey, &nodes[index]);
    }
    return quantize_replace_nodes(survey, scope);
}
