// The products that need no extension: of floats and of wide integers.
#pragma once

#include "cpu/kernels/tile.h"

KERNEL_INLINE vector_bits add_float_product(vector_bits sums, vector_bits a, vector_bits b) {
    return (vector_bits)vector_fma((vector)a, (vector)b, (vector)sums);
}

KERNEL_INLINE vector_bits add_integer_product(vector_bits sums, vector_bits a, vector_bits b) {
    return sums + a * b;
}

#define FLOAT_MICROKERNEL(rows, panels)                                                            \
    MICROKERNEL(FLOAT32, rows, panels, multiply_tile, add_float_product)
#define INTEGER_MICROKERNEL(rows, panels)                                                          \
    MICROKERNEL(INT32, rows, panels, multiply_tile, add_integer_product)
MICROKERNELS(FLOAT_MICROKERNEL)
MICROKERNELS(INTEGER_MICROKERNEL)

// The other types take one row at a time. Unsigned sums wrap as signed ones do.
#define OTHER_TYPES(X) X(FLOAT64, double) X(INT64, uint64_t)

#define PLAIN_MICROKERNEL(type, T)                                                                 \
    KERNEL void multiply_##type(const cpu_product *product, int64_t first, int64_t end) {          \
        typedef T loose __attribute__((aligned(1)));                                               \
        for (int64_t row = first; row < end; row++) {                                              \
            const T *a = (const T *)product->a + product->rows[row];                               \
            void *c = (T *)product->c + row * product->c_row_stride;                               \
            T sums[CPU_BLOCK] = {0};                                                               \
            if (product->accumulates) memcpy(sums, c, sizeof sums);                                \
            for (int64_t k = 0; k < product->depth; k++) {                                         \
                const loose *b = (const loose *)product->b + k * product->b_depth_stride;          \
                for (int lane = 0; lane < CPU_BLOCK; lane++)                                       \
                    sums[lane] += a[product->depths[k]] * b[lane];                                 \
            }                                                                                      \
            memcpy(c, sums, sizeof sums);                                                          \
        }                                                                                          \
    }
OTHER_TYPES(PLAIN_MICROKERNEL)

#define FLOAT_ROW(rows, panels) MICROKERNEL_ROW(FLOAT32, rows, panels)
#define INTEGER_ROW(rows, panels) MICROKERNEL_ROW(INT32, rows, panels)
#define PLAIN_MICROKERNEL_ROW(type, T) {BRAZEN_##type, 1, 1, multiply_##type},
static const cpu_microkernel microkernels[] = {
    MICROKERNELS(FLOAT_ROW) MICROKERNELS(INTEGER_ROW) OTHER_TYPES(PLAIN_MICROKERNEL_ROW){0},
};
