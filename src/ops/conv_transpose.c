// ConvTranspose. With a stride of s, result q * s + p meets only the taps p, p + s, p + 2s... So
// each phase p is a plain convolution over q with those taps reversed. One convolution computes all
// the phases as channels, and a pixel shuffle interleaves them.
#include "ops/conv.h"
#include "ops/families.h"

// Sets each axis's `count` to the extent of the result, and `before` to what is cut off before it.
static bool conv_transpose_extents(const op_node *node, op_sliding *sliding, op_list pads) {
    const int rank = sliding->rank;
    const op_auto_pad mode = op_read_auto_pad(node);
    const op_list extra = op_integers(node, "output_padding", -1);
    op_list wanted = op_integers(node, "output_shape", -1);
    if (wanted.count == (size_t)rank + 2) wanted = (op_list){wanted.items + 2, (size_t)rank};
    if (!op_check_list(node, extra, "output_padding", rank, 0) ||
        !op_check_list(node, wanted, "output_shape", rank, 1) ||
        !op_check_list(node, pads, "pads", 2 * rank, 0))
        return false;

    for (int axis = 0; axis < rank; axis++) {
        op_slide *slide = &sliding->axes[axis];
        const int64_t full = (slide->extent - 1) * slide->stride + op_slide_reach(slide) +
                             (extra.count ? extra.items[axis] : 0);
        if (wanted.count || mode >= OP_SAME_UPPER) {
            slide->count = wanted.count ? wanted.items[axis] : slide->extent * slide->stride;
            slide->before = (MAX(full - slide->count, 0) + (mode != OP_SAME_UPPER)) / 2;
        } else {
            const bool is_padded = pads.count && mode != OP_VALID;
            slide->before = is_padded ? pads.items[axis] : 0;
            slide->count = full - slide->before - (is_padded ? pads.items[rank + axis] : 0);
        }
        if (slide->count <= 0)
            graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                       "the pads leave nothing of axis %d; feed it a larger input", 2 + axis);
    }
    return !graph_failed(node->builder);
}

// Writes a dilation out as zeros between the taps.
static graph_value *conv_spread_taps(graph_builder *builder, graph_value *weights, int axis,
                                     int64_t dilation) {
    graph_shape shape = weights->shape;
    const int64_t size = shape.extents[axis];
    weights = op_insert_axes(builder, op_reshape_around(builder, weights, axis, axis + 1), 1 << 2);
    shape.extents[axis] = size * dilation;
    weights = graph_reshape(builder, graph_pad(builder, weights, 2, 0, dilation - 1, NULL), shape);
    return graph_slice(builder, weights, axis, 0, (size - 1) * dilation + 1, 1);
}

// Where the last phase has room for them, zeros before the taps move the result's start to phase 0.
// Then nothing is cropped, and the convolution's kernel stores the result itself.
static graph_value *conv_align_phases(graph_builder *builder, graph_value *weights, int axis,
                                      op_slide *slide) {
    const int64_t zeros = round_up(slide->before, slide->stride) - slide->before;
    if (slide->dilation > 1 || slide->size + zeros > round_up(slide->size, slide->stride))
        return weights;
    slide->before += zeros;
    slide->size += zeros;
    return graph_pad(builder, weights, axis, zeros, 0, NULL);
}

// The windows of the convolution over q, for only those q that the result needs.
static op_slide conv_phase_slide(const op_slide *slide) {
    const int64_t first = slide->before / slide->stride;
    op_slide phase = {
        .extent = slide->extent,
        .count = divide_up(slide->before + slide->count, slide->stride) - first,
        .size = slide->stride == 1 ? slide->size : divide_up(op_slide_reach(slide), slide->stride),
        .stride = 1,
        .dilation = slide->stride == 1 ? slide->dilation : 1,
    };
    phase.before = op_slide_reach(&phase) - 1 - first;
    return phase;
}

// [c, outputs / groups, sizes...] as [outputs and phases, c / groups, taps of a phase...].
static graph_value *conv_phase_weights(graph_builder *builder, graph_value *weights,
                                       const op_sliding *sliding, int64_t groups,
                                       bool phases_lead) {
    const int rank = sliding->rank;
    const int64_t depth = weights->shape.extents[0] / groups, outputs = weights->shape.extents[1];
    graph_shape split = GRAPH_SHAPE(groups, depth, outputs);
    graph_shape joined = GRAPH_SHAPE(groups * outputs, depth);
    graph_axes order = {3 + 2 * rank};
    order.order[phases_lead ? 1 + rank : 1] = 2;
    order.order[2 + rank] = 1;
    for (int axis = 0; axis < rank; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const int64_t taps = conv_phase_slide(slide).size;
        if (slide->stride > 1 && slide->dilation > 1)
            weights = conv_spread_taps(builder, weights, 2 + axis, slide->dilation);
        weights = graph_pad(builder, weights, 2 + axis, 0,
                            taps * slide->stride - weights->shape.extents[2 + axis], NULL);
        order.order[3 + rank + axis] = split.rank;
        split.extents[split.rank++] = joined.extents[joined.rank++] = taps;
        order.order[2 - phases_lead + axis] = split.rank;
        split.extents[split.rank++] = slide->stride;
        joined.extents[0] *= slide->stride;
    }
    weights = graph_permute(builder, graph_reshape(builder, weights, split), order);
    weights = graph_reshape(builder, weights, joined);
    for (int axis = 2; axis < joined.rank; axis++)
        weights =
            graph_slice(builder, weights, axis, joined.extents[axis] - 1, joined.extents[axis], -1);
    return weights;
}

static graph_value *conv_transpose_lower(graph_builder *builder, op_node *node) {
    const bool pads_are_input = node->definition->variant;
    graph_value *x = node->inputs[0], *weights = node->inputs[1];
    op_sliding sliding;
    int64_t groups;
    // Splitting the weights into groups and phases takes one axis more than unfolding does.
    if (!op_check_rank(node, weights, "the weights", 3, 1 + OP_MOST_SLIDES) ||
        !op_check_conv(node, x, weights, true, &groups) ||
        !op_read_sliding(node, &x->shape, weights->shape.extents + 2, &sliding) ||
        !conv_transpose_extents(node, &sliding, op_integers(node, "pads", pads_are_input ? 2 : -1)))
        return NULL;

    op_sliding phases = {.rank = sliding.rank};
    for (int axis = 0; axis < sliding.rank; axis++) {
        weights = conv_align_phases(builder, weights, 2 + axis, &sliding.axes[axis]);
        phases.axes[axis] = conv_phase_slide(&sliding.axes[axis]);
    }
    // Whole blocks of outputs stay side by side, as they will be stored.
    const int64_t outputs = weights->shape.extents[1] * groups;
    const bool phases_lead = groups == 1 && outputs % OP_CONV_BLOCK == 0;
    weights = conv_phase_weights(builder, weights, &sliding, groups, phases_lead);
    graph_value *y = op_conv_plainly(builder, x, weights, &phases, groups);
    y = op_interleave_phases(builder, y, &sliding, outputs, phases_lead);
    for (int axis = 0; axis < sliding.rank; axis++) {
        const op_slide *slide = &sliding.axes[axis];
        y = graph_slice(builder, y, 2 + axis, slide->before % slide->stride, slide->count, 1);
    }
    return op_add_bias(builder, y, node->inputs[2 + pads_are_input]);
}

const op_definition op_conv_transpose_family[] = {
    {"ConvTranspose", conv_transpose_lower, 2, 3},
    {"ConvTransposeWithDynamicPads", conv_transpose_lower, 2, 4, .variant = true,
     .domain = OP_MICROSOFT},
    {0},
};
