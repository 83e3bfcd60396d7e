// Convolutions with so few outputs that a panel would be mostly padding.
// Tile:  a few pixels, and all outputs.
// Holds: registers, a vector of partial sums for each.
// Why:   the lanes run along the input's channels instead, and are added up at the end.
#pragma once

#include "cpu/kernels/tile.h"

KERNEL_INLINE void thin_tile(const cpu_product *product, int64_t first, int rows) {
    const int vectors = CPU_THIN_OUTPUTS;
    const float *a[MOST_ROWS], *weights = product->b;
    tile_sums sums;
    vector parts[MOST_ROWS][CPU_THIN_OUTPUTS];
    begin_tile(product, first, rows, BLOCK_VECTORS, a, sums);
    FOR_EACH_SUM parts[row][index] = (vector){0};
    for (int64_t word = 0; word < product->depth / CPU_THIN_OUTPUTS; word++) {
        for (int lane = 0; lane < CPU_BLOCK; lane += VECTOR_LANES) {
            FOR_EACH_SUM
            parts[row][index] =
                vector_fma(vector_load(a[row] + product->depths[word] + lane),
                           vector_load(weights + index * CPU_BLOCK + lane), parts[row][index]);
        }
        weights += (ptrdiff_t)CPU_THIN_OUTPUTS * CPU_BLOCK;
    }
    UNROLLED
        for (int row = 0; row < rows; row++) {
            const vector_quad totals = vector_sum_four(parts[row]);
            sums[row][0] = (vector_bits)(vector){totals[0], totals[1], totals[2], totals[3]};
        }
    end_tile(product, first, rows, BLOCK_VECTORS, BRAZEN_FLOAT32, sums);
}

KERNEL void thin(const cpu_product *product) {
    enum { ROWS = VECTOR_LANES == CPU_BLOCK ? 4 : 2 };
    int64_t row = 0;
    for (; row + ROWS <= product->row_count; row += ROWS) thin_tile(product, row, ROWS);
    for (; row < product->row_count; row++) thin_tile(product, row, 1);
}
