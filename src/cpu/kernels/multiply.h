// The microkernels of matmuls and convolutions.
// Tile:  a few rows x a few panels of the product, over the whole depth that it is given.
// Holds: registers, all of its sums.
// Why:   each element of `a` is broadcast from where it lies, so only `b` is ever packed. A sum
//        takes its terms in the same order in every tile shape, so tiling changes no value.
#pragma once

#include "cpu/kernels/vector.h"

enum { MOST_ROWS = 8, MOST_VECTORS = 4 };

// Where a tile's vector lies, given the stride between panels.
KERNEL_INLINE ptrdiff_t vector_offset(ptrdiff_t index, ptrdiff_t panel_stride) {
    return index / BLOCK_VECTORS * panel_stride + index % BLOCK_VECTORS * VECTOR_LANES;
}

typedef vector tile_sums[MOST_ROWS][MOST_VECTORS];

KERNEL_INLINE void begin_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                              const float **a, tile_sums sums) {
    UNROLLED
        for (int row = 0; row < rows; row++) {
            a[row] = (const float *)product->a + product->rows[first + row];
            __asm__("" : "+r"(a[row])); // or the compiler adds the three parts of each address anew
            UNROLLED
                for (int index = 0; index < vectors; index++) sums[row][index] = (vector){0};
        }
}

// Runs a statement for each `row` and vector `index` of a tile.
#define FOR_EACH_SUM                                                                               \
    UNROLLED                                                                                       \
        for (ptrdiff_t row = 0; row < rows; row++)                                                 \
            UNROLLED                                                                               \
                for (ptrdiff_t index = 0; index < vectors; index++)

KERNEL_INLINE void advance_forecast(const cpu_product *product, int rows, int vectors) {
    if (product->forecast->next < product->forecast->count)
        cpu_forecast_advance(product->forecast, product->depth * rows * vectors / BLOCK_VECTORS);
}

KERNEL_INLINE void end_tile(const cpu_product *product, int64_t first, int rows, int vectors,
                            tile_sums sums) {
    const ptrdiff_t row_stride = product->c_row_stride, panel_stride = product->c_panel_stride;
    const cpu_finish finish = product->finish;
    float *c = (float *)product->c + first * row_stride;
    if (product->accumulates) {
        FOR_EACH_SUM
        sums[row][index] += vector_load(c + row * row_stride + vector_offset(index, panel_stride));
    }
    if (finish.is_wanted && finish.bias) {
        FOR_EACH_SUM
        sums[row][index] += vector_load((const char *)finish.bias + index * sizeof(vector));
    }
    if (finish.is_wanted) {
        FOR_EACH_SUM
        sums[row][index] = vector_clamp(sums[row][index], finish.least, finish.most);
    }
    FOR_EACH_SUM
    vector_store(c + row * row_stride + vector_offset(index, panel_stride), sums[row][index]);
    advance_forecast(product, rows, vectors);
}

KERNEL_INLINE void multiply_tile(const cpu_product *product, int64_t first, int rows, int vectors) {
    const float *a[MOST_ROWS];
    tile_sums sums;
    begin_tile(product, first, rows, vectors, a, sums);
    const float *b = product->b;
    const ptrdiff_t *depth = product->depths, *end = depth + product->depth;
    do {
        vector factors[MOST_VECTORS];
        UNROLLED
            for (int index = 0; index < vectors; index++)
                factors[index] = vector_load(b + vector_offset(index, product->b_panel_stride));
        UNROLLED
            for (int row = 0; row < rows; row++) {
                const vector element = vector_splat(a[row][*depth]);
                UNROLLED
                    for (int index = 0; index < vectors; index++)
                        sums[row][index] = vector_fma(element, factors[index], sums[row][index]);
            }
        b += product->b_depth_stride;
    } while (++depth < end);
    end_tile(product, first, rows, vectors, sums);
}

typedef uint32_t vector_words __attribute__((vector_size(sizeof(vector))));

