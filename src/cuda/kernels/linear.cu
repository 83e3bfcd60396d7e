// Body(left times weights) for sm_90a.
// Tile:  TILE_ROWS by SLICE columns; a block goes from tile to tile. Its TEAMS (warpgroups) share
//        each tile, or TAKE_TURNS so that one's epilogue hides behind the other's products.
// Holds: shared memory, a RING of stages that one more team keeps full, also across tiles.
// Why:   L2 is too slow for narrow tiles, so a cluster may take ACROSS of them, and fetch their
//        rows once. Where tiles are few, the SPLITS blocks of a cluster share the depth of one.
#include "linear_split.cuh"
#include "ring.cuh"

constexpr int TEAM = 128, THREADS = (TEAMS + 1) * TEAM, TURNS = TAKE_TURNS ? TEAMS : 1;
constexpr int WORKERS = TEAMS / TURNS * TEAM; // on one tile
constexpr int TILE_ROWS = ROWS * WORKERS / 2, LINE_BYTES = 128, STEP = 8 * PER_UNIT;
constexpr int RIGHT_AT = TILE_ROWS * LINE_BYTES, STAGE_BYTES = RIGHT_AT + SLICE * LINE_BYTES;
constexpr int BARRIERS_AT = RING * STAGE_BYTES, INBOX_AT = BARRIERS_AT + 16 * (RING + 1);
constexpr int CLUSTER = ACROSS * SPLITS, TURN_BARRIER = 1, LATE_STEPS = 8;

// The team that fills the ring leaves most of its registers to the others. What those need beyond
// their sums and their working ones holds the epilogue's loads.
constexpr int FILLER_REGISTERS = 40, WORKING_REGISTERS = 72;
constexpr int REGISTERS = TEAMS == 2 ? 232 : 216;

using Cursor = RingCursor<STAGE_BYTES>;

struct Tile {
    int row, column; // its first
};

INLINE int rank_across() { return ACROSS > 1 ? cluster_rank() : 0; }

// Clusters go down a band of rows and then across, so that those that run together share both
// operands in L2. They start at the end, which the kernel before has most likely left there.
INLINE Tile locate_tile(const Arguments &arguments, int job) {
    job = arguments.jobs - 1 - job;
    const int top = quotient(job, arguments.jobs_of_band) * BAND;
    const int place = modulus(job, arguments.jobs_of_band);
    const int height = min(BAND, arguments.jobs_down - top);
    const int down = top + modulus(place, height), across = quotient(place, height);
    return {down * TILE_ROWS, (ACROSS * across + rank_across()) * SLICE};
}

INLINE int first_job() { return blockIdx.x / CLUSTER; }
INLINE int job_stride() { return gridDim.x / CLUSTER; }

INLINE int first_step(const Arguments &arguments) {
    return SPLITS > 1 ? cluster_rank() * arguments.steps / SPLITS : 0;
}
INLINE int step_count(const Arguments &arguments) {
    return SPLITS > 1 ? (cluster_rank() + 1) * arguments.steps / SPLITS - first_step(arguments)
                      : arguments.steps;
}

// --- Filling the ring ---

INLINE void request_weights(const Arguments &arguments, Cursor cursor, Tile tile, int step) {
    barrier_expect(cursor.full(), STAGE_BYTES);
    copy_box(cursor.lines() + RIGHT_AT, arguments.right, {0, tile.column, step}, cursor.full());
}

// Each of the blocks that share the rows copies some of them to all.
INLINE void request_rows(const Arguments &arguments, Cursor cursor, Tile tile, int step) {
    const int skipped = rank_across() * (TILE_ROWS / ACROSS);
    const unsigned target = cursor.lines() + skipped * LINE_BYTES;
    const int corner[5] = {step * STEP, tile.row + skipped};
    if (ACROSS == 1)
        copy_box(target, arguments.left, corner, cursor.full());
    else
        copy_box_to_cluster(target, arguments.left, corner, cursor.full(), (1 << ACROSS) - 1);
}

INLINE void keep_ring_full(const Arguments &arguments, Cursor cursor) {
    const int first = first_step(arguments), steps = step_count(arguments);
    Tile tile = locate_tile(arguments, first_job());
    // The first weights are on their way while the kernel before this one finishes. A block that
    // has a multiprocessor to itself starts late, and more of them would hold up its first rows.
    int requested = min(EARLY_STAGES, steps);
    for (int step = 0; step < requested; step++)
        request_weights(arguments, {cursor.ring, unsigned(step)}, tile, first + step);
    wait_for_earlier_kernels();
    for (int job = first_job();; requested = 0) {
        for (int step = 0; step < steps; step++, cursor.advance()) {
            if (step >= requested) {
                barrier_wait(cursor.free(), cursor.parity ^ 1);
                request_weights(arguments, cursor, tile, first + step);
            }
            request_rows(arguments, cursor, tile, first + step);
        }
        if ((job += job_stride()) >= arguments.jobs) break;
        tile = locate_tile(arguments, job);
    }
    // The block stays until the others have freed its stages for the last time.
    for (int stage = 0; ACROSS > 1 && stage < RING; stage++, cursor.advance())
        barrier_wait(cursor.free(), cursor.parity ^ 1);
}

