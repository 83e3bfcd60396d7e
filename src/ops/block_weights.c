// ONNX Runtime's operators on weights that are quantized in blocks.
#include "ops/block_weights.h"

#include "graph/fragments.h"
#include "ops/bnb4.h"
#include "ops/families.h"
#include "ops/matmul.h"

enum { BLOCK_ACCURACY_INT8 = 4 };

static int block_read_bits(const op_node *node) {
    const int64_t bits = op_integer(node, "bits", 4);
    if (bits >= 1 && bits <= 8) return (int)bits;
    graph_fail(node->builder, BRAZEN_UNSUPPORTED,
               "it has weights of %" PRId64 " bits; quantize to between 1 and 8", bits);
    return 8;
}

// The extents that unpacking makes up follow from attributes, not from the first input's shape.
static void block_begin_weights(graph_builder *builder, const graph_value *codes) {
    builder->extent_origin = MIN(codes->origin, GRAPH_FROM_SHAPES);
}

// Gives x this shape, which it may have had flat.
static graph_value *block_shaped(graph_builder *builder, graph_value *x, const char *role,
                                 graph_shape shape) {
    if (!graph_check_shape(builder, &shape)) return x;
    if (graph_count(x) != graph_shape_count(&shape)) op_check_shape(builder, x, role, shape);
    return graph_reshape(builder, x, shape);
}

// Codes of any width: each lies in one byte, or goes on into the next.
static graph_value *block_unpack_bits(graph_builder *builder, graph_value *bytes, int bits,
                                      int64_t count) {
    const int last = bytes->shape.rank - 1;
    graph_value *first_bits =
        graph_binary_scalar(builder, GRAPH_MULTIPLY, op_positions(builder, count, 0, 1), bits);
    graph_value *places = graph_binary_scalar(builder, GRAPH_SHIFT_RIGHT, first_bits, 3);
    graph_value *wide = graph_cast(builder, bytes, BRAZEN_UINT16);
    graph_value *next =
        graph_take(builder, wide, last, graph_binary_scalar(builder, GRAPH_ADD, places, 1));
    graph_value *pairs = graph_binary(builder, GRAPH_OR, graph_take(builder, wide, last, places),
                                      graph_binary_scalar(builder, GRAPH_SHIFT_LEFT, next, 8));
    graph_value *shifts = graph_binary_scalar(builder, GRAPH_AND, first_bits, 7);
    pairs =
        graph_binary(builder, GRAPH_SHIFT_RIGHT, pairs, graph_cast(builder, shifts, BRAZEN_UINT16));
    return graph_cast(builder, graph_binary_scalar(builder, GRAPH_AND, pairs, (1 << bits) - 1),
                      BRAZEN_UINT8);
}

graph_value *op_unpack_codes(graph_builder *builder, graph_value *bytes, const char *role, int bits,
                             graph_shape shape) {
    if (bytes->type != BRAZEN_UINT8)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "%s are %s; pack them as uint8", role,
                          number_name(bytes->type));
    const int last = shape.rank - 1;
    const int64_t count = shape.extents[last];
    shape.extents[last] = divide_up(count * bits, 8);
    bytes = block_shaped(builder, bytes, role, shape);
    if (bits == 8) return bytes;
    if (bits != 2 && bits != 4) return block_unpack_bits(builder, bytes, bits, count);
    shape.extents[last] *= 8 / bits;
    graph_value *codes =
        graph_unpack(builder, bytes, bits == 4 ? BRAZEN_UINT4 : BRAZEN_UINT2, shape);
    return graph_slice(builder, codes, last, 0, count, 1);
}

// The first input times the transpose of the weights.
static graph_value *block_multiply(graph_builder *builder, graph_value *x, graph_codes weights) {
    graph_value *matrix =
        graph_cast(builder, graph_dequantize(builder, weights), weights.scales->type);
    return op_matmul(builder, x, op_transpose(builder, matrix));
}

// Whether sorting the depth by `groups` would put each group into one whole block.
static bool block_groups_fill_blocks(graph_builder *builder, graph_value *groups, int64_t size) {
    if (groups->origin != GRAPH_FROM_WEIGHTS) return false;

    const int64_t *members = graph_read_integers(builder, groups), depth = graph_count(groups);

    const int64_t blocks = divide_up(depth, size);
    int64_t *counts = graph_allocate(builder, (size_t)blocks, sizeof *counts);
    if (graph_failed(builder)) return false;
    for (int64_t place = 0; place < depth; place++) {
        const int64_t group = members[place];
        if (group < 0 || group >= blocks || ++counts[group] > MIN(size, depth - group * size))
            return false;
    }
    return true;
}

