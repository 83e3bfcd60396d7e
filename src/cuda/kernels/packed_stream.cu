// Body(Left times packed weights) for few rows, at the speed of memory.
// Tile:  a block has ROWS rows by TILES tiles, and PARTS warps take turns along each tile's depth.
// Holds: shared memory, a CHUNK of the rows, and for each warp a RING of its weights.
// Why:   a layer of a language model is a few such kernels of some microseconds each, and memory
//        must not rest between them. So a block takes half of a multiprocessor, and fills its rings
//        while the kernel before it still computes in the other half.
// The products are `mma.sync` with the weights on the left, or without TENSOR_CORES float32.
#include "packed.cuh"
#include "team.cuh"

constexpr int WARPS = TILES * PARTS, THREADS = WARPS * WARP, STEP = 128;
constexpr int STEPS = divide_up(PADDED_DEPTH / STEP, PARTS), CHUNK = CHUNK_STEPS * PARTS * STEP;
constexpr int CHUNKS = divide_up(STEPS, CHUNK_STEPS), LINE = CHUNK + 8; // spreads the banks

using Weights = TileWeights<STEP>;
#if TENSOR_CORES
using Element = OPERAND;
#else
using Element = float;
#endif

struct Place {
    int batch, row, tile; // the block's first
};

INLINE Element *lines() { return reinterpret_cast<Element *>(dynamic_shared_memory()); }

// Runs `Left` into the lines. If it reduces, there is one row, which it first goes over once for
// each stage.
struct Input {
    static constexpr int LANES = Left::LANES, CALLS = divide_up(ROWS * CHUNK / LANES, THREADS);
    static constexpr int FIT = sizeof(Loads<Left>) <= 32 ? 4 : sizeof(Loads<Left>) <= 64 ? 2 : 1;
    static constexpr int AT_ONCE = CALLS < FIT ? CALLS : FIT;
    static constexpr bool IS_HELD = CHUNKS == 1 && CALLS == AT_ONCE; // so it is loaded once
    const Arguments &arguments;
    Place place;
    Loads<Left> loads[AT_ONCE];
    Left::Totals totals;

    // Visits (loads, point, whether that is inside the operand, where it goes).
    template <class Visit> INLINE void each_call(int chunk, int first, Visit visit) {
        UNROLLED (call, AT_ONCE) {
            const unsigned value = ((first + call) * THREADS + threadIdx.x) * LANES;
            const int line = value / CHUNK, along = chunk * CHUNK + value % CHUNK;
            const bool inside = place.row + line < arguments.rows && along < FULL_DEPTH;
            if (line < ROWS)
                visit(loads[call],
                      Point<Left>{place.batch, inside ? place.row + line : 0, inside ? along : 0},
                      inside, lines() + line * LINE + value % CHUNK);
        }
    }

    INLINE void load_weights(int chunk, int first) {
        each_call(chunk, first, [&](Loads<Left> &own, const Point<Left> &point, bool, Element *) {
            own.steady = load_steady<Left>(arguments, point);
        });
    }

    INLINE void load_rest(int chunk, int first) {
        each_call(chunk, first, [&](Loads<Left> &own, const Point<Left> &point, bool, Element *) {
            own.fetched = fetch<Left>(arguments, point, own.steady);
        });
    }

    template <int STAGE> INLINE void sweep(int chunk) {
#pragma unroll 1
        for (int first = 0; first < CALLS; first += AT_ONCE) {
            if (!IS_HELD) load_weights(chunk, first), load_rest(chunk, first);
            each_call(
                chunk, first,
                [&](Loads<Left> &own, const Point<Left> &point, bool inside, Element *target) {
                    Values<Left> values = {};
                    if (inside)
                        Left::run<FINISH | CHECK, STAGE>(arguments, point, own.steady, own.fetched,
                                                         totals, values);
                    if (STAGE == Left::STAGES) store_vector(target, values);
                });
        }
    }

    template <int STAGE> INLINE void reduce() {
        Left::each_total<STAGE>(totals, [](auto &total, auto, auto identity) { total = identity; });
        for (int chunk = 0; chunk < CHUNKS; chunk++) sweep<STAGE>(chunk);
        Left::each_total<STAGE>(totals, [](auto &total, auto combine, auto identity) {
            total = reduce_block<WARPS>(total, combine, identity);
        });
    }
};

// A warp's sums, for its lanes' two columns each.
struct Sums {
#if TENSOR_CORES
    float of[divide_up(ROWS, 8)][4];

    INLINE void add(const Piece &piece, const Element *line) {
        const int lane = threadIdx.x % WARP;
        UNROLLED (half, 2) {
            unsigned left[2][4], right[4];
            UNROLLED (index, 2) piece.fragment(left[index], 2 * half + index);
            UNROLLED (group, divide_up(ROWS, 8)) {
                load_matrices(right, shared_address(line + (8 * group + lane % 8) % ROWS * LINE +
                                                    32 * half + lane / 8 * 8));
                UNROLLED (index, 2)
                    multiply_16x8x16<IS_BFLOAT>(of[group], left[index], right[2 * index],
                                                right[2 * index + 1]);
            }
        }
    }

    // As [row, column].
    INLINE void store(float *shares) const {
        const int lane = threadIdx.x % WARP;
        UNROLLED (group, divide_up(ROWS, 8))
            UNROLLED (index, 4) {
                const int row = 8 * group + lane % 4 * 2 + index % 2;
                if (row < ROWS) shares[row * TILE + lane / 4 * 2 + index / 2] = of[group][index];
            }
    }
#else
    float of[ROWS][2];

