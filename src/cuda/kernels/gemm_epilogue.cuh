// Runs `Body` on a thread's share of a tile: ROWS fragments of 16 rows, ROW_STEP apart, by SLICE
// columns. A part is one call. The loads of AHEAD parts are always in flight, and those of the
// first can start before the sums are made.
#pragma once

#include "sums.cuh"

constexpr int SUMS = SLICE / 2 / PER_SUM;

template <int ROW_STEP, int AHEAD> struct TileEpilogue {
    static constexpr int LANES = Body::LANES, CALLS = 8 / LANES; // for 8 neighbouring columns
    static constexpr int COLUMNS = SLICE / 32 * CALLS, PARTS = COLUMNS * 2 * ROWS;
    const Arguments &arguments;
    int batch, first_row, first_column;
    Body::Steady steady[COLUMNS];
    Body::Fetched fetched[PARTS];

    INLINE int row(int part) const { return first_row + part / 2 % ROWS * ROW_STEP + part % 2 * 8; }

    INLINE int column(int part) const {
        const int call = part / (2 * ROWS);
        return first_column + call / CALLS * 32 + call % CALLS * LANES;
    }

    // A part outside the result loads as the nearest one inside does, which saves a branch.
    template <class Visit> INLINE void at(int part, Visit visit) const {
        const int down = min(row(part), arguments.rows - 1),
                  across = min(column(part), arguments.columns - LANES);
#if CONV
        int pixel[3];
        arguments.pixels.locate(down, pixel);
        visit(Point<Body>{pixel[0], across, 0, pixel[1], pixel[2]});
#else
        visit(Point<Body>{batch, down, across});
#endif
    }

    INLINE void start(int part) {
        if (part >= PARTS) return;
        at(part, [&](const Point<Body> &point) {
            Body::Steady &own = steady[part / (2 * ROWS)];
            if (part % (2 * ROWS) == 0) own = load_steady<Body>(arguments, point);
            fetched[part] = fetch<Body>(arguments, point, own);
        });
    }

    // `row` and `column` are the warp's first.
    INLINE TileEpilogue(const Arguments &arguments, int batch, int row, int column)
        : arguments(arguments), batch(batch), first_row(row + threadIdx.x % 32 / 4),
          first_column(column + threadIdx.x % 4 * 8) {}

    INLINE void begin() {
        UNROLLED (part, AHEAD) start(part);
    }

    INLINE void end(const Sum (&sums)[ROWS][SUMS]) {
        UNROLLED (part, PARTS) {
            const int call = part / (2 * ROWS);
            Values<Body> values;
            EACH_LANE values[lane] = sum_of_group<8>(sums[part / 2 % ROWS], call / CALLS, part % 2,
                                                     call % CALLS * LANES + lane);
            if (row(part) < arguments.rows && column(part) < arguments.columns)
                at(part, [&](const Point<Body> &point) {
                    finish<Body>(arguments, point, steady[call], fetched[part], values);
                });
            start(part + AHEAD);
        }
    }
};
