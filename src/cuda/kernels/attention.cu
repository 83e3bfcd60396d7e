// Body(softmax(Scores(Query times Key)) times Mixed), in memory linear in the number of keys.
// Tile:  a warp has 16 queries; a block takes the keys KEYS at a time.
// Holds: shared memory, the block's queries and one round's keys and values; registers, each
//        query's highest score so far, its sum of weights and its weighted sum of values.
// Why:   the scores leave the tensor cores laid out as the next product's left operand, so they
//        never reach memory. A higher score rescales what was summed before it.
#include "sums.cuh"

constexpr int THREADS = 32 * WARPS, QUERIES = 16 * WARPS;

// A line of 16 more bytes than its values spreads any 8 lines over the banks.
constexpr int KEY_BYTES = 2 * KEY_SIZE + 16, VALUE_BYTES = 2 * VALUE_SIZE + 16;
constexpr int KEYS_AT = QUERIES * KEY_BYTES, VALUES_AT = KEYS_AT + KEYS * KEY_BYTES;

// Reads LINES lines of an operand, from `first` on, padded with zeros to SIZE values. Lines past
// the end repeat the last. `start` asks for them, and `end` puts them into shared memory.
template <class Program, int LINES, int SIZE, bool LINES_COME_LAST> struct Lines {
    static constexpr int LANES = Program::LANES, ITEMS = LINES * SIZE / LANES;
    static constexpr int CALLS = divide_up(ITEMS, THREADS), EARLY = CALLS < 4 ? CALLS : 4;
    const Arguments &arguments;
    int batch, first, count, size;
    Loads<Program> early[EARLY];

    template <class Visit> INLINE void at(int call, Visit visit) const {
        const unsigned value = (call * THREADS + threadIdx.x) * LANES;
        if (ITEMS % THREADS && value >= LINES * SIZE) return;
        const int line = min(first + int(value / SIZE), count - 1), along = value % SIZE;
        const int inside = along < size ? along : 0;
        visit(
            Point<Program>{batch, LINES_COME_LAST ? inside : line, LINES_COME_LAST ? line : inside},
            value / SIZE, along);
    }

    INLINE void start() {
        UNROLLED (call, EARLY)
            at(call,
               [&](const Point<Program> &point, int, int) { early[call].start(arguments, point); });
    }

    INLINE void put(char *lines, int call, const Loads<Program> &loads) const {
        at(call, [&](const Point<Program> &point, int line, int along) {
            Values<Program> values;
            loads.end(arguments, point, values);
            EACH_LANE if (along >= size) values[lane] = 0;
            store_vector(reinterpret_cast<OPERAND *>(lines + line * (2 * SIZE + 16)) + along,
                         values);
        });
    }

    INLINE void end(char *lines) const {
        UNROLLED (call, EARLY) put(lines, call, early[call]);
#pragma unroll 4
        for (int call = EARLY; call < CALLS; call++) {
            Loads<Program> loads;
            at(call, [&](const Point<Program> &point, int, int) { loads.start(arguments, point); });
            put(lines, call, loads);
        }
    }
};

// Over the four threads that share a row.
template <class Combine> INLINE float across_row(float value) {
    value = Combine()(value, __shfl_xor_sync(~0U, value, 1));
    return Combine()(value, __shfl_xor_sync(~0U, value, 2));
}

INLINE float exp_of(float value) { return approximate_exp2(value * 1.44269504F); }

// The keys that a query sees.
struct Range {
    int first, end;

    static INLINE Range of(const Arguments &arguments, int batch, int row) {
#if HAS_RANGE
        int first[1], end[1];
        run<FirstKey>(arguments, {batch, min(row, arguments.queries - 1)}, first);
        run<EndKey>(arguments, {batch, min(row, arguments.queries - 1)}, end);
        return {first[0], end[0]};
#else
        return {0, arguments.keys};
#endif
    }

    // Those that any of a block's queries sees.
    static INLINE Range of_block(const Arguments &arguments, int batch, int top) {
        Range all = {arguments.keys, 0};
        for (int row = threadIdx.x % 32; row < QUERIES; row += 32)
            all.include(of(arguments, batch, top + row));
        for (int step = 1; HAS_RANGE && step < 32; step *= 2)
            all.include(
                {__shfl_xor_sync(~0U, all.first, step), __shfl_xor_sync(~0U, all.end, step)});
        return all;
    }

    INLINE void include(Range other) { first = min(first, other.first), end = max(end, other.end); }
    INLINE bool has(int key) const { return key >= first && key < end; }
};

// A thread's share of its warp's queries: two rows, 8 apart.
struct Queries {
    const Arguments &arguments;
    int batch, first_row;
    float highest[2], total[2], mixed[VALUE_SIZE / 2];
    Range ranges[2];

    INLINE void multiply_keys(float (&scores)[KEYS / 2], unsigned shared) const {
        const int lane = threadIdx.x % 32;
        const unsigned queries =
            shared + (threadIdx.x / 32 * 16 + lane % 16) * KEY_BYTES + lane / 16 * 16;
        const unsigned keys =
            shared + KEYS_AT + (lane / 16 * 8 + lane % 8) * KEY_BYTES + lane / 8 % 2 * 16;
        UNROLLED (step, KEY_SIZE / 16) {
            unsigned left[4], right[4];
            load_matrices(left, queries + 32 * step);
            UNROLLED (block, KEYS / 16) {
                load_matrices(right, keys + 16 * block * KEY_BYTES + 32 * step);
                multiply_16x16x16(scores, 16 * block, left, right);
            }
        }
    }

