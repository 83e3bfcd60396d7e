// A warp of decode.cu. Lanes 4q to 4q + 3 hold the scores of query q: two neighbours of each 8
// keys. The sums of values are transposed, so that 8 queries fill the tensor cores' narrow side:
// lane 4c + p holds columns c and c + 8 of each 16, for queries 2p and 2p + 1. Without tensor
// cores, STAGED is float, and plain arithmetic keeps to the same layouts.
#pragma once

constexpr int THREADS = 32 * WARPS, KEYS = 32 / sizeof(STAGED), PER_UNIT = 16 / sizeof(STAGED);
constexpr int PAIRS = divide_up(VALUE_SIZE, 2), SHARES = ROWS * PAIRS;
constexpr bool ON_TENSOR_CORES = sizeof(STAGED) == 2, BFLOAT = is_same<STAGED, BFloat>;
constexpr bool APPENDS = FRESH > 0;
constexpr float LOWEST = -0x1.fffffep127F;

INLINE float exp_of(float value) { return approximate_exp2(value * 1.44269504F); }

// Neighbouring keys.
struct Span {
    int first, end;
    INLINE bool has(int key) const { return key >= first && key < end; }
};

// What some of the keys add to two columns of a query's result, relative to their highest score.
struct alignas(16) Share {
    float highest, total, mixed[2];
};

template <int COUNT> INLINE Share join(const Share (&shares)[COUNT]) {
    Share whole = {LOWEST};
    UNROLLED (index, COUNT) whole.highest = fmax(whole.highest, shares[index].highest);
    UNROLLED (index, COUNT) {
        const float weight = exp_of(shares[index].highest - whole.highest);
        whole.total += weight * shares[index].total;
        UNROLLED (lane, 2) whole.mixed[lane] += weight * shares[index].mixed[lane];
    }
    return whole;
}

// --- Shared memory ---

// Lines are padded with zeros to whole steps. 16 bytes more spread any 8 of them over the banks.
template <int SIZE> struct Lines {
    static constexpr int PADDED = round_up(SIZE, 32), STRIDE = PADDED + PER_UNIT;
    STAGED *start;
    INLINE STAGED *at(int line, int along) const { return start + line * STRIDE + along; }
};

constexpr int QUERY_ROOM = 8 * Lines<KEY_SIZE>::STRIDE, COLUMNS = Lines<VALUE_SIZE>::PADDED;
constexpr int WARP_ROOM = KEYS * (Lines<KEY_SIZE>::STRIDE + Lines<VALUE_SIZE>::STRIDE);

INLINE Lines<KEY_SIZE> query_lines() {
    return {reinterpret_cast<STAGED *>(dynamic_shared_memory())};
}
INLINE Lines<KEY_SIZE> key_lines(int warp) {
    return {query_lines().start + QUERY_ROOM + warp * WARP_ROOM};
}
INLINE Lines<VALUE_SIZE> value_lines(int warp) { return {key_lines(warp).at(KEYS, 0)}; }

// In the end, a warp's room holds a line for each query: its sums, highest score and total.
INLINE float *published(int warp, int row) {
    return reinterpret_cast<float *>(key_lines(warp).start) + row * (COLUMNS + 4);
}

// Of the queries, and of the fresh keys and values, which go to the first warp's room.
INLINE void clear_padding() {
    for (int unit = threadIdx.x; unit < (QUERY_ROOM + APPENDS * WARP_ROOM) / PER_UNIT;
         unit += THREADS)
        reinterpret_cast<uint4 *>(dynamic_shared_memory())[unit] = {};
    __syncthreads();
}

INLINE Share join_warps(int row, int column) {
    Share shares[WARPS];
    UNROLLED (warp, WARPS) {
        const float2 sums = *reinterpret_cast<float2 *>(published(warp, row) + column);
        const float2 scores = *reinterpret_cast<float2 *>(published(warp, row) + COLUMNS);
        shares[warp] = {scores.x, scores.y, {sums.x, sums.y}};
    }
    return join(shares);
}

// --- Fetching a span. Lines past its end are zeros. ---

// From an operand whose lines lie in memory as they are needed.
template <int SIZE>
INLINE void copy_lines(Lines<SIZE> lines, const STAGED *source, int stride, int count) {
    constexpr int UNITS = Lines<SIZE>::PADDED / PER_UNIT;
    UNROLLED (step, KEYS * UNITS / 32) {
        const unsigned unit = step * 32 + threadIdx.x % 32;
        const int line = unit / UNITS, along = unit % UNITS * PER_UNIT;
        const bool is_inside = line < count && along < SIZE;
        copy_async(shared_address(lines.at(line, along)),
                   source + (is_inside ? line * stride + along : 0), is_inside);
    }
}

template <class Program, bool LINES_COME_LAST, int SIZE>
INLINE void compute_lines(Lines<SIZE> lines, const Arguments &arguments, int batch, Span span) {
    constexpr int LANES = Program::LANES, PADDED = Lines<SIZE>::PADDED;
#pragma unroll 4
    for (int place = threadIdx.x % 32 * LANES; place < KEYS * PADDED; place += 32 * LANES) {
        const int key = span.first + place / PADDED, along = place % PADDED;
        Values<Program> values = {};
        if (key < span.end && along < SIZE)
            run<Program>(arguments,
                         {batch, LINES_COME_LAST ? along : key, LINES_COME_LAST ? key : along},
                         values);
        store_vector(lines.at(place / PADDED, along), values);
    }
}

struct Warp {
    const Arguments &arguments;
    int batch, query;
    Span seen;
    float highest = LOWEST, total = 0, mixed[COLUMNS / 4] = {};

    static INLINE int number() { return threadIdx.x / 32; }
    static INLINE int lane() { return threadIdx.x % 32; }

