// Depthwise convolutions.
// Tile:  a few pixels of one plane.
// Holds: registers, their sums.
// Why:   where pixels and taps both lie side by side, one load serves a whole run of taps.
#pragma once

#include "cpu/kernels/tile.h"

enum { DEPTHWISE_ROWS = MOST_ROWS / BLOCK_VECTORS };

// Adds a run of taps to each sum. If that is more than one tap, the pixels are adjacent too.
KERNEL_INLINE void add_taps(const cpu_product *product, const float *const *a, int64_t tap,
                            int rows, int run, vector sums[][BLOCK_VECTORS]) {
    const int vectors = BLOCK_VECTORS;
    const float *weights = (const float *)product->b + tap * CPU_BLOCK,
                *first = a[0] + product->depths[tap];
    UNROLLED
        for (ptrdiff_t place = 0; place < rows + run - 1; place++) {
            const float *pixel =
                run > 1 ? first + place * CPU_BLOCK : a[place] + product->depths[tap];
            vector inputs[BLOCK_VECTORS];
            UNROLLED
                for (ptrdiff_t index = 0; index < vectors; index++) {
                    inputs[index] = vector_load(pixel + index * VECTOR_LANES);
                    VECTOR_HOLD(inputs[index]);
                }
            FOR_EACH_SUM {
                if (place < row || place >= row + run) continue;
                const float *weight = weights + (place - row) * CPU_BLOCK + index * VECTOR_LANES;
                sums[row][index] = vector_fma(inputs[index], vector_load(weight), sums[row][index]);
            }
        }
}

KERNEL_INLINE void depthwise_tile(const cpu_product *product, int64_t first, int rows, int run) {
    const int vectors = BLOCK_VECTORS;
    const float *a[MOST_ROWS];
    tile_sums sums;
    vector floats[MOST_ROWS][BLOCK_VECTORS];
    begin_tile(product, first, run > 1 ? 1 : rows, vectors, a, sums);
    FOR_EACH_SUM floats[row][index] = (vector){0};
    for (int64_t tap = 0; tap < product->depth; tap += run)
        add_taps(product, a, tap, rows, run, floats);
    FOR_EACH_SUM sums[row][index] = (vector_bits)floats[row][index];
    if (product->finish.is_wanted)
        store_tile(product, first, rows, vectors, true, false, true, sums);
    else
        store_tile(product, first, rows, vectors, true, false, false, sums);
    advance_forecast(product, rows, vectors);
}

// The offsets rise by at least a block each.
KERNEL_INLINE bool are_adjacent(const ptrdiff_t *offsets, int count) {
    return offsets[count - 1] - offsets[0] == (ptrdiff_t)(count - 1) * CPU_BLOCK;
}

KERNEL_INLINE bool has_runs(const cpu_product *product, int run) {
    if (product->depth % run) return false;
    for (int64_t tap = 0; tap < product->depth; tap += run)
        if (!are_adjacent(product->depths + tap, run)) return false;
    return true;
}

// The last tile overlaps the one before it.
KERNEL void depthwise(const cpu_product *shared) {
    const cpu_product own = *shared, *product = &own; // which no store can change
    if (own.c_row_stride != CPU_BLOCK) __builtin_unreachable();
    if (product->row_count < DEPTHWISE_ROWS) {
        for (int64_t row = 0; row < product->row_count; row++) depthwise_tile(product, row, 1, 1);
        return;
    }
    const int run = has_runs(product, 5) ? 5 : has_runs(product, 3) ? 3 : 1;
    for (int64_t done = 0; done < product->row_count; done += DEPTHWISE_ROWS) {
        const int64_t row = MIN(done, product->row_count - DEPTHWISE_ROWS);
        if (run == 1 || !are_adjacent(product->rows + row, DEPTHWISE_ROWS))
            depthwise_tile(product, row, DEPTHWISE_ROWS, 1);
        else if (run == 3)
            depthwise_tile(product, row, DEPTHWISE_ROWS, 3);
        else
            depthwise_tile(product, row, DEPTHWISE_ROWS, 5);
    }
}