    INLINE void finish_scores(float (&scores)[KEYS / 2], int first_key) const {
        constexpr int LANES = Scores::LANES;
        UNROLLED (call, KEYS / 2 / LANES) {
            const int index = call * LANES,
                      key = first_key + index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2;
            const int row = min(first_row + index / 2 % 2 * 8, arguments.queries - 1);
            Values<Scores> values;
            EACH_LANE values[lane] = scores[index + lane];
            run<Scores>(arguments, {batch, row, min(key, arguments.keys - LANES)}, values);
            EACH_LANE scores[index + lane] =
                ranges[index / 2 % 2].has(key) ? values[lane] : from_bits<float>(0xff800000);
        }
    }

    // Turns scores into weights, relative to each row's highest score so far.
    INLINE void weigh(float (&scores)[KEYS / 2]) {
        UNROLLED (row, 2) {
            const auto own = [&](int index) { return index / 2 * 4 + 2 * row + index % 2; };
            float peak = highest[row];
            UNROLLED (index, KEYS / 4) peak = fmax(peak, scores[own(index)]);
            peak = across_row<Combine_MAXIMUM>(peak);
            const float rescale = exp_of(highest[row] - peak);
            highest[row] = peak;
            total[row] *= rescale;
            UNROLLED (index, VALUE_SIZE / 4) mixed[own(index)] *= rescale;
            UNROLLED (index, KEYS / 4)
                total[row] += scores[own(index)] = exp_of(scores[own(index)] - peak);
        }
    }

    INLINE void mix_values(const float (&weights)[KEYS / 2], unsigned shared) {
        const int lane = threadIdx.x % 32;
        const unsigned values = shared + VALUES_AT + lane % 16 * VALUE_BYTES + lane / 16 * 16;
        UNROLLED (step, KEYS / 16) {
            float own[8];
            UNROLLED (index, 8) own[index] = weights[8 * step + index];
            const auto left = Vector<OPERAND, 8>::of(own);
            UNROLLED (block, VALUE_SIZE / 16) {
                unsigned right[4];
                load_transposed_matrices(right, values + 16 * step * VALUE_BYTES + 32 * block);
                multiply_16x16x16(mixed, 16 * block, left.words, right);
            }
        }
    }

    INLINE void store() const {
        constexpr int LANES = Body::LANES;
        UNROLLED (row, 2) {
            const float sum = across_row<Combine_ADD>(total[row]), share = 1 / sum;
            if (first_row + 8 * row >= arguments.queries) continue;
            UNROLLED (call, VALUE_SIZE / 4 / LANES) {
                const int block = call * LANES / 2, neighbour = call * LANES % 2;
                const int column = 8 * block + threadIdx.x % 4 * 2 + neighbour;
                Values<Body> values;
                EACH_LANE values[lane] =
                    ZEROES_NANS && !(sum > 0)
                        ? 0
                        : mixed[4 * block + 2 * row + neighbour + lane] * share;
                if (column < arguments.value_size)
                    run<Body>(arguments, {batch, first_row + 8 * row, column}, values);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    attention(const __grid_constant__ Arguments arguments) {
    constexpr float LOWEST = -0x1.fffffep127F;
    char *shared = dynamic_shared_memory();
    const int batch = blockIdx.x / arguments.tiles, top = blockIdx.x % arguments.tiles * QUERIES;
    Lines<Query, QUERIES, KEY_SIZE, false> queries = {arguments, batch, top, arguments.queries,
                                                      arguments.key_size};
    Lines<Key, KEYS, KEY_SIZE, true> keys = {arguments, batch, 0, arguments.keys,
                                             arguments.key_size};
    Lines<Mixed, KEYS, VALUE_SIZE, false> values = {arguments, batch, 0, arguments.keys,
                                                    arguments.value_size};
    Queries own = {arguments,
                   batch,
                   top + int(threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4),
                   {LOWEST, LOWEST}};
    let_later_kernels_start();
    wait_for_earlier_kernels();

    const Range range = Range::of_block(arguments, batch, top);
    UNROLLED (row, 2) own.ranges[row] = Range::of(arguments, batch, own.first_row + 8 * row);
    keys.count = values.count = max(range.end, 1);
    keys.first = values.first = range.first;
    queries.start();
    keys.start();
    values.start();
    queries.end(shared);
    for (int first = range.first; first < range.end; first += KEYS) {
        keys.end(shared + KEYS_AT);
        values.end(shared + VALUES_AT);
        __syncthreads();
        keys.first = values.first = first + KEYS;
        if (keys.first < range.end) {
            keys.start();
            values.start();
        }
        float scores[KEYS / 2] = {};
        own.multiply_keys(scores, shared_address(shared));
        own.finish_scores(scores, first);
        own.weigh(scores);
        own.mix_values(scores, shared_address(shared));
        __syncthreads();
    }
    own.store();
}
