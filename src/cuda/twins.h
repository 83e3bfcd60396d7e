// Finds the kernels of a schedule that differ only in their buffers, as a network's layers do.
// Twins share one launch, so its source is printed once.
#pragma once

#include "passes/schedule.h"

enum { CUDA_TWIN_MAX_BUFFERS = 32 };

// All that a tactic may learn from a kernel but its position, its buffers, its weights and its
// faults' numbers.
typedef struct cuda_signature {
    bool is_whole; // false if the buffers are too many, and the kernel has no twins
    hash key;
    const buffer *buffers[CUDA_TWIN_MAX_BUFFERS]; // twins list theirs in the same order
    int buffer_count;
    uint32_t earlier_faults; // twins number theirs alike, from here on
} cuda_signature;

void cuda_sign_kernel(const kernel *kernel, cuda_signature *signature);

// The buffer of `twin` that has the place of `buffer` in `original`. Any other stays itself.
const buffer *cuda_twin_buffer(const cuda_signature *original, const cuda_signature *twin,
                               const buffer *buffer);