    INLINE void add(const Piece &piece, const Element *line) {
        UNROLLED (pair, 16)
            UNROLLED (which, 2) {
                const float weight = piece.weight(pair, which);
                UNROLLED (row, ROWS)
                    of[row][pair % 2] +=
                        weight * line[row * LINE + pair / 2 * 8 + threadIdx.x % 4 * 2 + which];
            }
    }

    INLINE void store(float *shares) const {
        UNROLLED (row, ROWS)
            UNROLLED (column, 2) {
                const float sum = Teams<THREADS, 4, false>::reduce(of[row][column], Combine_ADD());
                if (threadIdx.x % 4 == 0)
                    shares[row * TILE + threadIdx.x % WARP / 4 * 2 + column] = sum;
            }
    }
#endif
};

// A warp's way along the depth of its tile.
struct Stream {
    Weights weights;
    char *ring;
    int part, steps;

    INLINE Stream(const Arguments &arguments, Place place) {
        const int warp = threadIdx.x / WARP, matrix = matrix_of(arguments, place.batch);
        const int tile = place.tile + warp / PARTS;
        weights.aim(arguments, max(matrix, 0), tile);
        ring = reinterpret_cast<char *>(lines() + ROWS * LINE) + warp * RING * Weights::BYTES;
        part = warp % PARTS;
        steps = matrix < 0 || tile >= TILE_COUNT ? 0 : divide_up(PADDED_DEPTH / STEP - part, PARTS);
    }

    INLINE char *stage(unsigned step) const { return ring + step % RING * Weights::BYTES; }

    // The next kernel's copies start when this one has asked for all of its own.
    INLINE void request(int step) const {
        if (step < steps) weights.request(stage(step), step * PARTS + part);
        commit_copies();
        if (step == RELEASE_STEP) let_later_kernels_start();
    }

    // Only a few copies are on order at once, since they delay the loads of the running kernel.
    INLINE void fill() const {
#pragma unroll 1
        for (int step = 0; step < RING; step++) {
            wait_for_copies<IN_FLIGHT - 1>();
            request(step);
        }
    }

    INLINE void multiply(Sums &sums, int step) const {
        wait_for_copies<RING - 1>();
        __syncwarp();
        const Element *line = lines() + (step % CHUNK_STEPS * PARTS + part) * STEP;
        if (step < steps)
            UNROLLED (number, STEP / PIECE)
                sums.add(Weights::piece(stage(step), number), line + number * PIECE);
        __syncwarp();
        request(step + RING);
    }
};

// Adds up the warps' shares, and runs `Body` with a thread for each result.
struct Output {
    static constexpr int COLUMNS = TILES * TILE;
    static constexpr bool IS_HELD = ROWS == 1; // so it is loaded before the sums are made
    const Arguments &arguments;
    Place place;
    Loads<Body> loads;

    template <class Visit> INLINE void at(int turn, Visit visit) const {
        const unsigned result = turn * THREADS + threadIdx.x;
        const int line = result / COLUMNS, across = result % COLUMNS;
        const int row = place.row + line, column = place.tile * TILE + across;
        if (line < ROWS && row < arguments.rows && column < arguments.columns)
            visit(Point<Body>{place.batch, row, column},
                  (across / TILE * PARTS * ROWS + line) * TILE + across % TILE);
    }

    INLINE void load_weights(int turn) {
        at(turn, [&](const Point<Body> &point, int) {
            loads.steady = load_steady<Body>(arguments, point);
        });
    }

    INLINE void load_rest(int turn) {
        at(turn, [&](const Point<Body> &point, int) {
            loads.fetched = fetch<Body>(arguments, point, loads.steady);
        });
    }

    INLINE void finish(const Sums &sums) {
        float *shares = reinterpret_cast<float *>(dynamic_shared_memory());
        __syncthreads();
        sums.store(shares + threadIdx.x / WARP * ROWS * TILE);
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; turn < divide_up(ROWS * COLUMNS, THREADS); turn++) {
            if (!IS_HELD) load_weights(turn), load_rest(turn);
            at(turn, [&](const Point<Body> &point, int first) {
                Values<Body> sum = {};
                UNROLLED (part, PARTS) sum[0] += shares[first + part * ROWS * TILE];
                loads.end(arguments, point, sum);
            });
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    packed_stream(const __grid_constant__ Arguments arguments) {
    // A block without work holds its half, or the next kernel would put two blocks there.
    if (blockIdx.x >= arguments.busy_blocks) {
        let_later_kernels_start();
        wait_for_earlier_kernels();
        return;
    }
    int grid[3]; // batch, tiles, rows
    arguments.grid.locate(int(blockIdx.x), grid);
    const Place place = {grid[0], grid[2] * ROWS, grid[1] * TILES};
    const Stream stream(arguments, place);
    Input input = {arguments, place};
    Output output = {arguments, place};
    if (Input::IS_HELD) input.load_weights(0, 0);
    if (Output::IS_HELD) output.load_weights(0);
    stream.fill();

    wait_for_earlier_kernels();
    if (RELEASE_STEP < 0) let_later_kernels_start();
    if (Input::IS_HELD) input.load_rest(0, 0);
    if (Output::IS_HELD) output.load_rest(0);
    repeat<Left::STAGES>([&](auto stage) { input.reduce<decltype(stage)::VALUE>(); });
    Sums sums = {};
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        if (chunk > 0) __syncthreads();
        input.sweep<Left::STAGES>(chunk);
        __syncthreads();
#pragma unroll 1
        for (int step = chunk * CHUNK_STEPS; step < min((chunk + 1) * CHUNK_STEPS, STEPS); step++)
            stream.multiply(sums, step);
    }
    output.finish(sums);
}
