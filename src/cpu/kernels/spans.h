// The spans of rows that weights in blocks multiply, and their products as floats.
#pragma once

#include "cpu/kernels/block_tile.h"

enum { HALF_SPAN = CPU_SPAN / 2, LEAST_CHAINS = 4 };

// --- Making spans ---

KERNEL void copy_spans(void *spans, const float *row, int64_t count, int length, int bits) {
    (void)bits;
    for (cpu_float_span *span = spans; count-- > 0; span += CPU_SPAN_ROWS, row += length) {
        vector sums = {0};
        for (int lane = 0; lane < length; lane += VECTOR_LANES) {
            vector_store(span->elements + lane, vector_load(row + lane));
            sums += vector_load(row + lane);
        }
        span->sum = vector_sum(sums);
    }
}

// Magnitudes are compared as integers, so that NaN is the largest.
KERNEL_INLINE float largest_magnitude(const float *elements, int length) {
    typedef int32_t bits __attribute__((may_alias));
    int32_t largest = 0;
    ROLLED
    for (int lane = 0; lane < length; lane++)
        largest = MAX(largest, ((const bits *)elements)[lane] & INT32_MAX);
    return ((vector)vector_repeat_word(&largest))[0];
}

KERNEL_INLINE void order_as_fields(int8_t *codes, int bits) {
    typedef int8_t bytes __attribute__((vector_size(HALF_SPAN), aligned(1), may_alias));
    bytes *half = (bytes *)codes;
    if (bits == 4)
        *half = __builtin_shufflevector(*half, *half, 0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11,
                                        13, 15);
    if (bits == 2)
        *half = __builtin_shufflevector(*half, *half, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7,
                                        11, 15);
}

KERNEL_INLINE void round_span(cpu_rounded_span *restrict span, const float *restrict elements,
                              int length, int bits) {
    const float largest = largest_magnitude(elements, length);
    const float factor = largest > 0x1p-120F ? INT8_MAX / largest : 0;
    int32_t sum = 0;
    ROLLED
    for (int lane = 0; lane < length; lane++) {
        const union {
            float value;
            int32_t bits;
        } shifted = {elements[lane] * factor + VECTOR_ROUNDER}, zero = {VECTOR_ROUNDER};
        span->codes[lane] = (int8_t)shifted.bits;
        sum += shifted.bits - zero.bits;
    }
    for (int lane = 0; lane < length; lane += HALF_SPAN) order_as_fields(span->codes + lane, bits);
    span->scale = largest / INT8_MAX;
    span->sum = span->scale * (float)sum;
}

KERNEL void round_spans(void *spans, const float *row, int64_t count, int length, int bits) {
    for (cpu_rounded_span *span = spans; count-- > 0; span += CPU_SPAN_ROWS, row += length) {
        if (length == CPU_SPAN)
            round_span(span, row, CPU_SPAN, bits);
        else
            round_span(span, row, HALF_SPAN, bits);
    }
}

// --- Multiplying spans of floats ---

// The floats that the last `bits` of each lane stand for. `levels` may be null.
KERNEL_INLINE vector decode(vector_words codes, int bits, const float *levels) {
    static const float naturals[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (levels) return (vector)VECTOR_LOOK_UP(levels, codes);
    if (bits == 4 && VECTOR_LANES == ARRAY_COUNT(naturals)) // which takes one instruction
        return (vector)VECTOR_LOOK_UP(naturals, codes);
    return __builtin_convertvector((vector_bits)(codes & ((1U << bits) - 1)), vector);
}

// A small tile splits each sum into chains, so that no step waits for the one before.
KERNEL_INLINE void multiply_span(const cpu_block_product *product, const cpu_float_span *spans,
                                 const char *words, const vector *zeros, int rows, int bits,
                                 const float *levels, span_sums sums) {
    const int vectors = BLOCK_VECTORS, fields = WORD_BITS / bits;
    const int chains = MAX(LEAST_CHAINS / (rows * vectors), 1);
    span_sums parts[LEAST_CHAINS];
    UNROLLED
        for (int chain = 0; chain < chains; chain++) {
            FOR_EACH_SUM parts[chain][row][index] = (vector){0};
        }
    ptrdiff_t word = 0;
    do {
        const char *line = words + word * LINE_OF_WORDS;
        __builtin_prefetch(line + WORDS_AHEAD);
        UNROLLED
            for (int field = 0; field < fields; field++) {
                FOR_EACH_SUM {
                    const vector_words codes =
                        (vector_words)vector_load(line + index * sizeof(vector));
                    vector *part = &parts[field % chains][row][index];
                    *part =
                        vector_fma(decode(codes >> field * bits, bits, levels),
                                   vector_splat(spans[row].elements[word * fields + field]), *part);
                }
            }
    } while (++word < product->span_words);
    FOR_EACH_SUM {
        sums[row][index] =
            vector_fma(-zeros[index], vector_splat(spans[row].sum), parts[0][row][index]);
        UNROLLED
            for (int chain = 1; chain < chains; chain++)
                sums[row][index] += parts[chain][row][index];
    }
}

KERNEL_INLINE void multiply_codes(const cpu_block_product *product, const void *spans,
                                  const char *words, const vector *zeros, int rows, int bits,
                                  span_sums sums) {
    multiply_span(product, spans, words, zeros, rows, bits, NULL, sums);
}

KERNEL_INLINE void multiply_levels(const cpu_block_product *product, const void *spans,
                                   const char *words, const vector *zeros, int rows, int bits,
                                   span_sums sums) {
    if (!product->levels) __builtin_unreachable();
    multiply_span(product, spans, words, zeros, rows, bits, product->levels, sums);
}

#define FLOAT_BLOCK_MICROKERNELS(rows)                                                             \
    BLOCK_MICROKERNEL(multiply_codes, cpu_float_span, 2, rows)                                     \
    BLOCK_MICROKERNEL(multiply_codes, cpu_float_span, 4, rows)                                     \
    BLOCK_MICROKERNEL(multiply_codes, cpu_float_span, 8, rows)                                     \
    BLOCK_MICROKERNEL(multiply_levels, cpu_float_span, 4, rows)
BLOCK_MICROKERNELS(FLOAT_BLOCK_MICROKERNELS)

#define FLOAT_BLOCK_ROWS(rows)                                                                     \
    {2, false, rows, multiply_codes_2_##rows}, {4, false, rows, multiply_codes_4_##rows},          \
        {8, false, rows, multiply_codes_8_##rows}, {4, true, rows, multiply_levels_4_##rows},
static const cpu_block_microkernel float_block_microkernels[] = {
    BLOCK_MICROKERNELS(FLOAT_BLOCK_ROWS){0},
};