// The same tile for int32, whose sums wrap and have no finish.
KERNEL_INLINE void multiply_integer_tile(const cpu_product *product, int64_t first, int rows,
                                         int vectors) {
    const ptrdiff_t row_stride = product->c_row_stride, panel_stride = product->c_panel_stride;
    uint32_t *c = (uint32_t *)product->c + first * row_stride;
    const uint32_t *a = product->a, *b = product->b;
    vector_words sums[MOST_ROWS][MOST_VECTORS];
    FOR_EACH_SUM {
        const uint32_t *sum = c + row * row_stride + vector_offset(index, panel_stride);
        sums[row][index] = (vector_words)(product->accumulates ? vector_load(sum) : (vector){0});
    }
    for (int64_t k = 0; k < product->depth; k++, b += product->b_depth_stride) {
        FOR_EACH_SUM
        sums[row][index] +=
            a[product->rows[first + row] + product->depths[k]] *
            (vector_words)vector_load(b + vector_offset(index, product->b_panel_stride));
    }
    FOR_EACH_SUM
    vector_store(c + row * row_stride + vector_offset(index, panel_stride),
                 (vector)sums[row][index]);
    advance_forecast(product, rows, vectors);
}

#define MICROKERNEL(rows, panels)                                                                  \
    KERNEL void multiply_##rows##x##panels(const cpu_product *product, int64_t first,              \
                                           int64_t end) {                                          \
        for (; first < end; first += (rows))                                                       \
            multiply_tile(product, first, rows, (panels)*BLOCK_VECTORS);                           \
    }                                                                                              \
    KERNEL void multiply_integers_##rows##x##panels(const cpu_product *product, int64_t first,     \
                                                    int64_t end) {                                 \
        for (; first < end; first += (rows))                                                       \
            multiply_integer_tile(product, first, rows, (panels)*BLOCK_VECTORS);                   \
    }
MICROKERNELS(MICROKERNEL)

// The other types take one row at a time. Unsigned sums wrap as signed ones do.
#define OTHER_TYPES(X) X(FLOAT64, double) X(INT64, uint64_t)

#define PLAIN_MICROKERNEL(type, T)                                                                 \
    KERNEL void multiply_##type(const cpu_product *product, int64_t first, int64_t end) {          \
        typedef T loose __attribute__((aligned(1)));                                               \
        for (int64_t row = first; row < end; row++) {                                              \
            const T *a = (const T *)product->a + product->rows[row];                               \
            void *c = (T *)product->c + row * product->c_row_stride;                               \
            T sums[CPU_BLOCK] = {0};                                                               \
            if (product->accumulates) memcpy(sums, c, sizeof sums);                                \
            for (int64_t k = 0; k < product->depth; k++) {                                         \
                const loose *b = (const loose *)product->b + k * product->b_depth_stride;          \
                for (int lane = 0; lane < CPU_BLOCK; lane++)                                       \
                    sums[lane] += a[product->depths[k]] * b[lane];                                 \
            }                                                                                      \
            memcpy(c, sums, sizeof sums);                                                          \
        }                                                                                          \
    }
OTHER_TYPES(PLAIN_MICROKERNEL)

#define MICROKERNEL_ROW(rows, panels) {BRAZEN_FLOAT32, rows, panels, multiply_##rows##x##panels},
#define INTEGER_MICROKERNEL_ROW(rows, panels)                                                      \
    {BRAZEN_INT32, rows, panels, multiply_integers_##rows##x##panels},
#define PLAIN_MICROKERNEL_ROW(type, T) {BRAZEN_##type, 1, 1, multiply_##type},
static const cpu_microkernel microkernels[] = {
    MICROKERNELS(MICROKERNEL_ROW) MICROKERNELS(INTEGER_MICROKERNEL_ROW)
        OTHER_TYPES(PLAIN_MICROKERNEL_ROW){0},
};

KERNEL_INLINE void depthwise_tile(const cpu_product *product, int64_t first, int rows) {
    const float *a[MOST_ROWS];
    tile_sums sums;
    begin_tile(product, first, rows, BLOCK_VECTORS, a, sums);
    for (int64_t tap = 0; tap < product->depth; tap++) {
        UNROLLED
            for (ptrdiff_t index = 0; index < BLOCK_VECTORS; index++) {
                const ptrdiff_t lane = index * VECTOR_LANES, offset = product->depths[tap] + lane;
                const vector weights =
                    vector_load((const float *)product->b + tap * CPU_BLOCK + lane);
                UNROLLED
                    for (int row = 0; row < rows; row++)
                        sums[row][index] =
                            vector_fma(vector_load(a[row] + offset), weights, sums[row][index]);
            }
    }
    end_tile(product, first, rows, BLOCK_VECTORS, sums);
}

KERNEL void depthwise(const cpu_product *product) {
    enum { ROWS = MOST_ROWS / BLOCK_VECTORS };
    int64_t row = 0;
    for (; row + ROWS <= product->row_count; row += ROWS) depthwise_tile(product, row, ROWS);
    for (; row < product->row_count; row++) depthwise_tile(product, row, 1);
}
