// Quantized values. They are plain arithmetic on their codes, which any backend can run, and carry
// a note of it, by which a backend that has kernels for the codes finds those.
#pragma once

#include "graph/builder.h"

enum { GRAPH_CODE_LEVELS = 16 };

// A value is (codes - offset - zeros) * scales, or levels[codes] * scales.
typedef struct graph_codes {
    graph_value *codes; // integers or narrow floats, in the value's shape
    // Each is a scalar, or has the value's rank. Its extents are the value's or 1, but on `axis`
    // one of its elements serves `block` of the value's. `zeros` may be null.
    graph_value *scales, *zeros;
    int axis;
    int64_t block; // 0 counts as 1
    int bits;      // that a code uses; 0 means all of its type's
    int offset;
    const float *levels; // GRAPH_CODE_LEVELS of them, for ever; or null
    bool rounds_input;   // what it is multiplied by may be rounded to 8 bits, in blocks
} graph_codes;

// The value, in float32.
graph_value *graph_dequantize(graph_builder *builder, graph_codes codes);

// The codes of a value that is a dequantized one, or casts, views and concats of such; else null.
// It leaves them in `value->codes`, as a matmul does with its second operand.
const graph_codes *graph_find_codes(graph_builder *builder, graph_value *value);

// Whether a concat of values with these codes has codes too, along any axis but that of the blocks.
// Null matches only null.
bool graph_codes_match(const graph_codes *a, const graph_codes *b);

// --- Weights of a matmul that are integers of up to 8 bits, with scales along the depth ---

typedef struct graph_block_format {
    int bits;
    int64_t block;       // the whole depth, if there is one scale for each column
    bool has_zeros;      // else the zero is 2^(bits - 1)
    const float *levels; // which the codes stand for, in place of their distance from the zero
    brazen_type scale_type;
    bool rounds_input;
} graph_block_format;

// Whether [batch, k, n] are such weights.
bool graph_is_block_matrix(const graph_value *weights, graph_block_format *format);

typedef struct graph_block_matrix {
    graph_value *codes;          // uint8 [batch, n, k], below 2^bits
    graph_value *scales, *zeros; // [batch, n, blocks]; the zeros are float32, or null
} graph_block_matrix;

// Given the matmul's second operand. These are recipes, to be packed.
graph_block_matrix graph_find_block_matrix(graph_builder *builder, const graph_value *weights);
