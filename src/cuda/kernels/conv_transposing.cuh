// The epilogue of a convolution that stores 16-bit rows of pixels, as the last of a network may.
// One store of a warp would write 16 bytes of each of its channels, and L2 is slow with parts of
// sectors. So four threads first trade their sums, and each gets 4 neighbouring pixels.
#pragma once

#include "conv_epilogue.cuh"

struct TransposingEpilogue {
    // A thread starts with NEIGHBOURS channels of each group. A part is a pair of them.
    static constexpr int NEIGHBOURS = SLICE % 32 ? 4 : 8, PAIRS = NEIGHBOURS / 2, PARTS = SLICE / 8;
    const Arguments &arguments;
    int first_channel;

    struct Row {
        int image, y, x; // of the thread's first pixel
        Loads<Body> loads[PARTS];
    };

    // Among the four: bit 0 is the channel of a pair that it gets, and bit 1 the half of the row.
    INLINE static int rank() { return threadIdx.x / 4 % 4; }

    INLINE TransposingEpilogue(const Arguments &arguments, int slice)
        : arguments(arguments),
          first_channel(slice * SLICE + threadIdx.x % 4 * NEIGHBOURS + rank() % 2) {}

    template <class Visit> INLINE void at(const Row &row, int part, Visit visit) const {
        const Layer layer = layer_of(arguments, row.image);
        const int channel = first_channel + part / PAIRS * 4 * NEIGHBOURS + part % PAIRS * 2;
        if (row.x < arguments.width && (OUTPUTS % SLICE == 0 || channel < OUTPUTS))
            visit(Point<Body>{layer.batch, channel, layer.z, row.y, row.x});
    }

    // `left` is the first of the warp's 16 pixels.
    INLINE Row begin(int image, int y, int left) const {
        Row row = {image, y, left + rank() / 2 * 8 + int(threadIdx.x / 16 % 2) * 4};
        UNROLLED (part, PARTS)
            at(row, part,
               [&](const Point<Body> &point) { row.loads[part].start(arguments, point); });
        return row;
    }

    // Value i of the thread of rank r becomes value r of that of rank i.
    INLINE static void transpose(Values<Body> &values) {
        UNROLLED (swap, 4) {
            const int bit = 1 + swap / 2, low = swap % 2 * (3 - bit), high = low + bit;
            const bool is_upper = rank() & bit;
            const auto got = __shfl_xor_sync(~0U, is_upper ? values[low] : values[high], 4 * bit);
            values[low] = is_upper ? got : values[low];
            values[high] = is_upper ? values[high] : got;
        }
    }

    INLINE void end(const Row &row, const Sum *sums) const {
        UNROLLED (part, PARTS) {
            Values<Body> values;
            UNROLLED (index, 4) values[index] = sum_at(sums, 4 * part + index);
            transpose(values);
            at(row, part,
               [&](const Point<Body> &point) { row.loads[part].end(arguments, point, values); });
        }
    }
};
