// What the convolutions over planes share. They take fixed weights.
#pragma once

#include "cuda/tensor_core.h"

// The bytes of input channels that one tensor-core instruction takes, and the 16-bit ones in those.
enum { CONV_STEP = 16, CONV_STEP_BYTES = 2 * CONV_STEP };

typedef struct conv_axis {
    int64_t input, output; // extents
    int64_t taps, stride, dilation, pad;
} conv_axis;

typedef struct conv_problem {
    int64_t batch;
    conv_axis z, y, x;
    int64_t outputs; // channels, padded to whole steps
    int64_t inputs;  // of a bundle, padded source by source
    int64_t step;    // the input channels of one instruction
    int64_t steps;   // of one output: its input channels, padded source by source, by taps along z
    int64_t bundle;  // so many groups are computed as one, with zeros in the weights between them
    // An input without sources is so thin that one step holds this many taps along x; else 1.
    int64_t fold;
} conv_problem;

// Returns false if the kernel does not read planes. The groups are bundled so that each `slice` of
// output channels lies within one bundle.
bool conv_describe_any(const kernel *kernel, const cuda_limits *limits, int slice,
                       conv_problem *problem);

// Also false unless it has a single group, and two spatial axes or one.
bool conv_describe(const kernel *kernel, const cuda_limits *limits, conv_problem *problem);

// False if planes of 8-bit channels end within a step, or a thin input is not loaded in 16 bits.
bool conv_fills_steps(const kernel *kernel, const conv_problem *problem);

// Whether each channel is a group of its own.
bool conv_is_depthwise(const graph_value *conv);

// The neighbouring channels that a thread ends up with, if its block computes `slice` of them.
static inline int conv_lanes(int slice) { return slice % 32 == 0 ? 8 : 4; }

// Over [plane, x, y, planes, batch], with a box of all the channels of one pixel.
cuda_tensor_map conv_source_map(const buffer *source, const conv_problem *problem);

// Adds SOURCES, and what kernels/conv_sources.cuh reads of them.
void conv_add_source_table(cuda_launch *launch, const kernel *kernel);

// The weights, for blocks that each compute `slice` output channels.
graph_value *conv_pack_weights(graph_builder *builder, const kernel *kernel, int slice);

// The weights as [outputs, taps along y, taps along x, inputs of a bundle], for gemm.cu.
graph_value *conv_window_weights(graph_builder *builder, const kernel *kernel);

// Adds the operands' type, the output's extents, the pads, and the direction to walk in. The blocks
// stay until all is done, so they ask for all of their shared memory: with room for more, the next
// kernel's would start early and unevenly spread.
void conv_add_geometry(cuda_launch *launch, const kernel *kernel, const conv_problem *problem);

// Adds that, and what else kernels/conv.cuh expects: the defines, `Body` and the weights.
void conv_build_common(cuda_launch *launch, const kernel *kernel, const conv_problem *problem,
                       int slice);

// --- conv_windows.c: as the left operand of gemm.cu, with a bundle for each of its batch ---

bool conv_describe_windows(const kernel *kernel, const cuda_limits *limits, conv_problem *problem);
void conv_add_windows(cuda_launch *launch, const kernel *kernel, const conv_problem *problem);

static inline bool conv_has_3_plain_taps(const conv_axis *axis) {
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1;
}

// A source's channels with their padding.
static inline int64_t conv_source_channels(const buffer *source) {
    return round_up(source->value->shape.extents[1], CONV_STEP);
}
