// Matrix products of quantized operands. They multiply the codes as they are, and then take off
// what the zero points have added:
//
//     sum (a - p) (b - q)  =  sum a b  -  q sum a  -  p sum (b - q)
//
// With weights for b, the last sum is known before the run, and q is mostly absent.
#include "ops/families.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

// Integers become int32, and floats float32.
static graph_value *product_widen(graph_builder *builder, graph_value *x) {
    return graph_cast(builder, x, number_is_float(x->type) ? BRAZEN_FLOAT32 : BRAZEN_INT32);
}

graph_value *op_centre_codes(graph_builder *builder, op_quantized x) {
    graph_value *wide = product_widen(builder, x.codes);
    if (!x.zero_point) return wide;
    return graph_subtract(builder, wide, graph_cast(builder, x.zero_point, wide->type));
}

graph_value *op_take_off(graph_builder *builder, graph_value *sums, graph_value *zero_point,
                         graph_value *totals) {
    if (!zero_point) return sums;
    zero_point = graph_cast(builder, zero_point, totals->type);
    return graph_subtract(builder, sums, graph_multiply(builder, totals, zero_point));
}

graph_value *op_scale_sums(graph_builder *builder, graph_value *sums, graph_value *first,
                           graph_value *second) {
    graph_value *unit = graph_multiply(builder, graph_cast(builder, first, BRAZEN_FLOAT32),
                                       graph_cast(builder, second, BRAZEN_FLOAT32));
    return graph_multiply(builder, graph_cast(builder, sums, BRAZEN_FLOAT32), unit);
}

// --- Matrices ---

// Whether a scale or a zero point, which may be null, varies along an axis counted from the end.
static bool product_varies(const graph_value *x, int from_end) {
    return x && x->shape.rank >= from_end && x->shape.extents[x->shape.rank - from_end] != 1;
}

static graph_value *product_matmul(graph_builder *builder, op_quantized a, op_quantized b) {
    const int a_rank = a.codes->shape.rank, b_rank = b.codes->shape.rank;
    if (!graph_are_codes(a.codes->type, b.codes->type) || MIN(a_rank, b_rank) < 2 ||
        product_varies(a.zero_point, 1) || product_varies(b.zero_point, 2))
        return op_matmul(builder, op_centre_codes(builder, a), op_centre_codes(builder, b));
    a = op_recentre(builder, a);
    b = op_recentre(builder, b);
    // The totals come first, so that the product's own kernel can take them off.
    graph_value *rows =
        graph_reduce(builder, GRAPH_ADD, product_widen(builder, a.codes), 1U << (a_rank - 1));
    graph_value *columns =
        graph_reduce(builder, GRAPH_ADD, op_centre_codes(builder, b), 1U << (b_rank - 2));
    graph_value *sums = op_matmul(builder, a.codes, b.codes);
    sums = op_take_off(builder, sums, b.zero_point, rows);
    return op_take_off(builder, sums, a.zero_point, columns);
}

graph_value *op_matmul_of_codes(graph_builder *builder, graph_value *a, graph_value *b) {
    op_quantized left, right;
    if (!op_find_quantized(builder, a, &left) || !op_find_quantized(builder, b, &right) ||
        a->type != b->type || !graph_are_codes(left.codes->type, right.codes->type) ||
        product_varies(left.scale, 1) || product_varies(right.scale, 2))
        return NULL;
    graph_value *sums = product_matmul(builder, left, right);
    return graph_cast(builder, op_scale_sums(builder, sums, left.scale, right.scale), a->type);
}

// A scale or zero point as it broadcasts: a vector runs down the rows or along the columns.
static graph_value *product_spread(graph_builder *builder, graph_value *numbers, bool by_row) {
    if (!numbers) return NULL;
    if (graph_count(numbers) == 1) return graph_reshape(builder, numbers, (graph_shape){0});
    return by_row && numbers->shape.rank == 1 ? op_along_axis(builder, numbers, 0, 2) : numbers;
}

static op_quantized product_matrix(graph_builder *builder, graph_value *codes, graph_value *scale,
                                   graph_value *zero_point, bool by_row) {
    return (op_quantized){codes, product_spread(builder, scale, by_row),
                          product_spread(builder, zero_point, by_row)};
}

static graph_value *product_matmul_integer_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    const bool has_zero_points = node->definition->most_inputs > 2;
    return product_matmul(
        builder, product_matrix(builder, inputs[0], NULL, has_zero_points ? inputs[2] : NULL, true),
        product_matrix(builder, inputs[1], NULL, has_zero_points ? inputs[3] : NULL, false));
}

// To the type of the zero point, or of `codes` if that is absent.
static graph_value *product_requantize(graph_builder *builder, graph_value *y, op_quantized like) {
    const graph_value *sample = like.zero_point ? like.zero_point : like.codes;
    return op_quantize(builder, y, like.scale, like.zero_point, sample->type);
}

