// In place of TileEpilogue, where the SPLITS blocks of a cluster share a tile's depth. Each gets
// all the sums for a share of the tile's rows in its inbox, adds them in a fixed order, and
// finishes them.
#pragma once

#include "gemm_epilogue.cuh"
#include "ptx_hopper.cuh"

template <int WORKERS, int HEIGHT> struct SplitEpilogue {
    static constexpr int LANES = Body::LANES, SHARE = HEIGHT / SPLITS, PER_ROW = SLICE / LANES;
    static constexpr int CALLS = divide_up(SHARE * PER_ROW, WORKERS);
    static constexpr int PITCH = SLICE + 4; // which spreads the rows over the banks
    const Arguments &arguments;
    Sum *inbox;       // [block, row of the share, PITCH]
    unsigned barrier; // that counts its bytes
    int first_row, first_column;
    Loads<Body> loads[CALLS];

    struct Place {
        int row, column;
    };

    INLINE static Place place_of(int call) {
        const unsigned number = min(call * WORKERS + int(threadIdx.x), SHARE * PER_ROW - 1);
        return {int(number / PER_ROW), int(number % PER_ROW * LANES)};
    }

    template <class Visit> INLINE void at(Place place, Visit visit) const {
        at_result(arguments, 0, first_row + place.row, first_column + place.column, visit);
    }

    // `row` and `column` are the tile's first.
    INLINE SplitEpilogue(const Arguments &arguments, Sum *inbox, unsigned barrier, int row,
                         int column)
        : arguments(arguments), inbox(inbox), barrier(barrier),
          first_row(row + cluster_rank() * SHARE), first_column(column) {
        if (threadIdx.x == 0) barrier_expect(barrier, HEIGHT * SLICE * sizeof(Sum));
    }

    INLINE void begin_columns() {}

    INLINE void begin_parts() {
        UNROLLED (call, CALLS)
            at(place_of(call),
               [&](const Point<Body> &point) { loads[call].start(arguments, point); });
    }

    INLINE void send(const Sum (&sums)[ROWS][SUMS]) const {
        UNROLLED (down, 2 * ROWS) {
            const unsigned row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 +
                                 down / 2 * WORKERS / 2 + down % 2 * 8;
            const Sum *first =
                inbox + (cluster_rank() * SHARE + row % SHARE) * PITCH + threadIdx.x % 4 * LANES;
            const unsigned target = peer_address(shared_address(first), row / SHARE),
                           counter = peer_address(barrier, row / SHARE);
            UNROLLED (four, SLICE / 16) {
                const int group = 4 * four / LANES, neighbour = 4 * four % LANES;
                unsigned words[4];
                UNROLLED (word, 4)
                    words[word] = bit_cast<unsigned>(
                        sum_of_group<LANES>(sums[down / 2], group, down % 2, neighbour + word));
                send_to_peer(target + (4 * LANES * group + neighbour) * sizeof(Sum), words,
                             counter);
            }
        }
    }

    INLINE void end(const Sum (&sums)[ROWS][SUMS]) {
        send(sums);
        barrier_wait(barrier, 0);
        UNROLLED (call, CALLS) {
            const Place place = place_of(call);
            Values<Body> values = {};
            UNROLLED (block, SPLITS) {
                Vector<Sum, LANES> share;
                share.load(inbox, (block * SHARE + place.row) * PITCH + place.column, true);
                EACH_LANE values[lane] += share[lane];
            }
            if (call * WORKERS + threadIdx.x < SHARE * PER_ROW &&
                first_row + place.row < arguments.rows &&
                first_column + place.column < arguments.columns)
                at(place,
                   [&](const Point<Body> &point) { loads[call].end(arguments, point, values); });
        }
    }
};
