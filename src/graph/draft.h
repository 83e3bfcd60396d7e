// What the builder's files share. Each of their functions checks its operands, describes its
// result as a draft on the stack, and commits that.
#pragma once

#include "graph/builder.h"

// Returns the value that the draft describes, old or new. Its origin is the latest of the draft's,
// its inputs' and the builder's least. An empty one becomes a constant.
graph_value *graph_commit(graph_builder *builder, const graph_value *draft);

// As the checks in builder.h.
bool graph_check_axis(graph_builder *builder, const graph_value *x, int axis);
bool graph_check_function(graph_builder *builder, graph_function function, brazen_type type);

// Views that a primitive implies. Unlike the public ones, they are no later than `origin` and x.
graph_value *graph_broadcast(graph_builder *builder, graph_value *x, const graph_shape *shape,
                             graph_origin origin);
// x, whose axes become those of `shape` from `first` on.
graph_value *graph_spread(graph_builder *builder, graph_value *x, const graph_shape *shape,
                          int first, graph_origin origin);
// `view` must stay inside x.
graph_value *graph_view_of(graph_builder *builder, graph_value *x, const graph_view *view,
                           const graph_shape *shape);
graph_value *graph_iota(graph_builder *builder, int64_t count, graph_origin origin);

// What a primitive gives for the empty operand x: copies of `element`, or of zero if that is null.
graph_value *graph_fill(graph_builder *builder, const graph_value *x, const graph_shape *shape,
                        const void *element);
