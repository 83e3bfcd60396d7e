// Weights in blocks, times spans that are rounded to bytes.
#pragma once

#include "cpu/kernels/block_tile.h"
#include "cpu/kernels/dots.h"

// Without a dot product of bytes, the products of small codes are summed in 16 bits, which those of
// one span cannot overflow.
#if defined(VECTOR_DOT_BYTE_PAIRS) && !defined(VECTOR_DOT_MIXED)
#define SUMS_SHORTS(bits) ((bits) < 8)
#else
#define SUMS_SHORTS(bits) false
#endif

KERNEL_INLINE vector_bits dot_codes(vector_bits sums, vector_bits codes, vector_bits a, int bits) {
#ifdef VECTOR_DOT_BYTE_PAIRS
    if (SUMS_SHORTS(bits))
        return (vector_bits)((vector_shorts)sums + (vector_shorts)VECTOR_DOT_BYTE_PAIRS(codes, a));
#endif
#ifdef VECTOR_DOT_SIGNED
    return (vector_bits)VECTOR_DOT_SIGNED(sums, bits < 8 ? codes : codes ^ (int32_t)0x80808080, a);
#else
    (void)bits;
    return dot_mixed(sums, codes, a);
#endif
}

KERNEL_INLINE void multiply_rounded(const cpu_block_product *product, const void *first_span,
                                    const char *words, const vector *zeros, int rows, int bits,
                                    span_sums sums) {
    const cpu_rounded_span *spans = first_span;
    const int vectors = BLOCK_VECTORS, fields = 8 / bits;
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101;
    tile_sums dots;
    FOR_EACH_SUM dots[row][index] = (vector_bits){0};
    ptrdiff_t word = 0;
    do {
        const char *line = words + word * LINE_OF_WORDS;
        __builtin_prefetch(line + WORDS_AHEAD);
        UNROLLED
            for (int field = 0; field < fields; field++) {
                FOR_EACH_SUM {
                    const vector_words codes =
                        (vector_words)vector_load(line + index * sizeof(vector));
                    const int8_t *a = spans[row].codes + (word * fields + field) * sizeof(uint32_t);
                    dots[row][index] =
                        dot_codes(dots[row][index], (vector_bits)(codes >> field * bits & mask),
                                  vector_repeat_word(a), bits);
                }
            }
    } while (++word < product->span_words);

    const float shift = bits == 8 && !MIXES_SIGNS ? 128 : 0; // that made the codes signed
    FOR_EACH_SUM {
        vector_bits dot = dots[row][index];
        if (SUMS_SHORTS(bits))
            dot = VECTOR_DOT_SHORTS((vector_bits){0}, (vector_shorts)dot, (vector_shorts){0} + 1);
        sums[row][index] = vector_fma(shift - zeros[index], vector_splat(spans[row].sum),
                                      __builtin_convertvector(dot, vector) * spans[row].scale);
    }
}

#define ROUNDED_MICROKERNELS(rows)                                                                 \
    BLOCK_MICROKERNEL(multiply_rounded, cpu_rounded_span, 2, rows)                                 \
    BLOCK_MICROKERNEL(multiply_rounded, cpu_rounded_span, 4, rows)                                 \
    BLOCK_MICROKERNEL(multiply_rounded, cpu_rounded_span, 8, rows)
BLOCK_MICROKERNELS(ROUNDED_MICROKERNELS)

#define ROUNDED_ROWS(rows)                                                                         \
    {2, false, rows, multiply_rounded_2_##rows}, {4, false, rows, multiply_rounded_4_##rows},      \
        {8, false, rows, multiply_rounded_8_##rows},
static const cpu_block_microkernel rounded_block_microkernels[] = {
    BLOCK_MICROKERNELS(ROUNDED_ROWS){0},
};
