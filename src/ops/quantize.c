// Linear quantization: by tensor, by axis and by block.
#include <string.h>

#include "graph/codes.h"
#include "ops/quantized.h"

enum { SIGN_BIT = 0x80 };

static graph_value *op_as_float(graph_builder *builder, graph_value *x) {
    return graph_cast(builder, x, BRAZEN_FLOAT32);
}

bool op_is_uniform(const graph_value *x, double *number) {
    const brazen_type type = x->type;
    x = graph_behind_views(x);
    if (x->primitive == GRAPH_MAP && x->function == GRAPH_CAST)
        x = graph_behind_views(x->inputs[0]);
    const size_t count = (size_t)graph_count(x), size = number_bytes(x->type);
    if (x->primitive != GRAPH_CONSTANT || x->origin != GRAPH_FROM_WEIGHTS || count == 0 ||
        type == BRAZEN_STRING)
        return false;
    uint64_t element;
    number_convert(type, &element, x->type, x->data, 1);
    number_convert(BRAZEN_FLOAT64, number, type, &element, 1);
    return memcmp(x->data, (const char *)x->data + size, (count - 1) * size) == 0;
}

static bool op_is_number(const graph_value *x, double wanted) {
    double number;
    return op_is_uniform(x, &number) && number == wanted;
}

// --- Doing without zero points ---
//
// With its top bit flipped, an int8 code is a uint8 that is 128 larger. That turns the two usual
// zero points, -128 after a ReLU and 128 in the middle of uint8, into 0. The flip that ends such a
// quantization and the one that begins its dequantization then cancel.

static brazen_type op_flipped_type(brazen_type type) {
    return type == BRAZEN_INT8 ? BRAZEN_UINT8 : BRAZEN_INT8;
}

static double op_sign_bit(brazen_type type) { return type == BRAZEN_INT8 ? -SIGN_BIT : SIGN_BIT; }

static bool op_flips_to_zero(const graph_value *zero_point, brazen_type type) {
    return zero_point && number_is_8_bit_integer(type) &&
           op_is_number(zero_point, op_sign_bit(type));
}

static graph_value *op_flip(graph_builder *builder, graph_value *codes) {
    const brazen_type type = op_flipped_type(codes->type);
    if (codes->primitive == GRAPH_MAP && codes->function == GRAPH_XOR &&
        op_is_number(codes->inputs[1], op_sign_bit(codes->type))) {
        const graph_value *cast = codes->inputs[0];
        if (cast->primitive == GRAPH_MAP && cast->function == GRAPH_CAST &&
            cast->inputs[0]->type == type)
            return cast->inputs[0];
    }
    return graph_binary_scalar(builder, GRAPH_XOR, graph_cast(builder, codes, type),
                               op_sign_bit(type));
}

op_quantized op_recentre(graph_builder *builder, op_quantized x) {
    // Flipping an input would take a pass of its own.
    if (op_flips_to_zero(x.zero_point, x.codes->type) && x.codes->primitive != GRAPH_INPUT)
        return (op_quantized){op_flip(builder, x.codes), x.scale};
    if (x.zero_point && op_is_number(x.zero_point, 0)) x.zero_point = NULL;
    return x;
}

// --- From codes ---

// A scale or a zero point, which may be null, as a scalar or with the rank of the codes.
static graph_value *op_align_parameter(graph_builder *builder, graph_value *x,
                                       const graph_value *codes) {
    if (!x || x->shape.rank == 0) return x;
    graph_expand(builder, x, codes->shape); // which fails unless it broadcasts
    if (graph_failed(builder)) return x;
    return op_insert_axes(builder, x, op_axis_bits(0, codes->shape.rank - x->shape.rank));
}

graph_value *op_dequantize(graph_builder *builder, op_quantized x) {
    x.scale = op_align_parameter(builder, x.scale, x.codes);
    x.zero_point = op_align_parameter(builder, x.zero_point, x.codes);
    x = op_recentre(builder, x);
    return graph_dequantize(builder, (graph_codes){x.codes, x.scale, x.zero_point});
}

bool op_find_quantized(graph_builder *builder, graph_value *x, op_quantized *found) {
    const graph_codes *note = graph_find_codes(builder, x);
    if (!note || note->block > 1 || note->offset || note->levels ||
        !graph_are_codes(note->codes->type, note->codes->type) ||
        (note->zeros && note->zeros->type != note->codes->type))
        return false;
    *found = (op_quantized){note->codes, note->scales, note->zeros};
    return true;
}

