// The windows of a convolution's output pixels, as the lines of gemm.cu's left operand. The depth
// runs through the taps, and within each through the channels of one bundle of groups.
#pragma once

#include "conv_sources.cuh"

template <int LINES> struct WindowLines {
    const Arguments &arguments;
    int first_channel;
    int tops[LINES / PASS], lefts[LINES / PASS], images[LINES / PASS];

    INLINE WindowLines(const Arguments &arguments, int bundle, int first)
        : arguments(arguments), first_channel(bundle * int(arguments.taps.extents[2].value)) {
        UNROLLED (pass, LINES / PASS) {
            int pixel[3];
            arguments.pixels.locate(
                min(int(first + threadIdx.x / 8 + pass * PASS), arguments.rows - 1), pixel);
            images[pass] = pixel[0] * arguments.area;
            tops[pass] = pixel[1] * arguments.stride_y - arguments.pad_y;
            lefts[pass] = pixel[2] * arguments.stride_x - arguments.pad_x;
        }
    }

    INLINE void fill(char *lines, int step) const {
        const int place = step * STEP + threadIdx.x % 8 * PER_UNIT;
        int tap[3];
        arguments.taps.locate(place, tap);
        const SourceChannel channel(arguments, first_channel + tap[2]);
        const int channels = arguments.channels[channel.source];
        const int in_image =
            (channel.plane * arguments.area << channel.plane_bits) + channel.in_plane;
        UNROLLED (pass, LINES / PASS) {
            const int y = tops[pass] + tap[0] * arguments.dilation_y;
            const int x = lefts[pass] + tap[1] * arguments.dilation_x;
            const bool inside = place < arguments.depth && within(y, arguments.height) &&
                                within(x, arguments.width);
            const int offset = inside ? images[pass] * channels + in_image +
                                            ((y * arguments.width + x) << channel.plane_bits)
                                      : 0;
            copy_async(shared_address(lines) + own_unit_offset<false>(pass),
                       arguments.sources[channel.source] + offset, inside);
        }
    }
};
