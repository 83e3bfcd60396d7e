// What the tensor-core convolutions share. They take two spatial axes or one, a single group,
// 16-bit operands and fixed weights.
#pragma once

#include "cuda/tensor_core.h"

// The input channels of one tensor-core instruction, and the bytes that they take.
enum { CONV_STEP = 16, CONV_STEP_BYTES = 2 * CONV_STEP };

typedef struct conv_axis {
    int64_t input, output; // extents
    int64_t taps, stride, dilation, pad;
} conv_axis;

typedef struct conv_problem {
    int64_t batch;
    conv_axis y, x;
    int64_t outputs; // channels, padded to whole steps
    int64_t steps;   // of input channels, padded source by source
    // An input without sources is so thin that one step holds this many taps along x; else 1.
    int64_t fold;
} conv_problem;

// Returns false if the tensor cores cannot take the kernel.
bool conv_describe(const kernel *kernel, const cuda_limits *limits, conv_problem *problem);

// Adds what kernels/conv.cuh expects: the defines, `Body`, and the weights, packed for blocks that
// each compute `slice` output channels. The blocks stay until all is done, so they ask for all of
// their shared memory: with room for more, the next kernel's would start early and unevenly spread.
void conv_build_common(cuda_launch *launch, const kernel *kernel, const conv_problem *problem,
                       int slice);

// A source's channels with their padding.
static inline int64_t conv_source_channels(const buffer *source) {
    return round_up(source->value->shape.extents[1], CONV_STEP);
}
