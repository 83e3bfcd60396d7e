// What the tensor-core convolutions share. Pixels are the rows of a product and output channels its
// columns. A block computes one SLICE of the OUTPUTS, over STEPS steps of 32 bytes of input
// channels.
#pragma once

#include "sums.cuh"

constexpr int SLICES = divide_up(OUTPUTS, SLICE), STEP_CHANNELS = 2 * PER_UNIT;
constexpr int TAP_BYTES = SLICE * 32; // the weights of one tap and one step

// A thread's sums for 16 pixels in a row: two pixels, 8 apart, and in each of GROUPS groups LANES
// neighbouring channels. A part is the channels of one group at one of the pixels.
constexpr int SUMS = SLICE / 2 / PER_SUM, LANES = Body::LANES, GROUPS = SLICE / (4 * LANES);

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

// The images of a volume are its layers along z.
struct Layer {
    int batch, z;
};

INLINE Layer layer_of(const Arguments &arguments, int image) {
#if IS_VOLUME
    return {quotient(image, arguments.depth), modulus(image, arguments.depth)};
#else
    return {image, 0};
#endif
}

// Runs `Body` on a thread's sums for a row of 16 pixels, in two steps so that the loads of the
// first can be in flight while the sums are made.
struct Epilogue {
    const Arguments &arguments;
    int first_channel;
    Body::Steady steady[GROUPS];

    struct Row {
        int image, y, x; // of the thread's first pixel
        Body::Fetched fetched[GROUPS][2];
    };

    INLINE Epilogue(const Arguments &arguments, int slice)
        : arguments(arguments), first_channel(slice * SLICE + threadIdx.x % 4 * LANES) {
        UNROLLED (group, GROUPS)
            steady[group] = has_group(group) ? load_steady<Body>(arguments, {0, channel(group)})
                                             : Body::Steady{};
    }

    INLINE int channel(int group) const { return first_channel + group * 4 * LANES; }
    INLINE bool has_group(int group) const {
        return OUTPUTS % SLICE == 0 || channel(group) < OUTPUTS;
    }

    template <class Visit> INLINE void each_part(const Row &row, Visit visit) const {
        const Layer layer = layer_of(arguments, row.image);
        UNROLLED (half, 2) {
            const int x = row.x + 8 * half;
            if (x >= arguments.width) continue;
            UNROLLED (group, GROUPS)
                if (has_group(group))
                    visit(group, half, Point<Body>{layer.batch, channel(group), layer.z, row.y, x});
        }
    }

    // `left` is the first of the warp's 16 pixels.
    INLINE Row begin(int image, int y, int left) const {
        Row row = {image, y, left + int(threadIdx.x % 32 / 4)};
        each_part(row, [&](int group, int half, const Point<Body> &point) {
            row.fetched[group][half] = fetch<Body>(arguments, point, steady[group]);
        });
        return row;
    }

    template <int PHASE>
    INLINE void run_parts(Row row, const Sum *sums, Body::Totals &totals) const {
        each_part(row, [&](int group, int half, const Point<Body> &point) {
            Values<Body> values;
            EACH_LANE values[lane] = sum_of_group<LANES>(sums, group, half, lane);
            Body::Steady own = steady[group];
            Body::run<PHASE, 0>(arguments, point, own, row.fetched[group][half], totals, values);
        });
    }

    INLINE void end(const Row &row, const Sum *sums) const {
        Body::Totals totals = {};
        run_parts<FINISH>(row, sums, totals);
        if (__builtin_expect(totals.zeros != 0, 0)) run_parts<CHECK>(row, sums, totals);
    }
};
