// Body(left times packed weights) for many rows. The product is made transposed: the weights are
// the tensor cores' left operand, which comes from registers, and so are widened on their way
// there. Tile:  a block has ROWS rows; each of its WARPS has TILES tiles of the columns. Holds:
// shared memory, a RING of stages of the rows and of the codes; registers, the sums. The products
// are a warp's `mma.sync`, or with WGMMA a warpgroup's.
constexpr int THREADS = 32 * WARPS;

#include "sums.cuh"

#include "gemm_operands.cuh"
#include "packed.cuh"
#if WGMMA
#include "ptx_hopper.cuh"
#endif

using Weights = TileWeights<STEP>;
constexpr int ROWS_BYTES = ROWS * LINE_BYTES, WEIGHTS_AT = RING * ROWS_BYTES;

// With WGMMA one step's last products run on while the next are issued.
constexpr int AHEAD = RING - 1 - WGMMA;

using TileSums = float[TILES][ROWS / 2];

struct Place {
    int batch, row, tile; // the warp's first
};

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

// Half of a step: two instructions along the depth for each tile.
INLINE void multiply_half(TileSums &sums, const unsigned (&left)[TILES][2][4], unsigned rows,
                          int half) {
#if WGMMA
    begin_products();
    UNROLLED (index, 2)
        UNROLLED (tile, TILES)
            add_product(sums[tile], left[tile][index],
                        swizzled_matrix<LINE_BYTES>(rows, 64 * half + 32 * index));
    commit_products();
    wait_for_products<1>();
#else
    const int lane = threadIdx.x % 32;
    UNROLLED (group, ROWS / 8) {
        unsigned right[4];
        load_matrices(right,
                      rows + unit_offset(lane % 8, 4 * half + lane / 8) + 8 * group * LINE_BYTES);
        UNROLLED (index, 2)
            UNROLLED (tile, TILES)
                multiply_16x8(sums[tile] + 4 * group, left[tile][index], right[2 * index],
                              right[2 * index + 1]);
    }
#endif
}

INLINE void multiply_step(TileSums &sums, int step) {
    Piece pieces[TILES];
    UNROLLED (tile, TILES) pieces[tile] = Weights::piece(weights_stage(step, tile), 0);
    UNROLLED (half, 2) {
        unsigned left[TILES][2][4];
        UNROLLED (tile, TILES)
            UNROLLED (index, 2) pieces[tile].fragment(left[tile][index], 2 * half + index);
        multiply_half(sums, left, shared_address(rows_stage(step)), half);
    }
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

// A thread has two neighbouring columns of each tile, in two neighbouring rows of every eight.
INLINE void finish_tile(const Arguments &arguments, Place place, const float (&sums)[ROWS / 2],
                        int first_column) {
    constexpr int LANES = Body::LANES, AT_ONCE = ROWS / 4 < 8 ? ROWS / 4 : 8;
    const auto row = [&](int number) {
        return place.row + number / 2 * 8 + int(threadIdx.x % 4) * 2 + number % 2;
    };
    UNROLLED (call, 2 / LANES) {
        const int column = first_column + threadIdx.x % 32 / 4 * 2 + call;
        if (column >= arguments.columns) continue;
        const auto steady = load_steady<Body>(arguments, {place.batch, 0, column});
        UNROLLED (group, ROWS / 4 / AT_ONCE) {
            Body::Fetched fetched[AT_ONCE];
            UNROLLED (index, AT_ONCE)
                fetched[index] = fetch<Body>(
                    arguments,
                    {place.batch, min(row(group * AT_ONCE + index), arguments.rows - 1), column},
                    steady);
            UNROLLED (index, AT_ONCE) {
                const int number = group * AT_ONCE + index;
                Values<Body> values;
                EACH_LANE values[lane] = sums[number / 2 * 4 + (call + lane) * 2 + number % 2];
                if (row(number) < arguments.rows)
                    finish<Body>(arguments, {place.batch, row(number), column}, steady,
                                 fetched[index], values);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    packed_tile(const __grid_constant__ Arguments arguments) {
    let_later_kernels_start();
    // Blocks that run together lie in a band of few rows, and so share both operands in L2.
    int grid[3], down[2]; // band, columns, within the band; batch, rows
    arguments.grid.locate(int(blockIdx.x), grid);
    const int number = grid[0] * arguments.band + grid[2];
    if (number >= arguments.tiles_down) return wait_for_earlier_kernels();
    arguments.down.locate(number, down);
    const Place place = {down[0], down[1] * ROWS, int(grid[1] * WARPS + threadIdx.x / 32) * TILES};
    TileSums sums = {};
    multiply(arguments, place, sums);
    UNROLLED (tile, TILES) finish_tile(arguments, place, sums[tile], (place.tile + tile) * TILE);
}
