// Products with weights of 2, 4 or 8 bits that have a scale for each block of the depth. The codes
// are decoded in registers, so the weights take no more memory, and no more traffic, than in the
// model's file.
#pragma once

#include "base/common.h"

enum {
    CPU_SPAN = 32,     // the most elements of a row that are summed before they are scaled
    CPU_SPAN_ROWS = 8, // rows whose spans are interleaved; no microkernel is taller
};

// The first operand is cut into spans of CPU_SPAN or half as many, none of which crosses a block.
// They lie as [row / CPU_SPAN_ROWS, span, row % CPU_SPAN_ROWS].
typedef struct cpu_float_span {
    float elements[CPU_SPAN], sum;
} cpu_float_span;

// The elements are codes * scale. The codes lie as those of the weights do once they are unpacked:
// of each word of weights, those in the lowest bits of its four bytes come first.
typedef struct cpu_rounded_span {
    int8_t codes[CPU_SPAN];
    float scale, sum; // of the elements
} cpu_rounded_span;

// Makes `count` spans of a row, each of `length` elements, for weights of `bits`.
typedef void cpu_span_maker(void *spans, const float *row, int64_t count, int length, int bits);

// A number for each block and each column of a panel, in float32, float16 or bfloat16.
typedef struct cpu_block_numbers {
    const char *data;
    brazen_type type;
    ptrdiff_t block_bytes; // 0 if all blocks have the same
} cpu_block_numbers;

// c = spans * ((codes - zeros) * scales), for one panel of the weights.
typedef struct cpu_block_product {
    const void *spans;
    const char *words; // [word of a column, CPU_BLOCK], with the first code in the lowest bits
    cpu_block_numbers scales, zeros;
    const float *levels; // that stand for the codes, in a microkernel that has levels
    int64_t span_count, spans_per_block;
    int span_words; // of a column
    float *c;
    ptrdiff_t c_row_stride;
} cpu_block_product;

// As a `cpu_microkernel`. A table of them has the tallest first among those of one kind.
typedef struct cpu_block_microkernel {
    int bits;
    bool has_levels;
    int rows;
    void (*run)(const cpu_block_product *product, int64_t first, int64_t end);
} cpu_block_microkernel;

static inline size_t cpu_span_position(int64_t row, int64_t span_count) {
    return (size_t)(row / CPU_SPAN_ROWS * span_count * CPU_SPAN_ROWS + row % CPU_SPAN_ROWS);
}
