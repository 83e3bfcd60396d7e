// What the tensor-core convolutions share. Pixels are the rows of a product and output channels its
// columns. A block computes one SLICE of the OUTPUTS, over STEPS steps of 32 bytes of input
// channels.
#pragma once

#include "conv_epilogue.cuh"
#if TRANSPOSES
#include "conv_transposing.cuh"
#endif

constexpr int SLICES = divide_up(OUTPUTS, SLICE), STEP_CHANNELS = 2 * PER_UNIT;
constexpr int TAP_BYTES = SLICE * 32; // the weights of one tap and one step

constexpr int SUMS = SLICE / 2 / PER_SUM; // a thread's, for 16 pixels in a row

// The input's channels come from SOURCES buffers, each in planes of its own width.
constexpr int source_channels(int source) {
    constexpr int CHANNELS[SOURCES + 1] = {SOURCE_CHANNELS};
    return CHANNELS[source];
}

constexpr int source_plane(int source) {
    constexpr int PLANES[SOURCES + 1] = {SOURCE_PLANES};
    return PLANES[source];
}

constexpr int first_step(int source) {
    return source == 0 ? 0 : first_step(source - 1) + source_channels(source - 1) / STEP_CHANNELS;
}

#if TRANSPOSES
using Epilogue = TransposingEpilogue;
#else
using Epilogue = RowEpilogue<Body, SLICE, OUTPUTS>;
#endif
