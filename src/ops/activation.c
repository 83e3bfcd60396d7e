// Activation functions: as operators, and by name for the operators that have one built in.
#include <math.h>

#include "ops/compose.h"

static graph_value *op_if_negative(graph_builder *builder, graph_value *x, graph_value *instead) {
    return graph_select(builder, graph_binary_scalar(builder, GRAPH_LESS, x, 0), instead, x);
}

// The functions share a signature, though few need all of it.
#define OP_ACTIVATION(name)                                                                        \
    static graph_value *name(graph_builder *builder, graph_value *x,                               \
                             __attribute__((unused)) double alpha,                                 \
                             __attribute__((unused)) double beta)

OP_ACTIVATION(op_relu) { return graph_binary_scalar(builder, GRAPH_MAXIMUM, x, 0); }
OP_ACTIVATION(op_sigmoid) { return graph_unary(builder, GRAPH_SIGMOID, x); }
OP_ACTIVATION(op_tanh) { return graph_unary(builder, GRAPH_TANH, x); }

OP_ACTIVATION(op_leaky_relu) {
    return op_if_negative(builder, x, graph_binary_scalar(builder, GRAPH_MULTIPLY, x, alpha));
}

OP_ACTIVATION(op_thresholded_relu) {
    graph_value *above =
        graph_binary(builder, GRAPH_LESS, graph_scalar(builder, x->type, alpha), x);
    return graph_select(builder, above, x, graph_scalar(builder, x->type, 0));
}

OP_ACTIVATION(op_elu) {
    return op_if_negative(builder, x,
                          op_affine(builder, graph_unary(builder, GRAPH_EXPM1, x), alpha, 0));
}

OP_ACTIVATION(op_selu) { return op_affine(builder, op_elu(builder, x, alpha, 0), beta, 0); }

OP_ACTIVATION(op_celu) {
    graph_value *curve = graph_unary(builder, GRAPH_EXPM1, op_affine(builder, x, 1 / alpha, 0));
    return op_if_negative(builder, x, op_affine(builder, curve, alpha, 0));
}

OP_ACTIVATION(op_clip) {
    return op_clamp(builder, x, isinf(alpha) ? NULL : graph_scalar(builder, x->type, alpha),
                    isinf(beta) ? NULL : graph_scalar(builder, x->type, beta));
}

OP_ACTIVATION(op_hard_sigmoid) {
    return op_clip(builder, op_affine(builder, x, alpha, beta), 0, 1);
}

OP_ACTIVATION(op_hard_swish) {
    return graph_multiply(builder, x, op_hard_sigmoid(builder, x, 1.0 / 6, 0.5));
}

OP_ACTIVATION(op_scaled_tanh) {
    return op_affine(builder, op_tanh(builder, op_affine(builder, x, beta, 0), 0, 0), alpha, 0);
}

OP_ACTIVATION(op_softsign) {
    return graph_divide(builder, x, op_affine(builder, graph_unary(builder, GRAPH_ABS, x), 1, 1));
}

// alpha * log(1 + exp(beta * x)), in a form that cannot overflow.
OP_ACTIVATION(op_softplus) {
    x = op_affine(builder, x, beta, 0);
    graph_value *below = graph_unary(builder, GRAPH_NEGATE, graph_unary(builder, GRAPH_ABS, x));
    graph_value *bend = graph_unary(builder, GRAPH_LOG1P, graph_unary(builder, GRAPH_EXP, below));
    return op_affine(builder, graph_add(builder, op_relu(builder, x, 0, 0), bend), alpha, 0);
}

OP_ACTIVATION(op_mish) {
    return graph_multiply(builder, x, op_tanh(builder, op_softplus(builder, x, 1, 1), 0, 0));
}

graph_value *op_swish(graph_builder *builder, graph_value *x, double alpha) {
    return graph_multiply(builder, x, op_sigmoid(builder, op_affine(builder, x, alpha, 0), 0, 0));
}

OP_ACTIVATION(op_swish_by_name) { return op_swish(builder, x, alpha); }

