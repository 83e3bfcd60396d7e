// Body(left times weights) for sm_90a, when there are rows enough to fill the GPU.
// Tile:  128 rows by SLICE columns; a block goes from tile to tile. With ROWS of 1, two teams
//        (warpgroups) share each tile. With 2 they take tiles in turn, and one's epilogue hides
//        behind the other's products.
// Holds: shared memory, a RING of stages that a third team keeps full, also across tiles.
#include "gemm_epilogue.cuh"
#include "ptx_hopper.cuh"

constexpr int TEAM = 128, TILE_ROWS = 128, LINE_BYTES = 128, STEP = 8 * PER_UNIT;
constexpr int RIGHT_AT = TILE_ROWS * LINE_BYTES, STAGE_BYTES = RIGHT_AT + SLICE * LINE_BYTES;
constexpr bool TAKE_TURNS = ROWS == 2;
constexpr int TURN_BARRIER = 1;

// A place in the ring. Each stage has a barrier that says it is full, and one that it is free.
struct Cursor {
    unsigned ring, stage, parity;

    INLINE unsigned lines() const { return ring + stage * STAGE_BYTES; }
    INLINE unsigned full() const { return ring + RING * STAGE_BYTES + 16 * stage; }
    INLINE unsigned free() const { return full() + 8; }

    INLINE void advance(unsigned steps = 1) {
        parity ^= (stage + steps) / RING % 2;
        stage = (stage + steps) % RING;
    }
};

// Neighbouring blocks take tiles of the same columns, and so share their weights in L2.
INLINE int row_of(const Arguments &arguments, int tile) {
    return modulus(tile, arguments.tiles_down) * TILE_ROWS;
}
INLINE int column_of(const Arguments &arguments, int tile) {
    return quotient(tile, arguments.tiles_down) * SLICE;
}

INLINE void request_weights(const Arguments &arguments, Cursor cursor, int tile, int step) {
    barrier_expect(cursor.full(), STAGE_BYTES);
    copy_box(cursor.lines() + RIGHT_AT, arguments.right, {0, column_of(arguments, tile), step},
             cursor.full());
}

INLINE void keep_ring_full(const Arguments &arguments, Cursor cursor) {
    // The first weights are on their way while the kernel before this one finishes.
    int requested = min(RING, arguments.steps);
    for (int step = 0; step < requested; step++)
        request_weights(arguments, {cursor.ring, unsigned(step)}, blockIdx.x, step);
    wait_for_earlier_kernels();
    for (int tile = blockIdx.x; tile < arguments.tile_count; tile += gridDim.x, requested = 0)
        for (int step = 0; step < arguments.steps; step++, cursor.advance()) {
            if (step >= requested) {
                barrier_wait(cursor.free(), cursor.parity ^ 1);
                request_weights(arguments, cursor, tile, step);
            }
            copy_box(cursor.lines(), arguments.left, {step * STEP, row_of(arguments, tile)},
                     cursor.full());
        }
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
                add_product(sums[row],
                            swizzled_matrix<LINE_BYTES>(left, 64 * row * LINE_BYTES + 32 * part),
                            swizzled_matrix<LINE_BYTES>(cursor.lines(), RIGHT_AT + 32 * part));
        commit_products();
        wait_for_products<1>();
        if (step > 0 && threadIdx.x % 32 == 0) barrier_arrive(unfreed);
        unfreed = cursor.free();
    }
}

INLINE void compute_tiles(const Arguments &arguments, Cursor cursor, int team) {
    const int first_line = TAKE_TURNS ? 0 : 64 * team, stride = gridDim.x * ROWS;
    if (TAKE_TURNS) cursor.advance(team * arguments.steps);
    wait_for_earlier_kernels();
    for (int tile = blockIdx.x + (TAKE_TURNS ? team * gridDim.x : 0); tile < arguments.tile_count;
         tile += stride) {
        TileEpilogue<64, SLICE * ROWS <= 192 ? 32 : 24> epilogue(
            arguments, 0, row_of(arguments, tile) + first_line + threadIdx.x % TEAM / 32 * 16,
            column_of(arguments, tile));
        epilogue.begin_columns();
        epilogue.begin_parts();
        Sum sums[ROWS][SUMS] = {};
        UNROLLED (row, ROWS) pin_sums(sums[row]);
        unsigned unfreed = 0;
        if (TAKE_TURNS && tile != blockIdx.x) threads_meet<2 * TEAM>(TURN_BARRIER + team);
        multiply(sums, cursor, arguments.steps, first_line, unfreed);
        if (TAKE_TURNS && tile + gridDim.x < arguments.tile_count)
            threads_arrive<2 * TEAM>(TURN_BARRIER + 1 - team);
        wait_for_products<0>();
        UNROLLED (row, ROWS) pin_sums(sums[row]);
        if (threadIdx.x % 32 == 0) barrier_arrive(unfreed);
        if (TAKE_TURNS) cursor.advance(arguments.steps);
        epilogue.end(sums);
    }
}

extern "C" __global__ void __launch_bounds__(3 * TEAM, 1)
    linear(const __grid_constant__ Arguments arguments) {
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    const Cursor start = {shared_address(dynamic_shared_memory())};
    let_later_kernels_start();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(arguments.left);
        UNROLLED (stage, RING) {
            const Cursor cursor = {start.ring, unsigned(stage)};
            barrier_init(cursor.full(), 1);
            barrier_init(cursor.free(), TAKE_TURNS ? 4 : 8); // warps
        }
        fence_asynchronous_units();
    }
    __syncthreads();
    if (team == 2) {
        lower_registers<40>();
        if (threadIdx.x % TEAM == 0) keep_ring_full(arguments, start);
    } else {
        raise_registers<232>();
        compute_tiles(arguments, start, team);
    }
}