static graph_value *product_qlinear_matmul_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    const op_quantized a = product_matrix(builder, inputs[0], inputs[1], inputs[2], true);
    const op_quantized b = product_matrix(builder, inputs[3], inputs[4], inputs[5], false);
    graph_value *y = op_scale_sums(builder, product_matmul(builder, a, b), a.scale, b.scale);
    return product_requantize(builder, y,
                              product_matrix(builder, a.codes, inputs[6], inputs[7], true));
}

// The product in the type of the scales, plus a bias that may be null.
static graph_value *product_to_float(graph_builder *builder, op_quantized a, op_quantized b,
                                     graph_value *bias) {
    graph_value *y = op_scale_sums(builder, product_matmul(builder, a, b), a.scale, b.scale);
    if (bias) y = graph_add(builder, y, op_widen(builder, bias));
    return graph_cast(builder, y, b.scale->type);
}

static graph_value *product_to_float_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    const op_quantized a = {inputs[0], product_spread(builder, inputs[2], false),
                            product_spread(builder, inputs[4], true)};
    return product_to_float(
        builder, a, product_matrix(builder, inputs[1], inputs[3], inputs[5], false), inputs[6]);
}

static graph_value *product_dynamic_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    return product_to_float(builder, op_quantize_dynamically(builder, inputs[0]),
                            product_matrix(builder, inputs[1], inputs[2], inputs[3], false),
                            inputs[4]);
}

// --- Gemms ---

// Operand 0 or 1 of a Gemm, as its attributes arrange it.
static graph_value *product_gemm_operand(const op_node *node, graph_value *x, int index) {
    op_check_rank(node, x, index ? "B" : "A", 2, 2);
    return op_integer(node, index ? "transB" : "transA", 0) ? op_transpose(node->builder, x) : x;
}

// Its bias is in the unit of the sums, alpha included. Without an output scale it gives floats.
static graph_value *product_qgemm_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    const op_quantized a = product_matrix(builder, product_gemm_operand(node, inputs[0], 0),
                                          inputs[1], inputs[2], true);
    const op_quantized b = product_matrix(builder, product_gemm_operand(node, inputs[3], 1),
                                          inputs[4], inputs[5], false);
    graph_value *sums = product_matmul(builder, a, b);
    if (inputs[6]) sums = graph_add(builder, sums, graph_expand(builder, inputs[6], sums->shape));
    graph_value *y = op_scale_sums(
        builder, sums, op_affine(builder, a.scale, op_float(node, "alpha", 1), 0), b.scale);
    if (!inputs[7]) return y;
    return product_requantize(builder, y,
                              product_matrix(builder, a.codes, inputs[7], inputs[8], true));
}

static graph_value *product_float8_lower(graph_builder *builder, op_node *node) {
    enum { NONE, RELU, GELU };
    graph_value *const *inputs = node->inputs;
    graph_value *a = product_gemm_operand(node, inputs[0], 0);
    graph_value *b = product_gemm_operand(node, inputs[1], 1);
    if (a->type != b->type && !graph_are_codes(a->type, b->type))
        a = op_widen(builder, a), b = op_widen(builder, b);
    graph_value *y = graph_cast(builder, op_matmul(builder, a, b), BRAZEN_FLOAT32);
    graph_value *unit = graph_scalar(builder, BRAZEN_FLOAT32, op_float(node, "alpha", 1));
    for (int input = 3; input <= 4; input++)
        if (inputs[input])
            unit = graph_multiply(builder, unit, op_as_scalar(builder, inputs[input], "a scale"));
    y = graph_multiply(builder, y, unit);

    const double beta = op_float(node, "beta", 0);
    if (inputs[2] && beta != 0) {
        graph_value *c = graph_expand(builder, op_widen(builder, inputs[2]), y->shape);
        y = graph_add(builder, y, op_affine(builder, c, beta, 0));
    }
    const int activation = OP_CHOICE(node, "activation", "NONE", "RELU", "GELU");
    if (activation == RELU) y = graph_binary_scalar(builder, GRAPH_MAXIMUM, y, 0);
    if (activation == GELU) y = op_gelu(builder, y, true);
    const brazen_type type = op_type_attribute(node, "dtype", BRAZEN_FLOAT32);
    if (number_bytes(type) > 1) return graph_cast(builder, y, type);
    if (inputs[5]) y = graph_multiply(builder, y, op_as_scalar(builder, inputs[5], "a scale"));
    return op_saturate(builder, y, type);
}

const op_definition op_integer_product_family[] = {
    {"MatMulInteger", product_matmul_integer_lower, 2, 4, .since = 10},
    {"QLinearMatMul", product_qlinear_matmul_lower, 8, 8, .since = 10},
    {"MatMulInteger16", product_matmul_integer_lower, 2, 2, .domain = OP_MICROSOFT},
    {"MatMulIntegerToFloat", product_to_float_lower, 4, 7, .domain = OP_MICROSOFT},
    {"DynamicQuantizeMatMul", product_dynamic_lower, 3, 5, .domain = OP_MICROSOFT},
    {"QGemm", product_qgemm_lower, 6, 9, .domain = OP_MICROSOFT},
    {"GemmFloat8", product_float8_lower, 2, 6, .domain = OP_MICROSOFT},
    {0},
};
