// What the tactics for packed weights share; see kernels/packed.cuh. They all read one packing.
#pragma once

#include "cuda/tensor_core.h"
#include "graph/fragments.h"

typedef struct packed_problem {
    int64_t batch, rows, columns, depth;
    int64_t matrices, tiles, padded_depth; // of the weights
    graph_block_format format;             // its `bits` are 0 if the weights are floats
    int width;                             // the bits that a weight takes up
    int block;                             // as packed: from 16 to FRAGMENTS_DEPTH_STEP
    int factor_bytes;                      // of one block of one tile
} packed_problem;

// For `schedule_target.packs_weights`.
bool cuda_packs_weights(const cuda_limits *limits, const graph_value *matmul, brazen_type type);

packed_problem packed_describe(const kernel *kernel);

// Of one tile's codes and factors, over so much of the depth.
int64_t packed_bytes(const packed_problem *problem, int64_t depth);

// Adds tensor maps over the same weights, whose boxes hold one piece of so many tiles:
// `code_map` as [tile, piece, ...], and `factor_map` as [tile, factor].
void packed_add_weight_maps(cuda_launch *launch, const packed_problem *problem, int tiles);

// Adds the defines and the arguments that packed.cuh expects.
void packed_add_weights(cuda_launch *launch, const kernel *kernel, const packed_problem *problem);
