// Pooling: a reduction over each window, or over the whole image.
#include "ops/families.h"
#include "ops/quantized.h"
#include "ops/sliding.h"

typedef enum pool_kind { POOL_AVERAGE, POOL_MAXIMUM, POOL_NORM } pool_kind;

// Windows of up to so many taps an axis are folded by maps, and up to so many in all by one map.
enum { POOL_MOST_MAPPED_TAPS = 16, POOL_MOST_JOINT_TAPS = 9 };

static bool pool_read_windows(const op_node *node, op_sliding *sliding) {
    return op_read_sliding(node, &node->inputs[0]->shape, NULL, sliding) &&
           op_count_windows(node, sliding);
}

// The axes of an unfolded image that run within a window.
static uint32_t pool_window_axes(const op_sliding *sliding) {
    return op_axis_bits(2 + sliding->rank, 2 + 2 * sliding->rank);
}

// Combines the taps along the axes from `axis` up to `end`, on which x has its padding already.
static graph_value *pool_fold_taps(graph_builder *builder, graph_function function, graph_value *x,
                                   const op_sliding *sliding, int axis, int end) {
    if (axis == end) return x;
    const op_slide *slide = &sliding->axes[axis];
    graph_value *total = NULL;
    for (int64_t tap = 0; tap < slide->size; tap++) {
        graph_value *term =
            graph_slice(builder, x, 2 + axis, tap * slide->dilation, slide->count, slide->stride);
        term = pool_fold_taps(builder, function, term, sliding, axis + 1, end);
        total = total ? graph_binary(builder, function, total, term) : term;
    }
    return total;
}

// A small window is shifted views of x, which run along its rows, where a reduction would run
// across the window. A larger one goes axis by axis, which takes far fewer taps.
static graph_value *pool_reduce(graph_builder *builder, graph_function function, graph_value *x,
                                const op_sliding *sliding, graph_value *fill) {
    const uint32_t axes = pool_window_axes(sliding);
    for (int axis = 0; axis < sliding->rank; axis++) {
        if (sliding->axes[axis].size <= POOL_MOST_MAPPED_TAPS) continue;
        x = graph_reduce(builder, function, op_unfold(builder, x, sliding, fill), axes);
        return op_remove_axes(builder, x, axes);
    }
    const int joined = op_window_size(sliding) <= POOL_MOST_JOINT_TAPS ? sliding->rank : 1;
    for (int first = 0; first < sliding->rank; first += joined) {
        for (int axis = first; axis < first + joined; axis++)
            x = op_pad_slide(builder, x, sliding, axis, fill);
        x = pool_fold_taps(builder, function, x, sliding, first, first + joined);
    }
    return x;
}

// Where in x each window's first maximum lies, as if x were flat.
static graph_value *pool_find_peaks(const op_node *node, const op_sliding *sliding,
                                    graph_value *windows, graph_value *peaks) {
    graph_builder *builder = node->builder;
    const graph_shape *shape = &node->inputs[0]->shape;
    graph_value *none = graph_integer(builder, INT64_MAX);
    graph_value *places =
        graph_reshape(builder, op_positions(builder, graph_shape_count(shape), 0, 1), *shape);
    places = graph_select(builder, graph_binary(builder, GRAPH_LESS, windows, peaks), none,
                          op_unfold(builder, places, sliding, none));
    places = graph_reduce(builder, GRAPH_MINIMUM, places, pool_window_axes(sliding));
    if (op_integer(node, "storage_order", 0) == 0) return places;

    // Within an image, the first axis now runs fastest.
    graph_value *within = graph_integer(builder, 0);
    for (int axis = shape->rank - 1; axis >= 2; axis--) {
        const double extent = (double)shape->extents[axis];
        within = graph_add(builder, op_with_extent(builder, GRAPH_MULTIPLY, within, extent),
                           op_with_extent(builder, GRAPH_REMAINDER, places, extent));
        places = op_with_extent(builder, GRAPH_DIVIDE, places, extent);
    }
    const double area = (double)graph_shape_span(shape, 2, shape->rank);
    return graph_add(builder, op_with_extent(builder, GRAPH_MULTIPLY, places, area), within);
}

// What no element of x is below.
static graph_value *pool_lowest(graph_builder *builder, const graph_value *x) {
    uint64_t lowest = 0;
    graph_reduction_identity(GRAPH_MAXIMUM, x->type, &lowest);
    return graph_constant(builder, x->type, (graph_shape){0}, &lowest, GRAPH_FROM_WEIGHTS);
}

// Integer codes with one positive scale are in the order of their values, so they are pooled.
static graph_value *pool_maxima(graph_builder *builder, graph_value *x, const op_sliding *sliding) {
    op_quantized y;
    double scale;
    if (!op_find_quantized(builder, x, &y) || number_is_float(y.codes->type) ||
        !op_is_uniform(y.scale, &scale) || !(scale > 0) || graph_count(y.scale) > 1 ||
        (y.zero_point && graph_count(y.zero_point) > 1))
        return pool_reduce(builder, GRAPH_MAXIMUM, x, sliding, pool_lowest(builder, x));
    y.codes = pool_reduce(builder, GRAPH_MAXIMUM, y.codes, sliding, pool_lowest(builder, y.codes));
    return graph_cast(builder, op_dequantize(builder, y), x->type);
}

