// Body(left times right) on the tensor cores: a matmul, or with CONV a convolution whose rows are
// its output pixels, however small its pictures.
// Tile:  a block has TILE_ROWS x TILE_COLUMNS; a warp, ROWS fragments of 16 rows by SLICE columns.
// Holds: shared memory, a RING of stages of both operands; registers, the sums.
// Why:   with SPLIT, several blocks share a tile's depth, so that few tiles still fill the GPU.
// The products are a warp's `mma.sync`, or with WGMMA a warpgroup's.
constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;

#include "gemm_epilogue.cuh"
#include "gemm_operands.cuh"
#if WGMMA
#include "ptx_hopper.cuh"
#endif

constexpr int TILE_ROWS = 16 * ROWS * WARPS_DOWN, TILE_COLUMNS = SLICE * WARPS_ACROSS;
constexpr int RIGHT_AT = TILE_ROWS * LINE_BYTES, STAGE_BYTES = RIGHT_AT + TILE_COLUMNS * LINE_BYTES;

// Given the stages to spare, one step's products run on while the next are issued.
constexpr int PENDING = WGMMA && RING > 3, AHEAD = RING - WGMMA - PENDING;

// The registers that the sums leave decide how far ahead the epilogue loads.
using Epilogue = TileEpilogue<16 * WARPS_DOWN, THREADS == 128 || BLOCKS == 1 ? 32
                                               : ROWS * SLICE <= 64          ? 16
                                                                             : 8>;
constexpr bool LOADS_EARLY = ROWS * SLICE <= 64 && (THREADS == 128 || BLOCKS == 1);

struct Tile {
    int batch, row, column; // its first
};

INLINE auto left_reader(const Arguments &arguments, Tile tile) {
#if CONV
    return WindowLines<TILE_ROWS>(arguments, tile.batch, tile.row);
#elif LEFT_IS_COPIED
    return CopiedLines<TILE_ROWS, false>(arguments.left, arguments.left_layout, tile.batch,
                                         tile.row, arguments.rows, arguments.depth);
#else
    return ComputedLines<TILE_ROWS, false, Left, LEFT_ACROSS>{arguments, tile.batch, tile.row,
                                                              arguments.rows, arguments.depth};
#endif
}

INLINE auto right_reader(const Arguments &arguments, Tile tile) {
#if RIGHT_IS_COPIED
    return CopiedLines<TILE_COLUMNS, true>(arguments.right, arguments.right_layout, tile.batch,
                                           tile.column, arguments.columns, arguments.depth);
#else
    return ComputedLines<TILE_COLUMNS, true, Right, RIGHT_ACROSS>{
        arguments, tile.batch, tile.column, arguments.columns, arguments.depth};
#endif
}

// The warp's place in the tile. Its fragments lie 16 * WARPS_DOWN rows apart.
INLINE int warp_row() { return threadIdx.x / 32 % WARPS_DOWN * 16; }
INLINE int warp_column() { return threadIdx.x / 32 / WARPS_DOWN * SLICE; }

#if WGMMA
// Fixed weights are rounded already.
INLINE void round_stage(char *stage) {
    __syncthreads();
    UNROLLED (pass, (RIGHT_IS_FIXED ? RIGHT_AT : STAGE_BYTES) / 16 / THREADS) {
        auto &unit = reinterpret_cast<Vector<unsigned, 4> *>(stage)[pass * THREADS + threadIdx.x];
        UNROLLED (word, 4) unit.words[word] = round_to_tf32(unit.words[word]);
    }
}

INLINE void multiply_stage(Sum (&sums)[ROWS][SUMS], unsigned stage) {
    const unsigned left = stage + __shfl_sync(~0U, warp_row() / 64, 0) * 64 * LINE_BYTES;
    begin_products();
    UNROLLED (part, LINE_BYTES / 32)
        UNROLLED (row, ROWS)
            add_product(
                sums[row],
                swizzled_matrix<LINE_BYTES>(left, row * 16 * WARPS_DOWN * LINE_BYTES + 32 * part),
                swizzled_matrix<LINE_BYTES>(stage, RIGHT_AT + 32 * part));
    commit_products();
}

template <class Stage, class Fill>
INLINE void multiply_steps(Sum (&sums)[ROWS][SUMS], int first, int end, Stage stage, Fill fill) {
#pragma unroll 1
    for (int step = first; step < end; step++) {
        wait_for_copies<AHEAD - 1>();
        if constexpr (OPERAND_BYTES == 4) round_stage(stage(step));
        fence_asynchronous_units();
        __syncthreads();
        multiply_stage(sums, shared_address(stage(step)));
        fill(step + AHEAD);
        wait_for_products<PENDING>();
    }
    wait_for_products<0>();
    UNROLLED (row, ROWS) pin_sums(sums[row]);
}
#else
// A warp's operands for 32 bytes of the depth.
struct Fragments {
    unsigned left[ROWS][4], right[SLICE / 16][4];

    INLINE void load(const char *stage, int part) {
        const int lane = threadIdx.x % 32;
        const unsigned rows =
            shared_address(stage) + unit_offset(warp_row() + lane % 16, 2 * part + lane / 16);
        const unsigned columns =
            shared_address(stage) + RIGHT_AT +
            unit_offset(warp_column() + lane / 16 * 8 + lane % 8, 2 * part + lane / 8 % 2);
        UNROLLED (row, ROWS) load_matrices(left[row], rows + row * 16 * WARPS_DOWN * LINE_BYTES);
        UNROLLED (block, SLICE / 16) load_matrices(right[block], columns + block * 16 * LINE_BYTES);
    }

