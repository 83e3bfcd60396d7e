// How a tensor is spread over the ranks, and the one step that spreads it in any other way.
#pragma once

#include "ops/compose.h"

// One axis is cut into equal pieces. Each rank holds as many of them, joined in their order.
typedef struct op_sharding {
    int axis; // OP_WHOLE if every rank has all of the tensor
    int64_t pieces, held;
    const int64_t *holdings; // [ranks, held]: the numbers of each one's pieces
} op_sharding;

enum { OP_WHOLE = -1 };
#define OP_REPLICATED ((op_sharding){OP_WHOLE})

// What a rank has of a tensor.
typedef struct op_shard {
    graph_value *local;
    op_sharding sharding;
} op_shard;

// The same pieces, of another axis; of OP_WHOLE, none.
static inline op_sharding op_sharding_on(op_sharding sharding, int axis) {
    sharding.axis = axis;
    return sharding;
}

// Whether each piece is on one rank only, so that sums over the pieces may be added up.
bool op_is_partition(const graph_builder *builder, op_sharding sharding);

// From the node's specs and meshes. `rank` counts the axes of its output.
op_shard op_input_shard(const op_node *node, size_t input);
op_sharding op_output_sharding(const op_node *node, int rank);

graph_shape op_whole_shape(op_shard shard);
// Fails the builder if the axis does not divide.
graph_shape op_local_shape(graph_builder *builder, graph_shape whole, op_sharding sharding);

// Reshapes the whole tensor, and gives this rank's part of that. It moves data only if it must.
graph_value *op_reshard_as(graph_builder *builder, op_shard shard, graph_shape whole,
                           op_sharding wanted);
static inline graph_value *op_reshard(graph_builder *builder, op_shard shard, op_sharding wanted) {
    return op_reshard_as(builder, shard, op_whole_shape(shard), wanted);
}

// What all ranks have in x, joined along an axis in their order.
graph_value *op_gather_ranks(graph_builder *builder, graph_value *x, int axis);
