#include "cpu/level.h"

#if defined(__x86_64__)
#include "cpu/kernels/avx512.h"

#define LEVEL_TARGET TARGET(AVX512_EXTENSIONS ",avx512bf16")

#include "cpu/kernels/tile.h"

KERNEL_INLINE vector_bits dot_pairs(vector_bits sums, vector_bits a, vector_bits b) {
    return (vector_bits)_mm512_dpbf16_ps((vector)sums, (__m512bh)a, (__m512bh)b);
}

#define PAIR_MICROKERNEL(rows, panels) MICROKERNEL(BFLOAT16, rows, panels, multiply_tile, dot_pairs)
#define PAIR_ROW(rows, panels) MICROKERNEL_ROW(BFLOAT16, rows, panels)
MICROKERNELS(PAIR_MICROKERNEL)

const cpu_microkernel cpu_bfloat16_avx512[] = {MICROKERNELS(PAIR_ROW){0}};
#endif
