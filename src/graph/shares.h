// A rank's share of a computation. These take a value as one process would compute it, and build it
// anew from parts of the weights. The whole is never scheduled, so it costs nothing, and an
// operator need not know that its products are shared.
#pragma once

#include "graph/builder.h"

typedef struct graph_range {
    int64_t first, count;
} graph_range;

// This rank's part of an extent, in whole units. It may be empty.
graph_range graph_own_range(const graph_builder *builder, int64_t extent, int64_t unit);

// The same where all parts but the last are equal, so that gathered ones lie as the whole does.
static inline graph_range graph_own_stretch(graph_ranks ranks, int64_t extent) {
    const int64_t most = divide_up(extent, ranks.count), first = MIN(most * ranks.own, extent);
    return (graph_range){first, MIN(most, extent - first)};
}

// A slice of weights that is stored by itself, where a view might keep all of them on the device.
graph_value *graph_share_weights(graph_builder *builder, graph_value *weights, int axis,
                                 graph_range range);

// How many weights along an axis have one scale, and so cannot be parted.
int64_t graph_block_along(graph_builder *builder, graph_value *weights, int axis);

// A slice of the last axis. The products that x comes from compute no other columns.
graph_value *graph_share_columns(graph_builder *builder, graph_value *x, graph_range columns);

// The same value. Each rank takes part of the depth of the products with weights that x's own node
// has made, and they add their sums.
graph_value *graph_share_depth(graph_builder *builder, graph_value *x);
