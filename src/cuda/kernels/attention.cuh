// What the kernels for attention share: the softmax, which takes the keys KEYS at a time.
//
// The scores leave the tensor cores laid out as the next product's left operand, so they never
// reach memory. Each query keeps its highest score so far, and its weights are relative to that; a
// higher one rescales what was summed before it.
//
// PLAIN_SCORES: they are the products times a positive number, which the exponent takes in.
// ONE_ROUND: there are at most KEYS keys.
// RANGED: each query sees only the keys from `FirstKey` up to `EndKey`.
#pragma once

#include "attention_operands.cuh"
#include "sums.cuh"

// The shuffle tells the compiler that all of the warp's threads have the same.
INLINE int uniform_warp() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

struct Range {
    int first, end;
};

// The queries of a block. With ranges the last come first, as they tend to see the most keys.
struct Tile {
    int batch, top;

    INLINE explicit Tile(const Arguments &arguments) {
        int place[2];
        arguments.grid.locate(int(blockIdx.x), place);
        batch = place[RANGED];
        top = (RANGED ? int(arguments.grid.extents[0].value) - 1 - place[0] : place[1]) * QUERIES;
    }
};

INLINE Range keys_of_query(const Arguments &arguments, int batch, int query) {
#if RANGED
    Values<FirstKey> first;
    Values<EndKey> end;
    run<FirstKey>(arguments, {batch, min(query, arguments.queries - 1)}, first);
    run<EndKey>(arguments, {batch, min(query, arguments.queries - 1)}, end);
    return {int(first[0]), int(end[0])};
#else
    return {0, arguments.keys};
#endif
}

// Over the four threads that share a row.
template <class Combine> INLINE float across_row(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
}

// The keys that any of COUNT queries sees, and those that all do. The whole warp must call it.
template <int COUNT> struct Reach {
    Range any, all;

    INLINE Reach(const Arguments &arguments, int batch, int top)
        : any{RANGED ? arguments.keys : 0, RANGED ? 0 : arguments.keys}, all{0, arguments.keys} {
        if constexpr (RANGED) gather(arguments, batch, top);
    }

    INLINE void gather(const Arguments &arguments, int batch, int top) {
        UNROLLED (pass, divide_up(COUNT, 32)) {
            const Range own =
                keys_of_query(arguments, batch, top + (32 * pass + threadIdx.x % 32) % COUNT);
            join(own.first < own.end ? own : any, own);
        }
        const auto other = [](Range range, int level) {
            return Range{__shfl_xor_sync(~0U, range.first, 1 << level),
                         __shfl_xor_sync(~0U, range.end, 1 << level)};
        };
        UNROLLED (level, 5) join(other(any, level), other(all, level));
    }

    INLINE void join(Range of_any, Range of_all) {
        any = {min(any.first, of_any.first), max(any.end, of_any.end)};
        all = {max(all.first, of_all.first), min(all.end, of_all.end)};
    }

    INLINE bool sees_none(int key) const { return key >= any.end || key + KEYS <= any.first; }
    INLINE bool sees_all(int key) const { return key >= all.first && key + KEYS <= all.end; }
};

using Weights = unsigned[KEYS / (2 * PER_UNIT)][4];

// A thread's share of 16 queries: two rows, 8 apart. The keys are so ordered that its scores are
// those of ADJACENT ones in each 4 * ADJACENT.
struct Softmax {
    int first_row;
    Range keys[2];
    float highest[2], total[2], rescale[2];

    INLINE void begin(const Arguments &arguments, int batch, int top) {
        first_row = top + threadIdx.x % 32 / 4;
        UNROLLED (row, 2) {
            keys[row] = keys_of_query(arguments, batch, first_row + 8 * row);
            highest[row] = LOWEST;
            total[row] = 0;
        }
    }

    // The place among a product's sums of a row's number `index`, and that one's key.
    static INLINE int place(int row, int index) { return index / 2 * 4 + 2 * row + index % 2; }
    static INLINE int key_after_own_first(int index) {
        return index / ADJACENT * 4 * ADJACENT + index % ADJACENT;
    }

    template <bool AT_EDGE>
    INLINE void run_scores(const Arguments &arguments, int batch, float (&scores)[KEYS / 2],
                           int own_first) const {
#if !PLAIN_SCORES
        constexpr int LANES = Scores::LANES;
        UNROLLED (call, KEYS / 4 / LANES)
            UNROLLED (row, 2) {
                int key = own_first + key_after_own_first(call * LANES);
                if (AT_EDGE) key = min(key, arguments.keys - LANES);
                Values<Scores> values;
                EACH_LANE values[lane] = scores[place(row, call * LANES + lane)] * arguments.scale;
                run<Scores>(arguments,
                            {batch, min(first_row + 8 * row, arguments.queries - 1), key}, values);
                EACH_LANE scores[place(row, call * LANES + lane)] = values[lane];
            }
#endif
    }

