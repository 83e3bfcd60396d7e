// ONNX Runtime's operators on weights that are quantized in blocks.
#include "ops/bnb4.h"
#include "ops/families.h"
#include "ops/matmul.h"

static int block_read_bits(const op_node *node) {
    const int64_t bits = op_integer(node, "bits", 4);
    if (bits == 2 || bits == 4 || bits == 8) return (int)bits;
    graph_fail(node->builder, BRAZEN_UNSUPPORTED,
               "it has weights of %" PRId64 " bits; quantize to 2, 4 or 8", bits);
    return 8;
}

// Gives x this shape, which it may have had flat.
static graph_value *block_shaped(graph_builder *builder, graph_value *x, const char *role,
                                 graph_shape shape) {
    if (!graph_check_shape(builder, &shape)) return x;
    if (graph_count(x) != graph_shape_count(&shape)) op_check_shape(builder, x, role, shape);
    return graph_reshape(builder, x, shape);
}

// The codes of `shape`, from bytes in which each row of the last axis starts on a new one.
static graph_value *block_unpack(graph_builder *builder, graph_value *bytes, const char *role,
                                 int bits, graph_shape shape) {
    if (bytes->type != BRAZEN_UINT8)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "%s are %s; pack them as uint8", role,
                          number_name(bytes->type));
    const int last = shape.rank - 1;
    const int64_t count = shape.extents[last];
    shape.extents[last] = divide_up(count * bits, 8);
    bytes = block_shaped(builder, bytes, role, shape);
    if (bits == 8) return bytes;
    shape.extents[last] *= 8 / bits;
    graph_value *codes =
        graph_unpack(builder, bytes, bits == 4 ? BRAZEN_UINT4 : BRAZEN_UINT2, shape);
    return graph_slice(builder, codes, last, 0, count, 1);
}

static graph_value *block_middle(graph_builder *builder, int bits) {
    return graph_scalar(builder, BRAZEN_FLOAT32, 1 << (bits - 1));
}

// How the elements of an axis find their block: by `groups`, if that is not null, or by position.
typedef struct block_axis {
    int axis;
    int64_t extent, size;
    graph_value *groups;
} block_axis;

static graph_value *block_spread(graph_builder *builder, graph_value *x, block_axis blocks) {
    if (!x || x->shape.rank == 0) return x;
    if (blocks.groups)
        return graph_take(builder, x, blocks.axis,
                          op_checked_index(builder, blocks.groups, x->shape.extents[blocks.axis]));
    x = op_repeat(builder, x, blocks.axis, MIN(blocks.size, MAX(blocks.extent, 1)), true);
    return graph_slice(builder, x, blocks.axis, 0, blocks.extent, 1);
}

static graph_value *block_dequantize(graph_builder *builder, op_quantized x, block_axis blocks) {
    return op_dequantize(builder, x.codes, block_spread(builder, x.scale, blocks),
                         block_spread(builder, x.zero_point, blocks));
}

// `accuracy_level` only permits less precision.
static graph_value *block_matmul_lower(graph_builder *builder, op_node *node) {
    graph_value *zero_points = node->inputs[3], *groups = node->inputs[4], *bias = node->inputs[5];
    const int64_t inputs = op_required_integer(node, "K", 1, INT32_MAX);
    const int64_t outputs = op_required_integer(node, "N", 1, INT32_MAX);
    const int64_t size = op_required_integer(node, "block_size", 16, INT32_MAX);
    const int bits = block_read_bits(node);
    if (op_integer(node, "weight_prepacked", 0))
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "its weights are in CUTLASS's order; build it without prepacking");
    const graph_shape grid = GRAPH_SHAPE(outputs, divide_up(inputs, size));
    graph_value *codes = block_unpack(builder, node->inputs[1], "the weights", bits,
                                      GRAPH_SHAPE(outputs, grid.extents[1] * size));
    op_quantized weights = {graph_slice(builder, codes, 1, 0, inputs, 1),
                            block_shaped(builder, node->inputs[2], "the scales", grid),
                            block_middle(builder, bits)};
    if (zero_points && number_is_float(zero_points->type))
        weights.zero_point = block_shaped(builder, zero_points, "the zero points", grid);
    else if (zero_points)
        weights.zero_point = block_unpack(builder, zero_points, "the zero points", bits, grid);
    if (groups && op_check_rank(node, groups, "g_idx", 1, 1)) // it may be padded to whole blocks
        groups = graph_slice(builder, groups, 0, 0, inputs, 1);
    if (!op_check_shape(builder, bias, "the bias", GRAPH_SHAPE(outputs))) return NULL;

    graph_value *matrix = block_dequantize(builder, weights, (block_axis){1, inputs, size, groups});
    graph_value *y = op_matmul(builder, node->inputs[0], op_transpose(builder, matrix));
    return bias ? graph_add(builder, y, bias) : y;
}

