// Body(left times packed weights) for sm_90a, when there are rows enough to fill the GPU.
// Tile:  ROWS rows by TILES tiles for each of the WARPS of two teams; a block goes from one such
//        part to the next.
// Holds: shared memory, a RING of stages that a third team keeps full, also across parts.
// Why:   the teams never meet, so one widens its codes while the other's products run.
constexpr int TEAM = 128, THREADS = 3 * TEAM;

#include "packed_tile.cuh"
#include "ring.cuh"

using Weights = TileWeights<STEP>;
constexpr int STEPS = divide_up(FULL_DEPTH, STEP), BLOCK_TILES = WARPS * TILES;
constexpr int CODES_AT = ROWS * LINE_BYTES, FACTORS_AT = CODES_AT + BLOCK_TILES * PIECE_BYTES;
constexpr int FILLED_BYTES = CODES_AT + BLOCK_TILES * Weights::BYTES;

using Cursor = RingCursor<divide_up(FILLED_BYTES, 1024) * 1024>;

// Visits (place, matrix) of each of the block's parts.
template <class Visit> INLINE void each_part(const Arguments &arguments, Visit visit) {
#pragma unroll 1
    for (int part = blockIdx.x; part < arguments.part_count; part += gridDim.x) {
        Place place;
        if (locate_block(arguments, part, place)) visit(place, matrix_of(arguments, place.batch));
    }
}

INLINE void request_part(const Arguments &arguments, Cursor &cursor, Place place, int matrix) {
    const int tile = matrix * TILE_COUNT + place.tile;
#pragma unroll 1
    for (int step = 0; step < STEPS; step++, cursor.advance()) {
        barrier_wait(cursor.free(), cursor.parity ^ 1);
        barrier_expect(cursor.full(), FILLED_BYTES);
        copy_box(cursor.lines(), arguments.left, {step * STEP, place.row, place.batch},
                 cursor.full());
        copy_box(cursor.lines() + CODES_AT, arguments.code_map, {0, 0, step, tile}, cursor.full());
#if CODE_BITS < 16
        copy_box(cursor.lines() + FACTORS_AT, arguments.factor_map,
                 {step * STEP / SCALE_BLOCK * Weights::BLOCK_BYTES / 2, tile}, cursor.full());
#endif
    }
}

// A stage is freed half a step late, so that the tensor cores always have the next products queued.
INLINE void multiply(TileSums &sums, Cursor &cursor) {
    const int first_tile = threadIdx.x / 32 * TILES;
    unsigned unfreed = 0;
    UNROLLED (tile, TILES) pin_sums(sums[tile]);
#pragma unroll 1
    for (int step = 0; step < STEPS; step++, cursor.advance()) {
        const char *stage = dynamic_shared_memory() + (cursor.lines() - cursor.ring);
        const auto piece_of = [&](int tile) {
            const int codes_at = CODES_AT + (first_tile + tile) * PIECE_BYTES;
            const int factors_at = FACTORS_AT + (first_tile + tile) * Weights::FACTOR_BYTES;
            return Weights::piece(stage + codes_at, 0, factors_at - codes_at);
        };
        barrier_wait(cursor.full(), cursor.parity);
        multiply_half(sums, cursor.lines(), 0, piece_of);
        if (step > 0 && threadIdx.x % 32 == 0) barrier_arrive(unfreed);
        multiply_half(sums, cursor.lines(), 1, piece_of);
        unfreed = cursor.free();
    }
    wait_for_products<0>();
    UNROLLED (tile, TILES) pin_sums(sums[tile]);
    if (threadIdx.x % 32 == 0) barrier_arrive(unfreed);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    packed_ring(const __grid_constant__ Arguments arguments) {
    const int team = __shfl_sync(~0U, threadIdx.x / TEAM, 0); // so that it is a uniform register
    Cursor cursor = {shared_address(dynamic_shared_memory())};
    let_later_kernels_start();
    if (threadIdx.x == 0) {
        prefetch_tensor_map(arguments.left);
        prefetch_tensor_map(arguments.code_map);
        UNROLLED (stage, RING) {
            const Cursor each = {cursor.ring, unsigned(stage)};
            barrier_init(each.full(), 1);
            barrier_init(each.free(), WARPS);
        }
        fence_asynchronous_units();
    }
    __syncthreads();
    wait_for_earlier_kernels();
    if (team == 2) {
        lower_registers<40>();
        if (threadIdx.x % TEAM > 0) return;
        each_part(arguments, [&](Place place, int matrix) {
            if (matrix >= 0) request_part(arguments, cursor, place, matrix);
        });
    } else {
        raise_registers<232>();
        each_part(arguments, [&](Place place, int matrix) {
            TileSums sums = {};
            if (__shfl_sync(~0U, matrix, 0) >= 0) multiply(sums, cursor);
            UNROLLED (tile, TILES)
                finish_tile(arguments, place, sums[tile], (place.tile + tile) * TILE);
        });
    }
}