// The tanh form is written as a sigmoid, which is cheaper and keeps its precision below zero.
graph_value *op_gelu(graph_builder *builder, graph_value *x, bool by_tanh) {
    const double root_of_half = 0.70710678118654752, root_of_8_over_pi = 1.5957691216057307;
    graph_value *wide = op_widen(builder, x), *gate;
    if (by_tanh) {
        graph_value *slope = op_affine(builder, graph_multiply(builder, wide, wide),
                                       0.044715 * root_of_8_over_pi, root_of_8_over_pi);
        gate = graph_unary(builder, GRAPH_SIGMOID, graph_multiply(builder, wide, slope));
    } else {
        gate = graph_unary(builder, GRAPH_ERF, op_affine(builder, wide, root_of_half, 0));
        gate = op_affine(builder, gate, 0.5, 0.5);
    }
    return graph_cast(builder, graph_multiply(builder, wide, gate), x->type);
}

static const op_activation op_activations[] = {
    {"Relu", op_relu},
    {"Sigmoid", op_sigmoid},
    {"LeakyRelu", op_leaky_relu, 1, 0.01},
    {"Tanh", op_tanh},
    {"Affine", op_affine, 2, 1, 0},
    {"Celu", op_celu, 1, 1},
    {"Clip", op_clip, 2, -INFINITY, INFINITY},
    {"Elu", op_elu, 1, 1},
    {"HardSigmoid", op_hard_sigmoid, 2, 0.2, 0.5},
    {"HardSwish", op_hard_swish},
    {"Mish", op_mish},
    {"ParametricSoftplus", op_softplus, 2, 1, 1},
    {"QuickGelu", op_swish_by_name, 1, 1.702},
    {"ScaledTanh", op_scaled_tanh, 2, 1, 1},
    {"Selu", op_selu, 2, 1.67326319217681884765625, 1.05070102214813232421875},
    {"Softplus", op_softplus, 0, 1, 1},
    {"Softsign", op_softsign},
    {"Swish", op_swish_by_name, 1, 1},
    {"ThresholdedRelu", op_thresholded_relu, 1, 1},
};

// `letters` has nothing but ASCII letters, whose cases differ in one bit.
static bool op_same_letters(const char *letters, const char *name) {
    while (*letters && (*letters | ' ') == (*name | ' ')) letters++, name++;
    return !*letters && !*name;
}

const op_activation *op_find_activation(graph_builder *builder, const char *name) {
    for (size_t index = 0; index < ARRAY_COUNT(op_activations); index++)
        if (op_same_letters(op_activations[index].name, name)) return &op_activations[index];
    graph_fail(builder, BRAZEN_UNSUPPORTED,
               "the activation '%s' is unknown; export it as a node of its own", name);
    return NULL;
}

static graph_value *op_activate(graph_builder *builder, const op_node *node, const char *alpha,
                                const char *beta) {
    const op_activation *row = op_find_activation(builder, node->definition->name);
    if (!row) return &builder->failed;
    return row->apply(builder, node->inputs[0],
                      row->parameter_count > 0 ? op_float(node, alpha, row->alpha) : row->alpha,
                      row->parameter_count > 1 ? op_float(node, beta, row->beta) : row->beta);
}

static graph_value *op_lower_activation(graph_builder *builder, op_node *node) {
    return op_activate(builder, node, "alpha", "beta");
}

static graph_value *op_lower_selu(graph_builder *builder, op_node *node) {
    return op_activate(builder, node, "alpha", "gamma");
}

static graph_value *op_lower_clip(graph_builder *builder, op_node *node) {
    if (node->opset < 11) return op_activate(builder, node, "min", "max");
    graph_value *low = node->inputs[1], *high = node->inputs[2];
    return op_clamp(builder, node->inputs[0], low ? op_as_scalar(builder, low, "min") : NULL,
                    high ? op_as_scalar(builder, high, "max") : NULL);
}

// Before opset 7, a vector of slopes has one for each channel.
static graph_value *op_lower_prelu(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *slope = node->inputs[1];
    if (node->opset < 7 && slope->shape.rank == 1 && x->shape.rank > 2)
        slope = op_along_axis(builder, slope, 1, x->shape.rank);
    return op_if_negative(builder, x, graph_multiply(builder, x, slope));
}