    // Turns the products with the keys from `first` on into scores.
    INLINE void score(const Arguments &arguments, int batch, float (&scores)[KEYS / 2], int first,
                      bool sees_all) const {
        const int own_first = first + threadIdx.x % 4 * ADJACENT;
        if (sees_all) {
            run_scores<false>(arguments, batch, scores, own_first);
            return;
        }
        run_scores<true>(arguments, batch, scores, own_first);
        UNROLLED (row, 2)
            UNROLLED (index, KEYS / 4) {
                const int key = key_after_own_first(index);
                if (key >= keys[row].end - own_first ||
                    (RANGED && key < keys[row].first - own_first))
                    scores[place(row, index)] = from_bits<float>(0xff800000);
            }
    }

    // Turns scores into weights. A mask may leave a whole row near the lowest float, so unless
    // they are plain, the peak is subtracted before anything is rounded.
    INLINE void weigh(const Arguments &arguments, float (&scores)[KEYS / 2]) {
        const auto larger = [](float a, float b) { return fmax(a, b); };
        const float before = PLAIN_SCORES ? arguments.scale * LOG2_E : 1,
                    after = PLAIN_SCORES ? 1 : LOG2_E;
        UNROLLED (row, 2) {
            float peaks[2] = {scores[place(row, 0)], scores[place(row, 1)]}, sums[2] = {};
            UNROLLED (index, KEYS / 4)
                if (index >= 2)
                    peaks[index % 2] = fmax(peaks[index % 2], scores[place(row, index)]);
            const float peak =
                fmax(highest[row], across_row(fmax(peaks[0], peaks[1]), larger) * before);
            rescale[row] = approximate_exp2((highest[row] - peak) * after);
            highest[row] = peak;
            UNROLLED (index, KEYS / 4) {
                float &score = scores[place(row, index)];
                score = approximate_exp2(fmaf(score, before, -peak) * after);
                sums[index % 2] = index < 2 ? score : sums[index % 2] + score;
            }
            total[row] = total[row] * rescale[row] + (sums[0] + sums[1]);
        }
    }

    INLINE void rescale_sums(float (&mixed)[VALUE_SIZE / 2]) const {
        UNROLLED (index, VALUE_SIZE / 2) mixed[index] *= rescale[index / 2 % 2];
    }

    // In TF32 a thread's two keys of each 8 stand for numbers n and n + 4 of the product's depth.
    static INLINE void pack(Weights &weights, const float (&scores)[KEYS / 2]) {
#if OPERAND_BYTES == 4
        UNROLLED (index, KEYS / 2)
            weights[index / 4][index % 2 * 2 + index / 2 % 2] = bit_cast<unsigned>(scores[index]);
#else
        UNROLLED (pair, KEYS / 4)
            weights[pair / 4][pair % 4] =
                Vector<OPERAND, 2>::of({scores[2 * pair], scores[2 * pair + 1]}).words[0];
#endif
    }

    // If `Body` takes four neighbours, pairs of threads swap halves, and so store whole sectors.
    INLINE void store(const Arguments &arguments, int batch,
                      const float (&mixed)[VALUE_SIZE / 2]) const {
        UNROLLED (row, 2) {
            const float sum = across_row(total[row], Combine_ADD());
            const bool is_zero = ZEROES_NANS && (KEEPS_TRUE_NANS ? sum == 0 : !(sum > 0));
            const float share = arguments.value_scale * approximate_reciprocal(sum);
            float own[VALUE_SIZE / 16][4];
            UNROLLED (group, VALUE_SIZE / 16) {
                UNROLLED (index, 4)
                    own[group][index] = is_zero ? 0 : mixed[place(row, 4 * group + index)] * share;
                if (Body::LANES == 4) swap_halves(own[group], threadIdx.x % 2);
            }
            if (first_row + 8 * row < arguments.queries)
                store_row(arguments, batch, first_row + 8 * row, own);
        }
    }

    static INLINE void store_row(const Arguments &arguments, int batch, int query,
                                 const float (&own)[VALUE_SIZE / 16][4]) {
        constexpr int LANES = Body::LANES;
        const int member = threadIdx.x % 4;
        UNROLLED (call, VALUE_SIZE / 4 / LANES) {
            const int group = call * LANES / 4, index = call * LANES % 4;
            const int column = 16 * group + (LANES == 4 ? member % 2 * 8 + member / 2 * 4
                                                        : index / 2 * 8 + 2 * member + index % 2);
            Values<Body> values;
            EACH_LANE values[lane] = own[group][index + lane];
            if (group < WHOLE_GROUPS || column < arguments.value_size)
                run<Body>(arguments, {batch, query, column}, values);
        }
    }

    static INLINE void swap_halves(float (&own)[4], bool odd) {
        UNROLLED (index, 2) {
            const float taken = __shfl_xor_sync(~0U, odd ? own[index] : own[2 + index], 1);
            own[index] = odd ? taken : own[index];
            own[2 + index] = odd ? own[2 + index] : taken;
        }
    }
};
