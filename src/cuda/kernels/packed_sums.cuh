// A warp's sums for packed_stream.cu. `take` reads a STEP of the lines, `add` multiplies those by a
// stage of one tile, and `store` leaves a tile's sums as [row, column].
#pragma once

using Weights = TileWeights<STEP>;
#if TENSOR_CORES
using Element = OPERAND;
#else
using Element = float;
#endif

// For sums that the four lanes of two columns each have a part of.
INLINE void store_row(float *shares, const float (&parts)[2]) {
    UNROLLED (column, 2) {
        const float sum = Teams<WARP, 4, false>::reduce(parts[column], Combine_ADD());
        if (threadIdx.x % 4 == 0) shares[threadIdx.x % WARP / 4 * 2 + column] = sum;
    }
}

#if SCALES_SUMS

// One row of float16 leaves seven of an instruction's eight columns free. Each RUN of the depth
// gets one of them, with zeros in the others, so that its sum is scaled in place of its weights.
// Nor are those converted: a masked code is the subnormal float16 code / 2^24.
struct Sums {
    static constexpr int RUN = 32, RUNS = STEP / RUN;
    static constexpr bool IS_STACKED = CODE_BITS < 8; // the second column's codes keep the first's
    static constexpr float STACK = IS_STACKED ? 1 << CODE_BITS : 1;
    float of[TILES][2];
    unsigned right[RUNS][4];
    float inputs[4]; // the sums of the lane's two runs, over 2^24 as all sums here are

    INLINE void take(const Element *line) {
        constexpr unsigned ONES[4] = {0x10001, 0x10001, 0x10001, 0x10001};
        const int lane = threadIdx.x % WARP;
        unsigned own[4];
        load_matrices(own, shared_address(line + lane % RUNS * RUN + lane / 8 * 8));
        UNROLLED (index, 4) {
            inputs[index] = 0;
            UNROLLED (run, RUNS) right[run][index] = lane / 4 == run ? own[index] : 0;
        }
        UNROLLED (index, 2)
            multiply_16x8x16<false>(inputs, ONES, own[2 * index], own[2 * index + 1]);
        if (lane % 4 >= RUNS / 2) inputs[0] = inputs[1] = 0;
    }

    // The codes of both columns, from an even pair on.
    static INLINE void mask(const Piece &piece, int pair, unsigned *columns) {
        const unsigned word = piece.word_of(pair), place = pair % Piece::PER_WORD * CODE_BITS;
        columns[1] = CODE_BITS == 2 ? word >> place & 0x000f000f
                                    : __byte_perm(word, 0, place || !IS_STACKED ? 0x4341 : 0x4240);
        columns[0] = (IS_STACKED ? columns[1] : word) & ((1 << CODE_BITS) - 1) * 0x10001;
    }

    INLINE void add(int tile, const char *stage) {

        float products[4];
        UNROLLED (index, 4)
            products[index] = -MIDDLE * (index < 2 ? 1 : STACK + IS_STACKED) * inputs[index % 2];
        UNROLLED (number, STEP / PIECE) {
            const Piece piece = Weights::piece(stage, number);
            UNROLLED (instruction, 4) {
                const unsigned *own = right[2 * number + instruction / 2] + instruction % 2 * 2;
                unsigned left[4];
                UNROLLED (half, 2) mask(piece, 4 * instruction + 2 * half, left + 2 * half);
                multiply_16x8x16<false>(products, left, own[0], own[1]);
            }
        }
        UNROLLED (which, 2) {
            const int run = threadIdx.x % 2 * 2 + which;
            const Factors own = Weights::factors_of(stage, run * RUN / SCALE_BLOCK);
            const float steps[] = {products[which],
                                   products[2 + which] - IS_STACKED * products[which]};
            UNROLLED (column, 2) {
                of[tile][column] += steps[column] * widen(own[column]);
                if (HAS_ZEROS)
                    of[tile][column] +=
                        (column ? STACK : 1) * inputs[which] * widen(own[2 * HAS_ZEROS + column]);
            }
        }
    }

    INLINE void store(int tile, float *shares) const {
        store_row(shares, {of[tile][0] * 0x1p24F, of[tile][1] * (0x1p24F / STACK)});
    }
};

#elif TENSOR_CORES

struct Sums {
    static constexpr int GROUPS = divide_up(ROWS, 8);
    float of[TILES][GROUPS][4];
    unsigned right[GROUPS][STEP / 32][4];

    INLINE void take(const Element *line) {
        const int lane = threadIdx.x % WARP;
        UNROLLED (group, GROUPS)
            UNROLLED (run, STEP / 32)
                load_matrices(right[group][run],
                              shared_address(line + (8 * group + lane % 8) % ROWS * LINE +
                                             32 * run + lane / 8 * 8));
    }

    INLINE void add(int tile, const char *stage) {
        UNROLLED (number, STEP / PIECE) {
            const Piece piece = Weights::piece(stage, number);
            UNROLLED (instruction, 4) {
                unsigned left[4];
                piece.fragment(left, instruction);
                UNROLLED (group, GROUPS) {
                    const unsigned *own =
                        right[group][2 * number + instruction / 2] + instruction % 2 * 2;
                    multiply_16x8x16<IS_BFLOAT>(of[tile][group], left, own[0], own[1]);
                }
            }
        }
    }

    INLINE void store(int tile, float *shares) const {
        const int lane = threadIdx.x % WARP;
        UNROLLED (group, GROUPS)
            UNROLLED (index, 4) {
                const int row = 8 * group + lane % 4 * 2 + index % 2;
                if (row < ROWS)
                    shares[row * TILE + lane / 4 * 2 + index / 2] = of[tile][group][index];
            }
    }
};

#else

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
