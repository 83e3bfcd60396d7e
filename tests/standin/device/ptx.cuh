// Takes the place of src/cuda/kernels/ptx.cuh, which says what these do.
#pragma once

#include "minifloat.h"

inline char *dynamic_shared_memory() { return standin_dynamic_shared; }

// Addresses in shared memory count from here.
inline char *standin_shared_origin() { return standin_dynamic_shared - (1 << 20); }
inline unsigned shared_address(const void *pointer) {
    return unsigned(static_cast<const char *>(pointer) - standin_shared_origin());
}

inline float float_from_half(unsigned short bits) { return standin_float_from_half(bits); }

inline unsigned short half_from_float(float value) {
    const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
    const unsigned magnitude = __float_as_uint(value) & 0x7fffffff;
    if (magnitude > 0x7f800000) return 0x7fff;
    if (magnitude >= 0x47800000) return sign | 0x7c00;
    // Adding a half rounds to a multiple of 2^-24, the step of the subnormals.
    if (magnitude < 0x38800000) return sign | (__float_as_uint(fabsf(value) + 0.5F) - 0x3f000000);
    return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

inline unsigned half_pair(float first, float second) {
    return half_from_float(first) | unsigned(half_from_float(second)) << 16;
}

inline unsigned bfloat_pair(float first, float second) {
    const auto round = [](float value) {
        unsigned bits;
        __builtin_memcpy(&bits, &value, sizeof bits);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(first) | round(second) << 16;
}

inline void prefetch_line(const void *) {}

inline int int_from_float(float value) {
    return value != value ? 0 : value >= 0x1p31F ? 0x7fffffff : int(fmaxf(value, -0x1p31F));
}

template <bool LARGER> inline float extreme_of(float a, float b) {
    return (LARGER ? a > b : a < b) || a != a ? a : b;
}

inline unsigned add_times_zero(unsigned sum, unsigned pair) {
    return half_pair(float_from_half(sum) + 0 * float_from_half(pair),
                     float_from_half(sum >> 16) + 0 * float_from_half(pair >> 16));
}

template <bool SIGNED> inline unsigned byte_pair(float first, float second, unsigned later) {
    const auto code = [](float value) -> unsigned {
        const float low = SIGNED ? -128 : 0;
        return value == value
                   ? static_cast<unsigned char>(int(fminf(fmaxf(rintf(value), low), low + 255)))
                   : 0;
    };
    return code(first) | code(second) << 8 | later << 16;
}

template <bool E5M2> inline unsigned float8_pair(float first, float second) {
    const auto code = [](float value) {
        const float largest = E5M2 ? 57344 : 448;
        return minifloat_encode(E5M2 ? MINIFLOAT_E5M2 : MINIFLOAT_E4M3FN,
                                fabsf(value) > largest ? copysignf(largest, value) : value);
    };
    return code(first) | code(second) << 8;
}

template <bool BFLOAT> inline unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
    const auto of = [](unsigned pair, int shift) {
        return BFLOAT ? __uint_as_float(pair >> shift << 16) : float_from_half(pair >> shift);
    };
    unsigned pair = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        const float sum = fmaf(of(a, shift), of(b, shift), of(c, shift));
        const unsigned bits = __float_as_uint(sum);
        pair |= (BFLOAT ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : half_from_float(sum)) << shift;
    }
    return pair;
}

inline unsigned and_or(unsigned bits, unsigned mask, unsigned others) {
    return (bits & mask) | others;
}

inline unsigned choose_bytes(unsigned low, unsigned high, unsigned choices) {
    unsigned bytes = __byte_perm(low, high, choices);
    for (int place = 0; place < 4; place++) {
        const unsigned mask = 0xffU << 8 * place;
        if (choices >> 4 * place & 8)
            bytes = bytes >> 8 * place & 0x80 ? bytes | mask : bytes & ~mask;
    }
    return bytes;
}

inline unsigned doubled_half(unsigned word, int half) {
    return (word >> 16 * half & 0xffff) * 0x10001;
}

inline float standin_flush(float value) { return fabsf(value) < 0x1p-126F ? 0 * value : value; }
inline float approximate_exp2(float value) { return standin_flush(exp2f(value)); }
inline float approximate_reciprocal(float value) { return standin_flush(1 / standin_flush(value)); }

