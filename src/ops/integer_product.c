// Convolutions and matrix products of quantized operands.
#include "ops/conv.h"
#include "ops/families.h"
#include "ops/matmul.h"

// An operand less its zero point, which may be null. Integers become int32, and float8 float32.
static graph_value *product_centre(graph_builder *builder, graph_value *x,
                                   graph_value *zero_point) {
    const brazen_type type = number_is_float(x->type) ? BRAZEN_FLOAT32 : BRAZEN_INT32;
    x = graph_cast(builder, x, type);
    return zero_point ? graph_subtract(builder, x, graph_cast(builder, zero_point, type)) : x;
}

// Quantizes sums whose operands had the scales `first` and `second`.
static graph_value *product_requantize(graph_builder *builder, graph_value *sums,
                                       graph_value *first, graph_value *second, graph_value *scale,
                                       graph_value *zero_point) {
    graph_value *unit =
        graph_multiply(builder, op_widen(builder, first), op_widen(builder, second));
    sums = graph_multiply(builder, graph_cast(builder, sums, unit->type), unit);
    return op_quantize(builder, sums, op_widen(builder, scale), zero_point, zero_point->type);
}

static graph_value *product_conv(const op_node *node, graph_value *x, graph_value *x_zero,
                                 graph_value *weights, graph_value *weights_zero) {
    graph_builder *builder = node->builder;
    if (!op_check_rank(node, weights, "the weights", 3, GRAPH_MAX_RANK)) return x;
    if (x_zero) x_zero = op_as_scalar(builder, x_zero, "the input's zero point");
    if (weights_zero) weights_zero = op_along_axis(builder, weights_zero, 0, weights->shape.rank);
    return op_conv(node, product_centre(builder, x, x_zero),
                   product_centre(builder, weights, weights_zero));
}

static graph_value *product_conv_integer_lower(graph_builder *builder, op_node *node) {
    (void)builder;
    return product_conv(node, node->inputs[0], node->inputs[2], node->inputs[1], node->inputs[3]);
}

static graph_value *product_qlinear_conv_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    graph_value *sums = product_conv(node, inputs[0], inputs[2], inputs[3], inputs[5]);
    sums = op_add_bias(builder, sums, inputs[8]);
    return product_requantize(builder, sums, op_as_scalar(builder, inputs[1], "the input's scale"),
                              op_per_channel(builder, inputs[4], sums),
                              op_as_scalar(builder, inputs[6], "the output's scale"),
                              op_as_scalar(builder, inputs[7], "the output's zero point"));
}

// A scale or zero point as it broadcasts: a vector runs down the rows or along the columns.
static graph_value *product_spread(graph_builder *builder, graph_value *numbers, bool by_row) {
    if (!numbers) return NULL;
    if (graph_count(numbers) == 1) return graph_reshape(builder, numbers, (graph_shape){0});
    return by_row && numbers->shape.rank == 1 ? op_along_axis(builder, numbers, 0, 2) : numbers;
}

static graph_value *product_matmul(graph_builder *builder, graph_value *a, graph_value *a_zero,
                                   graph_value *b, graph_value *b_zero) {
    return op_matmul(builder, product_centre(builder, a, product_spread(builder, a_zero, true)),
                     product_centre(builder, b, product_spread(builder, b_zero, false)));
}

static graph_value *product_matmul_integer_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    return product_matmul(builder, inputs[0], inputs[2], inputs[1], inputs[3]);
}

static graph_value *product_qlinear_matmul_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    graph_value *sums = product_matmul(builder, inputs[0], inputs[2], inputs[3], inputs[5]);
    return product_requantize(builder, sums, product_spread(builder, inputs[1], true),
                              product_spread(builder, inputs[4], false),
                              product_spread(builder, inputs[6], true),
                              product_spread(builder, inputs[7], true));
}

// The product in the type of the scales, plus a bias that may be null.
static graph_value *product_to_float(graph_builder *builder, op_quantized a, op_quantized b,
                                     graph_value *bias) {
    graph_value *sums = product_matmul(builder, a.codes, a.zero_point, b.codes, b.zero_point);
    graph_value *unit =
        graph_multiply(builder, op_widen(builder, product_spread(builder, a.scale, false)),
                       op_widen(builder, product_spread(builder, b.scale, false)));
    sums = graph_multiply(builder, graph_cast(builder, sums, unit->type), unit);
    if (bias) sums = graph_add(builder, sums, op_widen(builder, bias));
    return graph_cast(builder, sums, b.scale->type);
}

static graph_value *product_to_float_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    return product_to_float(builder, (op_quantized){inputs[0], inputs[2], inputs[4]},
                            (op_quantized){inputs[1], inputs[3], inputs[5]}, inputs[6]);
}

static graph_value *product_dynamic_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    return product_to_float(builder, op_quantize_dynamically(builder, inputs[0]),
                            (op_quantized){inputs[1], inputs[2], inputs[3]}, inputs[4]);
}

const op_definition op_integer_product_family[] = {
    {"ConvInteger", product_conv_integer_lower, 2, 4, .since = 10},
    {"QLinearConv", product_qlinear_conv_lower, 8, 9, .since = 10},
    {"MatMulInteger", product_matmul_integer_lower, 2, 4, .since = 10},
    {"QLinearMatMul", product_qlinear_matmul_lower, 8, 8, .since = 10},
    {"MatMulIntegerToFloat", product_to_float_lower, 4, 7, .domain = OP_MICROSOFT},
    {"DynamicQuantizeMatMul", product_dynamic_lower, 3, 5, .domain = OP_MICROSOFT},
    {0},
};
