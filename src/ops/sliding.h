// The windows that convolutions and pools slide over the spatial axes of [n, c, spatial...].
#pragma once

#include "ops/network.h"

// Unfolding doubles the spatial axes, and must stay within GRAPH_MAX_RANK.
enum { OP_MOST_SLIDES = (GRAPH_MAX_RANK - 2) / 2 };

// One spatial axis. Window w starts at `w * stride - before`.
typedef struct op_slide {
    int64_t extent, count; // of the elements, and of the windows
    int64_t size, stride, dilation, before, after;
} op_slide;

typedef struct op_sliding {
    int rank;
    op_slide axes[OP_MOST_SLIDES];
} op_sliding;

typedef enum op_auto_pad { OP_EXPLICIT_PADS, OP_VALID, OP_SAME_UPPER, OP_SAME_LOWER } op_auto_pad;

op_auto_pad op_read_auto_pad(const op_node *node);

// The distance from a window's first element to just past its last.
static inline int64_t op_slide_reach(const op_slide *slide) {
    return (slide->size - 1) * slide->dilation + 1;
}

// The coordinate just past the last window.
static inline int64_t op_slide_end(const op_slide *slide) {
    return (slide->count - 1) * slide->stride + op_slide_reach(slide) - slide->before;
}

// Whether a list has `count` numbers between `least` and INT32_MAX, or was not given.
// If not, it fails the builder.
bool op_check_list(const op_node *node, op_list list, const char *name, int count, int64_t least);

// Reads strides, dilations and pads, which leaves the counts. Null `sizes` are `kernel_shape`.
// Like all that return a bool here, it says whether the builder is still sound.
bool op_read_sliding(const op_node *node, const graph_shape *image, const int64_t *sizes,
                     op_sliding *sliding);

// Applies `auto_pad` and `ceil_mode`, and counts the windows.
bool op_count_windows(const op_node *node, op_sliding *sliding);

// The number of taps in a window.
int64_t op_window_size(const op_sliding *sliding);

// [batch, channels, counts...]
graph_shape op_sliding_shape(const op_sliding *sliding, int64_t batch, int64_t channels);

// x, with as much `fill` around one spatial axis as its windows reach.
graph_value *op_pad_slide(graph_builder *builder, graph_value *x, const op_sliding *sliding,
                          int axis, graph_value *fill);

// x as [n, c, counts..., sizes...], with `fill` outside it. A null `fill` is zero.
graph_value *op_unfold(graph_builder *builder, graph_value *x, const op_sliding *sliding,
                       graph_value *fill);

// Between [n, c, counts..., sizes...] and [n, c, sizes..., counts...].
graph_value *op_swap_window_axes(graph_builder *builder, graph_value *x);

// The coordinates on one spatial axis of all that `op_unfold` shows. They broadcast to its shape.
graph_value *op_unfolded_coordinates(graph_builder *builder, const op_sliding *sliding, int axis);

// How many taps of each window along an axis lie before the coordinate `bound`.
graph_value *op_taps_before(graph_builder *builder, const op_sliding *sliding, int axis,
                            int64_t bound);