// Blocks and bytes run across the ends of rows, and a byte's first code is in its high bits.
static graph_value *block_bnb4_lower(graph_builder *builder, op_node *node) {
    const int64_t inputs = op_required_integer(node, "K", 1, INT32_MAX);
    const int64_t outputs = op_required_integer(node, "N", 1, INT32_MAX);
    const int64_t size = op_required_integer(node, "block_size", 16, INT32_MAX);
    const int64_t type = op_required_integer(node, "quant_type", OP_BNB4_FP4, OP_BNB4_NF4);
    if (graph_failed(builder)) return NULL;
    if (!op_integer(node, "transB", 1))
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "transB=0 is for training; export the model for inference");
    const int64_t count = inputs * outputs, pairs = divide_up(count, 2);
    graph_value *codes =
        block_unpack(builder, node->inputs[1], "the weights", 4, GRAPH_SHAPE(2 * pairs));
    graph_value *scales =
        block_shaped(builder, node->inputs[2], "absmax", GRAPH_SHAPE(divide_up(count, size)));
    if (graph_failed(builder)) return NULL;
    codes = graph_reshape(builder, codes, GRAPH_SHAPE(pairs, 2));
    codes =
        graph_reshape(builder, graph_slice(builder, codes, 1, 1, 2, -1), GRAPH_SHAPE(2 * pairs));
    codes = graph_cast(builder, graph_slice(builder, codes, 0, 0, count, 1), BRAZEN_INT64);
    graph_value *levels = graph_constant(builder, BRAZEN_FLOAT32, GRAPH_SHAPE(OP_BNB4_CODES),
                                         op_bnb4_levels[type], GRAPH_FROM_WEIGHTS);
    const op_quantized weights = {graph_take(builder, levels, 0, codes), scales};
    graph_value *matrix = block_dequantize(builder, weights, (block_axis){0, count, size});
    matrix = graph_reshape(builder, matrix, GRAPH_SHAPE(outputs, inputs));
    return op_matmul(builder, node->inputs[0], op_transpose(builder, matrix));
}

// Codes in bytes are packed along the last axis.
static op_quantized block_read_table(const op_node *node, block_axis *blocks) {
    graph_builder *builder = node->builder;
    op_quantized table = {node->inputs[0], node->inputs[2], node->inputs[3]};
    const bool in_bytes = table.codes->type == BRAZEN_UINT8;
    const int bits = in_bytes ? block_read_bits(node) : 8;
    graph_shape shape = table.codes->shape;
    shape.extents[shape.rank - 1] *= 8 / bits;
    if (in_bytes) table.codes = block_unpack(builder, table.codes, "the data", bits, shape);
    blocks->extent = shape.extents[blocks->axis];
    shape.extents[blocks->axis] = divide_up(blocks->extent, blocks->size);
    op_check_shape(builder, table.scale, "the scales", shape);
    if (!in_bytes)
        op_check_shape(builder, table.zero_point, "the zero points", shape);
    else if (table.zero_point)
        table.zero_point = block_unpack(builder, table.zero_point, "the zero points", bits, shape);
    else
        table.zero_point = block_middle(builder, bits);
    return table;
}

static graph_value *block_gather_lower(graph_builder *builder, op_node *node) {
    const int rank = node->inputs[0]->shape.rank;
    const int axis = op_axis(node, op_integer(node, "gather_axis", 0), rank);
    block_axis blocks = {op_axis(node, op_integer(node, "quantize_axis", 1), rank),
                         .size = op_integer(node, "block_size", 128)};
    if (graph_failed(builder)) return NULL;
    if (blocks.size < 1 || blocks.size > INT32_MAX)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its block_size is %" PRId64 "; make it 16 or more", blocks.size);
    op_quantized table = block_read_table(node, &blocks);
    graph_value *indices =
        op_checked_index(builder, node->inputs[1], table.codes->shape.extents[axis]);
    if (axis == blocks.axis)
        return graph_take(builder, block_dequantize(builder, table, blocks), axis, indices);

    // Only the rows that are taken become floats.
    table.codes = graph_take(builder, table.codes, axis, indices);
    table.scale = graph_take(builder, table.scale, axis, indices);
    if (node->inputs[3]) table.zero_point = graph_take(builder, table.zero_point, axis, indices);
    if (blocks.axis > axis) blocks.axis += indices->shape.rank - 1;
    return graph_failed(builder) ? NULL : block_dequantize(builder, table, blocks);
}

const op_definition op_block_weights_family[] = {
    {"GatherBlockQuantized", block_gather_lower, 3, 4, .domain = OP_MICROSOFT},
    {"MatMulBnb4", block_bnb4_lower, 3, 3, .domain = OP_MICROSOFT},
    {"MatMulNBits", block_matmul_lower, 3, 6, .domain = OP_MICROSOFT},
    {0},
};
