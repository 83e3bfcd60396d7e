// Vectors of the level that is being compiled. The file that includes these templates defines
// LEVEL_TARGET, the attribute that enables its instructions, and includes a header that defines:
//   VECTOR_LANES          how many floats a register holds
//   VECTOR_FMA            a * b + c
//   VECTOR_MINIMUM        a < b ? a : b
//   VECTOR_MAXIMUM        a > b ? a : b
//   VECTOR_ROUND          to the nearest whole number, and a tie to an even one
//   VECTOR_FROM_BYTES     a vector_bits from as many bytes
//   VECTOR_FROM_SHORTS    and from as many uint16_t
//   VECTOR_LOOK_UP        the elements of a table of 16 floats, by the last 4 bits of each index
//   VECTOR_DOT_SHORTS     sums, plus the products of each lane's two int16_t, which fit in 16 bits
//   MICROKERNELS(X)       X(rows, panels) for each float32 microkernel
//   BLOCK_MICROKERNELS(X) X(rows) for each microkernel of weights in blocks
// and, if it has instructions for them:
//   VECTOR_TO_BYTES       stores the last byte of each lane of a vector_bits
//   VECTOR_LOOK_UP_FEW    as VECTOR_LOOK_UP, where those bits are under 8
//   VECTOR_WHERE          as below
//   VECTOR_FROM_HALVES and VECTOR_TO_HALVES, for float16
//   VECTOR_DOT_BYTE_PAIRS the sums of each two unsigned bytes times signed ones, in 16 bits
#pragma once

#include <math.h>
#include <string.h>

#include "cpu/level.h"

#ifndef TARGET // the tests' emulation of intrinsics has its own
#define TARGET(extensions) __attribute__((target(extensions)))
#endif

// Keeps a vector in a register, where the compiler would load it anew for each use.
#ifndef VECTOR_HOLD
#if defined(__x86_64__)
#define VECTOR_HOLD(value) __asm__("" : "+v"(value))
#else
#define VECTOR_HOLD(value)
#endif
#endif

#ifndef VECTOR_TO_BYTES
#define VECTOR_TO_BYTES(target, words)                                                             \
    (*(vector_bytes *)(target) = __builtin_convertvector(words, vector_bytes))
#endif

#ifndef VECTOR_LOOK_UP_FEW
#define VECTOR_LOOK_UP_FEW VECTOR_LOOK_UP
#endif

#define KERNEL static LEVEL_TARGET
#define KERNEL_INLINE static inline __attribute__((always_inline)) LEVEL_TARGET
#define UNROLLED _Pragma("GCC unroll 16")
#define PARTLY_UNROLLED _Pragma("GCC unroll 4")
#define ROLLED _Pragma("GCC unroll 1") // until the vectoriser has seen it

#define VECTOR_ROUNDER 0x1.8p23F // its last place is 1

enum { BLOCK_VECTORS = CPU_BLOCK / VECTOR_LANES };

typedef float vector __attribute__((vector_size(VECTOR_LANES * sizeof(float))));
typedef int32_t vector_bits __attribute__((vector_size(sizeof(vector))));
typedef uint32_t vector_words __attribute__((vector_size(sizeof(vector))));
typedef uint8_t vector_bytes __attribute__((vector_size(VECTOR_LANES), aligned(1), may_alias));
typedef int16_t vector_shorts __attribute__((vector_size(sizeof(vector))));

KERNEL_INLINE vector vector_load(const void *source) {
    vector value;
    memcpy(&value, source, sizeof value);
    return value;
}

KERNEL_INLINE void vector_store(void *target, vector value) {
    memcpy(target, &value, sizeof value);
}

KERNEL_INLINE vector vector_splat(float value) { return value - (vector){0}; }

KERNEL_INLINE vector_bits vector_repeat_word(const void *source) {
    int32_t word;
    memcpy(&word, source, sizeof word);
    return (vector_bits){0} + word;
}

KERNEL_INLINE vector vector_fma(vector a, vector b, vector c) { return VECTOR_FMA(a, b, c); }

KERNEL_INLINE vector vector_select(vector_bits mask, vector a, vector b) {
    return (vector)((mask & (vector_bits)a) | (~mask & (vector_bits)b));
}

// `c` where `a` and `b` are EQ, LT or LE, and else `d`.
#ifndef VECTOR_WHERE
#define VECTOR_WHERE(a, relation, b, c, d) vector_select((a)RELATION_##relation(b), c, d)
#define RELATION_EQ ==
#define RELATION_LT <
#define RELATION_LE <=
#endif

// Adds a vector's groups of four lanes together.
typedef float vector_quad __attribute__((vector_size(4 * sizeof(float))));
KERNEL_INLINE vector_quad vector_fold(vector terms) {
    vector_quad sums = {terms[0], terms[1], terms[2], terms[3]};
    UNROLLED
        for (int lane = 4; lane < VECTOR_LANES; lane += 4)
            sums += (vector_quad){terms[lane], terms[lane + 1], terms[lane + 2], terms[lane + 3]};
    return sums;
}

KERNEL_INLINE float vector_sum(vector terms) {
    const vector_quad sums = vector_fold(terms);
    return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

KERNEL_INLINE vector_quad add_pairs(vector_quad a, vector_quad b) {
    return (vector_quad){a[0], a[2], b[0], b[2]} + (vector_quad){a[1], a[3], b[1], b[3]};
}

KERNEL_INLINE vector_quad vector_sum_four(const vector *terms) {
    return add_pairs(add_pairs(vector_fold(terms[0]), vector_fold(terms[1])),
                     add_pairs(vector_fold(terms[2]), vector_fold(terms[3])));
}

// NaN stays.
KERNEL_INLINE vector vector_clamp(vector x, float least, float most) {
    return VECTOR_MINIMUM(vector_splat(most), VECTOR_MAXIMUM(vector_splat(least), x));
}
