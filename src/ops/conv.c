// Conv and ConvTranspose.
#include "ops/conv.h"

#include "ops/families.h"
#include "ops/quantized.h"

graph_value *op_per_channel(graph_builder *builder, graph_value *numbers, const graph_value *x) {
    const int64_t count = graph_count(numbers);
    if (x->shape.rank < 2 || (count != 1 && count != x->shape.extents[1]))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the weights are for %" PRId64 " channels, but the tensor is %s; "
                          "feed it %" PRId64 " channels on axis 1",
                          count, graph_shape_text(&x->shape).characters, count);
    return op_along_axis(builder, numbers, 1, x->shape.rank);
}

graph_value *op_add_bias(graph_builder *builder, graph_value *x, graph_value *bias) {
    return bias ? graph_add(builder, x, op_per_channel(builder, bias, x)) : x;
}

// Transposed weights are [c, outputs / groups, sizes...].
static bool conv_check_operands(const op_node *node, const graph_value *x,
                                const graph_value *weights, bool transposed, int64_t *groups) {
    if (!op_check_rank(node, weights, "the weights", 3, 2 + OP_MOST_SLIDES)) return false;
    const int64_t *extents = weights->shape.extents;
    *groups = op_integer(node, "group", 1);
    if (*groups < 1 || *groups > INT32_MAX || extents[0] % *groups != 0) {
        graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                   "weights of %s do not split into %" PRId64 " groups; correct 'group'",
                   graph_shape_text(&weights->shape).characters, *groups);
        return false;
    }
    const int64_t channels = transposed ? extents[0] : extents[1] * *groups;
    if (x->shape.rank != weights->shape.rank || x->shape.extents[1] != channels)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "the input is %s, which does not fit the weights; "
                   "feed it %d axes, with %" PRId64 " channels on axis 1",
                   graph_shape_text(&x->shape).characters, weights->shape.rank, channels);
    return !graph_failed(node->builder);
}

bool op_read_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                  op_sliding *sliding, int64_t *groups) {
    return conv_check_operands(node, x, weights, false, groups) &&
           op_read_sliding(node, &x->shape, weights->shape.extents + 2, sliding) &&
           op_count_windows(node, sliding);
}

graph_value *op_weigh_columns(graph_builder *builder, graph_value *columns, graph_value *weights,
                              int64_t groups, graph_shape shape) {
    const int64_t depth = graph_shape_span(&weights->shape, 1, weights->shape.rank);
    const int64_t windows = graph_shape_span(&shape, 2, shape.rank);
    columns =
        graph_reshape(builder, columns, GRAPH_SHAPE(shape.extents[0], groups, depth, windows));
    weights =
        graph_reshape(builder, weights, GRAPH_SHAPE(groups, shape.extents[1] / groups, depth));
    return graph_reshape(builder, graph_matmul(builder, weights, columns), shape);
}

static graph_value *conv_slide(graph_builder *builder, graph_value *x, graph_value *weights,
                               const op_sliding *sliding, int64_t groups) {
    if (graph_failed(builder)) return x;
    const graph_shape shape =
        op_sliding_shape(sliding, x->shape.extents[0], weights->shape.extents[0]);
    if (sliding->rank > GRAPH_SPATIAL_AXES) {
        graph_value *columns = op_swap_window_axes(builder, op_unfold(builder, x, sliding, NULL));
        return op_weigh_columns(builder, columns, weights, groups, shape);
    }
    graph_conv_geometry geometry = {groups, .strides = {1, 1, 1}, .dilations = {1, 1, 1}};
    for (int axis = 0; axis < sliding->rank; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const int place = GRAPH_SPATIAL_AXES - sliding->rank + axis;
        geometry.strides[place] = slide->stride;
        geometry.dilations[place] = slide->dilation;
        geometry.pads[place] = slide->before;
    }
    return graph_conv(builder, x, weights, geometry, shape);
}

