// A thread's share of a 16-row product on the tensor cores: for each 8 columns, two neighbouring
// ones in two rows that are 8 apart.
#pragma once

constexpr bool BFLOAT = is_same<OPERAND, BFloat>;

// An instruction takes two units of 16 bytes along the depth, whatever the operands' type.
constexpr int PER_UNIT = 16 / sizeof(OPERAND);

// With NARROW_SUMS they are pairs of float16, which GeForce cards add up twice as fast.
#if NARROW_SUMS
using Sum = unsigned;
constexpr int PER_SUM = 2;
INLINE float sum_at(const Sum *sums, int index) {
    return float_from_half(sums[index / 2] >> index % 2 * 16);
}
#else
#if INTEGER_SUMS
using Sum = int;
#else
using Sum = float;
#endif
constexpr int PER_SUM = 1;
INLINE Sum sum_at(const Sum *sums, int index) { return sums[index]; }
#endif

INLINE void multiply_16x8(Sum *sums, const unsigned (&left)[4], unsigned first, unsigned second) {
#if OPERAND_BYTES == 4
    unsigned rounded[4];
    UNROLLED (index, 4) rounded[index] = round_to_tf32(left[index]);
    multiply_16x8x8(sums, rounded, round_to_tf32(first), round_to_tf32(second));
#elif OPERAND_BYTES == 2
    multiply_16x8x16<BFLOAT>(sums, left, first, second);
#elif INTEGER_SUMS
    multiply_16x8x32<is_same<OPERAND, int8_t>, is_same<RIGHT_OPERAND, int8_t>>(sums, left, first,
                                                                               second);
#else
    multiply_16x8x32<OPERAND::FORMAT == MINIFLOAT_E5M2, RIGHT_OPERAND::FORMAT == MINIFLOAT_E5M2>(
        sums, left, first, second);
#endif
}

// Adds a fragment's product with the 16 columns, from number `column` on, whose values `right`
// holds.
INLINE void multiply_16x16x16(Sum *sums, int column, const unsigned (&left)[4],
                              const unsigned (&right)[4]) {
    multiply_16x8(sums + column / 2 / PER_SUM, left, right[0], right[1]);
    multiply_16x8(sums + (column / 2 + 4) / PER_SUM, left, right[2], right[3]);
}

// The columns are ordered so that a thread's are WIDTH neighbours of each group of 4 * WIDTH. This
// gives one of them, in the thread's first or second row.
template <int WIDTH> INLINE auto sum_of_group(const Sum *sums, int group, int row, int neighbour) {
    return sum_at(sums, (group * WIDTH / 2 + neighbour / 2) * 4 + row * 2 + neighbour % 2);
}

// A WIDTH with which the stores of four threads lie side by side.
constexpr int NEIGHBOURS = Body::LANES < 2 ? 2 : Body::LANES;