inline void let_later_kernels_start() {}
inline void wait_for_earlier_kernels() {}

inline uint4 load_from_all(const uint4 *place) { return *place; }
inline void store_for_all(uint4 *place, uint4 words) { *place = words; }

template <int BYTES = 16>
inline void copy_async(unsigned target, const void *source, bool present) {
    standin->copy(standin_shared_origin() + target, present ? source : nullptr, BYTES);
}

inline void copy_start_async(unsigned target, const void *source, int bytes) {
    if (bytes % 16 == 0) return copy_async(target, source, bytes != 0);
    for (int byte = 0; byte < 16; byte++)
        standin_shared_origin()[target + byte] =
            byte < bytes ? static_cast<const char *>(source)[byte] : 0;
}

inline void commit_copies() { standin->commit(); }
template <int PENDING> inline void wait_for_copies() { standin->wait(PENDING); }

inline void load_matrices(unsigned (&fragment)[4], unsigned row) {
    standin->load_matrices(fragment, 4, standin_shared_origin() + row, false);
}

inline void load_transposed_matrices(unsigned (&fragment)[4], unsigned row) {
    standin->load_matrices(fragment, 4, standin_shared_origin() + row, true);
}

template <bool BFLOAT>
inline void multiply_16x8x16(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    standin->multiply(sums, a, b0, b1, BFLOAT);
}

template <bool BFLOAT>
inline void multiply_16x8x16(unsigned *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    float wide[4];
    for (int index = 0; index < 4; index++)
        wide[index] = float_from_half(sums[index / 2] >> index % 2 * 16);
    multiply_16x8x16<BFLOAT>(wide, a, b0, b1);
    sums[0] = half_pair(wide[0], wide[1]);
    sums[1] = half_pair(wide[2], wide[3]);
}

// Each byte is exact as a float16, and two products of those take the four bytes of each word.
template <class Decode>
inline void standin_multiply_bytes(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1,
                                   Decode decode, bool left, bool right) {
    for (int shift = 0; shift < 32; shift += 16) {
        const auto pair = [&](unsigned word, bool kind) {
            return half_pair(decode(word >> shift, kind), decode(word >> shift >> 8, kind));
        };
        unsigned halves[4];
        for (int index = 0; index < 4; index++) halves[index] = pair(a[index], left);
        multiply_16x8x16<false>(sums, halves, pair(b0, right), pair(b1, right));
    }
}

template <bool LEFT, bool RIGHT>
inline void multiply_16x8x32(int *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const auto decode = [](unsigned char code, bool is_signed) {
        return is_signed ? float(static_cast<signed char>(code)) : float(code);
    };
    float exact[4] = {};
    standin_multiply_bytes(exact, a, b0, b1, decode, LEFT, RIGHT);
    for (int index = 0; index < 4; index++) sums[index] += unsigned(int(exact[index]));
}

inline float standin_float_from_float8(unsigned char code, bool is_e5m2) {
    return minifloat_decode(is_e5m2 ? MINIFLOAT_E5M2 : MINIFLOAT_E4M3FN, code);
}

template <bool LEFT, bool RIGHT>
inline void multiply_16x8x32(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    standin_multiply_bytes(sums, a, b0, b1, standin_float_from_float8, LEFT, RIGHT);
}

inline unsigned round_to_tf32(unsigned bits) {
    return (bits & 0x7fffffff) < 0x7f800000 ? (bits + 0x1000) & ~0x1fff : bits;
}

// A TF32 number is the sum of two bfloat16.
inline void multiply_16x8x8(float *sums, const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const auto part = [](unsigned word, int which) {
        const float rest = __uint_as_float(word & 0xffffe000) - __uint_as_float(word & 0xffff0000);
        return (which == 0 ? word : rest == rest ? __float_as_uint(rest) : 0) >> 16;
    };
    unsigned pairs[4];
    for (int index = 0; index < 4; index++)
        pairs[index] = part(a[index], 0) | part(a[index], 1) << 16;
    for (int which = 0; which < 2; which++)
        multiply_16x8x16<true>(sums, pairs, part(b0, which) * 0x10001, part(b1, which) * 0x10001);
}
