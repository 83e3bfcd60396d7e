#include "ops/sliding.h"

op_auto_pad op_read_auto_pad(const op_node *node) {
    if (!*op_string(node, "auto_pad", "")) return OP_EXPLICIT_PADS;
    return (op_auto_pad)OP_CHOICE(node, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER");
}

bool op_check_list(const op_node *node, op_list list, const char *name, int count, int64_t least) {
    if (list.count != 0 && list.count != (size_t)count)
        graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                   "'%s' has %zu numbers where the input's rank calls for %d; correct the model",
                   name, list.count, count);
    for (size_t index = 0; index < list.count; index++)
        if (list.items[index] < least || list.items[index] > INT32_MAX)
            graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                       "'%s' holds %" PRId64 "; make it between %" PRId64 " and %d", name,
                       list.items[index], least, INT32_MAX);
    return !graph_failed(node->builder);
}

static op_list sliding_list(const op_node *node, const char *name, int count, int64_t least) {
    const op_list list = op_integers(node, name, -1);
    return op_check_list(node, list, name, count, least) ? list : (op_list){0};
}

bool op_read_sliding(const op_node *node, const graph_shape *image, const int64_t *sizes,
                     op_sliding *sliding) {
    const int rank = image->rank - 2;
    if (rank < 1 || rank > OP_MOST_SLIDES) {
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "the image has the shape %s; feed it a batch, channels and 1 to %d spatial axes",
                   graph_shape_text(image).characters, OP_MOST_SLIDES);
        return false;
    }
    const op_list kernel =
        sizes ? (op_list){sizes, (size_t)rank} : op_integers(node, "kernel_shape", -1);
    if (kernel.count == 0)
        graph_fail(node->builder, BRAZEN_INVALID_MODEL, "'kernel_shape' is missing; add it");
    const op_list strides = sliding_list(node, "strides", rank, 1);
    const op_list dilations = sliding_list(node, "dilations", rank, 1);
    const op_list pads = sliding_list(node, "pads", 2 * rank, 0);
    if (!op_check_list(node, kernel, "kernel_shape", rank, 1)) return false;

    *sliding = (op_sliding){.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        sliding->axes[axis] = (op_slide){
            .extent = image->extents[2 + axis],
            .size = kernel.items[axis],
            .stride = strides.count ? strides.items[axis] : 1,
            .dilation = dilations.count ? dilations.items[axis] : 1,
            .before = pads.count ? pads.items[axis] : 0,
            .after = pads.count ? pads.items[rank + axis] : 0,
        };
    return true;
}

static void sliding_pad_automatically(op_slide *slide, op_auto_pad mode) {
    const int64_t last_start = (divide_up(slide->extent, slide->stride) - 1) * slide->stride;
    const int64_t lacking = last_start + op_slide_reach(slide) - slide->extent;
    const int64_t total = mode == OP_VALID ? 0 : MAX(lacking, 0);
    slide->before = (total + (mode == OP_SAME_LOWER)) / 2;
    slide->after = total - slide->before;
}

static int64_t sliding_count(const op_slide *slide, bool rounds_up) {
    const int64_t slack = slide->before + slide->extent + slide->after - op_slide_reach(slide);
    if (!rounds_up) return slack < 0 ? 0 : slack / slide->stride + 1;
    if (slack <= -slide->stride) return 0;
    // The last window may overhang the padding, but may not start in it.
    const int64_t last = divide_up(slack, slide->stride);
    return last * slide->stride < slide->before + slide->extent ? last + 1 : last;
}

bool op_count_windows(const op_node *node, op_sliding *sliding) {
    const op_auto_pad mode = op_read_auto_pad(node);
    const bool rounds_up = op_integer(node, "ceil_mode", 0) != 0;
    for (int axis = 0; axis < sliding->rank; axis++) {
        op_slide *slide = &sliding->axes[axis];
        if (mode != OP_EXPLICIT_PADS) sliding_pad_automatically(slide, mode);
        slide->count = sliding_count(slide, rounds_up);
        if (slide->count <= 0 && slide->extent != 0)
            graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                       "axis %d has %" PRId64 " elements, too few for one window; "
                       "feed an input large enough to leave it %" PRId64,
                       2 + axis, slide->extent,
                       op_slide_reach(slide) - slide->before - slide->after);
    }
    return !graph_failed(node->builder);
}

int64_t op_window_size(const op_sliding *sliding) {
    double size = 1; // a double, since hostile sizes would wrap an integer round to 0
    for (int axis = 0; axis < sliding->rank; axis++) size *= (double)sliding->axes[axis].size;
    return (int64_t)MIN(size, 0x1p53);
}

graph_shape op_sliding_shape(const op_sliding *sliding, int64_t batch, int64_t channels) {
    graph_shape shape = GRAPH_SHAPE(batch, channels);
    for (int axis = 0; axis < sliding->rank; axis++)
        shape.extents[shape.rank++] = sliding->axes[axis].count;
    return shape;
}

graph_value *op_pad_slide(graph_builder *builder, graph_value *x, const op_sliding *sliding,
                          int axis, graph_value *fill) {
    const op_slide *slide = &sliding->axes[axis];
    const int64_t after = MAX(op_slide_end(slide) - slide->extent, 0);
    return graph_pad(builder, x, 2 + axis, slide->before, after, fill);
}

graph_value *op_unfold(graph_builder *builder, graph_value *x, const op_sliding *sliding,
                       graph_value *fill) {
    for (int axis = 0; axis < sliding->rank; axis++)
        x = op_pad_slide(builder, x, sliding, axis, fill);
    for (int axis = 0; axis < sliding->rank; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        x = graph_window(builder, x, 2 + axis, slide->count, slide->stride, slide->size,
                         slide->dilation);
    }
    return x;
}

graph_value *op_swap_window_axes(graph_builder *builder, graph_value *x) {
    const int count = x->shape.rank - 2;
    graph_axes order = GRAPH_AXES(0, 1);
    for (int axis = 0; axis < count; axis++)
        order.order[order.count++] = 2 + (axis + count / 2) % count;
    return graph_permute(builder, x, order);
}

graph_value *op_unfolded_coordinates(graph_builder *builder, const op_sliding *sliding, int axis) {
    const op_slide *slide = &sliding->axes[axis];
    const int rank = 2 + 2 * sliding->rank;
    graph_value *window = op_positions(builder, slide->count, 2 + axis, rank);
    graph_value *tap = op_positions(builder, slide->size, 2 + sliding->rank + axis, rank);
    graph_value *start = graph_subtract(
        builder, graph_multiply(builder, window, graph_integer(builder, slide->stride)),
        graph_extent(builder, BRAZEN_INT64, (double)slide->before));
    return graph_add(builder, start,
                     graph_multiply(builder, tap, graph_integer(builder, slide->dilation)));
}

graph_value *op_taps_before(graph_builder *builder, const op_sliding *sliding, int axis,
                            int64_t bound) {
    const op_slide *slide = &sliding->axes[axis];
    graph_value *window = op_positions(builder, slide->count, 2 + axis, 2 + sliding->rank);
    graph_value *room =
        op_with_extent(builder, GRAPH_ADD, op_affine(builder, window, (double)-slide->stride, 0),
                       (double)(bound + slide->before + slide->dilation - 1));
    return op_clamp(builder,
                    graph_binary_scalar(builder, GRAPH_DIVIDE, room, (double)slide->dilation),
                    graph_integer(builder, 0), graph_integer(builder, slide->size));
}
