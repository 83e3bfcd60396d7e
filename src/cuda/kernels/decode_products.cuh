// A warp's two products in decode.cu, over a span that it holds in registers. Lanes 4q to 4q + 3
// have the scores of query q: two neighbours of each 8 keys. The sums of values leave as PAIRS
// pairs of columns for each query.
#pragma once

#include "decode_lines.cuh"

constexpr int PAIRS = COLUMNS / 2;
using Weights = float[KEYS / 4];

#if ON_TENSOR_CORES

// The sums are transposed, so that 8 queries fill the narrow side of an instruction: lane 4c + p
// has columns c and c + 8 of each 16, for queries 2p and 2p + 1.
struct Products {
    static constexpr bool BFLOAT = is_same<STAGED, BFloat>;
    unsigned keys[DEPTH / 32][2][4], values[COLUMNS / 16][4];
    float sums[COLUMNS / 16][4] = {};

    INLINE void hold(Room room) {
        const int lane = own_lane();
        UNROLLED (block, 2) {
            const unsigned start = shared_address(room.keys.at(8 * block + lane % 8, lane / 8 * 8));
            UNROLLED (step, DEPTH / 32) load_matrices(keys[step][block], start + 64 * step);
        }
        const unsigned start =
            shared_address(room.values.at(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 8));
        UNROLLED (block, COLUMNS / 16) load_transposed_matrices(values[block], start + 32 * block);
    }

    // Rows 0 to 7 take the first half of each step, and rows 8 to 15 the same queries' second half.
    INLINE void multiply_keys(Weights &scores) const {
        const int lane = own_lane();
        const unsigned start =
            shared_address(query_lines().at(lane % 8, lane / 8 % 2 * 16 + lane / 16 * 8));
        float halves[2][2][4] = {};
        UNROLLED (step, DEPTH / 32) {
            unsigned left[4];
            load_matrices(left, start + 64 * step);
            UNROLLED (half, 2)
                UNROLLED (block, 2)
                    multiply_16x8x16<BFLOAT>(halves[block][half], left, keys[step][block][2 * half],
                                             keys[step][block][2 * half + 1]);
        }
        UNROLLED (index, KEYS / 4)
            scores[index] = halves[index / 2][0][index % 2] + halves[index / 2][1][2 + index % 2];
    }

    INLINE void rescale(float own_factor) {
        UNROLLED (row, 2) {
            const float factor = __shfl_sync(~0U, own_factor, own_lane() % 4 * 8 + 4 * row);
            UNROLLED (block, COLUMNS / 16)
                sums[block][row] *= factor, sums[block][2 + row] *= factor;
        }
    }

    INLINE void mix_values(const Weights &weights) {
        const auto right = Vector<STAGED, KEYS / 4>::of(weights);
        UNROLLED (block, COLUMNS / 16)
            multiply_16x8x16<BFLOAT>(sums[block], values[block], right.words[0], right.words[1]);
    }

    INLINE void store(float *lines, int stride) const {
        UNROLLED (row, 2) {
            const int query = own_lane() % 4 * 2 + row;
            UNROLLED (step, COLUMNS / 32) {
                const float *first = sums[2 * step] + row, *second = sums[2 * step + 1] + row;
                if (query < ROWS)
                    store_vector(lines + query * stride + 32 * step + own_lane() / 4 * 4,
                                 {first[0], first[2], second[0], second[2]});
            }
        }
    }

    static INLINE int column(unsigned pair, int which) {
        return pair / 16 * 32 + pair % 2 * 16 + which * 8 + pair / 2 % 8;
    }
};

#else

// Lane 4k + p has a quarter of key k. Each lane has one column of each 32, of all the values.
struct Products {
    using Unit = Vector<float, 4>;
    Unit keys[DEPTH / 16];
    float values[KEYS][COLUMNS / 32], sums[ROWS][COLUMNS / 32] = {};

    static INLINE Unit unit_of(Lines<KEY_SIZE> lines, int line, int step) {
        return *reinterpret_cast<Unit *>(lines.at(line, 16 * step + own_lane() % 4 * 4));
    }

    INLINE void hold(Room room) {
        UNROLLED (step, DEPTH / 16) keys[step] = unit_of(room.keys, own_lane() / 4, step);
        UNROLLED (key, KEYS)
            UNROLLED (step, COLUMNS / 32)
                values[key][step] = *room.values.at(key, 32 * step + own_lane());
    }

    INLINE void multiply_keys(Weights &scores) const {
        UNROLLED (row, ROWS) {
            float dot = 0;
            UNROLLED (step, DEPTH / 16) {
                const Unit query = unit_of(query_lines(), row, step);
                UNROLLED (index, 4) dot += query[index] * keys[step][index];
            }
            UNROLLED (level, 2) dot += __shfl_xor_sync(~0U, dot, 1 << level);
            UNROLLED (index, 2) {
                const float score = __shfl_sync(~0U, dot, own_lane() % 4 * 8 + 4 * index);
                if (own_lane() / 4 == row) scores[index] = score;
            }
        }
    }

    INLINE void rescale(float own_factor) {
        UNROLLED (row, ROWS) {
            const float factor = __shfl_sync(~0U, own_factor, 4 * row);
            UNROLLED (step, COLUMNS / 32) sums[row][step] *= factor;
        }
    }

    INLINE void mix_values(const Weights &weights) {
        UNROLLED (row, ROWS)
            UNROLLED (key, KEYS) {
                const float weight = __shfl_sync(~0U, weights[key % 2], 4 * row + key / 2);
                UNROLLED (step, COLUMNS / 32) sums[row][step] += weight * values[key][step];
            }
    }

    INLINE void store(float *lines, int stride) const {
        UNROLLED (row, ROWS)
            UNROLLED (step, COLUMNS / 32)
                lines[row * stride + 32 * step + own_lane()] = sums[row][step];
    }

    static INLINE int column(unsigned pair, int which) { return 2 * pair + which; }
};

#endif
