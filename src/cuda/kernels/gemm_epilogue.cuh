// Runs `Body` on a thread's share of a tile: ROWS fragments of 16 rows, ROW_STEP apart, by SLICE
// columns. A part is one call. The loads of as many parts as SPARE registers hold are always in
// flight, and those of the first can start before the sums are made.
#pragma once

#include "sums.cuh"

constexpr int SUMS = SLICE / 2 / PER_SUM;

// A call outside the result loads as the nearest one inside does, which saves a branch.
template <class Visit>
INLINE void at_result(const Arguments &arguments, int batch, int row, int column, Visit visit) {
    const int down = min(row, arguments.rows - 1),
              across = min(column, arguments.columns - Body::LANES);
#if CONV
    int pixel[3];
    arguments.pixels.locate(down, pixel);
    visit(Point<Body>{pixel[0], batch * arguments.columns + across, 0, pixel[1], pixel[2]});
#else
    visit(Point<Body>{batch, down, across});
#endif
}

template <class T> INLINE T from_lane(const T &own, int lane) {
    union {
        T whole;
        unsigned words[divide_up(sizeof(T), 4)];
    } parcel = {own};
    if constexpr (!__is_empty(T))
        UNROLLED (word, divide_up(sizeof(T), 4))
            parcel.words[word] = __shfl_sync(~0U, parcel.words[word], lane);
    return parcel.whole;
}

template <int ROW_STEP, int SPARE> struct TileEpilogue {
    static constexpr int LANES = Body::LANES,
                         CALLS = NEIGHBOURS / LANES; // for a thread's neighbours
    static constexpr int COLUMNS = SLICE / 4 / LANES, DOWNS = 2 * ROWS, PARTS = COLUMNS * DOWNS;
    static constexpr int FITTING = SPARE / divide_up(sizeof(Body::Fetched), 4);
    static constexpr int AHEAD = FITTING < 1 ? 1 : FITTING < PARTS ? FITTING : PARTS;
    const Arguments &arguments;
    int batch, first_row, first_column;
    // The eight threads that have the same columns each load an eighth of the biases, which so
    // take one round trip to memory and few registers.
    Body::Steady steady[divide_up(COLUMNS, 8)];
    Body::Fetched fetched[PARTS];

    INLINE int row(int part) const { return first_row + part / 2 % ROWS * ROW_STEP + part % 2 * 8; }

    INLINE int column(int call) const {
        return first_column + call / CALLS * 4 * NEIGHBOURS + call % CALLS * LANES;
    }

    template <class Visit> INLINE void at(int part, Visit visit) const {
        at_result(arguments, batch, row(part), column(part / DOWNS), visit);
    }

    INLINE void start(int part) {
        if (part >= PARTS) return;
        at(part, [&](const Point<Body> &point) {
            fetched[part] = fetch<Body>(arguments, point, load_steady<Body>(arguments, point));
        });
    }

    // `row` and `column` are the warp's first.
    INLINE TileEpilogue(const Arguments &arguments, int batch, int row, int column)
        : arguments(arguments), batch(batch), first_row(row + threadIdx.x % 32 / 4),
          first_column(column + threadIdx.x % 4 * NEIGHBOURS) {}

    INLINE void begin_columns() {
        UNROLLED (eighth, divide_up(COLUMNS, 8))
            at_result(arguments, batch, first_row,
                      column(min(8 * eighth + int(threadIdx.x % 32 / 4), COLUMNS - 1)),
                      [&](const Point<Body> &point) {
                          steady[eighth] = load_steady<Body>(arguments, point);
                      });
    }

    INLINE void begin_parts() {
        UNROLLED (part, AHEAD) start(part);
    }

    INLINE Body::Steady steady_of(int call) const {
        return from_lane(steady[call / 8], call % 8 * 4 + threadIdx.x % 4);
    }

    template <int PHASES>
    INLINE void run_part(const Sum (&sums)[ROWS][SUMS], int part, Body::Steady own,
                         Body::Totals &totals) {
        const int call = part / DOWNS;
        Values<Body> values;
        EACH_LANE values[lane] = sum_of_group<NEIGHBOURS>(sums[part / 2 % ROWS], call / CALLS,
                                                          part % 2, call % CALLS * LANES + lane);
        at(part, [&](const Point<Body> &point) {
            Body::run<PHASES, 0>(arguments, point, own, fetched[part], totals, values);
        });
    }

    INLINE void end(const Sum (&sums)[ROWS][SUMS]) {
        UNROLLED (call, COLUMNS) {
            const Body::Steady own = steady_of(call);
            UNROLLED (down, DOWNS) {
                Body::Totals totals = {};
                if (row(down) < arguments.rows && column(call) < arguments.columns)
                    run_part<FINISH | CHECK>(sums, call * DOWNS + down, own, totals);
                start(call * DOWNS + down + AHEAD);
            }
        }
    }

    // The same at twice the code, for a body of much arithmetic. Away from the last rows, no branch
    // comes between a column's parts, which so hide each other's latencies.
    INLINE void end_interleaved(const Sum (&sums)[ROWS][SUMS]) {
        if (__any_sync(~0U, row(DOWNS - 1) >= arguments.rows)) return end(sums);
        UNROLLED (call, COLUMNS) {
            const Body::Steady own = steady_of(call);
            if (column(call) < arguments.columns) {
                Body::Totals totals = {};
                UNROLLED (down, DOWNS) run_part<FINISH>(sums, call * DOWNS + down, own, totals);
                if (totals.zeros)
                    UNROLLED (down, DOWNS) run_part<CHECK>(sums, call * DOWNS + down, own, totals);
            }
            UNROLLED (down, DOWNS) start(call * DOWNS + down + AHEAD);
        }
    }
};
