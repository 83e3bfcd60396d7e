// Which tensors each operator has quantized. The choices are ONNX Runtime's, whose optimizer looks
// for just these patterns when it fuses a node with the pairs around it.
#include "quantize/plan.h"

// An axis that no tensor has. QUANTIZE_NO_AXIS will not do, as an axis here may count from the end.
enum { BEYOND_ANY_AXIS = MODEL_MAX_RANK };

typedef void marker(const quantize_plan *plan, const model_node *node);

static quantize_value *input_of(const quantize_plan *plan, const model_node *node, size_t index) {
    return quantize_input(plan->scope, node, index);
}

static bool is_marked(const quantize_plan *plan, const quantize_value *value) {
    return value && quantize_tensor_of(plan, value)->role;
}

// The first mark counts. What a DequantizeLinear gives is quantized already.
static void mark(const quantize_plan *plan, quantize_value *value, quantize_role role, int axis) {
    if (!quantize_is_real(value) || is_marked(plan, value)) return;
    if (value->producer && strcmp(value->producer->type, "DequantizeLinear") == 0) return;
    if (value->weight.type && value->weight.count == 0) return;
    if (axis < 0) axis += value->rank;
    quantize_tensor *tensor = quantize_tensor_of(plan, value);
    tensor->role = value->weight.type ? role : QUANTIZE_ACTIVATION;
    tensor->axis = value->weight.type && axis >= 0 && axis < value->rank ? axis : QUANTIZE_NO_AXIS;
}

static void mark_plain(const quantize_plan *plan, quantize_value *value) {
    mark(plan, value, QUANTIZE_ACTIVATION, BEYOND_ANY_AXIS);
}

// They share the grid of `lender`, unless that is null.
static void mark_outputs(const quantize_plan *plan, const model_node *node,
                         quantize_value *lender) {
    if (quantize_list_matches(plan->settings->float_outputs, node->type)) return;
    for (size_t index = 0; index < node->output_count; index++) {
        quantize_value *output = quantize_look_up(plan->scope, node->outputs[index]);
        mark_plain(plan, output);
        if (is_marked(plan, output) && is_marked(plan, lender))
            quantize_tensor_of(plan, output)->lender = lender;
    }
}

static void mark_inputs(const quantize_plan *plan, const model_node *node) {
    for (size_t index = 0; index < node->input_count; index++)
        mark_plain(plan, input_of(plan, node, index));
}

static void mark_all(const quantize_plan *plan, const model_node *node) {
    mark_inputs(plan, node);
    mark_outputs(plan, node, NULL);
}

// --- Operators with weights ---

static void mark_weight(const quantize_plan *plan, const model_node *node, size_t input, int axis) {
    mark(plan, input_of(plan, node, input), QUANTIZE_WEIGHT,
         quantize_settings_axis(plan->settings, node->type, axis));
}

// A bias with an override is a weight like any other.
static void mark_layer(const quantize_plan *plan, const model_node *node, int axis) {
    mark_plain(plan, input_of(plan, node, 0));
    mark_weight(plan, node, 1, axis);
    mark_outputs(plan, node, NULL);
    quantize_value *bias = input_of(plan, node, 2);
    if (!quantize_is_real(bias) || !bias->weight.type) return;
    if (plan->overrides[bias->index].rules)
        mark(plan, bias, QUANTIZE_WEIGHT, -1);
    else if (plan->settings->quantizes_biases)
        quantize_step_of(plan, node)->bias = bias;
}

static void mark_conv(const quantize_plan *plan, const model_node *node) {
    mark_layer(plan, node, 0);
}

// Also a ConvTranspose, whose channels are on that axis. A norm's scale has no such axis.
static void mark_norm(const quantize_plan *plan, const model_node *node) {
    mark_layer(plan, node, 1);
}

static void mark_gemm(const quantize_plan *plan, const model_node *node) {
    mark_layer(plan, node, quantize_attribute(node, "transB", 0) == 0);
}

static void mark_matmul(const quantize_plan *plan, const model_node *node) {
    const quantize_value *matrix = input_of(plan, node, 1);
    if (plan->settings->needs_constant_matrix && !quantize_constant(matrix)) return;
    mark_weight(plan, node, 0, 1);
    mark_weight(plan, node, 1, 1);
    mark_outputs(plan, node, NULL);
}

// --- Operators that move values ---

static void mark_moved(const quantize_plan *plan, const model_node *node) {
    quantize_value *input = input_of(plan, node, 0);
    if (plan->settings->forces_inputs) mark_plain(plan, input);
    if (is_marked(plan, input)) mark_outputs(plan, node, input);
}

static void mark_split(const quantize_plan *plan, const model_node *node) {
    mark_plain(plan, input_of(plan, node, 0));
    mark_moved(plan, node);
}