// --- Multiplying ---

INLINE void free_stage(unsigned barrier) {
    const int lane = threadIdx.x % 32;
    if (ACROSS == 1 && lane == 0) barrier_arrive(barrier);
    if (ACROSS > 1 && lane < ACROSS) barrier_arrive_at_peer(peer_address(barrier, lane));
}

// A stage is freed one step late, so that the tensor cores always have the next products queued.
INLINE void multiply(Sum (&sums)[ROWS][SUMS], Cursor &cursor, int steps, int first_line,
                     unsigned &unfreed) {
#pragma unroll 1
    for (int step = 0; step < steps; step++, cursor.advance()) {
        barrier_wait(cursor.full(), cursor.parity);
        const unsigned left = cursor.lines() + first_line * LINE_BYTES;
        begin_products();
        UNROLLED (part, LINE_BYTES / 32)
            UNROLLED (row, ROWS)
                add_product(
                    sums[row],
                    swizzled_matrix<LINE_BYTES>(left, WORKERS / 2 * row * LINE_BYTES + 32 * part),
                    swizzled_matrix<LINE_BYTES>(cursor.lines(), RIGHT_AT + 32 * part));
        commit_products();
        wait_for_products<1>();
        if (unfreed) free_stage(unfreed);
        unfreed = cursor.free();
    }
}

INLINE auto epilogue_of(const Arguments &arguments, Tile tile) {
    if constexpr (SPLITS > 1)
        return SplitEpilogue<WORKERS, TILE_ROWS>(
            arguments, reinterpret_cast<Sum *>(dynamic_shared_memory() + INBOX_AT),
            Cursor{shared_address(dynamic_shared_memory()), RING}.full(), tile.row, tile.column);
    else
        return TileEpilogue<WORKERS / 2, REGISTERS - ROWS * SUMS - WORKING_REGISTERS>(
            arguments, 0, tile.row + threadIdx.x % WORKERS / 32 * 16, tile.column);
}

INLINE void compute_tiles(const Arguments &arguments, Cursor cursor, int team) {
    const int first_line = TAKE_TURNS ? 0 : 64 * team, turn = TAKE_TURNS ? team : 0;
    // The epilogue's loads start as the ring runs dry.
    const int steps = step_count(arguments), late_steps = min(steps, LATE_STEPS);
    cursor.advance(turn * steps);
    for (int job = first_job() + turn * job_stride(); job < arguments.jobs;
         job += TURNS * job_stride()) {
        auto epilogue = epilogue_of(arguments, locate_tile(arguments, job));
        wait_for_earlier_kernels();
        epilogue.begin_columns();
        Sum sums[ROWS][SUMS] = {};
        UNROLLED (row, ROWS) pin_sums(sums[row]);
        unsigned unfreed = 0;
        if (TAKE_TURNS && job != first_job()) threads_meet<2 * TEAM>(TURN_BARRIER + team);
        multiply(sums, cursor, steps - late_steps, first_line, unfreed);
        epilogue.begin_parts();
        multiply(sums, cursor, late_steps, first_line, unfreed);
        if (TAKE_TURNS && job + job_stride() < arguments.jobs)
            threads_arrive<2 * TEAM>(TURN_BARRIER + 1 - team);
        wait_for_products<0>();
        UNROLLED (row, ROWS) pin_sums(sums[row]);
        free_stage(unfreed);
        cursor.advance((TURNS - 1) * steps);
#if INTERLEAVES
        epilogue.end_interleaved(sums);
#else
        epilogue.end(sums);
#endif
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2 / TEAMS)
#if ACROSS * SPLITS > 1
    __cluster_dims__(CLUSTER)
#endif
        linear(const __grid_constant__ Arguments arguments) {
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    const Cursor start = {shared_address(dynamic_shared_memory())};
    let_later_kernels_start();
    if (threadIdx.x == TEAMS * TEAM) {
        prefetch_tensor_map(arguments.right);
        prefetch_tensor_map(arguments.left);
    }
    if (threadIdx.x <= RING) { // the last one serves the inbox
        const Cursor cursor = {start.ring, threadIdx.x};
        barrier_init(cursor.full(), 1);
        barrier_init(cursor.free(), ACROSS * WORKERS / 32);
        fence_new_barriers();
    }
    __syncthreads();
    if (CLUSTER > 1) cluster_meet();
    if (team == TEAMS) {
        lower_registers<FILLER_REGISTERS>();
        if (threadIdx.x % TEAM == 0) keep_ring_full(arguments, start);
    } else {
        raise_registers<REGISTERS>();
        compute_tiles(arguments, start, team);
    }
}
