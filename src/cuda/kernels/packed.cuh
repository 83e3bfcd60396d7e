// Weights that are multiplied as they lie, in the order of graph/fragments.h: codes of CODE_BITS
// bits, or with a CODE_BITS of 16 the floats themselves. A tile's scales lie as [block, lane / 4,
// column], for blocks of SCALE_BLOCK along the depth. With HAS_ZEROS each pair of them is followed
// by a pair of biases, what the code MIDDLE stands for.
#pragma once

constexpr int TILE = 16, PIECE = 64;
constexpr int PIECE_BYTES = TILE * PIECE * CODE_BITS / 8, LANE_WORDS = PIECE_BYTES / 128;
constexpr bool IS_BFLOAT = is_same<OPERAND, BFloat>;

using Factors = Vector<OPERAND, HAS_ZEROS ? 4 : 2>; // a lane's, for one block

#ifdef LEVELS
__device__ constexpr Bits<OPERAND> LEVEL_BITS[] = {LEVELS};

// One byte of each of four levels from `first` on.
INLINE constexpr unsigned level_bytes(int first, int byte) {
    unsigned bytes = 0;
    for (int level = 0; level < 4; level++)
        bytes |= (LEVEL_BITS[first + level] >> 8 * byte & 0xff) << 8 * level;
    return bytes;
}

// Looks up four codes at once: a choice of bytes is a table of eight, and a code's top bit, spread
// over a byte, picks one of two tables. The integer unit bounds this, so each instruction counts.
INLINE unsigned pair_of_levels(unsigned word, int pair) {
    const unsigned all = word & 0x77777777;
    const unsigned codes = pair / 2 ? __umulhi(all, 1 << 16) : all; // a shift, on another unit
    const unsigned is_high = choose_bytes(word << 4, word, pair / 2 ? 0xfbea : 0xd9c8);
    const auto look_up = [&](int byte) {
        return (choose_bytes(level_bytes(0, byte), level_bytes(4, byte), codes) & ~is_high) |
               (choose_bytes(level_bytes(8, byte), level_bytes(12, byte), codes) & is_high);
    };
    return __byte_perm(look_up(0), look_up(1), pair % 2 ? 0x7362 : 0x5140);
}
#endif

// Two codes less MIDDLE. Put into the significand of a float whose unit they then have, they need
// no conversion.
INLINE unsigned pair_of_integers(unsigned word, int pair) {
    constexpr unsigned BOTH = 0x10001, MASK = (1 << (CODE_BITS < 8 ? CODE_BITS : 8)) - 1;
    constexpr unsigned ONE = (IS_BFLOAT ? 0x3f80 : 0x3c00) * BOTH;
    if constexpr (IS_BFLOAT && MIDDLE == 128) { // the top bit does not fit, and picks the offset
        word >>= 8 * pair;
        return multiply_add_pairs<true>(and_or(word, 0x7f * BOTH, 0x4300 * BOTH), ONE,
                                        (word & 0x80 * BOTH) ^ 0xc380 * BOTH);
    }
    const int place = IS_BFLOAT ? 0 : pair * CODE_BITS % 8;
    const unsigned base = IS_BFLOAT ? 0x4300 : 0x6400 - (place << 10);
    const unsigned sums =
        and_or(word >> (pair * CODE_BITS - place), (MASK << place) * BOTH, base * BOTH);
    return multiply_add_pairs<IS_BFLOAT>(sums, ONE, (0x8000 | base | MIDDLE << place) * BOTH);
}

// A lane's share of one piece of one tile.
struct Piece {
    static constexpr int PER_VECTOR = LANE_WORDS < 4 ? LANE_WORDS : 4, PER_WORD = 16 / CODE_BITS;
    Vector<unsigned, PER_VECTOR> codes[LANE_WORDS / PER_VECTOR];
    Factors factors[divide_up(PIECE, SCALE_BLOCK)];

    INLINE unsigned word_of(int pair) const {
        return codes[pair / PER_WORD / PER_VECTOR][pair / PER_WORD % PER_VECTOR];
    }

    INLINE const Factors &factors_of(int pair) const {
        return factors[pair / 4 * 16 / SCALE_BLOCK];
    }

    // Two weights, as 16-bit floats.
    INLINE unsigned pair(int pair) const {
        if constexpr (CODE_BITS == 16) return word_of(pair);
#ifdef LEVELS
        const unsigned steps = pair_of_levels(word_of(pair), pair % PER_WORD);
#else
        const unsigned steps = pair_of_integers(word_of(pair), pair % PER_WORD);
#endif
        const auto both = [&](int word) {
            return doubled_half(factors_of(pair).words[word], pair % 2);
        };
        return multiply_add_pairs<IS_BFLOAT>(steps, both(0), HAS_ZEROS ? both(HAS_ZEROS) : 0);
    }

