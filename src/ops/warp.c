// Operators that move pixels to or from computed places: grids, deformed windows and Col2Im.
#include "ops/conv.h"
#include "ops/families.h"
#include "ops/sample.h"

typedef enum warp_padding { WARP_ZEROS, WARP_BORDER, WARP_REFLECTION } warp_padding;

// A sample takes up to 4 gathers to the power of this.
enum { WARP_MOST_AXES = 4 };

// --- Grids, whose coordinates run from -1 to 1 across an image, and name the last axis first ---

// How many pixel pitches lie between -1 and 1.
static double warp_span(int64_t extent, bool aligns_corners) {
    return (double)(extent - aligns_corners);
}

static graph_value *warp_reflect(graph_builder *builder, graph_value *index, int64_t extent,
                                 bool aligns_corners) {
    // Without aligned corners the mirror lies half a pixel outside, so the edge pixel repeats.
    const double repeats = aligns_corners ? 0 : 1, period = 2 * warp_span(extent, aligns_corners);
    index = graph_binary(builder, GRAPH_MAXIMUM, index, op_affine(builder, index, -1, -repeats));
    index = op_with_extent(builder, GRAPH_REMAINDER, index, period);
    graph_value *returning = op_with_extent(
        builder, GRAPH_ADD, graph_unary(builder, GRAPH_NEGATE, index), period - repeats);
    return graph_binary(builder, GRAPH_MINIMUM, index, returning);
}

