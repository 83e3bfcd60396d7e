// The receptive field of a lowered model, found by following a patch of its result back through
// the primitives. Each value's part is kept as one box, so the answer may be too large, never too
// small.
#pragma once

#include "graph/builder.h"

// The coordinates from `least` to `most`, inclusive, on each axis.
typedef struct reach_box {
    bool is_reached;
    int64_t least[GRAPH_MAX_RANK], most[GRAPH_MAX_RANK];
} reach_box;

reach_box reach_whole(const graph_value *value);

// Gives, by their ids, the parts of all values up to `result` that its `patch` depends on. Null,
// and a failed builder, if there is no memory.
const reach_box *reach_trace(graph_builder *builder, const graph_value *result, reach_box patch);