// Shuffles channels into pixels, with the phases as the `strides` of the sliding. The channels are
// [outputs, phases...], or [phases..., outputs] if `phases_lead`.
static graph_value *conv_interleave_phases(graph_builder *builder, graph_value *y,
                                           const op_sliding *sliding, int64_t outputs,
                                           bool phases_lead) {
    const int rank = sliding->rank, first_phase = phases_lead ? 1 : 2;
    graph_shape joined = GRAPH_SHAPE(y->shape.extents[0], outputs), split = joined;
    graph_axes order = GRAPH_AXES(0, phases_lead ? 1 + rank : 1);
    split.rank = 2 + 2 * rank;
    split.extents[order.order[1]] = outputs;
    for (int axis = 0; axis < rank; axis++) {
        split.extents[first_phase + axis] = sliding->axes[axis].stride;
        split.extents[2 + rank + axis] = y->shape.extents[2 + axis];
        joined.extents[joined.rank++] = y->shape.extents[2 + axis] * sliding->axes[axis].stride;
        order.order[order.count++] = 2 + rank + axis;
        order.order[order.count++] = first_phase + axis;
    }
    y = graph_permute(builder, graph_reshape(builder, y, split), order);
    return graph_reshape(builder, y, joined);
}

// --- Cheaper spellings of a Conv ---

// Channels come in blocks of this many, or are thin and leave most of a block empty.
enum { CONV_BLOCK = 16, CONV_THIN = 8, CONV_SMALL_WINDOW = 16, CONV_LARGE_WINDOW = 64 };
enum { CONV_LONG_HOP = 32 }; // between the frames of a signal, as in a short-time Fourier transform

// Windows that do not overlap, or large ones far apart, whose tiles would outgrow shared memory.
static bool conv_embeds_patches(const graph_value *x, const op_sliding *sliding) {
    const bool is_large = op_window_size(sliding) > CONV_LARGE_WINDOW;
    for (const op_slide *slide = sliding->axes; slide < sliding->axes + sliding->rank; slide++) {
        const bool tiles = slide->stride == slide->size && !slide->before && !slide->after;
        const bool leaps =
            sliding->rank > 1 ? 3 * slide->stride >= slide->size : slide->stride >= CONV_LONG_HOP;
        if (slide->dilation != 1 || !(tiles || (is_large && leaps))) return false;
    }
    return x->shape.extents[1] <= CONV_THIN && op_window_size(sliding) > CONV_SMALL_WINDOW;
}

// Each patch becomes the channels of one pixel.
static graph_value *conv_of_patches(graph_builder *builder, graph_value *x, graph_value *weights,
                                    const op_sliding *sliding) {
    const int64_t depth = graph_shape_span(&weights->shape, 1, weights->shape.rank);
    op_sliding pixels = {.rank = sliding->rank};
    graph_shape flat = GRAPH_SHAPE(weights->shape.extents[0], depth);
    for (int axis = 0; axis < sliding->rank; axis++) {
        pixels.axes[axis] =
            (op_slide){.count = sliding->axes[axis].count, .stride = 1, .dilation = 1};
        flat.extents[flat.rank++] = 1;
    }
    x = op_swap_window_axes(builder, op_unfold(builder, x, sliding, NULL));
    x = graph_reshape(builder, x, op_sliding_shape(sliding, x->shape.extents[0], depth));
    return conv_slide(builder, x, graph_reshape(builder, weights, flat), &pixels, 1);
}

// If x is a picture with each pixel repeated, as by a nearest Resize, the view that repeats them:
// [n, c, height, copies, width, copies].
static const graph_value *conv_find_upsample(const graph_value *x, const op_sliding *sliding) {
    if (sliding->rank != 2 || x->primitive != GRAPH_RESHAPE) return NULL;
    const graph_value *view = x->inputs[0];
    if (view->primitive != GRAPH_VIEW || view->shape.rank != 6) return NULL;
    const int64_t *extents = view->shape.extents;
    const graph_shape single =
        GRAPH_SHAPE(x->shape.extents[0], x->shape.extents[1], extents[2], 1, extents[4], 1);
    if (!graph_shape_equal(&view->inputs[0]->shape, &single)) return NULL;
    for (int axis = 0; axis < single.rank; axis++)
        if (single.extents[axis] > 1 &&
            (extents[axis] != single.extents[axis] || view->view.sources[axis] != axis ||
             view->view.steps[axis] != 1))
            return NULL;
    for (int axis = 0; axis < 2; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const int64_t copies = extents[3 + 2 * axis];
        if (slide->stride != 1 || slide->dilation != 1 || slide->count % copies ||
            slide->extent != extents[2 + 2 * axis] * copies || copies > 4)
            return NULL;
    }
    return view;
}