static graph_value *op_lower_shrink(graph_builder *builder, op_node *node) {
    const brazen_type type = node->inputs[0]->type;
    graph_value *x =
        graph_cast(builder, node->inputs[0], number_is_float(type) ? type : BRAZEN_FLOAT64);
    const double bias = op_float(node, "bias", 0), limit = op_float(node, "lambd", 0.5);
    graph_value *above =
        graph_binary(builder, GRAPH_LESS, graph_scalar(builder, x->type, limit), x);
    graph_value *y = graph_select(builder, above, op_affine(builder, x, 1, -bias),
                                  graph_scalar(builder, x->type, 0));
    y = graph_select(builder, graph_binary_scalar(builder, GRAPH_LESS, x, -limit),
                     op_affine(builder, x, 1, bias), y);
    return graph_cast(builder, y, type);
}

static graph_value *op_lower_gelu(graph_builder *builder, op_node *node) {
    return op_gelu(builder, node->inputs[0], OP_CHOICE(node, "approximate", "none", "tanh"));
}

static graph_value *op_biased_input(graph_builder *builder, const op_node *node) {
    return node->inputs[1] ? graph_add(builder, node->inputs[0], node->inputs[1]) : node->inputs[0];
}

// The variant says whether it is the tanh form.
static graph_value *op_lower_bias_gelu(graph_builder *builder, op_node *node) {
    return op_gelu(builder, op_biased_input(builder, node), node->definition->variant);
}

// The second half of the last axis gates the first.
static graph_value *op_lower_bias_split_gelu(graph_builder *builder, op_node *node) {
    graph_value *x = op_biased_input(builder, node);
    const int axis = op_axis(node, -1, x->shape.rank);
    const int64_t half = x->shape.extents[axis] / 2;
    return graph_multiply(builder, graph_slice(builder, x, axis, 0, half, 1),
                          op_gelu(builder, graph_slice(builder, x, axis, half, half, 1), false));
}

static graph_value *op_lower_image_scaler(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the image", 4, 4)) return &builder->failed;
    x = op_affine(builder, x, op_float(node, "scale", 1), 0);
    const model_attribute *bias = op_attribute(node, "bias", MODEL_FLOATS);
    if (!bias) return x;
    graph_value *offsets = op_along_axis(builder, op_attribute_value(builder, bias), 0, 3);
    return graph_add(builder, x, graph_cast(builder, offsets, x->type));
}

const op_definition op_activation_family[] = {
    {"Affine", op_lower_activation, 1, 1},
    {"Celu", op_lower_activation, 1, 1, .since = 12},
    {"Clip", op_lower_clip, 1, 3},
    {"Elu", op_lower_activation, 1, 1},
    {"Gelu", op_lower_gelu, 1, 1, .since = 20},
    {"HardSigmoid", op_lower_activation, 1, 1},
    {"HardSwish", op_lower_activation, 1, 1, .since = 14},
    {"ImageScaler", op_lower_image_scaler, 1, 1},
    {"LeakyRelu", op_lower_activation, 1, 1},
    {"Mish", op_lower_activation, 1, 1, .since = 18},
    {"PRelu", op_lower_prelu, 2, 2},
    {"ParametricSoftplus", op_lower_activation, 1, 1},
    {"Relu", op_lower_activation, 1, 1},
    {"ScaledTanh", op_lower_activation, 1, 1},
    {"Selu", op_lower_selu, 1, 1},
    {"Shrink", op_lower_shrink, 1, 1, .since = 9},
    {"Sigmoid", op_lower_activation, 1, 1},
    {"Softplus", op_lower_activation, 1, 1},
    {"Softsign", op_lower_activation, 1, 1},
    {"Swish", op_lower_activation, 1, 1, .since = 24},
    {"Tanh", op_lower_activation, 1, 1},
    {"ThresholdedRelu", op_lower_activation, 1, 1},
    {"BiasGelu", op_lower_bias_gelu, 2, 2, .domain = OP_MICROSOFT},
    {"BiasSplitGelu", op_lower_bias_split_gelu, 2, 2, .domain = OP_MICROSOFT},
    {"FastGelu", op_lower_bias_gelu, 1, 2, .variant = true, .domain = OP_MICROSOFT},
    {"Gelu", op_lower_gelu, 1, 1, .domain = OP_MICROSOFT},
    {"QuickGelu", op_lower_activation, 1, 1, .domain = OP_MICROSOFT},
    {0},
};