static graph_value *pool_maximum_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    op_sliding sliding;
    if (!pool_read_windows(node, &sliding)) return NULL;
    const uint32_t axes = pool_window_axes(&sliding);
    if (!op_wants(node, 1)) return pool_maxima(builder, x, &sliding);
    graph_value *windows = op_unfold(builder, x, &sliding, pool_lowest(builder, x));
    graph_value *peaks = graph_reduce(builder, GRAPH_MAXIMUM, windows, axes);
    op_set_output(node, 1,
                  op_remove_axes(builder, pool_find_peaks(node, &sliding, windows, peaks), axes));
    return op_remove_axes(builder, peaks, axes);
}

// The padding may count towards a window's divisor. What `ceil_mode` adds past it never does.
static graph_value *pool_divisors(graph_builder *builder, const op_sliding *sliding,
                                  bool counts_padding, brazen_type type) {
    double whole = 1;
    graph_value *clipped = graph_scalar(builder, type, 1);
    for (int axis = 0; axis < sliding->rank; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const int64_t first = counts_padding ? -slide->before : 0;
        const int64_t end = slide->extent + (counts_padding ? slide->after : 0);
        if (first == -slide->before && op_slide_end(slide) <= end) {
            whole *= (double)slide->size;
            continue;
        }
        graph_value *taps = graph_subtract(builder, op_taps_before(builder, sliding, axis, end),
                                           op_taps_before(builder, sliding, axis, first));
        taps = graph_binary_scalar(builder, GRAPH_MAXIMUM, taps, 1);
        clipped = graph_multiply(builder, clipped, graph_cast(builder, taps, type));
    }
    return op_affine(builder, clipped, whole, 0);
}

static graph_value *pool_summing_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    op_sliding sliding;
    if (!pool_read_windows(node, &sliding)) return NULL;
    const uint32_t axes = pool_window_axes(&sliding);
    graph_value *y = op_widen(builder, x);
    if (node->definition->variant == POOL_NORM) {
        y = op_unfold(builder, y, &sliding, NULL);
        y = op_remove_axes(builder, op_norm(builder, y, op_integer(node, "p", 2), axes), axes);
    } else {
        const bool counts_padding = op_integer(node, "count_include_pad", 0) != 0;
        y = pool_reduce(builder, GRAPH_ADD, y, &sliding, NULL);
        y = graph_divide(builder, y, pool_divisors(builder, &sliding, counts_padding, y->type));
    }
    return graph_cast(builder, y, x->type);
}

static graph_value *pool_global_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return NULL;
    const uint32_t axes = op_axis_bits(2, x->shape.rank);
    const pool_kind kind = (pool_kind)node->definition->variant;
    if (kind == POOL_MAXIMUM) return graph_reduce(builder, GRAPH_MAXIMUM, x, axes);
    if (kind == POOL_AVERAGE) return op_mean(builder, x, axes);
    return graph_cast(
        builder, op_norm(builder, op_widen(builder, x), op_integer(node, "p", 2), axes), x->type);
}

static graph_shape pool_unpooled_shape(const op_node *node) {
    graph_shape shape = node->inputs[0]->shape;
    op_sliding sliding;
    const op_list given = op_integers(node, NULL, 2);
    if (!op_read_sliding(node, &shape, NULL, &sliding) ||
        !op_check_list(node, given, "output_shape", shape.rank, 0))
        return shape;
    for (int axis = 0; axis < sliding.rank; axis++) {
        op_slide *slide = &sliding.axes[axis];
        slide->count = slide->extent;
        shape.extents[2 + axis] =
            given.count ? given.items[2 + axis] : op_slide_end(slide) - slide->after;
    }
    return shape;
}

// The indices count in the output's shape, as those of the MaxPool that it undoes do.
static graph_value *pool_unpool_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *indices = node->inputs[1];
    const graph_shape shape = pool_unpooled_shape(node);
    if (!op_check_shape(builder, indices, "the indices", x->shape)) return NULL;
    const int64_t count = graph_shape_count(&shape);
    indices = op_checked_index(builder, indices, count);
    graph_value *flat = op_zeros(builder, x->type, GRAPH_SHAPE(count));
    return graph_reshape(builder, graph_scatter(builder, GRAPH_CAST, flat, x, &indices), shape);
}

const op_definition op_pool_family[] = {
    {"MaxPool", pool_maximum_lower, 1, 1},
    {"AveragePool", pool_summing_lower, 1, 1, .variant = POOL_AVERAGE},
    {"LpPool", pool_summing_lower, 1, 1, .variant = POOL_NORM},
    {"GlobalMaxPool", pool_global_lower, 1, 1, .variant = POOL_MAXIMUM},
    {"GlobalAveragePool", pool_global_lower, 1, 1, .variant = POOL_AVERAGE},
    {"GlobalLpPool", pool_global_lower, 1, 1, .variant = POOL_NORM},
    {"MaxUnpool", pool_unpool_lower, 2, 3, .since = 9},
    {0},
};
