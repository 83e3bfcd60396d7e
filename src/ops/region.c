// Pooling over regions of interest, which are rows of left, top, right and bottom.
// Both operators reduce [regions, channels, bins down, bins across, taps down, taps across].
#include <math.h>

#include "ops/families.h"
#include "ops/sample.h"
#include "ops/sliding.h"

enum { REGION_RANK = 6, REGION_TAP_AXES = 3 << 4, REGION_MOST_TAPS = 1 << 16 };

// One edge of every region, on the image's scale.
static graph_value *region_edge(const op_node *node, int column) {
    graph_builder *builder = node->builder;
    graph_value *edge = op_widen(builder, op_pick(builder, node->inputs[1], 1, column));
    return op_affine(builder, op_along_axis(builder, edge, 0, REGION_RANK),
                     op_float(node, "spatial_scale", 1), 0);
}

static graph_value *region_steps(graph_builder *builder, int64_t count, int axis,
                                 brazen_type type) {
    return graph_cast(builder, op_positions(builder, count, axis, REGION_RANK), type);
}

// Every bin gets as many taps as the one that needs most.
static int64_t region_most_taps(graph_builder *builder, graph_value *needed) {
    needed = graph_reduce(builder, GRAPH_MAXIMUM, graph_cast(builder, needed, BRAZEN_INT64),
                          op_axis_bits(0, needed->shape.rank));
    return op_read_count(builder, graph_binary_scalar(builder, GRAPH_MAXIMUM, needed, 1),
                         "the number of samples along the largest bin", 1, REGION_MOST_TAPS);
}

// The taps for the axes of images and channels.
static void region_choose_images(graph_builder *builder, const graph_value *x, graph_value *images,
                                 op_taps *taps) {
    images =
        op_checked_index(builder, graph_cast(builder, images, BRAZEN_INT64), x->shape.extents[0]);
    taps[0] = op_one_tap(op_along_axis(builder, images, 0, REGION_RANK));
    taps[1] = op_one_tap(op_positions(builder, x->shape.extents[1], 1, REGION_RANK));
}

// The largest of the samples that are used; 0 for a bin with none.
static graph_value *region_maximum(graph_builder *builder, graph_value *samples,
                                   graph_value *is_used) {
    graph_value *peaks = graph_reduce(
        builder, GRAPH_MAXIMUM, op_where(builder, is_used, samples, -INFINITY), REGION_TAP_AXES);
    is_used = graph_slice(builder, graph_slice(builder, is_used, 4, 0, 1, 1), 5, 0, 1, 1);
    return op_where(builder, is_used, peaks, 0);
}

// --- RoiAlign ---

typedef struct region_samples {
    op_taps taps;
    graph_value *count;   // in a bin of each region
    graph_value *is_used; // false for those past the count
} region_samples;

// The samples on one axis: 0 is down, and 1 across.
static region_samples region_align(const op_node *node, int axis) {
    graph_builder *builder = node->builder;
    const int64_t extent = node->inputs[0]->shape.extents[2 + axis];
    const int64_t bins = op_integer(node, axis ? "output_width" : "output_height", 1);
    const int64_t ratio = op_integer(node, "sampling_ratio", 0);
    const bool is_shifted = node->opset >= 16 && OP_CHOICE(node, "coordinate_transformation_mode",
                                                           "half_pixel", "output_half_pixel") == 0;
    graph_value *start = op_affine(builder, region_edge(node, 1 - axis), 1, is_shifted ? -0.5 : 0);
    graph_value *end = op_affine(builder, region_edge(node, 3 - axis), 1, is_shifted ? -0.5 : 0);
    graph_value *size = graph_subtract(builder, end, start);
    if (!is_shifted) size = graph_binary_scalar(builder, GRAPH_MAXIMUM, size, 1);
    size = graph_binary_scalar(builder, GRAPH_DIVIDE, size, (double)bins);

    region_samples samples = {.count = ratio > 0 ? graph_scalar(builder, size->type, (double)ratio)
                                                 : graph_unary(builder, GRAPH_CEIL, size)};
    const int64_t most = region_most_taps(builder, samples.count);
    graph_value *tap = region_steps(builder, most, 4 + axis, size->type);
    samples.is_used = graph_binary(builder, GRAPH_LESS, tap, samples.count);
    samples.count = graph_binary_scalar(builder, GRAPH_MAXIMUM, samples.count, 1);

    graph_value *bin = region_steps(builder, bins, 2 + axis, size->type);
    graph_value *within = graph_divide(
        builder, graph_multiply(builder, op_affine(builder, tap, 1, 0.5), size), samples.count);
    graph_value *place =
        graph_add(builder, graph_add(builder, start, graph_multiply(builder, bin, size)), within);
    // A sample within one pixel of the image takes its edge, and one further out is 0.
    graph_value *is_near =
        graph_binary(builder, GRAPH_EQUAL, place,
                     op_clamp(builder, place, graph_scalar(builder, place->type, -1),
                              graph_extent(builder, place->type, (double)extent)));
    place = op_where(builder, is_near, op_clamp_index(builder, place, extent), -2);
    samples.taps = op_filter_taps(builder, (op_filter){OP_LINEAR}, place);
    return samples;
}

