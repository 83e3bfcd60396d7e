// The microkernels of matmuls and convolutions, for any operands that come in words of 32 bits.
// Tile:  a few rows x a few panels of the product, over the whole depth that it is given.
// Holds: registers, all of its sums.
// Why:   each word of `a` is broadcast from where it lies, so only `b` is ever packed. A sum
//        takes its terms in the same order in every tile shape, so tiling changes no value.
#pragma once

#include "cpu/kernels/vector.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

typedef vector_bits tile_sums[MOST_ROWS][MOST_VECTORS];

// Adds the products of two vectors of words to their sums.
typedef vector_bits tile_step(vector_bits sums, vector_bits a, vector_bits b);

// Runs a statement for each `row` and vector `index` of a tile.
#define FOR_EACH_SUM                                                                               \
    UNROLLED                                                                                       \
        for (ptrdiff_t row = 0; row < rows; row++)                                                 \
            UNROLLED                                                                               \
                for (ptrdiff_t index = 0; index < vectors; index++)

// Where a tile's vector lies, given the stride between panels.
KERNEL_INLINE ptrdiff_t vector_offset(ptrdiff_t index, ptrdiff_t panel_stride) {
    return index / BLOCK_VECTORS * panel_stride + index % BLOCK_VECTORS * VECTOR_LANES;
}

KERNEL_INLINE void begin_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                              const float **a, tile_sums sums) {
    UNROLLED
        for (int row = 0; row < rows; row++) {
            a[row] = (const float *)product->a + product->rows[first + row];
            __asm__("" : "+r"(a[row])); // or the compiler adds the three parts of each address anew
        }
    FOR_EACH_SUM sums[row][index] = (vector_bits){0};
}

KERNEL_INLINE bool has_float_sums(brazen_type type) {
    return type == BRAZEN_FLOAT32 || type == BRAZEN_BFLOAT16;
}

KERNEL_INLINE vector_bits add_sums(bool are_floats, vector_bits sums, const void *more) {
    return are_floats ? (vector_bits)((vector)sums + vector_load(more))
                      : sums + (vector_bits)vector_load(more);
}

// Each sum goes all its way at once, which takes no registers beyond those of the sums.
KERNEL_INLINE void store_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                              bool are_floats, bool accumulates, bool finishes, tile_sums sums) {
    static const float no_bias[MOST_VECTORS * VECTOR_LANES];
    const ptrdiff_t row_stride = product->c_row_stride, panel_stride = product->c_panel_stride;
    const cpu_finish finish = product->finish;
    const char *bias = finish.bias ? finish.bias : no_bias;
    float *c = (float *)product->c + first * row_stride;
    UNROLLED
        for (int row = 0; row < rows; row++, c += row_stride) {
            __asm__("" : "+r"(c)); // or the compiler works out all addresses first
            UNROLLED
                for (int index = 0; index < vectors; index++) {
                    float *place = c + vector_offset(index, panel_stride);
                    vector_bits sum = sums[row][index];
                    if (accumulates) sum = add_sums(are_floats, sum, place);
                    if (finishes) sum = add_sums(are_floats, sum, bias + index * sizeof(vector));
                    if (finishes && are_floats)
                        sum = (vector_bits)vector_clamp((vector)sum, finish.least, finish.most);
                    vector_store(place, (vector)sum);
                }
        }
}

KERNEL_INLINE void advance_forecast(const cpu_product *product, int rows, int vectors) {
    if (product->forecast->next < product->forecast->count)
        cpu_forecast_advance(product->forecast, product->depth * rows * vectors / BLOCK_VECTORS);
}

// `type` is that of the operands.
KERNEL_INLINE void end_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                            brazen_type type, tile_sums sums) {
    const bool are_floats = has_float_sums(type);
    if (product->finish.is_wanted && product->accumulates)
        store_tile(product, first, rows, vectors, are_floats, true, true, sums);
    else if (product->finish.is_wanted)
        store_tile(product, first, rows, vectors, are_floats, false, true, sums);
    else if (product->accumulates)
        store_tile(product, first, rows, vectors, are_floats, true, false, sums);
    else
        store_tile(product, first, rows, vectors, are_floats, false, false, sums);
    advance_forecast(product, rows, vectors);
}

KERNEL_INLINE void multiply_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                                 brazen_type type, tile_step *step) {
    const float *a[MOST_ROWS];
    tile_sums sums;
    begin_tile(product, first, rows, vectors, a, sums);
    // Floats are carried round the loop as floats, or the compiler holds them in both types.
    vector floats[MOST_ROWS][MOST_VECTORS];
    FOR_EACH_SUM floats[row][index] = (vector){0};
    const float *b = product->b;
    const ptrdiff_t *depth = product->depths, *end = depth + product->depth;
    do {
        vector_bits factors[MOST_VECTORS];
        UNROLLED
            for (int index = 0; index < vectors; index++)
                factors[index] =
                    (vector_bits)vector_load(b + vector_offset(index, product->b_panel_stride));
        UNROLLED
            for (int row = 0; row < rows; row++) {
                const vector_bits word = type == BRAZEN_FLOAT32
                                             ? (vector_bits)vector_splat(a[row][*depth])
                                             : vector_repeat_word(a[row] + *depth);
                UNROLLED
                    for (int index = 0; index < vectors; index++) {
                        if (has_float_sums(type))
                            floats[row][index] =
                                (vector)step((vector_bits)floats[row][index], word, factors[index]);
                        else
                            sums[row][index] = step(sums[row][index], word, factors[index]);
                    }
            }
        b += product->b_depth_stride;
    } while (++depth < end);
    if (has_float_sums(type)) {
        FOR_EACH_SUM sums[row][index] = (vector_bits)floats[row][index];
    }
    end_tile(product, first, rows, vectors, type, sums);
}

// Defines a microkernel from a function such as `multiply_tile`, and its step.
#define MICROKERNEL(type, rows, panels, tile, step)                                                \
    KERNEL void multiply_##type##_##rows##x##panels(const cpu_product *product, int64_t first,     \
                                                    int64_t end) {                                 \
        for (; first < end; first += (rows))                                                       \
            tile(product, first, rows, (panels)*BLOCK_VECTORS, BRAZEN_##type, step);               \
    }
#define MICROKERNEL_ROW(type, rows, panels)                                                        \
    {BRAZEN_##type, rows, panels, multiply_##type##_##rows##x##panels},
