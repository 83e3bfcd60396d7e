// The microkernels of weights in blocks.
// Tile:  a few rows x one panel, over the whole depth.
// Holds: registers, the sums of one span and the totals of all.
// Why:   a lane is a column, so a vector of codes serves all rows, and nothing is summed across
//        lanes. The zero point leaves the inner loop: it only meets the sum of a span's elements.
#pragma once

#include "cpu/kernels/tile.h"

enum {
    WORD_BITS = 32,
    LINE_OF_WORDS = CPU_BLOCK * sizeof(uint32_t),
    // A product of few rows waits for memory, and the processor's own guesses stop at each page.
    WORDS_AHEAD = 48 * LINE_OF_WORDS,
    NUMBERS_AHEAD = 12 * LINE_OF_WORDS,
};

typedef vector span_sums[CPU_SPAN_ROWS][BLOCK_VECTORS];

// Multiplies the codes at `words`, less their zeros, by one span of each row.
typedef void span_step(const cpu_block_product *product, const void *spans, const char *words,
                       const vector *zeros, int rows, int bits, span_sums sums);

KERNEL_INLINE void load_numbers(const cpu_block_numbers *numbers, int64_t block, vector *lanes) {
    typedef uint16_t loose __attribute__((aligned(1)));
    const char *data = numbers->data + block * numbers->block_bytes;
    __builtin_prefetch(data + NUMBERS_AHEAD);
    UNROLLED
        for (int index = 0; index < BLOCK_VECTORS; index++) {
            const loose *shorts = (const loose *)data + (ptrdiff_t)index * VECTOR_LANES;
            if (numbers->type == BRAZEN_FLOAT32)
                lanes[index] = vector_load(data + index * sizeof(vector));
#ifdef VECTOR_FROM_HALVES
            else if (numbers->type == BRAZEN_FLOAT16)
                lanes[index] = VECTOR_FROM_HALVES((const void *)shorts);
#endif
            else
                lanes[index] = (vector)((vector_words)VECTOR_FROM_SHORTS(shorts) << 16);
        }
}

KERNEL_INLINE void multiply_blocks(const cpu_block_product *product, int64_t first, int rows,
                                   int bits, size_t span_bytes, span_step *step) {
    const int vectors = BLOCK_VECTORS;
    const char *spans =
        (const char *)product->spans + cpu_span_position(first, product->span_count) * span_bytes;
    const char *words = product->words;
    span_sums totals, sums;
    FOR_EACH_SUM totals[row][index] = (vector){0};
    for (int64_t span = 0, block = 0; span < product->span_count; block++) {
        vector scales[BLOCK_VECTORS], zeros[BLOCK_VECTORS];
        load_numbers(&product->scales, block, scales);
        load_numbers(&product->zeros, block, zeros);
        for (const int64_t end = MIN(span + product->spans_per_block, product->span_count);
             span < end; span++) {
            step(product, spans, words, zeros, rows, bits, sums);
            FOR_EACH_SUM
            totals[row][index] = vector_fma(sums[row][index], scales[index], totals[row][index]);
            spans += CPU_SPAN_ROWS * span_bytes;
            words += (ptrdiff_t)product->span_words * LINE_OF_WORDS;
        }
    }
    FOR_EACH_SUM
    vector_store(product->c + (first + row) * product->c_row_stride + index * VECTOR_LANES,
                 totals[row][index]);
}

#define BLOCK_MICROKERNEL(step, span, bits, rows)                                                  \
    KERNEL void step##_##bits##_##rows(const cpu_block_product *product, int64_t first,            \
                                       int64_t end) {                                              \
        for (; first < end; first += (rows))                                                       \
            multiply_blocks(product, first, rows, bits, sizeof(span), step);                       \
    }
