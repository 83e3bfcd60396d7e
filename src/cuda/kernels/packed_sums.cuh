// A warp's sums for packed_stream.cu. `put_inputs` fills the lines, `take` reads a STEP of them,
// `add` multiplies that by a stage of one tile, and `store` leaves a tile's sums as [row, column].
#pragma once

constexpr int RUN = 32, RUNS = STEP / RUN;

using Weights = TileWeights<STEP>;
#if TENSOR_CORES
using Element = OPERAND;
#else
using Element = float;
#endif

// Where codes are multiplied as they are, the second column's are STACKED on the first's to save a
// mask, and the first's sums are then taken off again.
constexpr bool STACKED = CODE_BITS < 8;
constexpr int STACK = STACKED ? 1 << CODE_BITS : 1;

INLINE Element *lines() { return reinterpret_cast<Element *>(dynamic_shared_memory()); }

// For sums that the four lanes of two columns each have a part of.
INLINE void store_row(float *shares, const float (&parts)[2]) {
    UNROLLED (column, 2) {
        const float sum = Teams<WARP, 4, false>::reduce(parts[column], Combine_ADD());
        if (threadIdx.x % 4 == 0) shares[threadIdx.x % WARP / 4 * 2 + column] = sum;
    }
}

// For the sums of an instruction, in which the rows from `first` on are the columns.
INLINE void store_rows(float *shares, const float (&sums)[4], int first) {
    UNROLLED (index, 4) {
        const int row = first + threadIdx.x % 4 * 2 + index % 2;
        if (row < ROWS) shares[row * TILE + threadIdx.x % WARP / 4 * 2 + index / 2] = sums[index];
    }
}

// The right operands of two instructions: a RUN of eight lines from `first` on.
INLINE void load_run(unsigned (&right)[4], const Element *run, int first) {
    const int lane = threadIdx.x % WARP;
    load_matrices(right, shared_address(run + (first + lane % 8) % ROWS * LINE + lane / 8 * 8));
}

#if IN_FIXED_POINT
#include "packed_row_sums.cuh"
#else

template <int LANES> INLINE void put_inputs(int line, int within, const float (&values)[LANES]) {
    if (within < CHUNK) store_vector(lines() + line * LINE + within, values);
}

#endif
#if SCALES_SUMS

// Codes are multiplied as they are, and the sum of each RUN is scaled. A masked code is the
// subnormal float16 code / 2^24, so nothing is converted.
struct CodeSums {
    float of[4];

    static INLINE constexpr float unit(int column) { return 0x1p24F / (column ? STACK : 1); }

    INLINE void add(const unsigned (&left)[4], const unsigned *right) {
        multiply_16x8x16<false>(of, left, right[0], right[1]);
    }

    // What codes of 1 give.
    static INLINE CodeSums of_inputs(const unsigned (&right)[4]) {
        CodeSums sums = {};
        UNROLLED (index, 2) sums.add({0x10001, 0x10001, 0x10001, 0x10001}, right + 2 * index);
        return sums;
    }

    static INLINE CodeSums less_middles(const CodeSums &inputs) {
        CodeSums sums;
        UNROLLED (index, 4)
            sums.of[index] = -MIDDLE * (index < 2 ? 1 : STACK + STACKED) * inputs.of[index % 2];
        return sums;
    }

    INLINE void add_run(const Piece &piece, int run, const unsigned (&right)[4]) {
        UNROLLED (index, 2) {
            unsigned left[4];
            UNROLLED (half, 2) {
                const int pair = 8 * run + 4 * index + 2 * half,
                          place = pair % Piece::PER_WORD * CODE_BITS;
                const unsigned word = piece.word_of(pair);
                const unsigned both =
                    CODE_BITS == 2 ? word >> place & 0x000f000f
                                   : __byte_perm(word, 0, place || !STACKED ? 0x4341 : 0x4240);
                left[2 * half] = (STACKED ? both : word) & ((1 << CODE_BITS) - 1) * 0x10001;
                left[2 * half + 1] = both;
            }
            add(left, right + 2 * index);
        }
    }

    // Adds sum number `index` to a total, which is in the units of its column.
    INLINE void scale_into(float &total, int index, const Factors &factors,
                           const CodeSums &inputs) const {
        const int column = index / 2;
        total +=
            (column && STACKED ? of[index] - of[index % 2] : of[index]) * widen(factors[column]);
        if (HAS_ZEROS)
            total += (column ? STACK : 1) * inputs.of[index % 2] *
                     widen(factors[2 * HAS_ZEROS + column]);
    }
};

struct Sums {
    float of[TILES][4];
    unsigned right[RUNS][4];
    CodeSums inputs[RUNS];

    INLINE void take(const Element *line) {
        UNROLLED (run, RUNS) {
            load_run(right[run], line + run * RUN, 0);
            inputs[run] = CodeSums::of_inputs(right[run]);
        }
    }

    INLINE void add(int tile, const char *stage) {
        UNROLLED (run, RUNS) {
            const Piece piece = Weights::piece(stage, run / 2);
            CodeSums sums = CodeSums::less_middles(inputs[run]);
            sums.add_run(piece, run % 2, right[run]);
            UNROLLED (index, 4)
                sums.scale_into(of[tile][index], index, piece.factors_of(run % 2 * 8), inputs[run]);
        }
    }

    INLINE void store(int tile, float *shares) const {
        float sums[4];
        UNROLLED (index, 4) sums[index] = of[tile][index] * CodeSums::unit(index / 2);
        store_rows(shares, sums, 0);
    }
};

#elif TENSOR_CORES && !IN_FIXED_POINT

struct Sums {
    static constexpr int GROUPS = divide_up(ROWS, 8);
    float of[TILES][GROUPS][4];
    unsigned right[GROUPS][RUNS][4];

    INLINE void take(const Element *line) {
        UNROLLED (group, GROUPS)
            UNROLLED (run, RUNS) load_run(right[group][run], line + run * RUN, 8 * group);
    }

    INLINE void add(int tile, const char *stage) {
        UNROLLED (instruction, STEP / 16) {
            unsigned left[4];
            Weights::piece(stage, instruction / 4).fragment(left, instruction % 4);
            UNROLLED (group, GROUPS) {
                const unsigned *own = right[group][instruction / 2] + instruction % 2 * 2;
                multiply_16x8x16<IS_BFLOAT>(of[tile][group], left, own[0], own[1]);
            }
        }
    }

    INLINE void store(int tile, float *shares) const {
        UNROLLED (group, GROUPS) store_rows(shares, of[tile][group], 8 * group);
    }
};

#elif !TENSOR_CORES

struct Sums {
    float of[TILES][ROWS][2];
    const Element *line;

    INLINE void take(const Element *step) { line = step + threadIdx.x % 4 * 2; }

    INLINE void add(int tile, const char *stage) {
#pragma unroll 1
        for (int number = 0; number < STEP / PIECE; number++) {
            const Piece piece = Weights::piece(stage, number);
            UNROLLED (pair, 16)
                UNROLLED (which, 2) {
                    const float weight = piece.weight(pair, which);
                    const Element *inputs = line + number * PIECE + pair / 2 * 8 + which;
                    UNROLLED (row, ROWS) of[tile][row][pair % 2] += weight * inputs[row * LINE];
                }
        }
    }

    INLINE void store(int tile, float *shares) const {
        UNROLLED (row, ROWS) store_row(shares + row * TILE, of[tile][row]);
    }
};

#endif