// In its `max` mode RoiAlign takes the largest of a sample's four weighted corners, not their sum.
static graph_value *region_largest_corner(graph_builder *builder, graph_value *x,
                                          const op_taps *taps) {
    graph_value *largest = NULL;
    for (int corner = 0; corner < 4; corner++) {
        const int down = corner / 2, across = corner % 2;
        const op_taps one[] = {taps[0],
                               taps[1],
                               {1, {taps[2].indices[down]}, {taps[2].weights[down]}},
                               {1, {taps[3].indices[across]}, {taps[3].weights[across]}}};
        graph_value *term = op_sample(builder, x, one);
        largest = largest ? graph_binary(builder, GRAPH_MAXIMUM, largest, term) : term;
    }
    return largest;
}

static graph_value *region_align_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *regions = node->inputs[1], *images = node->inputs[2];
    if (!op_check_rank(node, x, "the input", 4, 4) ||
        !op_check_shape(builder, regions, "rois", GRAPH_SHAPE(OP_ANY, 4)) ||
        !op_check_shape(builder, images, "batch_indices", GRAPH_SHAPE(regions->shape.extents[0])))
        return NULL;
    const region_samples down = region_align(node, 0), across = region_align(node, 1);
    op_taps taps[] = {[2] = down.taps, across.taps};
    region_choose_images(builder, x, images, taps);
    graph_value *y, *is_used = graph_binary(builder, GRAPH_AND, down.is_used, across.is_used);
    if (OP_CHOICE(node, "mode", "avg", "max") == 0) {
        y = op_where(builder, is_used, op_sample(builder, x, taps), 0);
        y = graph_divide(builder, graph_reduce(builder, GRAPH_ADD, y, REGION_TAP_AXES),
                         graph_multiply(builder, down.count, across.count));
    } else {
        y = region_maximum(builder, region_largest_corner(builder, x, taps), is_used);
    }
    return graph_cast(builder, op_remove_axes(builder, y, REGION_TAP_AXES), x->type);
}

// --- MaxRoiPool ---

// Rounds halves away from zero.
static graph_value *region_round(graph_builder *builder, graph_value *x) {
    return graph_select(builder, graph_binary_scalar(builder, GRAPH_LESS, x, 0),
                        graph_unary(builder, GRAPH_CEIL, op_affine(builder, x, 1, -0.5)),
                        graph_unary(builder, GRAPH_FLOOR, op_affine(builder, x, 1, 0.5)));
}

// The pixels of the bins on one axis. The regions' first column names their image.
static region_samples region_cover(const op_node *node, int axis, int64_t bins) {
    graph_builder *builder = node->builder;
    const int64_t extent = node->inputs[0]->shape.extents[2 + axis];
    graph_value *start = region_round(builder, region_edge(node, 2 - axis));
    graph_value *size =
        graph_subtract(builder, region_round(builder, region_edge(node, 4 - axis)), start);
    size = graph_binary_scalar(builder, GRAPH_MAXIMUM, op_affine(builder, size, 1, 1), 1);
    size = graph_binary_scalar(builder, GRAPH_DIVIDE, size, (double)bins);
    graph_value *bin = region_steps(builder, bins, 2 + axis, size->type), *bounds[2];
    for (int is_end = 0; is_end < 2; is_end++) {
        graph_value *bound = graph_multiply(builder, op_affine(builder, bin, 1, is_end), size);
        bound = graph_add(builder, start,
                          graph_unary(builder, is_end ? GRAPH_CEIL : GRAPH_FLOOR, bound));
        bounds[is_end] =
            op_clamp_index(builder, graph_cast(builder, bound, BRAZEN_INT64), extent + 1);
    }
    graph_value *count = graph_subtract(builder, bounds[1], bounds[0]);
    graph_value *tap =
        op_positions(builder, region_most_taps(builder, count), 4 + axis, REGION_RANK);
    return (region_samples){op_one_tap(graph_add(builder, bounds[0], tap)), count,
                            graph_binary(builder, GRAPH_LESS, tap, count)};
}

static graph_value *region_pool_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *regions = node->inputs[1];
    const op_list bins = op_integers(node, "pooled_shape", -1);
    if (bins.count != 2)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "'pooled_shape' has %zu numbers; give it a height and a width",
                          bins.count);
    if (!op_check_list(node, bins, "pooled_shape", 2, 1) ||
        !op_check_rank(node, x, "the input", 4, 4) ||
        !op_check_shape(builder, regions, "rois", GRAPH_SHAPE(OP_ANY, 5)))
        return NULL;
    const region_samples down = region_cover(node, 0, bins.items[0]);
    const region_samples across = region_cover(node, 1, bins.items[1]);
    op_taps taps[] = {[2] = down.taps, across.taps};
    region_choose_images(builder, x, op_pick(builder, regions, 1, 0), taps);
    graph_value *y = region_maximum(builder, op_sample(builder, x, taps),
                                    graph_binary(builder, GRAPH_AND, down.is_used, across.is_used));
    return op_remove_axes(builder, y, REGION_TAP_AXES);
}

const op_definition op_region_family[] = {
    {"RoiAlign", region_align_lower, 3, 3, .since = 10},
    {"MaxRoiPool", region_pool_lower, 2, 2},
    {0},
};