// With `groups`, each element of the depth names its scale and its zero point.
static graph_value *block_multiply_grouped(graph_builder *builder, graph_value *x,
                                           graph_codes weights, graph_value *groups) {
    const int last = x->shape.rank - 1;
    if (last >= 0 && x->shape.extents[last] == graph_count(groups) &&
        block_groups_fill_blocks(builder, groups, weights.block)) {
        graph_value *order = graph_sort(builder, groups, 0, false);
        weights.codes = graph_take(builder, weights.codes, 1, order);
        return block_multiply(builder, graph_take(builder, x, last, order), weights);
    }
    groups = op_checked_index(builder, groups, weights.scales->shape.extents[1]);
    weights.scales = graph_take(builder, weights.scales, 1, groups);
    if (weights.zeros) weights.zeros = graph_take(builder, weights.zeros, 1, groups);
    weights.block = 1;
    return block_multiply(builder, x, weights);
}

static graph_value *block_matmul_lower(graph_builder *builder, op_node *node) {
    graph_value *zero_points = node->inputs[3], *groups = node->inputs[4], *bias = node->inputs[5];
    const int64_t inputs = op_required_integer(node, "K", 1, INT32_MAX);
    const int64_t outputs = op_required_integer(node, "N", 1, INT32_MAX);
    const int64_t size = op_required_integer(node, "block_size", 16, INT32_MAX);
    const int bits = block_read_bits(node);
    if (op_integer(node, "weight_prepacked", 0))
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "its weights are in CUTLASS's order; build it without prepacking");
    block_begin_weights(builder, node->inputs[1]);
    const graph_shape grid = GRAPH_SHAPE(outputs, divide_up(inputs, size));
    graph_value *codes = op_unpack_codes(builder, node->inputs[1], "the weights", bits,
                                         GRAPH_SHAPE(outputs, grid.extents[1] * size));
    graph_codes weights = {
        .codes = graph_slice(builder, codes, 1, 0, inputs, 1),
        .scales = block_shaped(builder, node->inputs[2], "the scales", grid),
        .axis = 1,
        .block = size,
        .bits = bits,
        .offset = zero_points ? 0 : 1 << (bits - 1),
        .rounds_input = op_integer(node, "accuracy_level", 0) == BLOCK_ACCURACY_INT8,
    };
    if (zero_points && number_is_float(zero_points->type))
        weights.zeros = block_shaped(builder, zero_points, "the zero points", grid);
    else if (zero_points)
        weights.zeros = op_unpack_codes(builder, zero_points, "the zero points", bits, grid);
    if (groups && op_check_rank(node, groups, "g_idx", 1, 1)) // it may be padded to whole blocks
        groups = graph_slice(builder, groups, 0, 0, inputs, 1);
    if (!op_check_shape(builder, bias, "the bias", GRAPH_SHAPE(outputs))) return NULL;

    graph_value *y = groups ? block_multiply_grouped(builder, node->inputs[0], weights, groups)
                            : block_multiply(builder, node->inputs[0], weights);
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
    block_begin_weights(builder, node->inputs[1]);
    const int64_t count = inputs * outputs, pairs = divide_up(count, 2);
    graph_value *codes =
        op_unpack_codes(builder, node->inputs[1], "the weights", 4, GRAPH_SHAPE(2 * pairs));
    graph_value *scales =
        block_shaped(builder, node->inputs[2], "absmax", GRAPH_SHAPE(divide_up(count, size)));
    if (graph_failed(builder)) return NULL;
    codes = graph_reshape(builder, codes, GRAPH_SHAPE(pairs, 2));
    codes =
        graph_reshape(builder, graph_slice(builder, codes, 1, 1, 2, -1), GRAPH_SHAPE(2 * pairs));
    codes = graph_slice(builder, codes, 0, 0, count, 1);

    int64_t block = MIN(size, inputs); // the largest that crosses neither a row's end nor a block's
    while (size % block || inputs % block) block--;
    scales = op_repeat(builder, scales, 0, MIN(size, count) / block, true);
    scales = graph_slice(builder, scales, 0, 0, count / block, 1);
    const graph_codes weights = {
        .codes = graph_reshape(builder, codes, GRAPH_SHAPE(outputs, inputs)),
        .scales = graph_reshape(builder, scales, GRAPH_SHAPE(outputs, inputs / block)),
        .axis = 1,
        .block = block,
        .levels = op_bnb4_levels[type],
    };
    return block_multiply(builder, node->inputs[0], weights);
}

