// A block's part of a product of many rows with packed weights. It is made transposed: the weights
// are the tensor cores' left operand, which comes from registers, and so are widened on their way
// there. The products are a warp's `mma.sync`, or with WGMMA a warpgroup's.
#pragma once

#include "sums.cuh"

#include "gemm_operands.cuh"
#include "packed.cuh"
#if WGMMA
#include "ptx_hopper.cuh"
#endif

using TileSums = float[TILES][ROWS / 2];

struct Place {
    int batch, row, tile; // the warp's first
};

// Blocks that run together lie in a band of few rows, and so share both operands in L2. The last
// band has gaps, for which this is false.
INLINE bool locate_block(const Arguments &arguments, int block, Place &place) {
    int grid[3], down[2]; // band, columns, within the band; batch, rows
    arguments.grid.locate(block, grid);
    const int number = grid[0] * arguments.band + grid[2];
    arguments.down.locate(number, down);
    place = {down[0], down[1] * ROWS, int(grid[1] * WARPS + threadIdx.x / 32 % WARPS) * TILES};
    return number < arguments.tiles_down;
}

// Half of a step: two instructions along the depth for each tile. With WGMMA they run on while
// the next half is widened.
template <class PieceOf>
INLINE void multiply_half(TileSums &sums, unsigned rows, int half, PieceOf piece_of) {
    unsigned left[TILES][2][4];
    UNROLLED (tile, TILES) {
        const Piece piece = piece_of(tile);
        UNROLLED (index, 2) piece.fragment(left[tile][index], 2 * half + index);
    }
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