    INLINE void fetch_keys(Span span) const {
        if (span.first < span.end) {
#if COPIES
            copy_lines(key_lines(number()),
                       arguments.key_cache +
                           (batch * int64_t(arguments.keys) + span.first) * KEY_SIZE,
                       KEY_SIZE, span.end - span.first);
#else
            compute_lines<Key, true>(key_lines(number()), arguments, batch, span);
#endif
        }
        commit_copies();
    }

    INLINE void fetch_values(Span span) const {
        if (span.first < span.end) {
#if COPIES
            copy_lines(value_lines(number()),
                       arguments.value_cache +
                           (batch * int64_t(arguments.keys) + span.first) * VALUE_SIZE,
                       VALUE_SIZE, span.end - span.first);
#else
            compute_lines<Mixed, false>(value_lines(number()), arguments, batch, span);
#endif
        }
        commit_copies();
    }

    INLINE void multiply_keys(float (&scores)[KEYS / 4]) const {
        const auto queries = query_lines(), keys = key_lines(number());
        if constexpr (ON_TENSOR_CORES) {
            float sums[2][2][4] = {}; // two chains for each 8 keys, which halves the latency
            UNROLLED (step, keys.PADDED / 32) {
                const int along = 32 * step + lane() / 8 * 8;
                unsigned left[4], right[4];
                load_matrices(left, shared_address(queries.at(lane() % 8, along)));
                UNROLLED (block, 2) {
                    load_matrices(right, shared_address(keys.at(8 * block + lane() % 8, along)));
                    UNROLLED (half, 2)
                        multiply_16x8x16<BFLOAT>(sums[block][half],
                                                 {left[2 * half], 0, left[2 * half + 1], 0},
                                                 right[2 * half], right[2 * half + 1]);
                }
            }
            UNROLLED (index, KEYS / 4)
                scores[index] = sums[index / 2][0][index % 2] + sums[index / 2][1][index % 2];
        } else {
            using Unit = Vector<STAGED, PER_UNIT>;
#pragma unroll 8
            for (int along = 0; along < keys.PADDED; along += PER_UNIT) {
                const Unit left = *reinterpret_cast<Unit *>(queries.at(lane() / 4, along));
                UNROLLED (index, 2) {
                    const Unit right =
                        *reinterpret_cast<Unit *>(keys.at(lane() % 4 * 2 + index, along));
                    UNROLLED (step, PER_UNIT)
                        scores[index] += widen(left[step]) * widen(right[step]);
                }
            }
        }
    }

    // Turns products into weights, relative to the query's highest score so far.
    INLINE void weigh(float (&scores)[KEYS / 4], Span span) {
        float peak = highest;
        UNROLLED (index, KEYS / 4) {
            const int key = span.first + index / 2 * 8 + lane() % 4 * 2 + index % 2;
            Values<Scores> score = {scores[index]};
            run<Scores>(arguments, {batch, query, min(key, arguments.keys - 1)}, score);
            scores[index] =
                key < span.end && seen.has(key) ? score[0] : from_bits<float>(0xff800000);
            peak = fmax(peak, scores[index]);
        }
        UNROLLED (level, 2) peak = fmax(peak, __shfl_xor_sync(~0U, peak, 1 << level));
        const float rescale = exp_of(highest - peak);
        highest = peak;
        total *= rescale;
        UNROLLED (index, KEYS / 4) total += scores[index] = exp_of(scores[index] - peak);
        UNROLLED (row, 2) {
            const float factor = __shfl_sync(~0U, rescale, lane() % 4 * 8 + 4 * row);
            UNROLLED (index, COLUMNS / 8) mixed[2 * index + row] *= factor;
        }
    }

    INLINE void mix_values(const float (&weights)[KEYS / 4]) {
        const auto values = value_lines(number());
        if constexpr (ON_TENSOR_CORES) {
            const auto right = Vector<STAGED, KEYS / 4>::of(weights);
            UNROLLED (block, COLUMNS / 16) {
                unsigned left[4];
                load_transposed_matrices(
                    left, shared_address(values.at(lane() / 16 * 8 + lane() % 8,
                                                   16 * block + lane() / 8 % 2 * 8)));
                multiply_16x8x16<BFLOAT>(mixed + 4 * block, left, right.words[0], right.words[1]);
            }
        } else {
            UNROLLED (key, KEYS)
                UNROLLED (row, 2) {
                    const float weight =
                        __shfl_sync(~0U, weights[key % 2], lane() % 4 * 8 + 4 * row + key / 2);
                    UNROLLED (index, COLUMNS / 8)
                        mixed[2 * index + row] +=
                            weight * widen(*values.at(key, 8 * index + lane() / 4));
                }
        }
    }

    // Each half of the warp's room is ordered anew as soon as it has been read.
    INLINE void attend(Span span, Span next) {
        float scores[KEYS / 4] = {};
        wait_for_copies<1>();
        __syncwarp();
        multiply_keys(scores);
        __syncwarp();
        fetch_keys(next);
        weigh(scores, span);
        wait_for_copies<1>();
        __syncwarp();
        mix_values(scores);
        __syncwarp();
        fetch_values(next);
    }

    INLINE void publish() {
        UNROLLED (level, 2) total += __shfl_xor_sync(~0U, total, 1 << level);
        *reinterpret_cast<float2 *>(published(number(), lane() / 4) + COLUMNS) = {highest, total};
        UNROLLED (row, 2)
            if (lane() % 4 * 2 + row < ROWS)
                UNROLLED (index, COLUMNS / 8)
                    published(number(), lane() % 4 * 2 + row)[8 * index + lane() / 4] =
                        mixed[2 * index + row];
    }
};
