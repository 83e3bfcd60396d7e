#include "cpu/level.h"

#if defined(__aarch64__)
#include "cpu/kernels/portable.h"

#define LEVEL_TARGET TARGET("arch=armv8.2-a+bf16")

#include "cpu/kernels/squares.h"

KERNEL_INLINE vector_bits multiply_pairs(vector_bits sums, vector_bits a, vector_bits b) {
    return (vector_bits)vbfmmlaq_f32((vector)sums, vreinterpretq_bf16_s32(a),
                                     vreinterpretq_bf16_s32(b));
}

#define PAIR_MICROKERNEL(rows, panels)                                                             \
    MICROKERNEL(BFLOAT16, rows, panels, multiply_squares, multiply_pairs)
#define PAIR_ROW(rows, panels) MICROKERNEL_ROW(BFLOAT16, rows, panels)
MICROKERNELS(PAIR_MICROKERNEL)

const cpu_microkernel cpu_bfloat16_neon[] = {MICROKERNELS(PAIR_ROW){0}};
#endif
