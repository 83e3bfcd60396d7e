// Any product, in any type, without tensor cores.
// Tile:  ROWS x COLUMNS of the result for a block, SPAN x SPAN for a thread, DEPTH deep a step.
// Holds: registers, the sums and the next step's loads; shared memory, two steps of each operand.
// Why:   the operands are programs, so each element is computed once a tile. The sums leave through
//        shared memory, so that the body is compiled once and stores in its own best order.
#include "product.cuh"

// A thread's rows and columns come in groups, each of which is one load from shared memory.
constexpr int GROUP = SPAN < 4 ? SPAN : 4, GROUPS = SPAN / GROUP;
constexpr int BAND = ROWS / GROUPS; // the rows that hold one group of every thread
static_assert(ROWS / SPAN * (COLUMNS / SPAN) == THREADS);

struct alignas(GROUP * sizeof(Value) < 16 ? GROUP * sizeof(Value) : 16) Group {
    Value values[GROUP];
};

// One step of an operand. The padding spreads stores along the depth over the banks.
template <int WIDTH> using Panel = Group[DEPTH][WIDTH / GROUP + 1];

union Shared {
    struct {
        Panel<ROWS> left;
        Panel<COLUMNS> right;
    } steps[2];
    Value sums[BAND][COLUMNS + 1];
};

// A thread's part of a panel, on its way from global memory. Neighbouring threads take elements
// that are neighbours there.
template <class Program, int WIDTH, bool ALONG_DEPTH> struct Loader {
    static constexpr int COUNT = WIDTH * DEPTH / THREADS;
    Element<Program> elements[COUNT];

    static INLINE int across(int index) {
        return ALONG_DEPTH ? threadIdx.x / DEPTH + index * (THREADS / DEPTH) : threadIdx.x % WIDTH;
    }
    static INLINE int down(int index) {
        return ALONG_DEPTH ? threadIdx.x % DEPTH : threadIdx.x / WIDTH + index * (THREADS / WIDTH);
    }

    template <class At>
    INLINE void start(const Arguments &arguments, Index batch, Index first, Index depth, At at) {
        UNROLLED (index, COUNT) {
            const Index k = depth + down(index), channel = quotient(k, Index(TAPS));
            elements[index] =
                at(arguments, batch, first + across(index), channel, k - channel * TAPS);
        }
    }

    INLINE void land(const Arguments &arguments, Panel<WIDTH> &panel) const {
        UNROLLED (index, COUNT)
            panel[down(index)][across(index) / GROUP].values[across(index) % GROUP] =
                elements[index].value(arguments);
    }
};

INLINE int thread_row() { return threadIdx.x / (COLUMNS / SPAN); }
INLINE int thread_column() { return threadIdx.x % (COLUMNS / SPAN); }

INLINE void multiply(const Panel<ROWS> &left, const Panel<COLUMNS> &right,
                     Value (&sums)[SPAN][SPAN]) {
    UNROLLED (k, DEPTH) {
        Group a[GROUPS], b[GROUPS];
        UNROLLED (group, GROUPS) {
            a[group] = left[k][group * (ROWS / SPAN) + thread_row()];
            b[group] = right[k][group * (COLUMNS / SPAN) + thread_column()];
        }
        UNROLLED (row, SPAN)
            UNROLLED (column, SPAN)
                sums[row][column] +=
                    a[row / GROUP].values[row % GROUP] * b[column / GROUP].values[column % GROUP];
    }
}

INLINE void stage_band(Shared &shared, const Value (&sums)[SPAN][SPAN], int band) {
    UNROLLED (row, SPAN) {
        if (row / GROUP != band) continue;
        UNROLLED (column, SPAN) {
            const int group = column / GROUP * (COLUMNS / SPAN) + thread_column();
            shared.sums[thread_row() * GROUP + row % GROUP][group * GROUP + column % GROUP] =
                sums[row][column];
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    product_tiled(const __grid_constant__ Arguments arguments) {
    __shared__ Shared shared;
    Index tile[3];
    arguments.tiles.locate(Index(blockIdx.x), tile);
    const Index batch = tile[0], first_column = tile[1] * COLUMNS, first_row = tile[2] * ROWS;
    let_later_kernels_start();
    wait_for_earlier_kernels();

    Loader<Left, ROWS, LEFT_ALONG_DEPTH> left;
    Loader<Right, COLUMNS, RIGHT_ALONG_DEPTH> right;
    Value sums[SPAN][SPAN] = {};
    const Index whole_depth = Index(arguments.channels) * TAPS;
    // Each turn loads one step while it multiplies the one before.
    for (Index depth = 0, side = 0;; depth += DEPTH, side ^= 1) {
        left.start(arguments, batch, first_row, depth,
                   [](const auto &...place) { return left_at(place...); });
        right.start(arguments, batch, first_column, depth,
                    [](const auto &...place) { return right_at(place...); });
        if (depth > 0) multiply(shared.steps[side ^ 1].left, shared.steps[side ^ 1].right, sums);
        if (depth >= whole_depth) break;
        left.land(arguments, shared.steps[side].left);
        right.land(arguments, shared.steps[side].right);
        __syncthreads();
    }

#pragma unroll 1
    for (int band = 0; band < GROUPS; band++) {
        __syncthreads();
        stage_band(shared, sums, band);
        __syncthreads();
#pragma unroll 2
        for (int index = threadIdx.x; index < BAND * COLUMNS; index += THREADS) {
            const int row = BODY_ALONG_ROWS ? index % BAND : index / COLUMNS;
            const int column = BODY_ALONG_ROWS ? index / BAND : index % COLUMNS;
            put(arguments, batch, first_row + band * BAND + row, first_column + column,
                shared.sums[row][column]);
        }
    }
}
