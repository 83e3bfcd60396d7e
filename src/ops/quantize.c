// Linear quantization: by tensor, by axis and by block.
#include "graph/codes.h"
#include "ops/compose.h"

static graph_value *op_as_float(graph_builder *builder, graph_value *x) {
    return graph_cast(builder, x, BRAZEN_FLOAT32);
}

// Floats are rounded by their cast.
static graph_value *op_shift_steps(graph_builder *builder, graph_value *steps,
                                   graph_value *zero_point, brazen_type type) {
    steps = op_as_float(builder, steps);
    if (!number_is_float(type)) steps = graph_unary(builder, GRAPH_ROUND, steps);
    return zero_point ? graph_add(builder, steps, op_as_float(builder, zero_point)) : steps;
}

graph_value *op_quantize(graph_builder *builder, graph_value *x, graph_value *scale,
                         graph_value *zero_point, brazen_type type) {
    graph_value *steps =
        graph_divide(builder, op_as_float(builder, x), op_as_float(builder, scale));
    return op_saturate(builder, op_shift_steps(builder, steps, zero_point, type), type);
}

graph_value *op_dequantize(graph_builder *builder, graph_value *x, graph_value *scale,
                           graph_value *zero_point) {
    x = op_as_float(builder, x);
    if (zero_point) x = graph_subtract(builder, x, op_as_float(builder, zero_point));
    return graph_cast(builder, graph_multiply(builder, x, op_as_float(builder, scale)),
                      scale->type);
}

// The scale or the zero point, as `graph_codes` has it; null if omitted. It sets the blocks.
static graph_value *op_read_parameter(const op_node *node, int input, graph_codes *codes) {
    graph_builder *builder = node->builder;
    const char *role = input == 1 ? "the scale" : "the zero point";
    const graph_shape *shape = &node->inputs[0]->shape;
    graph_value *parameter = node->inputs[input];
    if (!parameter) return NULL;
    if (graph_count(parameter) == 1) return op_as_scalar(builder, parameter, role);
    const int axis = op_axis(node, op_integer(node, "axis", 1), shape->rank);
    const int64_t extent = shape->extents[axis];
    const int64_t block = MIN(op_integer(node, "block_size", 0), MAX(extent, 1));
    graph_shape expected = block > 0 ? *shape : GRAPH_SHAPE(extent);
    if (block > 0) expected.extents[axis] = divide_up(extent, block);
    if (!graph_shape_equal(&parameter->shape, &expected))
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "%s has the shape %s; give one number, or the shape %s", role,
                          graph_shape_text(&parameter->shape).characters,
                          graph_shape_text(&expected).characters);
    codes->axis = axis, codes->block = block;
    return block > 0 ? parameter : op_along_axis(builder, parameter, axis, shape->rank);
}

// The same, in a shape that broadcasts to the first input's.
static graph_value *op_spread_parameter(graph_builder *builder, const op_node *node, int input) {
    graph_codes codes = {0};
    graph_value *parameter = op_read_parameter(node, input, &codes);
    if (codes.block <= 0) return parameter;
    return graph_slice(builder, op_repeat(builder, parameter, codes.axis, codes.block, true),
                       codes.axis, 0, node->inputs[0]->shape.extents[codes.axis], 1);
}

// In these operators, a type of 0 is the default.
static brazen_type op_optional_type(const op_node *node, const char *name, brazen_type fallback) {
    return op_integer(node, name, 0) ? op_type_attribute(node, name, fallback) : fallback;
}

// Unless it is told otherwise it divides in float32, as ONNX Runtime does.
static graph_value *op_lower_quantize(graph_builder *builder, op_node *node) {
    graph_value *scale = op_spread_parameter(builder, node, 1);
    graph_value *zero_point = op_spread_parameter(builder, node, 2);
    const brazen_type type =
        op_optional_type(node, "output_dtype", zero_point ? zero_point->type : BRAZEN_UINT8);
    const brazen_type precision = op_optional_type(node, "precision", BRAZEN_FLOAT32);
    graph_value *steps =
        graph_divide(builder, op_widen(builder, graph_cast(builder, node->inputs[0], precision)),
                     op_widen(builder, graph_cast(builder, scale, precision)));
    steps = op_shift_steps(builder, graph_cast(builder, steps, precision), zero_point, type);
    if (number_is_float(type) && !op_integer(node, "saturate", 1))
        return graph_cast(builder, steps, type);
    return op_saturate(builder, steps, type);
}

static graph_value *op_lower_dequantize(graph_builder *builder, op_node *node) {
    graph_codes codes = {node->inputs[0]};
    codes.scales = op_read_parameter(node, 1, &codes);
    codes.zeros = op_read_parameter(node, 2, &codes);
    return graph_cast(builder, graph_dequantize(builder, codes),
                      op_optional_type(node, "output_dtype", codes.scales->type));
}

// The range always takes in 0. A tensor of zeros gets a scale of 1, as in ONNX Runtime.
op_quantized op_quantize_dynamically(graph_builder *builder, graph_value *x) {
    graph_value *zero = op_zero(builder, x->type);
    const uint32_t axes = op_axis_bits(0, x->shape.rank);
    graph_value *low = op_remove_axes(builder, graph_reduce(builder, GRAPH_MINIMUM, x, axes), axes);
    graph_value *high =
        op_remove_axes(builder, graph_reduce(builder, GRAPH_MAXIMUM, x, axes), axes);
    low = op_clamp(builder, low, NULL, zero);
    graph_value *range = graph_subtract(builder, op_clamp(builder, high, zero, NULL), low);
    graph_value *scale = graph_select(builder, graph_binary(builder, GRAPH_EQUAL, range, zero),
                                      graph_scalar(builder, x->type, 1),
                                      graph_binary_scalar(builder, GRAPH_DIVIDE, range, UINT8_MAX));
    graph_value *zero_point =
        op_quantize(builder, graph_unary(builder, GRAPH_NEGATE, low), scale, NULL, BRAZEN_UINT8);
    return (op_quantized){op_quantize(builder, x, scale, zero_point, BRAZEN_UINT8), scale,
                          zero_point};
}

static graph_value *op_lower_dynamic_quantize(graph_builder *builder, op_node *node) {
    const op_quantized y = op_quantize_dynamically(builder, node->inputs[0]);
    op_set_output(node, 1, y.scale);
    op_set_output(node, 2, y.zero_point);
    return y.codes;
}

const op_definition op_quantize_family[] = {
    {"DequantizeLinear", op_lower_dequantize, 2, 3, .since = 10},
    {"DynamicQuantizeLinear", op_lower_dynamic_quantize, 1, 1, .since = 11},
    {"QuantizeLinear", op_lower_quantize, 2, 3, .since = 10},
    {"DequantizeLinear", op_lower_dequantize, 2, 3, .domain = OP_MICROSOFT},
    {"QuantizeLinear", op_lower_quantize, 2, 3, .domain = OP_MICROSOFT},
    {0},
};