// Sums the taps that meet copies of one pixel. The axis becomes [taps, phases], for the windows
// of `slide`, which then run over the pixels without their copies.
static graph_value *conv_merge_taps(graph_builder *builder, graph_value *weights, int axis,
                                    op_slide *slide, int64_t copies) {
    const int64_t before = divide_up(slide->before, copies);
    const int64_t zeros = before * copies - slide->before + copies - 1;
    const int64_t taps = divide_up(zeros + slide->size, copies), count = taps * copies;
    weights =
        graph_pad(builder, weights, axis, zeros, count + copies - 1 - zeros - slide->size, NULL);
    graph_value *sum = graph_slice(builder, weights, axis, 0, count, 1);
    for (int64_t copy = 1; copy < copies; copy++)
        sum = graph_add(builder, sum, graph_slice(builder, weights, axis, copy, count, 1));
    *slide = (op_slide){
        .count = slide->count / copies, .size = taps, .stride = 1, .dilation = 1, .before = before};
    return sum;
}

// Each copy of a pixel is a phase, and one convolution of the small picture gives them all.
static graph_value *conv_of_upsample(graph_builder *builder, const graph_value *view,
                                     graph_value *weights, op_sliding sliding) {
    const int64_t *extents = view->shape.extents, down = extents[3], across = extents[5];
    const int64_t outputs = weights->shape.extents[0], inputs = extents[1];
    graph_value *merged =
        conv_merge_taps(builder, op_widen(builder, weights), 2, &sliding.axes[0], down);
    merged = conv_merge_taps(builder, merged, 3, &sliding.axes[1], across);
    const int64_t height = sliding.axes[0].size, width = sliding.axes[1].size;
    merged =
        graph_reshape(builder, merged, GRAPH_SHAPE(outputs, inputs, height, down, width, across));
    merged = graph_slice(builder, graph_slice(builder, merged, 3, down - 1, down, -1), 5,
                         across - 1, across, -1);
    merged = graph_reshape(builder, graph_permute(builder, merged, GRAPH_AXES(3, 5, 0, 1, 2, 4)),
                           GRAPH_SHAPE(down * across * outputs, inputs, height, width));
    graph_value *x = graph_reshape(builder, view->inputs[0],
                                   GRAPH_SHAPE(extents[0], inputs, extents[2], extents[4]));
    graph_value *y =
        conv_slide(builder, x, graph_cast(builder, merged, weights->type), &sliding, 1);
    const op_sliding phases = {.rank = 2, .axes = {{.stride = down}, {.stride = across}}};
    return conv_interleave_phases(builder, y, &phases, outputs, true);
}

// A window of one pixel gives the same for each copy, so it is the result that is repeated.
static graph_value *conv_before_upsample(graph_builder *builder, const graph_value *view,
                                         graph_value *weights, op_sliding sliding) {
    graph_shape repeated = view->shape, single = view->inputs[0]->shape;
    const int64_t *extents = view->shape.extents, outputs = weights->shape.extents[0];
    const graph_shape shape = op_sliding_shape(&sliding, extents[0], outputs);
    graph_value *x = graph_reshape(builder, view->inputs[0],
                                   GRAPH_SHAPE(extents[0], extents[1], extents[2], extents[4]));
    sliding.axes[0].count = extents[2];
    sliding.axes[1].count = extents[4];
    repeated.extents[1] = single.extents[1] = outputs;
    graph_value *y = graph_reshape(builder, conv_slide(builder, x, weights, &sliding, 1), single);
    return graph_reshape(builder, graph_expand(builder, y, repeated), shape);
}

