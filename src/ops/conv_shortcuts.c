// Cheaper spellings of a convolution: of patches that do not overlap, and of repeated pixels.
#include "ops/conv.h"

// So few channels leave most of a block empty.
enum { CONV_THIN = 8, CONV_SMALL_WINDOW = 16, CONV_LARGE_WINDOW = 64 };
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
    return op_conv_plainly(builder, x, graph_reshape(builder, weights, flat), &pixels, 1);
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
        op_conv_plainly(builder, x, graph_cast(builder, merged, weights->type), &sliding, 1);
    const op_sliding phases = {.rank = 2, .axes = {{.stride = down}, {.stride = across}}};
    return op_interleave_phases(builder, y, &phases, outputs, true);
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
    graph_value *y =
        graph_reshape(builder, op_conv_plainly(builder, x, weights, &sliding, 1), single);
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
    if (!view || outputs % OP_CONV_BLOCK || outputs > view->shape.extents[1]) return NULL;
    const int64_t first = x->inputs[0]->shape.extents[1];
    graph_value *halves[] = {graph_slice(builder, weights, 1, 0, first, 1),
                             graph_slice(builder, weights, 1, first, inputs - first, 1)};
    if (graph_failed(builder)) return NULL;
    const bool is_pointwise = op_window_size(sliding) == 1 &&
                              sliding->axes[0].count == sliding->axes[0].extent &&
                              sliding->axes[1].count == sliding->axes[1].extent;
    graph_value *sums = (is_pointwise ? conv_before_upsample
                                      : conv_of_upsample)(builder, view, halves[place], *sliding);
    return graph_add(builder,
                     op_conv_plainly(builder, x->inputs[!place], halves[!place], sliding, 1), sums);
}

graph_value *op_conv_windows(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups) {
    if (groups == 1 && weights->origin == GRAPH_FROM_WEIGHTS && graph_count(x) > 0) {
        if (conv_embeds_patches(x, sliding)) return conv_of_patches(builder, x, weights, sliding);
        const graph_value *upsample = conv_find_upsample(x, sliding);
        const bool sums_fit = number_bytes(weights->type) > 1; // those of merged taps
        if (upsample && sums_fit && weights->shape.extents[0] % OP_CONV_BLOCK == 0)
            return conv_of_upsample(builder, upsample, weights, *sliding);
        graph_value *sum =
            sums_fit ? conv_of_upsample_and_skip(builder, x, weights, sliding) : NULL;
        if (sum) return sum;
    }
    return op_conv_plainly(builder, x, weights, sliding, groups);
}