    INLINE void multiply(Sum (&sums)[ROWS][SUMS]) const {
        UNROLLED (block, SLICE / 16)
            UNROLLED (row, ROWS) multiply_16x16x16(sums[row], 16 * block, left[row], right[block]);
    }
};

// Fragments are loaded one part early. So a stage is free before its last products, which then
// hide the barrier and the next stage's first loads.
template <class Stage, class Fill>
INLINE void multiply_steps(Sum (&sums)[ROWS][SUMS], int first, int end, Stage stage, Fill fill) {
    constexpr int LAST = LINE_BYTES / 32 - 1;
    Fragments fragments[2];
    wait_for_copies<AHEAD - 1>();
    __syncthreads();
    fragments[0].load(stage(first), 0);
#pragma unroll 1
    for (int step = first; step < end; step++) {
        UNROLLED (part, LAST) {
            fragments[(part + 1) % 2].load(stage(step), part + 1);
            fragments[part % 2].multiply(sums);
        }
        wait_for_copies<AHEAD - 2>();
        __syncthreads();
        if (step + 1 < end) fragments[0].load(stage(step + 1), 0);
        fragments[LAST % 2].multiply(sums);
        fill(step + AHEAD);
    }
}
#endif

INLINE void begin(Epilogue &epilogue) {
    epilogue.begin_columns();
    epilogue.begin_parts();
}

INLINE void multiply(const Arguments &arguments, Tile tile, int first, int end,
                     Sum (&sums)[ROWS][SUMS], Epilogue &epilogue) {
    char *ring = dynamic_shared_memory();
    const auto left = left_reader(arguments, tile);
    const auto right = right_reader(arguments, tile);
    const auto stage = [&](int step) { return ring + unsigned(step - first) % RING * STAGE_BYTES; };
    const auto fill = [&](int step, bool has_right = false) {
        if (step < end && !has_right) right.fill(stage(step) + RIGHT_AT, step);
        if (step < end) left.fill(stage(step), step);
        commit_copies();
    };
    // Weights are on their way while the kernel before this one finishes.
#pragma unroll 1
    for (int step = first; RIGHT_IS_FIXED && step < min(first + AHEAD, end); step++)
        right.fill(stage(step) + RIGHT_AT, step);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int step = first; step < first + AHEAD; step++) fill(step, RIGHT_IS_FIXED);
    if (LOADS_EARLY) begin(epilogue);
    multiply_steps(sums, first, end, stage, fill);
}

#if SPLIT
// Each of a tile's blocks leaves its sums in the workspace. The last adds them up, in a fixed
// order, and returns true.
INLINE bool join_splits(const Arguments &arguments, int split, Sum (&sums)[ROWS][SUMS]) {
    using Four = Vector<Sum, 4>;
    constexpr int FOURS = ROWS * SUMS / 4;
    const int splits = arguments.splits, tile = blockIdx.x / splits;
    Four *shares = reinterpret_cast<Four *>(arguments.workspace + COUNTERS) +
                   tile * splits * FOURS * THREADS + threadIdx.x;
    const auto sum = [&](int four, int lane) -> Sum & {
        return sums[4 * four / SUMS][4 * four % SUMS + lane];
    };
    UNROLLED (four, FOURS)
        shares[(split * FOURS + four) * THREADS] =
            Four::of<Sum>({sum(four, 0), sum(four, 1), sum(four, 2), sum(four, 3)});
    __threadfence();
    __syncthreads();
    bool *is_last = reinterpret_cast<bool *>(dynamic_shared_memory());
    if (threadIdx.x == 0)
        *is_last = atomicInc(arguments.workspace + tile, splits - 1) == splits - 1;
    __syncthreads();
    if (!*is_last) return false;
    __threadfence();
    UNROLLED (four, FOURS)
        UNROLLED (lane, 4) sum(four, lane) = 0;
#pragma unroll 2
    for (int other = 0; other < splits; other++)
        UNROLLED (four, FOURS) {
            const Four share = shares[(other * FOURS + four) * THREADS];
            UNROLLED (lane, 4) sum(four, lane) += share[lane];
        }
    return true;
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    gemm(const __grid_constant__ Arguments arguments) {
    let_later_kernels_start();
    int place[4]; // batch, row, column, split
    arguments.grid.locate(int(blockIdx.x), place);
    const Tile tile = {place[0], place[1] * TILE_ROWS, place[2] * TILE_COLUMNS};
    const int first = place[3] * arguments.steps_of_block;
    const int end = min(first + arguments.steps_of_block, divide_up(arguments.depth, STEP));
    Sum sums[ROWS][SUMS] = {};
    Epilogue epilogue(arguments, tile.batch, tile.row + warp_row(), tile.column + warp_column());
    multiply(arguments, tile, first, end, sums, epilogue);
#if SPLIT
    if (arguments.splits > 1 && !join_splits(arguments, place[3], sums)) return;
#endif
    if (!LOADS_EARLY) begin(epilogue);
    epilogue.end(sums);
}
