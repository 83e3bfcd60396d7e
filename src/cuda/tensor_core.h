// What all tactics for the tensor cores share.
#pragma once

#include "cuda/tactic.h"

bool tensor_core_takes(const cuda_limits *limits, brazen_type type);

// They take float32 too, if it may be rounded to TF32.
static inline bool tensor_core_has_tf32(const cuda_limits *limits) {
    return limits->has_mma && !limits->is_turing;
}

// Whether they take a kernel's operands, in either way.
bool tensor_core_runs(const cuda_limits *limits, const kernel *kernel);

// Operands have 1, 2 or 4 bytes. So many make a unit of 16 bytes, and an instruction takes two.
static inline int tensor_core_unit(const kernel *kernel) {
    return 16 / (int)number_bytes(kernel->operand_type);
}

// That of the second operand, which differs from `operand_type` only among 8-bit types.
brazen_type tensor_core_right_type(const kernel *kernel);

// Weights in that type, as the last step of packing them.
graph_value *tensor_core_cast(graph_builder *builder, const kernel *kernel, graph_value *weights);

// The lanes of a product's body along `axis`: as many as keep each store within 16 bytes, and let
// groups of four threads fill a `slice` of columns.
int tensor_core_lanes(const program *body, int axis, int slice);

// Adds the defines that kernels/sums.cuh and the PTX wrappers expect.
void tensor_core_define(cuda_launch *launch, const kernel *kernel);

// Whether a kernel's `mma.sync` products are summed in float16.
bool tensor_core_sums_narrow(const cuda_limits *limits, const kernel *kernel);

// The cycles in which the GPU's memory can move the kernel's buffers.
double tensor_core_memory_cycles(const kernel *kernel, const cuda_limits *limits);

// The shared memory that each of `blocks` on one multiprocessor can have.
int64_t tensor_core_shared_budget(const cuda_limits *limits, int64_t blocks);
