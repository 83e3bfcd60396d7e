#include "cpu/level.h"

#if defined(__aarch64__)
#include "cpu/kernels/portable.h"

#define LEVEL_TARGET TARGET("arch=armv8.2-a+dotprod+i8mm")

#include "cpu/kernels/squares.h"

KERNEL_INLINE vector_bits multiply_signed(vector_bits sums, vector_bits a, vector_bits b) {
    return vmmlaq_s32(sums, (int8x16_t)a, (int8x16_t)b);
}

KERNEL_INLINE vector_bits multiply_unsigned(vector_bits sums, vector_bits a, vector_bits b) {
    return (vector_bits)vmmlaq_u32((uint32x4_t)sums, (uint8x16_t)a, (uint8x16_t)b);
}

#define SQUARE_MICROKERNELS(rows, panels)                                                          \
    MICROKERNEL(INT8, rows, panels, multiply_squares, multiply_signed)                             \
    MICROKERNEL(UINT8, rows, panels, multiply_squares, multiply_unsigned)
#define SIGNED_ROW(rows, panels) MICROKERNEL_ROW(INT8, rows, panels)
#define UNSIGNED_ROW(rows, panels) MICROKERNEL_ROW(UINT8, rows, panels)
MICROKERNELS(SQUARE_MICROKERNELS)

static const cpu_microkernel microkernels[] = {MICROKERNELS(SIGNED_ROW)
                                                   MICROKERNELS(UNSIGNED_ROW){0}};

#define VECTOR_DOT_SIGNED NEON_SDOT
#include "cpu/kernels/rounded.h"

const cpu_byte_kernels cpu_bytes_neon_i8mm = {false, microkernels, rounded_block_microkernels};
#endif
