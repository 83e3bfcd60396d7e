// Runs `Body`, which has reductions, over the rows of its space.
// Tile:  a team of TEAM threads for each row. It passes over the row once for each stage of
//        reductions, and once more to store; the later passes find the row in the cache.
// Why:   neighbouring threads always read neighbouring elements. Where the last axis is kept, the
//        teams are INTERLEAVED and a "row" is LANES rows.
// HELD_STEPS: a row of so few steps a thread is loaded once, all at once, and stays in registers.
//        The first FULL_STEPS of them are known to lie inside the row.
// SPLIT: with too few rows to fill the GPU, each is cut into pieces. A block then makes one pass
//        over one piece, and leaves its totals in the workspace for the blocks of later passes.
#include "team.cuh"

using Index = Body::Index;
using Team = Teams<THREADS, TEAM, INTERLEAVED>;
constexpr int ROW_LANES = INTERLEAVED ? Body::LANES : 1, STEP_LANES = Body::LANES / ROW_LANES;

// A team's share of the work, and its totals so far.
struct Piece {
    Point<Body> point;
    Index begin, end;
    bool is_spare;
    Body::Totals totals;
#if HELD_STEPS
    Loads<Body> held[HELD_STEPS];

    template <class Visit> INLINE void each_held(const Arguments &arguments, Visit visit) {
        UNROLLED (index, HELD_STEPS) {
            const Index step = (index * TEAM + Team::member()) * STEP_LANES;
            const bool inside = index < FULL_STEPS || step < end;
            arguments.steps.locate(inside ? step : 0, point);
            visit(held[index], inside);
        }
    }
#endif

    // Past the last row it is spare, and stores nothing.
    INLINE Piece(const Arguments &arguments, int group, int piece) : point{}, totals{} {
        const Index row = (Index(group) * Team::COUNT + Team::number()) * ROW_LANES;
        begin = piece * Index(arguments.piece_length);
        end = min(begin + Index(arguments.piece_length), Index(arguments.length));
        is_spare = row >= arguments.row_count;
        arguments.rows.locate(is_spare ? 0 : row, point);
        if (is_spare && !HELD_STEPS) end = begin;
    }

    // Weights are on their way while the kernel before this one finishes.
    INLINE void wait_and_load(const Arguments &arguments) {
#if HELD_STEPS
        each_held(arguments, [&](Loads<Body> &loads, bool) {
            loads.steady = load_steady<Body>(arguments, point);
        });
        wait_for_earlier_kernels();
        each_held(arguments, [&](Loads<Body> &loads, bool) {
            loads.fetched = fetch<Body>(arguments, point, loads.steady);
        });
#else
        wait_for_earlier_kernels();
#endif
    }

    template <int STAGE> INLINE void pass(const Arguments &arguments) {
#if HELD_STEPS
        each_held(arguments, [&](Loads<Body> &loads, bool inside) {
            Values<Body> unused = {};
            // With no branch around a reduction, later passes can keep what this one computes.
            Body::Totals more = totals;
            if (STAGE < Body::STAGES || inside)
                Body::run<FINISH | CHECK, STAGE>(arguments, point, loads.steady, loads.fetched,
                                                 more, unused);
            if (STAGE < Body::STAGES && inside) totals = more;
        });
#else
#pragma unroll 4
        for (Index step = begin + Team::member() * STEP_LANES; step < end;
             step += TEAM * STEP_LANES) {
            arguments.steps.locate(step, point);
            run_stage<Body, STAGE>(arguments, point, totals);
        }
#endif
    }

    template <int STAGE> INLINE void reduce(const Arguments &arguments) {
        Body::each_total<STAGE>(totals, [](auto &total, auto, auto identity) { total = identity; });
        pass<STAGE>(arguments);
        Body::each_total<STAGE>(
            totals, [](auto &total, auto combine, auto) { total = Team::reduce(total, combine); });
    }

    INLINE void store(const Arguments &arguments) {
        if (is_spare) return;
        if constexpr (Body::STORES_IN_ROWS || !REDUCED_AXES) pass<Body::STAGES>(arguments);
        if (begin != 0 || Team::member() != 0) return;
        arguments.steps.locate(Index(0), point);
        run_stage<Body, Body::STAGES + 1>(arguments, point, totals);
    }
};

#if SPLIT

// Blocks take their work in the order that they start, so those that one waits for are running.
// Both counters wrap back to zero with the last block.
INLINE void run_rows(const Arguments &arguments) {
    uint32_t *const started = arguments.workspace, *const finished = started + 1;
    const int pass_blocks = gridDim.x / (Body::STAGES + 1), pieces = arguments.piece_count;
    __shared__ int ticket;
    wait_for_earlier_kernels();
    if (threadIdx.x == 0) {
        ticket = atomicInc(started, gridDim.x - 1);
        while (*static_cast<volatile uint32_t *>(finished) < ticket - ticket % pass_blocks) {
        }
        __threadfence();
    }
    __syncthreads();

    const int pass = ticket / pass_blocks, block = ticket % pass_blocks, own = block % pieces;
    Piece piece(arguments, block / pieces, own);
    // They lie as [total, group of rows, piece, team].
    auto *partials = reinterpret_cast<volatile uint64_t *>(arguments.workspace + COUNTERS) +
                     (block - own) * Team::COUNT + Team::number();
    repeat<Body::STAGES>([&](auto stage) {
        constexpr int STAGE = decltype(stage)::VALUE;
        if (STAGE > pass) return;
        if (STAGE == pass) piece.reduce<STAGE>(arguments);
        Body::each_total<STAGE>(piece.totals, [&](auto &total, auto combine, auto identity) {
            using T = decltype(identity);
            if (STAGE < pass) {
                total = identity;
                for (int other = Team::member(); other < pieces; other += TEAM)
                    total = combine(total, from_bits<T>(partials[other * Team::COUNT]));
                total = Team::reduce(total, combine);
            } else if (Team::member() == 0) {
                partials[own * Team::COUNT] = bit_cast<Bits<T>>(total);
            }
            partials += pass_blocks * Team::COUNT;
        });
    });
    if (pass == Body::STAGES) piece.store(arguments);

    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) atomicInc(finished, gridDim.x - 1);
}

#else

INLINE void run_rows(const Arguments &arguments) {
    Piece piece(arguments, blockIdx.x, 0);
    piece.wait_and_load(arguments);
    repeat<Body::STAGES>([&](auto stage) { piece.reduce<decltype(stage)::VALUE>(arguments); });
    piece.store(arguments);
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS)
    rows(const __grid_constant__ Arguments arguments) {
    let_later_kernels_start();
    run_rows(arguments);
}