// --- To codes ---

// Floats are rounded by their cast.
static graph_value *op_shift_steps(graph_builder *builder, graph_value *steps,
                                   graph_value *zero_point, brazen_type type) {
    steps = op_as_float(builder, steps);
    if (!number_is_float(type)) steps = graph_unary(builder, GRAPH_ROUND, steps);
    if (!zero_point || op_is_number(zero_point, 0)) return steps;
    return graph_add(builder, steps, op_as_float(builder, zero_point));
}

// Whether two scales or zero points are one known number. Null is 0.
static bool op_parameters_agree(const graph_value *a, const graph_value *b) {
    double number = 0;
    return (!a || op_is_uniform(a, &number)) && (b ? op_is_number(b, number) : number == 0);
}

// The codes that x was dequantized from, if quantizing it so would only give them back.
static graph_value *op_unchanged_codes(graph_builder *builder, graph_value *x,
                                       const graph_value *scale, const graph_value *zero_point,
                                       brazen_type type) {
    op_quantized old;
    const bool is_same = op_find_quantized(builder, x, &old) && old.codes->type == type &&
                         !number_is_float(type) && op_parameters_agree(old.scale, scale) &&
                         op_parameters_agree(old.zero_point, zero_point) && !op_is_number(scale, 0);
    return is_same ? old.codes : NULL;
}

static graph_value *op_quantize_whole(graph_builder *builder, graph_value *x, graph_value *scale,
                                      graph_value *zero_point, brazen_type type) {
    graph_value *codes = op_unchanged_codes(builder, x, scale, zero_point, type);
    if (codes) return codes;
    graph_value *steps =
        graph_divide(builder, op_as_float(builder, x), op_as_float(builder, scale));
    return op_saturate(builder, op_shift_steps(builder, steps, zero_point, type), type);
}

// Piece by piece, so that the kernel that makes each stores its codes.
static graph_value *op_quantize_pieces(graph_builder *builder, const graph_value *concat,
                                       graph_value *scale, graph_value *zero_point,
                                       brazen_type type) {
    const size_t count = (size_t)concat->input_count;
    graph_value **pieces = graph_allocate(builder, count, sizeof(graph_value *));
    if (!pieces) return &builder->failed;
    for (size_t index = 0; index < count; index++)
        pieces[index] = op_quantize_whole(builder, concat->inputs[index], scale, zero_point, type);
    return graph_concat(builder, pieces, count, concat->axis);
}

graph_value *op_quantize(graph_builder *builder, graph_value *x, graph_value *scale,
                         graph_value *zero_point, brazen_type type) {
    if (op_flips_to_zero(zero_point, type))
        return op_flip(builder, op_quantize(builder, x, scale, NULL, op_flipped_type(type)));
    const bool is_by_tensor =
        scale->shape.rank == 0 && (!zero_point || zero_point->shape.rank == 0);
    const bool by_pieces =
        x->primitive == GRAPH_CONCAT && is_by_tensor && scale->origin == GRAPH_FROM_WEIGHTS;
    return by_pieces ? op_quantize_pieces(builder, x, scale, zero_point, type)
                     : op_quantize_whole(builder, x, scale, zero_point, type);
}

// --- The operators ---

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
    const bool saturates = !number_is_float(type) || op_integer(node, "saturate", 1);
    if (precision == BRAZEN_FLOAT32 && saturates)
        return op_quantize(builder, node->inputs[0], scale, zero_point, type);
    graph_value *steps =
        graph_divide(builder, op_widen(builder, graph_cast(builder, node->inputs[0], precision)),
                     op_widen(builder, graph_cast(builder, scale, precision)));
    steps = op_shift_steps(builder, graph_cast(builder, steps, precision), zero_point, type);
    return saturates ? op_saturate(builder, steps, type) : graph_cast(builder, steps, type);
}

static graph_value *op_lower_dequantize(graph_builder *builder, op_node *node) {
    graph_codes codes = {node->inputs[0]};
    codes.scales = op_read_parameter(node, 1, &codes);
    codes.zeros = op_read_parameter(node, 2, &codes);
    graph_value *y =
        codes.block > 0
            ? graph_dequantize(builder, codes)
            : op_dequantize(builder, (op_quantized){codes.codes, codes.scales, codes.zeros});
    return graph_cast(builder, y, op_optional_type(node, "output_dtype", codes.scales->type));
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
