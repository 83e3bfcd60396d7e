// Operators that give the same elements another shape or order, or repeat them.
#include "ops/compose.h"

static graph_value *op_lower_reshape(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const graph_shape asked = op_shape_of_list(builder, op_integers(node, "shape", 1));
    const bool zero_copies = !op_integer(node, "allowzero", 0);
    graph_shape shape = asked;
    int64_t known = 1;
    int open_axis = -1;
    bool fits = true;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t *extent = &shape.extents[axis];
        if (*extent == 0 && zero_copies && axis < x->shape.rank) *extent = x->shape.extents[axis];
        if (*extent == -1 && open_axis < 0)
            open_axis = axis;
        else
            fits = fits && *extent >= 0 && !__builtin_mul_overflow(known, *extent, &known);
    }
    if (fits && open_axis >= 0 && known > 0) {
        shape.extents[open_axis] = graph_count(x) / known;
        known *= shape.extents[open_axis];
    } else if (open_axis >= 0) {
        fits = false;
    }
    if (!fits || known != graph_count(x))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "a tensor of %s cannot be reshaped to %s; feed the model inputs of the "
                          "shapes that it was exported for",
                          graph_shape_text(&x->shape).characters,
                          graph_shape_text(&asked).characters);
    return graph_reshape(builder, x, shape);
}

static graph_value *op_lower_flatten(graph_builder *builder, op_node *node) {
    const graph_shape *shape = &node->inputs[0]->shape;
    const int64_t asked = op_integer(node, "axis", 1);
    const int axis = asked == shape->rank ? shape->rank : op_axis(node, asked, shape->rank);
    return graph_reshape(
        builder, node->inputs[0],
        GRAPH_SHAPE(graph_shape_span(shape, 0, axis), graph_shape_span(shape, axis, shape->rank)));
}

static graph_value *op_lower_squeeze(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list listed = op_integers(node, "axes", 1);
    uint32_t axes = op_axes_named(node, listed, x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t extent = x->shape.extents[axis];
        if (listed.count == 0 && extent == 1) axes |= 1u << axis;
        if (axes >> axis & 1 && extent != 1)
            return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                              "axis %d of %s is not 1; squeeze only axes of one element", axis,
                              graph_shape_text(&x->shape).characters);
    }
    return op_remove_axes(builder, x, axes);
}

static graph_value *op_lower_unsqueeze(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list axes = op_integers(node, "axes", 1);
    const size_t rank = (size_t)x->shape.rank + axes.count;
    if (!op_check_axis_count(builder, rank)) return &builder->failed;
    return op_insert_axes(builder, x, op_axes_of_list(node, axes, (int)rank));
}

static graph_value *op_lower_transpose(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int rank = x->shape.rank;
    const op_list listed = op_integers(node, "perm", -1);
    if (listed.items && op_axes_of_list(node, listed, rank) != op_axis_bits(0, rank))
        graph_fail(builder, BRAZEN_INVALID_MODEL, "'perm' has %zu axes; list all %d of the input's",
                   listed.count, rank);
    if (graph_failed(builder)) return &builder->failed;
    graph_axes order = {.count = rank};
    for (int axis = 0; axis < rank; axis++)
        order.order[axis] =
            listed.items ? op_axis(node, listed.items[axis], rank) : rank - 1 - axis;
    return graph_permute(builder, x, order);
}

// Unlike numpy's, it broadcasts both ways.
static graph_value *op_lower_expand(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const graph_shape asked = op_shape_of_list(builder, op_integers(node, NULL, 1));
    graph_shape shape = asked.rank > x->shape.rank ? asked : x->shape;
    for (int back = 1; back <= MIN(asked.rank, x->shape.rank); back++) {
        const int64_t extent = asked.extents[asked.rank - back];
        shape.extents[shape.rank - back] =
            extent == 1 ? x->shape.extents[x->shape.rank - back] : extent;
    }
    return graph_expand(builder, x, shape);
}

static graph_value *op_lower_tile(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list repeats = op_integers(node, NULL, 1);
    if (repeats.count != (size_t)x->shape.rank)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it has %zu repeats; give one for each of the input's %d axes",
                          repeats.count, x->shape.rank);
    for (int axis = 0; axis < x->shape.rank; axis++)
        x = op_repeat(builder, x, axis, repeats.items[axis], false);
    return x;
}

static graph_value *op_lower_depth_to_space(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 4, 4)) return &builder->failed;
    const int64_t *input = x->shape.extents;
    const int64_t block = op_required_integer(node, "blocksize", 1, INT16_MAX);
    if (input[1] % (block * block) != 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "%" PRId64
                          " channels do not fill whole blocks; feed it a multiple of %" PRId64,
                          input[1], block * block);
    const int64_t depth = input[1] / (block * block);
    const bool depth_first = OP_CHOICE(node, "mode", "DCR", "CRD");
    x = graph_reshape(builder, x,
                      depth_first ? GRAPH_SHAPE(input[0], depth, block, block, input[2], input[3])
                                  : GRAPH_SHAPE(input[0], block, block, depth, input[2], input[3]));
    x = graph_permute(builder, x,
                      depth_first ? GRAPH_AXES(0, 1, 4, 2, 5, 3) : GRAPH_AXES(0, 3, 4, 1, 5, 2));
    return graph_reshape(builder, x,
                         GRAPH_SHAPE(input[0], depth, input[2] * block, input[3] * block));
}

static graph_value *op_lower_space_to_depth(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 4, 4)) return &builder->failed;
    const int64_t *input = x->shape.extents;
    const int64_t block = op_required_integer(node, "blocksize", 1, INT16_MAX);
    if (input[2] % block != 0 || input[3] % block != 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "a picture of %" PRId64 "x%" PRId64 " does not fill whole blocks; "
                          "pad its sides to multiples of %" PRId64,
                          input[2], input[3], block);
    const int64_t height = input[2] / block, width = input[3] / block;
    x = graph_reshape(builder, x, GRAPH_SHAPE(input[0], input[1], height, block, width, block));
    x = graph_permute(builder, x, GRAPH_AXES(0, 3, 5, 1, 2, 4));
    return graph_reshape(builder, x,
                         GRAPH_SHAPE(input[0], input[1] * block * block, height, width));
}

const op_definition op_layout_family[] = {
    {"DepthToSpace", op_lower_depth_to_space, 1, 1},
    {"Expand", op_lower_expand, 2, 2, .since = 8},
    {"Flatten", op_lower_flatten, 1, 1},
    {"Reshape", op_lower_reshape, 2, 2, .since = 5},
    {"SpaceToDepth", op_lower_space_to_depth, 1, 1},
    {"Squeeze", op_lower_squeeze, 1, 2},
    {"Tile", op_lower_tile, 2, 2, .since = 6},
    {"Transpose", op_lower_transpose, 1, 1},
    {"Unsqueeze", op_lower_unsqueeze, 1, 2},
    {0},
};
