// The products of bytes. A level defines BYTE_MICROKERNELS(X), as MICROKERNELS is, and then its
// `cpu_byte_kernels` as `{BYTE_KERNELS}`.
#pragma once

#include "cpu/kernels/rounded.h"
#include "cpu/kernels/tile.h"

KERNEL_INLINE vector_bits dot_with_signed(vector_bits sums, vector_bits a, vector_bits b) {
#ifdef VECTOR_DOT_SIGNED
    return (vector_bits)VECTOR_DOT_SIGNED(sums, a, b);
#else
    return dot_mixed(sums, a, b);
#endif
}

KERNEL_INLINE vector_bits dot_with_unsigned(vector_bits sums, vector_bits a, vector_bits b) {
#ifdef VECTOR_DOT_SIGNED
    return (vector_bits)VECTOR_DOT_UNSIGNED(sums, a, b);
#else
    return dot_mixed(sums, b, a);
#endif
}

#define BYTE_MICROKERNEL(rows, panels)                                                             \
    MICROKERNEL(INT8, rows, panels, multiply_tile, dot_with_signed)                                \
    MICROKERNEL(UINT8, rows, panels, multiply_tile, dot_with_unsigned)
BYTE_MICROKERNELS(BYTE_MICROKERNEL)

#define SIGNED_ROW(rows, panels) MICROKERNEL_ROW(INT8, rows, panels)
#define UNSIGNED_ROW(rows, panels) MICROKERNEL_ROW(UINT8, rows, panels)
static const cpu_microkernel byte_microkernels[] = {
    BYTE_MICROKERNELS(SIGNED_ROW) BYTE_MICROKERNELS(UNSIGNED_ROW){0},
};

#define BYTE_KERNELS MIXES_SIGNS, byte_microkernels, rounded_block_microkernels
