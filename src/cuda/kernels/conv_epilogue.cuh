// How a convolution whose products' rows are pixels along x runs its body.
#pragma once

#include "sums.cuh"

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

// Runs a program on a thread's sums for a row of 16 pixels by WIDTH of all CHANNELS: two pixels, 8
// apart, and in each of GROUPS groups LANES neighbouring channels. A part is the channels of one
// group at one of the pixels. It takes two steps, so that the loads of the first can be in flight
// while the sums are made.
template <class Program, int WIDTH, int CHANNELS> struct RowEpilogue {
    static constexpr int LANES = Program::LANES, GROUPS = WIDTH / (4 * LANES);
    using Steady = typename Program::Steady;
    using Totals = typename Program::Totals;
    const Arguments &arguments;
    int first_channel;
    Steady steady[GROUPS];

    struct Row {
        int image, y, x; // of the thread's first pixel
        int width;       // pixels outside it are left out
        typename Program::Fetched fetched[GROUPS][2];

        INLINE bool has(int half) const { return within(x + 8 * half, width); }
    };

    INLINE RowEpilogue(const Arguments &arguments, int slice)
        : arguments(arguments), first_channel(slice * WIDTH + threadIdx.x % 4 * LANES) {
        UNROLLED (group, GROUPS)
            steady[group] =
                has_group(group) ? load_steady<Program>(arguments, {0, channel(group)}) : Steady{};
    }

    INLINE int channel(int group) const { return first_channel + group * 4 * LANES; }
    INLINE bool has_group(int group) const {
        return CHANNELS % WIDTH == 0 || channel(group) < CHANNELS;
    }

    template <class Visit> INLINE void each_part(const Row &row, Visit visit) const {
        const Layer layer = layer_of(arguments, row.image);
        UNROLLED (half, 2) {
            if (!row.has(half)) continue;
            UNROLLED (group, GROUPS)
                if (has_group(group))
                    visit(group, half,
                          Point<Program>{layer.batch, channel(group), layer.z, row.y,
                                         row.x + 8 * half});
        }
    }

    // `left` is the first of the warp's 16 pixels.
    INLINE Row begin(int image, int y, int left, int width) const {
        Row row = {image, y, left + int(threadIdx.x % 32 / 4), width};
        each_part(row, [&](int group, int half, const Point<Program> &point) {
            row.fetched[group][half] = fetch<Program>(arguments, point, steady[group]);
        });
        return row;
    }

    INLINE Row begin(int image, int y, int left) const {
        return begin(image, y, left, arguments.width);
    }

    template <int PHASE, class Take>
    INLINE void run_parts(Row row, const Sum *sums, Totals &totals, Take take) const {
        each_part(row, [&](int group, int half, const Point<Program> &point) {
            Values<Program> values;
            EACH_LANE values[lane] = sum_of_group<LANES>(sums, group, half, lane);
            Steady own = steady[group];
            Program::template run<PHASE, 0>(arguments, point, own, row.fetched[group][half], totals,
                                            values);
            if (PHASE == FINISH) take(group, half, values, totals.zeros);
        });
    }

    // Calls `take(group, half, values, zeros)` with what the program hands on for each part.
    template <class Take> INLINE void end(const Row &row, const Sum *sums, Take take) const {
        Totals totals = {};
        run_parts<FINISH>(row, sums, totals, take);
        if (__builtin_expect(totals.zeros != 0, 0)) run_parts<CHECK>(row, sums, totals, take);
    }

    INLINE void end(const Row &row, const Sum *sums) const {
        end(row, sums, [](int, int, const Values<Program> &, unsigned &) {});
    }
};