static void mark_gather(const quantize_plan *plan, const model_node *node) {
    quantize_value *table = input_of(plan, node, 0);
    if (table && table->weight.type) mark_plain(plan, table);
    mark_moved(plan, node);
}

static void mark_pad(const quantize_plan *plan, const model_node *node) {
    const model_attribute *mode = model_find_attribute(node, "mode");
    const bool repeats =
        mode && mode->kind == MODEL_STRING && strcmp(*mode->strings, "constant") != 0;
    const double filler =
        quantize_number_input(plan->scope, node, 2, quantize_attribute(node, "value", 0));
    mark_inputs(plan, node);
    mark_outputs(plan, node, repeats || filler == 0 ? input_of(plan, node, 0) : NULL);
}

static void mark_where(const quantize_plan *plan, const model_node *node) {
    if (plan->settings->forces_inputs ||
        (is_marked(plan, input_of(plan, node, 1)) && is_marked(plan, input_of(plan, node, 2))))
        mark_all(plan, node);
}

// --- Operators with bounds ---

static void mark_clip(const quantize_plan *plan, const model_node *node) {
    const quantize_value *input = input_of(plan, node, 0);
    quantize_value *output = quantize_look_up(plan->scope, node->outputs[0]);
    if (!is_marked(plan, input)) return;
    mark_outputs(plan, node, NULL);
    if (input->reads == 1 && !input->weight.type && quantize_is_real(output))
        quantize_tensor_of(plan, input)->activated = output;
}

static void mark_softmax(const quantize_plan *plan, const model_node *node) {
    const quantize_value *output = quantize_look_up(plan->scope, node->outputs[0]);
    mark_all(plan, node);
    if (output) quantize_tensor_of(plan, output)->is_fraction = true;
}

// Those that are chosen unless the settings list others. One that has no row marks all its tensors.
static const struct operator_row {
    const char *type;
    marker *mark;
    int since; // the opset from which it takes codes
} operators[] = {
    {"Conv", mark_conv},
    {"ConvTranspose", mark_norm},
    {"Gemm", mark_gemm},
    {"MatMul", mark_matmul},
    {"BatchNormalization", mark_norm},
    {"InstanceNormalization", mark_norm},
    {"LayerNormalization", mark_norm},
    {"AveragePool", mark_moved},
    {"MaxPool", mark_moved, 12},
    {"Reshape", mark_moved},
    {"Resize", mark_moved, 11},
    {"Slice", mark_moved},
    {"Squeeze", mark_moved},
    {"TopK", mark_moved},
    {"Transpose", mark_moved},
    {"Unsqueeze", mark_moved},
    {"Split", mark_split},
    {"Gather", mark_gather},
    {"GatherElements", mark_gather},
    {"Pad", mark_pad},
    {"Where", mark_where},
    {"Clip", mark_clip},
    {"Relu", mark_clip},
    {"Softmax", mark_softmax},
    {"Add", mark_all},
    {"ArgMax", mark_all},
    {"Concat", mark_all},
    {"CumSum", mark_all},
    {"EmbedLayerNormalization", mark_all},
    {"GlobalAveragePool", mark_all},
    {"LeakyRelu", mark_all},
    {"Mul", mark_all},
    {"Sigmoid", mark_all},
};

// Null if the node is not chosen.
static const struct operator_row *choose(const quantize_plan *plan, const model_node *node) {
    static const struct operator_row other = {"", mark_all};
    const struct operator_row *row = &other;
    for (size_t index = 0; index < ARRAY_COUNT(operators); index++)
        if (strcmp(operators[index].type, node->type) == 0) row = &operators[index];
    const quantize_list listed = plan->settings->operators;
    const bool is_named = quantize_settings_choose(plan->settings, model_node_label(node));
    const bool is_listed = listed.count ? quantize_list_matches(listed, node->type) : row != &other;
    const bool is_pair =
        !strcmp(node->type, "QuantizeLinear") || !strcmp(node->type, "DequantizeLinear");
    return is_named && is_listed && !is_pair && node->output_count ? row : NULL;
}

static void count_reader(const quantize_plan *plan, const model_node *node) {
    for (size_t index = 0; index < node->input_count; index++) {
        const quantize_value *input = input_of(plan, node, index);
        size_t first = 0;
        while (strcmp(node->inputs[first], node->inputs[index]) != 0) first++;
        if (input && first == index) quantize_tensor_of(plan, input)->readers++;
    }
}

void quantize_mark_tensors(const quantize_plan *plan) {
    const model_graph *graph = plan->scope->graph;
    const int opset = model_opset_version(plan->job->survey.model, NULL, "");
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const struct operator_row *row = choose(plan, node);
        if (!row) continue;
        quantize_step_of(plan, node)->is_chosen = true;
        count_reader(plan, node);
        if (opset >= row->since) row->mark(plan, node);
        plan->job->node_count += is_marked(plan, input_of(plan, node, 0));
    }
}