static op_taps warp_grid_taps(const op_node *node, graph_value *coordinate, int64_t extent) {
    graph_builder *builder = node->builder;
    static const op_filter_kind kinds[] = {OP_LINEAR, OP_LINEAR, OP_NEAREST, OP_CUBIC, OP_CUBIC};
    const op_filter filter = {
        kinds[OP_CHOICE(node, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic")], -0.75};
    const warp_padding padding =
        (warp_padding)OP_CHOICE(node, "padding_mode", "zeros", "border", "reflection");
    const bool aligns_corners = op_integer(node, "align_corners", 0) != 0;

    coordinate = op_with_extent(builder, GRAPH_MULTIPLY, op_affine(builder, coordinate, 1, 1),
                                warp_span(extent, aligns_corners) / 2);
    coordinate = op_affine(builder, coordinate, 1, aligns_corners ? 0 : -0.5);
    op_taps taps = op_filter_taps(builder, filter, coordinate);
    for (graph_value **index = taps.indices; index < taps.indices + taps.count; index++) {
        if (padding == WARP_BORDER) *index = op_clamp_index(builder, *index, extent);
        if (padding == WARP_REFLECTION)
            *index = warp_reflect(builder, *index, extent, aligns_corners);
    }
    return taps;
}

static graph_value *warp_grid_sample_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *grid = node->inputs[1];
    if (!op_check_rank(node, x, "the input", 3, 2 + WARP_MOST_AXES)) return NULL;
    const int rank = x->shape.rank;
    graph_shape grid_shape = GRAPH_SHAPE(x->shape.extents[0]);
    while (grid_shape.rank < rank - 1) grid_shape.extents[grid_shape.rank++] = OP_ANY;
    grid_shape.extents[grid_shape.rank++] = rank - 2;
    if (!op_check_shape(builder, grid, "the grid", grid_shape)) return NULL;

    op_taps taps[GRAPH_MAX_RANK] = {
        op_one_tap(op_positions(builder, x->shape.extents[0], 0, rank)),
        op_one_tap(op_positions(builder, x->shape.extents[1], 1, rank)),
    };
    const brazen_type type = grid->type == BRAZEN_FLOAT64 ? grid->type : op_blend_type(x->type);
    for (int axis = 2; axis < rank; axis++) {
        graph_value *coordinate = op_pick(builder, grid, rank - 1, rank - 1 - axis);
        coordinate = graph_cast(builder, op_insert_axes(builder, coordinate, 1 << 1), type);
        taps[axis] = warp_grid_taps(node, coordinate, x->shape.extents[axis]);
    }
    return op_round_blend(builder, op_sample(builder, x, taps), x->type);
}

static graph_value *warp_affine_grid_lower(graph_builder *builder, op_node *node) {
    const op_list size = op_integers(node, NULL, 1);
    const bool aligns_corners = op_integer(node, "align_corners", 0) != 0;
    if (size.count != 4 && size.count != 5)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "'size' has %zu numbers; give it 4 for images or 5 for volumes",
                          size.count);
    const int axes = (int)size.count - 2;
    graph_value *theta = node->inputs[0];
    if (!op_check_list(node, size, "size", 2 + axes, 0) ||
        !op_check_shape(builder, theta, "theta", GRAPH_SHAPE(size.items[0], axes, axes + 1)))
        return NULL;

    graph_value *matrix =
        op_insert_axes(builder, op_widen(builder, theta), op_axis_bits(1, 1 + axes));
    graph_value *grid = op_pick(builder, matrix, 2 + axes, axes);
    for (int axis = 0; axis < axes; axis++) {
        const int64_t extent = size.items[2 + axis];
        graph_value *base =
            graph_cast(builder, op_positions(builder, extent, 1 + axis, 2 + axes), grid->type);
        base = op_with_extent(builder, GRAPH_DIVIDE, op_affine(builder, base, 2, !aligns_corners),
                              MAX(warp_span(extent, aligns_corners), 1));
        grid =
            graph_add(builder, grid,
                      graph_multiply(builder, op_pick(builder, matrix, 2 + axes, axes - 1 - axis),
                                     op_affine(builder, base, 1, -1)));
    }
    return graph_cast(builder, grid, theta->type);
}

// --- Windows written out as columns ---

// The coordinates on one axis of every tap of every window, as [taps, windows].
static graph_value *warp_column_coordinates(graph_builder *builder, const op_sliding *sliding,
                                            int axis) {
    graph_shape shape = op_sliding_shape(sliding, 1, 1);
    const int64_t windows = graph_shape_count(&shape);
    for (int other = 0; other < sliding->rank; other++)
        shape.extents[shape.rank++] = sliding->axes[other].size;
    graph_value *all =
        graph_expand(builder, op_unfolded_coordinates(builder, sliding, axis), shape);
    return graph_reshape(builder, op_swap_window_axes(builder, all),
                         GRAPH_SHAPE(op_window_size(sliding), windows));
}

// Samples x to [n, offset groups, channels of one, taps, windows].
static graph_value *warp_deformed_columns(const op_node *node, const op_sliding *sliding,
                                          int64_t groups) {
    graph_builder *builder = node->builder;
    graph_value *x = node->inputs[0], *offsets = node->inputs[2], *mask = node->inputs[4];
    const int64_t batch = x->shape.extents[0], channels = x->shape.extents[1];
    const int64_t size = op_window_size(sliding);
    const graph_shape mask_shape = op_sliding_shape(sliding, batch, groups * size);
    if (!op_check_shape(builder, mask, "the mask", mask_shape) ||
        !op_check_shape(builder, offsets, "the offsets",
                        op_sliding_shape(sliding, batch, groups * size * sliding->rank)))
        return x;

    const int64_t windows = graph_shape_span(&mask_shape, 2, mask_shape.rank);
    offsets = graph_reshape(builder, op_widen(builder, offsets),
                            GRAPH_SHAPE(batch, groups, 1, size, sliding->rank, windows));
    op_taps taps[GRAPH_MAX_RANK] = {
        op_one_tap(op_positions(builder, batch, 0, 5)),
        op_one_tap(graph_reshape(builder, op_positions(builder, channels, 0, 1),
                                 GRAPH_SHAPE(groups, channels / groups, 1, 1))),
    };
    for (int axis = 0; axis < sliding->rank; axis++) {
        graph_value *base =
            graph_cast(builder, warp_column_coordinates(builder, sliding, axis), offsets->type);
        taps[2 + axis] =
            op_filter_taps(builder, (op_filter){OP_LINEAR},
                           graph_add(builder, base, op_pick(builder, offsets, 4, axis)));
    }
    graph_value *columns = graph_cast(builder, op_sample(builder, x, taps), x->type);
    if (!mask) return columns;
    return graph_multiply(
        builder, columns,
        graph_reshape(builder, mask, GRAPH_SHAPE(batch, groups, 1, size, windows)));
}

static graph_value *warp_deform_conv_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *weights = node->inputs[1];
    op_sliding sliding;
    int64_t groups;
    if (!op_read_conv(node, x, weights, &sliding, &groups)) return NULL;
    const int64_t offset_groups = op_integer(node, "offset_group", 1);
    if (offset_groups < 1 || x->shape.extents[1] % offset_groups != 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "'offset_group' does not divide the %" PRId64 " channels; correct it",
                          x->shape.extents[1]);
    graph_value *y = op_weigh_columns(
        builder, warp_deformed_columns(node, &sliding, offset_groups), weights, groups,
        op_sliding_shape(&sliding, x->shape.extents[0], weights->shape.extents[0]));
    return op_add_bias(builder, y, node->inputs[3]);
}