// Which elements of an axis a gather takes.
typedef struct block_lookup {
    int axis;
    graph_value *indices;
} block_lookup;

// Codes in bytes are packed along the last axis. Only those that are taken are unpacked.
static graph_value *block_take_packed(graph_builder *builder, graph_value *bytes, const char *role,
                                      int bits, graph_shape shape, block_lookup lookup) {
    const int last = shape.rank - 1;
    if (lookup.axis == last)
        return graph_take(builder, op_unpack_codes(builder, bytes, role, bits, shape), last,
                          lookup.indices);
    const int64_t count = shape.extents[last];
    shape.extents[last] = divide_up(count * bits, 8);
    bytes =
        graph_take(builder, block_shaped(builder, bytes, role, shape), lookup.axis, lookup.indices);
    if (graph_failed(builder)) return bytes;
    shape = bytes->shape;
    shape.extents[shape.rank - 1] = count;
    return op_unpack_codes(builder, bytes, role, bits, shape);
}

// The table of a language model is often the weights of its last matmul.
static graph_value *block_take_codes(graph_builder *builder, graph_value *bytes, int bits,
                                     graph_shape shape, block_lookup lookup) {
    if (!builder->keeps_fragments || bytes->origin != GRAPH_FROM_WEIGHTS || shape.rank != 2 ||
        lookup.axis != 0 || graph_count(bytes) == 0 || lookup.indices->shape.rank == GRAPH_MAX_RANK)
        return block_take_packed(builder, bytes, "the data", bits, shape, lookup);
    return fragments_take(builder, op_unpack_codes(builder, bytes, "the data", bits, shape), bits,
                          lookup.indices);
}

static graph_value *block_gather_lower(graph_builder *builder, op_node *node) {
    graph_value *data = node->inputs[0], *scales = node->inputs[2], *zeros = node->inputs[3];
    const int rank = data->shape.rank;
    const int axis = op_axis(node, op_integer(node, "gather_axis", 0), rank);
    const int block_axis = op_axis(node, op_integer(node, "quantize_axis", 1), rank);
    const int64_t size = op_integer(node, "block_size", 128);
    const bool in_bytes = data->type == BRAZEN_UINT8;
    const int bits = in_bytes ? block_read_bits(node) : 0;
    if (graph_failed(builder)) return NULL;
    if (size < 1 || size > INT32_MAX)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its block_size is %" PRId64 "; make it 16 or more", size);
    graph_shape shape = data->shape;
    if (in_bytes) shape.extents[rank - 1] = shape.extents[rank - 1] * 8 / bits;
    graph_shape grid = shape;
    grid.extents[block_axis] = divide_up(grid.extents[block_axis], size);
    op_check_shape(builder, scales, "the scales", grid);
    if (!in_bytes) op_check_shape(builder, zeros, "the zero points", grid);

    const block_lookup lookup = {axis,
                                 op_checked_index(builder, node->inputs[1], shape.extents[axis])};
    const block_lookup of_blocks = {
        axis, axis == block_axis
                  ? graph_binary_scalar(builder, GRAPH_DIVIDE, lookup.indices, (double)size)
                  : lookup.indices};
    if (graph_failed(builder)) return NULL;
    block_begin_weights(builder, data);
    graph_codes taken = {
        .codes = in_bytes ? block_take_codes(builder, data, bits, shape, lookup)
                          : graph_take(builder, data, axis, lookup.indices),
        .scales = graph_take(builder, scales, axis, of_blocks.indices),
        .axis = block_axis + (block_axis > axis ? lookup.indices->shape.rank - 1 : 0),
        .block = axis == block_axis ? 1 : size,
        .bits = bits,
        .offset = in_bytes && !zeros ? 1 << (bits - 1) : 0,
    };
    if (zeros)
        taken.zeros =
            in_bytes ? block_take_packed(builder, zeros, "the zero points", bits, grid, of_blocks)
                     : graph_take(builder, zeros, axis, of_blocks.indices);
    return graph_cast(builder, graph_dequantize(builder, taken), scales->type);
}

const op_definition op_block_weights_family[] = {
    {"GatherBlockQuantized", block_gather_lower, 3, 4, .domain = OP_MICROSOFT},
    {"MatMulBnb4", block_bnb4_lower, 3, 3, .domain = OP_MICROSOFT},
    {"MatMulNBits", block_matmul_lower, 3, 6, .domain = OP_MICROSOFT},
    {0},
};