    // One of them, in float32.
    INLINE float weight(int pair, int which) const {
#ifdef LEVELS
        const unsigned code = word_of(pair) >> (pair % PER_WORD * 2 + which) * 4 & 15;
        const float steps = widen(from_bits<OPERAND>(LEVEL_BITS[code]));
#else
        const unsigned code =
            word_of(pair) >> (16 * which + pair % PER_WORD * CODE_BITS) & (1 << CODE_BITS) - 1;
        const float steps = from_bits<float>(0x4b000000 | code) - (0x1p23F + MIDDLE);
#endif
        const Factors &own = factors_of(pair);
        return steps * widen(own[pair % 2]) + (HAS_ZEROS ? widen(own[2 + pair % 2]) : 0);
    }

    INLINE void fragment(unsigned (&pairs)[4], int instruction) const {
        UNROLLED (index, 4) pairs[index] = pair(4 * instruction + index);
    }
};

// A warp's copies of one tile's weights to shared memory, DEPTH of the depth to a stage.
template <int DEPTH> struct TileWeights {
    static constexpr int CODE_BYTES = DEPTH / PIECE * PIECE_BYTES;
    static constexpr int BLOCK_BYTES = CODE_BITS == 16 ? 0 : 8 * sizeof(Factors);
    static constexpr int FACTOR_BYTES = divide_up(DEPTH, SCALE_BLOCK) * BLOCK_BYTES;
    static constexpr int BYTES = CODE_BYTES + FACTOR_BYTES;
    const char *codes, *factors = nullptr;

    // A lane's share of a copy. Fewer than 512 bytes are spread over the lanes, to save a branch.
    template <int COUNT> static constexpr int UNIT = COUNT >= 512 ? 16 : COUNT >= 256 ? 8 : 4;
    template <int COUNT> static INLINE unsigned own_unit() {
        return threadIdx.x % 32 * UNIT<COUNT>;
    }

    INLINE void aim(const Arguments &arguments, int matrix, int tile) {
        const int64_t place = int64_t(matrix) * TILE_COUNT + tile;
        codes = reinterpret_cast<const char *>(arguments.codes) + own_unit<CODE_BYTES>() +
                place * (PADDED_DEPTH / PIECE) * PIECE_BYTES;
#if CODE_BITS < 16
        factors = reinterpret_cast<const char *>(arguments.factors) + own_unit<FACTOR_BYTES>() +
                  place * (PADDED_DEPTH / SCALE_BLOCK) * BLOCK_BYTES;
#endif
    }

    template <int COUNT> static INLINE void copy(unsigned target, const char *source) {
        UNROLLED (turn, divide_up(COUNT, 512))
            if (COUNT >= 128 || own_unit<COUNT>() < COUNT)
                copy_async<UNIT<COUNT>>(target + 512 * turn + own_unit<COUNT>(),
                                        source + 512 * turn, true);
    }

    INLINE void request(char *stage) const {
        copy<CODE_BYTES>(shared_address(stage), codes);
        copy<FACTOR_BYTES>(shared_address(stage) + CODE_BYTES, factors);
    }

    // Moves on by whole blocks of scales, or by a stage that ends none unless it `is_odd`.
    INLINE void skip(int stages, bool is_odd = true) {
        codes += int64_t(stages) * CODE_BYTES;
        if (FACTOR_BYTES && (DEPTH >= SCALE_BLOCK || is_odd)) factors += stages * FACTOR_BYTES;
    }

    // A stage's factors follow its codes, unless they lie `apart` bytes after its start.
    static INLINE Factors factors_of(const char *stage, int block, int apart = CODE_BYTES) {
        return reinterpret_cast<const Factors *>(stage + apart)[8 * block + threadIdx.x % 32 / 4];
    }

    static INLINE Piece piece(const char *stage, int number, int apart = CODE_BYTES) {
        const int lane = threadIdx.x % 32;
        Piece piece;
        using Codes = Vector<unsigned, Piece::PER_VECTOR>;
        const Codes *codes = reinterpret_cast<const Codes *>(stage + number * PIECE_BYTES);
        UNROLLED (vector, LANE_WORDS / Piece::PER_VECTOR)
            piece.codes[vector] = codes[32 * vector + lane];

        UNROLLED (block, CODE_BITS == 16 ? 0 : divide_up(PIECE, SCALE_BLOCK))
            piece.factors[block] = factors_of(stage, number * PIECE / SCALE_BLOCK + block, apart);
        return piece;
    }
};

// The matrix that a batch is multiplied by, or -1 if that is one of zeros.
INLINE int matrix_of(const Arguments &arguments, int batch) {
#if CHOOSES
    wait_for_earlier_kernels();
    Values<Choice> choice;
    run<Choice>(arguments, {batch, 0, 0}, choice);
    return within(choice[0], arguments.matrices) ? int(choice[0]) : -1;
#else
    return batch;
#endif
}
