// Checks and small compositions that the layers of networks share.
#pragma once

#include "ops/compose.h"

// function(x, number), for a number that follows from the extents of tensors.
graph_value *op_with_extent(graph_builder *builder, graph_function function, graph_value *x,
                            double number);

graph_value *op_zeros(graph_builder *builder, brazen_type type, graph_shape shape);

// x where the condition holds, and `otherwise` elsewhere.
graph_value *op_where(graph_builder *builder, graph_value *condition, graph_value *x,
                      double otherwise);

// Element `index` of an axis, without that axis.
graph_value *op_pick(graph_builder *builder, graph_value *x, int axis, int64_t index);

// Swaps the last two axes.
graph_value *op_transpose(graph_builder *builder, graph_value *x);

// Between [n, spatial..., c] and [n, c, spatial...].
graph_value *op_channels_first(graph_builder *builder, graph_value *x);
graph_value *op_channels_last(graph_builder *builder, graph_value *x);

// The p-norm over the axes, which keep an extent of 1.
graph_value *op_norm(graph_builder *builder, graph_value *x, int64_t p, uint32_t axes);

// Reads an integer that decides a shape. One outside the range fails the builder and gives `least`.
int64_t op_read_count(graph_builder *builder, graph_value *x, const char *role, int64_t least,
                      int64_t most);

// Fails the builder unless x is null or has this shape, in which OP_ANY stands for any extent.
enum { OP_ANY = -1 };
bool op_check_shape(graph_builder *builder, const graph_value *x, const char *role,
                    graph_shape shape);

// Fails the builder if a loop of this many steps would unroll to too large a graph.
bool op_check_steps(graph_builder *builder, int64_t steps);
