// Tiles for ARM's matrix instructions, which multiply two rows of two words by two such columns.
// The operands lie as they do for any other microkernel, and are paired up in registers.
#pragma once

#include "cpu/kernels/tile.h"

// For each pair of rows, and each pair of columns: the first row's two sums, and then the second's.
typedef vector_bits square_sums[MOST_ROWS / 2][2 * MOST_VECTORS];

// Takes the two words at `depths`, or one and a zero. An odd row is paired with itself.
KERNEL_INLINE void add_squares(const cpu_product *product, const float *const *a,
                               const ptrdiff_t *depths, const float *b, bool has_two, int rows,
                               int vectors, tile_step *step, square_sums squares) {
    vector_bits pairs[MOST_ROWS / 2];
    UNROLLED
        for (int row = 0; row < rows; row += 2) {
            const float *upper = a[row], *lower = a[MIN(row + 1, rows - 1)];
            pairs[row / 2] = (vector_bits){
                vector_repeat_word(upper + depths[0])[0],
                has_two ? vector_repeat_word(upper + depths[1])[0] : 0,
                vector_repeat_word(lower + depths[0])[0],
                has_two ? vector_repeat_word(lower + depths[1])[0] : 0,
            };
        }
    UNROLLED
        for (int index = 0; index < vectors; index++) {
            const float *words = b + vector_offset(index, product->b_panel_stride);
            const vector first = vector_load(words);
            const vector second =
                has_two ? vector_load(words + product->b_depth_stride) : (vector){0};
            const vector_bits left =
                (vector_bits)__builtin_shufflevector(first, second, 0, 4, 1, 5);
            const vector_bits right =
                (vector_bits)__builtin_shufflevector(first, second, 2, 6, 3, 7);
            UNROLLED
                for (int pair = 0; 2 * pair < rows; pair++) {
                    vector_bits *sums = &squares[pair][2 * index];
                    sums[0] = step(sums[0], pairs[pair], left);
                    sums[1] = step(sums[1], pairs[pair], right);
                }
        }
}

KERNEL_INLINE void multiply_squares(const cpu_product *product, int64_t first, int rows,
                                    int vectors, brazen_type type, tile_step *step) {
    const float *a[MOST_ROWS], *b = product->b;
    tile_sums sums;
    square_sums squares = {{{0}}};
    begin_tile(product, first, rows, vectors, a, sums);
    const ptrdiff_t *depths = product->depths, *end = depths + product->depth;
    for (; depths + 1 < end; depths += 2, b += 2 * product->b_depth_stride)
        add_squares(product, a, depths, b, true, rows, vectors, step, squares);
    if (depths < end) add_squares(product, a, depths, b, false, rows, vectors, step, squares);
    FOR_EACH_SUM {
        const vector_bits left = squares[row / 2][2 * index],
                          right = squares[row / 2][2 * index + 1];
        sums[row][index] = row % 2 ? __builtin_shufflevector(left, right, 2, 3, 6, 7)
                                   : __builtin_shufflevector(left, right, 0, 1, 4, 5);
    }
    end_tile(product, first, rows, vectors, type, sums);
}