// Of an upsample and one other picture, joined as on the way up through a U-Net: the sum of a
// convolution of each. Null if x is no such concat, or if the first sums outweigh the upsample.
static graph_value *conv_of_upsample_and_skip(graph_builder *builder, const graph_value *x,
                                              graph_value *weights, const op_sliding *sliding) {
    if (x->primitive != GRAPH_CONCAT || x->axis != 1 || x->input_count != 2) return NULL;
    const int place = conv_find_upsample(x->inputs[0], sliding) ? 0 : 1;
    const graph_value *view = conv_find_upsample(x->inputs[place], sliding);
    const int64_t outputs = weights->shape.extents[0], inputs = x->shape.extents[1];
    if (!view || outputs % CONV_BLOCK || outputs > view->shape.extents[1]) return NULL;
    const int64_t first = x->inputs[0]->shape.extents[1];
    graph_value *halves[] = {graph_slice(builder, weights, 1, 0, first, 1),
                             graph_slice(builder, weights, 1, first, inputs - first, 1)};
    if (graph_failed(builder)) return NULL;
    const bool is_pointwise = op_window_size(sliding) == 1 &&
                              sliding->axes[0].count == sliding->axes[0].extent &&
                              sliding->axes[1].count == sliding->axes[1].extent;
    graph_value *sums = (is_pointwise ? conv_before_upsample
                                      : conv_of_upsample)(builder, view, halves[place], *sliding);
    return graph_add(builder, conv_slide(builder, x->inputs[!place], halves[!place], sliding, 1),
                     sums);
}

graph_value *op_conv_windows(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups) {
    if (groups == 1 && weights->origin == GRAPH_FROM_WEIGHTS && graph_count(x) > 0) {
        if (conv_embeds_patches(x, sliding)) return conv_of_patches(builder, x, weights, sliding);
        const graph_value *upsample = conv_find_upsample(x, sliding);
        const bool sums_fit = number_bytes(weights->type) > 1; // those of merged taps
        if (upsample && sums_fit && weights->shape.extents[0] % CONV_BLOCK == 0)
            return conv_of_upsample(builder, upsample, weights, *sliding);
        graph_value *sum =
            sums_fit ? conv_of_upsample_and_skip(builder, x, weights, sliding) : NULL;
        if (sum) return sum;
    }
    return conv_slide(builder, x, weights, sliding, groups);
}

static graph_value *conv_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *weights = node->inputs[1];
    op_sliding sliding;
    int64_t groups;
    if (!op_read_conv(node, x, weights, &sliding, &groups)) return &builder->failed;
    graph_value *y = op_conv_of_codes(builder, x, weights, &sliding, groups);
    if (!y) y = op_conv_windows(builder, x, weights, &sliding, groups);
    return op_add_bias(builder, y, node->inputs[2]);
}

static graph_value *conv_fused_lower(graph_builder *builder, op_node *node) {
    graph_value *y = conv_lower(builder, node);
    if (node->inputs[3]) y = graph_add(builder, y, node->inputs[3]);
    const char *name = op_string(node, "activation", NULL);
    const op_activation *activation = name ? op_find_activation(builder, name) : NULL;
    if (!activation) return y;
    const model_attribute *given = op_attribute(node, "activation_params", MODEL_FLOATS);
    const size_t count = given ? given->count : 0;
    return activation->apply(builder, y, count > 0 ? given->floats[0] : activation->alpha,
                             count > 1 ? given->floats[1] : activation->beta);
}

// --- ConvTranspose ---
//
// With a stride of s, result q * s + p meets only the taps p, p + s, p + 2s... So each phase p is
// a plain convolution over q with those taps reversed. One convolution computes all the phases as
// channels, and a pixel shuffle interleaves them.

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
        !conv_check_operands(node, x, weights, true, &groups) ||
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
    const bool phases_lead = groups == 1 && outputs % CONV_BLOCK == 0;
    weights = conv_phase_weights(builder, weights, &sliding, groups, phases_lead);
    graph_value *y = conv_slide(builder, x, weights, &phases, groups);
    y = conv_interleave_phases(builder, y, &sliding, outputs, phases_lead);
    for (int axis = 0; axis < sliding.rank; axis++) {
        const op_slide *slide = &sliding.axes[axis];
        y = graph_slice(builder, y, 2 + axis, slide->before % slide->stride, slide->count, 1);
    }
    return op_add_bias(builder, y, node->inputs[2 + pads_are_input]);
}

const op_definition op_conv_family[] = {
    {"Conv", conv_lower, 2, 3},
    {"FusedConv", conv_fused_lower, 2, 4, .domain = OP_MICROSOFT},
    {"ConvTranspose", conv_transpose_lower, 2, 3},
    {"ConvTransposeWithDynamicPads", conv_transpose_lower, 2, 4, .variant = true,
     .domain = OP_MICROSOFT},
    {0},
};
