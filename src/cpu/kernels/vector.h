// Vectors of the level that is being compiled. The file that includes these templates defines:
//   LEVEL_TARGET      the attribute that enables its instructions
//   VECTOR_LANES      how many floats a register holds
//   VECTOR_FMA        a * b + c
//   VECTOR_MINIMUM    a < b ? a : b
//   VECTOR_MAXIMUM    a > b ? a : b
//   VECTOR_FROM_BYTES a vector_bits from as many bytes
//   MICROKERNELS(X)   X(rows, panels) for each float32 microkernel
// and, if it has instructions for float16, VECTOR_FROM_HALVES and VECTOR_TO_HALVES.
#pragma once

#include <string.h>

#include "cpu/level.h"

#define KERNEL static LEVEL_TARGET
#define KERNEL_INLINE static inline __attribute__((always_inline)) LEVEL_TARGET
#define UNROLLED _Pragma("GCC unroll 16")
#define PARTLY_UNROLLED _Pragma("GCC unroll 4")
#define ROLLED _Pragma("GCC unroll 1") // until the vectoriser has seen it

enum { BLOCK_VECTORS = CPU_BLOCK / VECTOR_LANES };

typedef float vector __attribute__((vector_size(VECTOR_LANES * sizeof(float))));
typedef int32_t vector_bits __attribute__((vector_size(sizeof(vector))));

KERNEL_INLINE vector vector_load(const void *source) {
    vector value;
    memcpy(&value, source, sizeof value);
    return value;
}

KERNEL_INLINE void vector_store(void *target, vector value) {
    memcpy(target, &value, sizeof value);
}

KERNEL_INLINE vector vector_splat(float value) { return value - (vector){0}; }

KERNEL_INLINE vector vector_fma(vector a, vector b, vector c) { return VECTOR_FMA(a, b, c); }

KERNEL_INLINE vector vector_select(vector_bits mask, vector a, vector b) {
    return (vector)((mask & (vector_bits)a) | (~mask & (vector_bits)b));
}

// NaN stays.
KERNEL_INLINE vector vector_clamp(vector x, float least, float most) {
    return VECTOR_MINIMUM(vector_splat(most), VECTOR_MAXIMUM(vector_splat(least), x));
}
