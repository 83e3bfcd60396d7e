// Compositions of primitives that several operators share. As in the builder, operands broadcast,
// and a failure sticks.
#pragma once

#include "ops/op.h"

// --- Shapes ---

// The bits of the axes from `first` up to, and without, `end`.
static inline uint32_t op_axis_bits(int first, int end) { return (1u << end) - (1u << first); }

// Fails the builder if a tensor cannot have so many axes. False, too, if it had failed before.
bool op_check_axis_count(graph_builder *builder, size_t count);

// An int64 scalar that follows from the extents of a tensor.
static inline graph_value *op_extent(graph_builder *builder, int64_t value) {
    return graph_extent(builder, BRAZEN_INT64, (double)value);
}

// Counts a negative position from the end, and confines it to [0, extent].
static inline int64_t op_clamp_position(int64_t position, int64_t extent) {
    return position < 0 ? MAX(position + extent, 0) : MIN(position, extent);
}

// [the axes before `first`, those from `first` up to `end`, the rest], each merged into one.
graph_value *op_reshape_around(graph_builder *builder, graph_value *x, int first, int end);

// Add and remove axes of extent 1. `axes` has a bit for each, in the shape that has them.
graph_value *op_insert_axes(graph_builder *builder, graph_value *x, uint32_t axes);
graph_value *op_remove_axes(graph_builder *builder, graph_value *x, uint32_t axes);

// The elements of x along one axis of `rank`, so that they broadcast over the others.
graph_value *op_along_axis(graph_builder *builder, graph_value *x, int axis, int rank);

// 0, 1, 2... as int64, `count` of them along one axis of `rank`.
graph_value *op_positions(graph_builder *builder, int64_t count, int axis, int rank);

// Repeats an axis: as a whole (ABAB), or else each of its elements (AABB).
graph_value *op_repeat(graph_builder *builder, graph_value *x, int axis, int64_t times,
                       bool each_element);

// The one element of x, without its axes. `role` names x if it has not exactly one.
graph_value *op_as_scalar(graph_builder *builder, graph_value *x, const char *role);

// The shape whose extents a list gives.
graph_shape op_shape_of_list(graph_builder *builder, op_list extents);

// The bits of a list of axes, which may count from the end. Only the first lets them repeat.
uint32_t op_axes_named(const op_node *node, op_list axes, int rank);
uint32_t op_axes_of_list(const op_node *node, op_list axes, int rank);

// The element type that an attribute names. With a fallback of BRAZEN_UNDEFINED it is required.
brazen_type op_type_attribute(const op_node *node, const char *name, brazen_type fallback);

// --- Maps ---

// The scalar that fills gaps: 0, false or the empty string.
graph_value *op_zero(graph_builder *builder, brazen_type type);

// To float32 if x is a narrower float.
graph_value *op_widen(graph_builder *builder, graph_value *x);

// x * factor + offset, leaving out a factor of 1 and an offset of 0.
graph_value *op_affine(graph_builder *builder, graph_value *x, double factor, double offset);

graph_value *op_not(graph_builder *builder, graph_value *condition);

// Either bound may be null.
graph_value *op_clamp(graph_builder *builder, graph_value *x, graph_value *low, graph_value *high);

// A cast that gives the nearest finite value of `type` to what lies beyond its range.
graph_value *op_saturate(graph_builder *builder, graph_value *x, brazen_type type);

// --- Indices. They may be of any integer type; the results are int64. ---

// Counts a negative index from the end.
graph_value *op_wrap_index(graph_builder *builder, graph_value *index, int64_t extent);

// Whether an int64 lies in [0, extent).
graph_value *op_within(graph_builder *builder, graph_value *index, int64_t extent);

// As `op_wrap_index`, but an index outside the axis fails the run.
graph_value *op_checked_index(graph_builder *builder, graph_value *index, int64_t extent);

// As numpy's `take_along_axis`: the result has the shape of the indices, which have x's rank.
graph_value *op_gather_along(graph_builder *builder, graph_value *x, int axis,
                             graph_value *indices);

// --- Reductions. `axes` has a bit for each axis; those that are reduced keep an extent of 1. ---

graph_value *op_mean(graph_builder *builder, graph_value *x, uint32_t axes);
graph_value *op_softmax(graph_builder *builder, graph_value *x, uint32_t axes);
graph_value *op_log_softmax(graph_builder *builder, graph_value *x, uint32_t axes);

// Where the first or the last GRAPH_MINIMUM or GRAPH_MAXIMUM lies on the axis, as int64.
graph_value *op_find_extreme(graph_builder *builder, graph_function function, graph_value *x,
                             int axis, bool last);

// The positions of the true elements of a boolean tensor, as if it were flat, in an int64 vector.
// It reads their number.
graph_value *op_find_true(graph_builder *builder, graph_value *mask);

// --- Activations ---

graph_value *op_gelu(graph_builder *builder, graph_value *x, bool by_tanh);
// x * sigmoid(alpha * x), which for an alpha of 1 is SiLU.
graph_value *op_swish(graph_builder *builder, graph_value *x, double alpha);

typedef struct op_activation {
    const char *name; // of its operator
    graph_value *(*apply)(graph_builder *builder, graph_value *x, double alpha, double beta);
    int parameter_count; // how many of alpha and beta it heeds
    double alpha, beta;  // the defaults
} op_activation;

// Ignores case. An unknown name fails the builder, and gives null. Clip takes its bounds.
const op_activation *op_find_activation(graph_builder *builder, const char *name);
