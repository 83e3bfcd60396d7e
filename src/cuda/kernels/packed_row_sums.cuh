// The `Sums` of one row times integer codes, which the tensor cores multiply as bytes: that takes
// half of the instructions that 16-bit floats would, and a quarter of the masks.
// Each RUN of the row is in 16-bit fixed point, under a power of two of its own, its unit. The low
// and the high bytes of a STEP's four runs are the eight columns of an instruction, so a lane ends
// with one whole run, and scales it once.
#pragma once

static_assert(ROWS == 1 && RUNS == 4 && SCALE_BLOCK >= RUN);

INLINE float *units() { return reinterpret_cast<float *>(lines() + CHUNK); }

// Whole warps call it. Infinity and NaN make the unit infinite, and so reach every sum.
template <int LANES> INLINE void put_inputs(int, int within, const float (&values)[LANES]) {
    float peak = 0x1p-100F;
    EACH_LANE peak = extreme_of<true>(peak, fabsf(values[lane]));
    peak = Teams<WARP, RUN / LANES, false>::reduce(peak, Combine_MAXIMUM());
    // Both bytes are signed, which costs the top 256th of the range.
    const unsigned exponent = bit_cast<unsigned>(peak * (1 + 0x1p-7F)) & 0x7f800000;
    const float steps_in_one = from_bits<float>((2 * 127U + 14 << 23) - exponent);
    uint16_t fixed[LANES];
    EACH_LANE fixed[lane] = bit_cast<unsigned>(values[lane] * steps_in_one + (0x1.8p23F + 128));
    auto bytes = Vector<uint16_t, LANES>::of(fixed);
    for (auto &word : bytes.words) word ^= 0x800080;
    if (within >= CHUNK) return;
    *reinterpret_cast<decltype(bytes) *>(lines() + within) = bytes;
    if (within % RUN == 0) units()[within / RUN] = from_bits<float>(exponent) * 0x1p-14F;
}

struct Sums {
    float of[TILES][2];
    unsigned right[RUNS][2];
    int inputs; // of the lane's run: their sum, and their unit
    float unit;

    // Byte 0 or 1 of each half of two words, in the order in which a word has its codes.
    static INLINE unsigned bytes_of(unsigned first, unsigned second, int byte) {
        return __byte_perm(first, second, 0x6240 + 0x1111 * byte);
    }

    static INLINE int join(int low, int high) { return low + 256 * high; }

    INLINE void take(const Element *step) {
        const int lane = threadIdx.x % WARP;
        unsigned pairs[4], own[2];
        load_run(pairs, step + lane % 8 / 2 * RUN, 0);
        UNROLLED (half, 2) {
            own[half] = CODE_BITS == 2
                            ? bytes_of(pairs[half], pairs[half + 2], lane / 4 % 2)
                            : bytes_of(pairs[2 * half], pairs[2 * half + 1], lane / 4 % 2);
            UNROLLED (run, RUNS) right[run][half] = lane / 8 == run ? own[half] : 0;
        }
        constexpr unsigned ONES = 0x01010101;
        int sums[4] = {};
        multiply_16x8x32<false, true>(sums, {ONES, ONES, ONES, ONES}, own[0], own[1]);
        inputs = join(sums[0], sums[1]);
        unit = units()[(step - lines()) / RUN + lane % RUNS];
    }

    // The left operand for a piece's first or second run.
    static INLINE void codes_of(unsigned (&left)[4], const Piece &piece, int run) {
        UNROLLED (half, 2) {
            const int pair = 8 * run + 4 * half;
            const unsigned word = piece.word_of(pair);
            const unsigned both = CODE_BITS == 2 ? word >> 4 * half & 0x0f0f0f0f : word;
            left[2 * half] = STACKED ? both & (STACK - 1) * 0x01010101
                                     : bytes_of(word, piece.word_of(pair + 2), 0);
            left[2 * half + 1] = STACKED ? both : bytes_of(word, piece.word_of(pair + 2), 1);
        }
    }

    INLINE void add(int tile, const char *stage) {
        int sums[4] = {-MIDDLE * inputs, 0, -MIDDLE * (STACK + STACKED) * inputs, 0};
        UNROLLED (run, RUNS) {
            unsigned left[4];
            codes_of(left, Weights::piece(stage, run / 2), run % 2);
            multiply_16x8x32<false, true>(sums, left, right[run][0], right[run][1]);
        }
        const int first = join(sums[0], sums[1]);
        const int products[2] = {first, join(sums[2], sums[3]) - STACKED * first};
        const Factors factors = Weights::factors_of(stage, threadIdx.x % RUNS * RUN / SCALE_BLOCK);
        UNROLLED (column, 2) {
            of[tile][column] +=
                products[column] * (column ? unit / STACK : unit) * widen(factors[column]);
            if (HAS_ZEROS)
                of[tile][column] += inputs * unit * widen(factors[2 * HAS_ZEROS + column]);
        }
    }

    INLINE void store(int tile, float *shares) const { store_row(shares, of[tile]); }
};