static graph_value *warp_columns_to_image_lower(graph_builder *builder, op_node *node) {
    graph_value *columns = node->inputs[0];
    const op_list extents = op_integers(node, NULL, 1), sizes = op_integers(node, NULL, 2);
    const int rank = (int)MIN(MAX(extents.count, sizes.count), OP_MOST_SLIDES);
    if (!op_check_rank(node, columns, "the input", 3, 3) ||
        !op_check_list(node, extents, "image_shape", rank, 0) ||
        !op_check_list(node, sizes, "block_shape", rank, 1))
        return NULL;
    graph_shape shape = GRAPH_SHAPE(columns->shape.extents[0], 1);
    for (size_t axis = 0; axis < MIN(extents.count, sizes.count); axis++)
        shape.extents[shape.rank++] = extents.items[axis];
    op_sliding sliding;
    if (!op_read_sliding(node, &shape, sizes.items, &sliding) || !op_count_windows(node, &sliding))
        return NULL;

    const graph_shape counts = op_sliding_shape(&sliding, 1, 1);
    const int64_t size = op_window_size(&sliding), windows = graph_shape_count(&counts);
    const int64_t batch = shape.extents[0], channels = divide_up(columns->shape.extents[1], size);
    if (!op_check_shape(builder, columns, "the input",
                        GRAPH_SHAPE(batch, channels * size, windows)))
        return NULL;
    shape.extents[1] = channels;
    graph_value *indices[GRAPH_MAX_RANK] = {op_positions(builder, batch, 0, 4),
                                            op_positions(builder, channels, 1, 4)};
    for (int axis = 0; axis < rank; axis++)
        indices[2 + axis] = warp_column_coordinates(builder, &sliding, axis);
    graph_value *updates = graph_reshape(builder, op_widen(builder, columns),
                                         GRAPH_SHAPE(batch, channels, size, windows));
    graph_value *image = graph_scatter(builder, GRAPH_ADD, op_zeros(builder, updates->type, shape),
                                       updates, indices);
    return graph_cast(builder, image, columns->type);
}

const op_definition op_warp_family[] = {
    {"GridSample", warp_grid_sample_lower, 2, 2, .since = 16},
    {"GridSample", warp_grid_sample_lower, 2, 2, .domain = OP_MICROSOFT},
    {"AffineGrid", warp_affine_grid_lower, 2, 2, .since = 20},
    {"DeformConv", warp_deform_conv_lower, 3, 5, .since = 19},
    {"Col2Im", warp_columns_to_image_lower, 3, 3, .since = 18},
    {0},
};
