// A thread's share of a 16-row product on the tensor cores: for each 8 columns, two neighbouring
// ones in two rows that are 8 apart.
#pragma once

constexpr bool BFLOAT = is_same<OPERAND, BFloat>;

// With NARROW_SUMS they are pairs of float16, which GeForce cards add up twice as fast.
#if NARROW_SUMS
using Sum = unsigned;
constexpr int PER_SUM = 2;
INLINE float sum_at(const Sum *sums, int index) {
    return float_from_half(sums[index / 2] >> index % 2 * 16);
}
#else
using Sum = float;
constexpr int PER_SUM = 1;
INLINE float sum_at(const Sum *sums, int index) { return sums[index]; }
#endif

// Adds a fragment's product with the 16 columns, from number `column` on, whose values `right`
// holds.
INLINE void multiply_16x16x16(Sum *sums, int column, const unsigned (&left)[4],
                              const unsigned (&right)[4]) {
    multiply_16x8x16<BFLOAT>(sums + column / 2 / PER_SUM, left, right[0], right[1]);
    multiply_16x8x16<BFLOAT>(sums + (column / 2 + 4) / PER_SUM, left, right[2], right[3]);
}

// The columns are ordered so that a thread's are WIDTH neighbours of each group of 4 * WIDTH. This
// gives one of them, in the thread's first or second row.
template <int WIDTH> INLINE float sum_of_group(const Sum *sums, int group, int row, int neighbour) {
    return sum_at(sums, (group * WIDTH / 2 + neighbour / 2) * 4 + row * 2 + neighbour % 2);
}
