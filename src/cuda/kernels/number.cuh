// Elements as they lie in memory. `widen` gives the value to compute with; `narrow` goes back, and
// is also every cast, with the rules of the host's `number_convert`.
#pragma once

#include "minifloat.h"

struct Half {
    uint16_t bits;
};

struct BFloat {
    uint16_t bits;
};

struct Bool {
    uint8_t bits;
};

template <int TYPE> struct Minifloat {
    static constexpr int FORMAT = TYPE;
    uint8_t bits;
};

template <class T> constexpr bool is_minifloat = false;
template <int TYPE> constexpr bool is_minifloat<Minifloat<TYPE>> = true;

template <int BYTES> struct UnsignedOfSize;
template <> struct UnsignedOfSize<1> { using Type = uint8_t; };
template <> struct UnsignedOfSize<2> { using Type = uint16_t; };
template <> struct UnsignedOfSize<4> { using Type = uint32_t; };
template <> struct UnsignedOfSize<8> { using Type = uint64_t; };
template <class T> using Bits = typename UnsignedOfSize<sizeof(T)>::Type;

template <class To, class From> INLINE To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From));
    union {
        From from;
        To to;
    } both = {value};
    return both.to;
}

template <class T> INLINE T from_bits(uint64_t bits) { return bit_cast<T>(Bits<T>(bits)); }

template <class T> INLINE T widen(T element) { return element; }
INLINE float widen(Half element) { return float_from_half(element.bits); }
INLINE float widen(BFloat element) { return from_bits<float>(uint32_t(element.bits) << 16); }
INLINE bool widen(Bool element) { return element.bits != 0; }

template <int TYPE> INLINE float widen(Minifloat<TYPE> element) {
    return minifloat_decode(TYPE, element.bits);
}

// A float that rounds to any narrower format as `value` itself would: an inexact one is made odd.
template <class From> INLINE float before_narrowing(From value) {
    const float nearest = float(value);
    if constexpr (is_same<From, float> || sizeof(From) <= 2) {
        return nearest;
    } else {
        const uint32_t bits = bit_cast<uint32_t>(nearest);
        const double rounded = fabs(double(nearest)), exact = fabs(double(value));
        if (bits & 1 || !(rounded < exact || rounded > exact)) return nearest;
        return from_bits<float>(rounded < exact ? bits + 1 : bits - 1);
    }
}

template <class To, class From> INLINE To integer_from_float(From value) {
    constexpr From HALF_RANGE = From(1ULL << 63);
    if (value != value) return 0;
    if (is_same<To, uint64_t> && value >= HALF_RANGE)
        return To(value >= 2 * HALF_RANGE ? ~0ULL : uint64_t(value));
    return To(value >= HALF_RANGE ? int64_t(~0ULL >> 1) : int64_t(fmax(value, -HALF_RANGE)));
}

// Floats near this one are whole numbers, and their last bits count them.
constexpr float WHOLE_NUMBERS = 0x1.8p23F;

template <class To, class From> INLINE To narrow(From value) {
    if constexpr (is_same<To, Half>)
        return {half_from_float(before_narrowing(value))};
    else if constexpr (is_same<To, BFloat>)
        return {uint16_t(bfloat_pair(before_narrowing(value), 0))};
    else if constexpr (is_minifloat<To>)
        return {uint8_t(minifloat_encode(To::FORMAT, before_narrowing(value)))};
    else if constexpr (is_same<To, Bool>)
        return {value != From(0)};
    else if constexpr (is_float<From> && !is_float<To>)
        return integer_from_float<To>(value);
    else if constexpr (is_same<To, float> && (is_same<From, int8_t> || is_same<From, uint8_t>))
        return from_bits<float>(bit_cast<int>(WHOLE_NUMBERS) + value) - WHOLE_NUMBERS;
    else
        return To(value);
}

// Wraps an integer of under 8 bits into its range.
template <int BITS, class T> INLINE T wrap(T value) {
    return T(T(uint8_t(value) << (8 - BITS)) >> (8 - BITS));
}
