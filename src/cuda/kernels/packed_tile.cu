// Body(left times packed weights) for many rows, on any tensor cores and from any left operand.
// Tile:  a block has ROWS rows; each of its WARPS has TILES tiles of the columns.
// Holds: shared memory, a RING of stages of the rows and of the codes; registers, the sums.
constexpr int THREADS = 32 * WARPS;

#include "packed_tile.cuh"

using Weights = TileWeights<STEP>;
constexpr int ROWS_BYTES = ROWS * LINE_BYTES, WEIGHTS_AT = RING * ROWS_BYTES;

// With WGMMA one step's last products run on while the next are issued.
constexpr int AHEAD = RING - 1 - WGMMA;

INLINE auto left_reader(const Arguments &arguments, Place place) {
#if LEFT_IS_COPIED
    return CopiedLines<ROWS, false>(arguments.left, arguments.left_layout, place.batch, place.row,
                                    arguments.rows, FULL_DEPTH);
#else
    return ComputedLines<ROWS, false, Left, LEFT_ACROSS>{arguments, place.batch, place.row,
                                                         arguments.rows, FULL_DEPTH};
#endif
}

INLINE char *rows_stage(unsigned step) {
    return dynamic_shared_memory() + step % RING * ROWS_BYTES;
}

INLINE char *weights_stage(unsigned step, int tile) {
    return dynamic_shared_memory() + WEIGHTS_AT +
           ((step % RING * WARPS + threadIdx.x / 32) * TILES + tile) * Weights::BYTES;
}

INLINE void multiply_step(TileSums &sums, int step) {
    UNROLLED (half, 2)
        multiply_half(sums, shared_address(rows_stage(step)), half,
                      [&](int tile) { return Weights::piece(weights_stage(step, tile), 0); });
}

INLINE void multiply(const Arguments &arguments, Place place, TileSums &sums) {
    const int matrix = matrix_of(arguments, place.batch);
    const int steps = matrix < 0 ? 0 : divide_up(FULL_DEPTH, STEP);
    const auto left = left_reader(arguments, place);
    Weights weights[TILES];
    UNROLLED (tile, TILES)
        weights[tile].aim(arguments, max(matrix, 0), min(place.tile + tile, TILE_COUNT - 1));
    const auto request_weights = [&](int step) {
        UNROLLED (tile, TILES) {
            if (step < steps) weights[tile].request(weights_stage(step, tile));
            weights[tile].skip(1, step % 2);
        }
    };
    const auto request_rows = [&](int step) {
        if (step < steps) left.fill(rows_stage(step), step);
        commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < AHEAD; step++) request_weights(step);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int step = 0; step < AHEAD; step++) request_rows(step);
#if WGMMA
    UNROLLED (tile, TILES) pin_sums(sums[tile]);
#endif
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        wait_for_copies<AHEAD - 1>();
#if WGMMA
        fence_asynchronous_units();
#endif
        __syncthreads();
        if (WGMMA) multiply_step(sums, step);
        request_weights(step + AHEAD);
        request_rows(step + AHEAD);
        if (!WGMMA) multiply_step(sums, step);
    }
#if WGMMA
    wait_for_products<0>();
    UNROLLED (tile, TILES) pin_sums(sums[tile]);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    packed_tile(const __grid_constant__ Arguments arguments) {
    let_later_kernels_start();
    Place place;
    if (!locate_block(arguments, blockIdx.x, place)) return wait_for_earlier_kernels();
    TileSums sums = {};
    multiply(arguments, place, sums);
    UNROLLED (tile, TILES) finish_tile(arguments, place, sums[tile], (place.tile + tile) * TILE);
}
