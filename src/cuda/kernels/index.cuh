// Arithmetic on indices, which are `int` unless a tensor is too large for that.
#pragma once

__host__ __device__ constexpr int divide_up(int value, int step) {
    return (value + step - 1) / step;
}
__host__ __device__ constexpr int round_up(int value, int step) {
    return divide_up(value, step) * step;
}

// A divisor that is known at launch, with the multiplier that divides an `int` by it.
struct Divisor {
    int64_t value;
    uint32_t multiplier, shift;
};

// Dividends are never negative.
INLINE int quotient(int index, int divisor) { return unsigned(index) / unsigned(divisor); }
INLINE int modulus(int index, int divisor) { return unsigned(index) % unsigned(divisor); }
INLINE int64_t quotient(int64_t index, int64_t divisor) {
    return uint64_t(index) / uint64_t(divisor);
}
INLINE int64_t modulus(int64_t index, int64_t divisor) {
    return uint64_t(index) % uint64_t(divisor);
}

INLINE int quotient(int index, const Divisor &divisor) {
    return (__umulhi(unsigned(index), divisor.multiplier) + unsigned(index)) >> divisor.shift;
}

INLINE int64_t quotient(int64_t index, const Divisor &divisor) {
    return quotient(index, divisor.value);
}

template <class Index> INLINE Index modulus(Index index, const Divisor &divisor) {
    return index - quotient(index, divisor) * Index(divisor.value);
}

INLINE bool within(int index, int limit) { return unsigned(index) < unsigned(limit); }

template <class A, class B> INLINE bool within(A index, B limit) {
    return uint64_t(int64_t(index)) < uint64_t(limit);
}

template <class A, class B> INLINE B confine(A index, B limit) {
    return within(index, limit) ? B(index) : 0;
}

// The extents of an iteration space, of which the AXES that have their bit are counted through.
template <int RANK, unsigned AXES> struct Space {
    Divisor extents[RANK];

    // Sets those axes of `point` to the coordinates of element number `flat`, last axis fastest.
    template <class Index> INLINE void locate(Index flat, Index (&point)[RANK]) const {
        UNROLLED (step, RANK) {
            const int axis = RANK - 1 - step;
            if (!(AXES >> axis & 1)) continue;
            const bool is_outermost = (AXES & ((1U << axis) - 1)) == 0;
            const Index outer = is_outermost ? 0 : quotient(flat, extents[axis]);
            point[axis] = flat - outer * Index(extents[axis].value);
            flat = outer;
        }
    }
};
