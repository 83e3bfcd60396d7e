// Body(Left times packed weights) for few rows, at the speed of memory.
// Tile:  a block has ROWS rows by TILES tiles. Its WARPS take turns along the depth, and each goes
//        over all the tiles with its STEP of the rows in registers.
// Holds: shared memory, a CHUNK of the rows, and for each warp a RING of its weights.
// Why:   a layer of a language model is a few such kernels of some microseconds each, and memory
//        must not rest between them. So a block takes half of a multiprocessor, and fills its rings
//        while the kernel before it still computes in the other half.
// The products are `mma.sync` with the weights on the left, of bytes if one row is IN_FIXED_POINT.
// Without TENSOR_CORES they are float32.
#include "packed.cuh"
#include "team.cuh"

constexpr int THREADS = WARPS * WARP, STEP = 128, TURNS = divide_up(PADDED_DEPTH / STEP, WARPS);
constexpr int CHUNK = CHUNK_TURNS * WARPS * STEP, CHUNKS = divide_up(TURNS, CHUNK_TURNS);
// A line's padding spreads the banks, or holds its units.
constexpr int LINE = CHUNK + (IN_FIXED_POINT ? CHUNK / 16 : 8);

#include "packed_sums.cuh"

struct Place {
    int batch, row, tile; // the block's first
};

// Runs `Left` into the lines. If it reduces, there is one row, which it first goes over once for
// each stage.
struct Input {
    static constexpr int LANES = Left::LANES, TEAM = THREADS / ROWS; // the threads of a row
    static constexpr int CALLS = divide_up(CHUNK / LANES, TEAM);
    static constexpr int FIT = sizeof(Loads<Left>) > 64 ? 1 : sizeof(Loads<Left>) > 32 ? 2 : 4;
    static constexpr int AT_ONCE = CALLS < FIT ? CALLS : FIT;
    // Whether a chunk is loaded once, and ahead of its use.
    static constexpr bool IS_HELD = CALLS == AT_ONCE && (CHUNKS == 1 || Left::STAGES == 0);
    const Arguments &arguments;
    Place place;
    Loads<Left> loads[AT_ONCE];
    Left::Totals totals;

    static INLINE int line() { return ROWS > 1 ? threadIdx.x / TEAM : 0; }

    // Visits (loads, point, whether that is inside the chunk and the operand).
    template <class Visit> INLINE void each_call(int chunk, int first, Visit visit) {
        const int row = place.row + line();
        UNROLLED (call, AT_ONCE) {
            const int within = ((first + call) * TEAM + threadIdx.x - line() * TEAM) * LANES;
            const int along = chunk * CHUNK + within;
            visit(loads[call], Point<Left>{place.batch, row, along},
                  within < CHUNK && row < arguments.rows && along < FULL_DEPTH);
        }
    }

    INLINE void load_weights(int chunk, int first) {
        each_call(chunk, first, [&](Loads<Left> &own, const Point<Left> &point, bool inside) {
            own.steady = inside ? load_steady<Left>(arguments, point) : Left::Steady{};
        });
    }

    INLINE void load_rest(int chunk, int first) {
        each_call(chunk, first, [&](Loads<Left> &own, const Point<Left> &point, bool inside) {
            own.fetched = inside ? fetch<Left>(arguments, point, own.steady) : Left::Fetched{};
        });
    }

    template <int STAGE> INLINE void sweep(int chunk) {
#pragma unroll 1
        for (int first = 0; first < CALLS; first += AT_ONCE) {
            if (!IS_HELD) load_weights(chunk, first), load_rest(chunk, first);
            each_call(chunk, first, [&](Loads<Left> &own, const Point<Left> &point, bool inside) {
                Values<Left> values = {};
                if (inside)
                    Left::run<FINISH | CHECK, STAGE>(arguments, point, own.steady, own.fetched,
                                                     totals, values);
                if (STAGE == Left::STAGES) put_inputs(line(), point[2] - chunk * CHUNK, values);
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

// A warp's way over the weights: a stage for each tile, in each of its turns. Where the sizes
// allow, it has no branch, so that the compiler overlaps one stage with the next.
struct Stream {
    static constexpr int STAGES = TURNS * TILES, FULL_TURNS = PADDED_DEPTH / STEP / WARPS;
    Weights weights; // of the first tile in this turn
    char *ring;
    int warp, tiles;

    INLINE Stream(const Arguments &arguments, int matrix, int first_tile)
        : warp(__shfl_sync(WHOLE_WARP, threadIdx.x / WARP, 0)), tiles(TILE_COUNT - first_tile) {
        weights.aim(arguments, matrix, first_tile);
        weights.skip(warp);
        ring = reinterpret_cast<char *>(lines() + ROWS * LINE) + warp * RING * Weights::BYTES;
    }

    INLINE bool takes(int turn) const {
        return turn < FULL_TURNS || (turn < TURNS && warp < PADDED_DEPTH / STEP % WARPS);
    }

    INLINE char *place_of(unsigned stage) const { return ring + stage % RING * Weights::BYTES; }

    // For the stage that comes `ahead` after this turn's first.
    INLINE void request(int turn, int ahead) const {
        const int stage = turn * TILES + ahead, tile = ahead % TILES;
        Weights later = weights;
        later.skip(ahead / TILES * WARPS + tile * (PADDED_DEPTH / STEP));
        if (takes(turn + ahead / TILES) && (TILE_COUNT % TILES == 0 || tile < tiles))
            later.request(place_of(stage));
        commit_copies();
    }

    // Only a few copies are on order at once, since they delay the running kernel's loads.
    INLINE void fill() const {
        UNROLLED (stage, RING) {
            wait_for_copies<IN_FLIGHT - 1>();
            request(0, stage);
        }
    }

    INLINE void multiply_turn(Sums &sums, int turn) {
        sums.take(lines() + (turn % CHUNK_TURNS * WARPS + warp) * STEP);
        UNROLLED (tile, TILES) {
            if (RING < STAGES || tile == 0) {
                wait_for_copies<(RING < STAGES ? RING - 1 : 0)>();
                __syncwarp();
            }
            if (takes(turn)) sums.add(tile, place_of(turn * TILES + tile));
            if (RING == STAGES) continue;
            __syncwarp();
            request(turn, tile + RING);
        }
        weights.skip(WARPS);
    }
};

// Adds up the warps' shares, and runs `Body` with a thread for each result.
struct Output {
    static constexpr int COLUMNS = TILES * TILE;
    static constexpr bool IS_HELD =
        ROWS == 1 && COLUMNS <= THREADS; // so it is loaded before the sums are made
    const Arguments &arguments;
    Place place;
    Loads<Body> loads;

    template <class Visit> INLINE void at(int turn, Visit visit) const {
        const unsigned result = turn * THREADS + threadIdx.x;
        const int line = result / COLUMNS, across = result % COLUMNS;
        const int row = place.row + line, column = place.tile * TILE + across;
        if (line < ROWS && row < arguments.rows && column < arguments.columns)
            visit(Point<Body>{place.batch, row, column},
                  (across / TILE * ROWS + line) * TILE + across % TILE);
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
        UNROLLED (tile, TILES)
            sums.store(tile, shares + (threadIdx.x / WARP * TILES + tile) * ROWS * TILE);
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; turn < divide_up(ROWS * COLUMNS, THREADS); turn++) {
            if (!IS_HELD) load_weights(turn), load_rest(turn);
            at(turn, [&](const Point<Body> &point, int first) {
                Values<Body> sum = {};
                UNROLLED (warp, WARPS) sum[0] += shares[first + warp * ROWS * COLUMNS];
                loads.end(arguments, point, sum);
            });
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    packed_stream(const __grid_constant__ Arguments arguments) {
    int grid[3]; // batch, tiles, rows
    arguments.grid.locate(int(blockIdx.x), grid);
    const Place place = {grid[0], grid[2] * ROWS, grid[1] * TILES};
    if (SPARES_WAIT && place.tile >= TILE_COUNT) {
        let_later_kernels_start();
        return wait_for_earlier_kernels();
    }
    const int matrix = matrix_of(arguments, place.batch);
    const bool multiplies = !CHOOSES || matrix >= 0;
    Stream stream(arguments, max(matrix, 0), place.tile % round_up(TILE_COUNT, TILES));
    Input input = {arguments, place};
    Output output = {arguments, place};
    if (Input::IS_HELD) input.load_weights(0, 0);
    if (Output::IS_HELD) output.load_weights(0);
    if (multiplies) stream.fill();
    let_later_kernels_start();

    wait_for_earlier_kernels();
    if (Input::IS_HELD) input.load_rest(0, 0);
    if (Output::IS_HELD) output.load_rest(0);
    repeat<Left::STAGES>([&](auto stage) { input.reduce<decltype(stage)::VALUE>(); });
    Sums sums = {};
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS && multiplies; chunk++) {
        if (chunk > 0) __syncthreads();
        input.sweep<Left::STAGES>(chunk);
        if (Input::IS_HELD && chunk + 1 < CHUNKS)
            input.load_weights(chunk + 1, 0), input.load_rest(chunk + 1, 0);
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; turn < CHUNK_TURNS; turn++)
            stream.multiply_turn(sums, chunk * CHUNK_TURNS + turn);
    }
    output.finish(sums);
}
