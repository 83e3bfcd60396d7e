// Loops that move elements and count indices.
#pragma once

#include "cpu/kernels/vector.h"

// --- Moves. `size` is a constant wherever these are inlined. ---

KERNEL_INLINE void copy_block(char *target, const char *source, ptrdiff_t size) {
    const ptrdiff_t block = CPU_BLOCK * size, part = MIN(block, (ptrdiff_t)sizeof(vector));
    UNROLLED
        for (ptrdiff_t done = 0; done < block; done += part) {
            if (part == sizeof(vector))
                vector_store(target + done, vector_load(source + done));
            else
                memcpy(target + done, source + done, (size_t)part);
        }
}

KERNEL_INLINE void copy_run(char *target, const char *source, ptrdiff_t count, ptrdiff_t size) {
    const ptrdiff_t block = CPU_BLOCK * size, bytes = count * size;
    if (count < CPU_BLOCK) {
        memcpy(target, source, (size_t)bytes);
        return;
    }
    for (ptrdiff_t done = 0; done < bytes - block; done += block)
        copy_block(target + done, source + done, size);
    copy_block(target + bytes - block, source + bytes - block, size);
}

KERNEL_INLINE void fill_run(char *target, const char *source, ptrdiff_t count) {
    const vector filling = (vector)vector_repeat_word(source);
    for (ptrdiff_t done = 0; done < count - VECTOR_LANES; done += VECTOR_LANES)
        vector_store(target + done * sizeof(float), filling);
    vector_store(target + (count - VECTOR_LANES) * sizeof(float), filling);
}

enum { SQUARE = 4 };
typedef int32_t quad __attribute__((vector_size(SQUARE * sizeof(int32_t))));

KERNEL_INLINE void interleave(const quad in[SQUARE], quad out[SQUARE]) {
    UNROLLED
        for (ptrdiff_t index = 0; index < SQUARE / 2; index++) {
            const quad a = in[index], b = in[index + SQUARE / 2];
            out[2 * index] = __builtin_shufflevector(a, b, 0, 4, 1, 5);
            out[2 * index + 1] = __builtin_shufflevector(a, b, 2, 6, 3, 7);
        }
}

// Of 32-bit elements, with both extents at least SQUARE: the last squares overlap their neighbours.
// The rows are the source's, and the strides count bytes.
KERNEL void transpose(char *target, ptrdiff_t to, const char *source, ptrdiff_t from, int rows,
                      int columns) {
    const ptrdiff_t size = sizeof(int32_t);
    for (ptrdiff_t top = 0; top < rows; top += SQUARE) {
        for (ptrdiff_t left = 0; left < columns; left += SQUARE) {
            const ptrdiff_t row = MIN(top, rows - SQUARE), column = MIN(left, columns - SQUARE);
            quad square[SQUARE], halfway[SQUARE];
            UNROLLED
                for (int at = 0; at < SQUARE; at++)
                    memcpy(&square[at], source + (row + at) * from + column * size, sizeof(quad));
            interleave(square, halfway);
            interleave(halfway, square);
            UNROLLED
                for (int at = 0; at < SQUARE; at++)
                    memcpy(target + (column + at) * to + row * size, &square[at], sizeof(quad));
        }
    }
}

// Interleaves a block of each of `count` runs, which lie `from` bytes apart.
#define WEAVE(T)                                                                                   \
    KERNEL_INLINE void weave_##T(char *restrict target, const char *restrict source,               \
                                 ptrdiff_t from, int count) {                                      \
        typedef T loose __attribute__((aligned(1), may_alias));                                    \
        ROLLED for (int lane = 0; lane < CPU_BLOCK; lane++) {                                      \
            UNROLLED                                                                               \
                for (int run = 0; run < count; run++)                                              \
                    ((loose *)target)[lane * count + run] =                                        \
                        ((const loose *)(source + run * from))[lane];                              \
        }                                                                                          \
    }
WEAVE(uint8_t)
WEAVE(uint32_t)

// As words are packed. Returns false unless that is what the copy does.
KERNEL_INLINE bool weave(char *target, cpu_strides to, const char *source, cpu_strides from,
                         int rows, int columns, ptrdiff_t size) {
    if (to.column != 1 || to.row != columns || from.row != 1 ||
        !cpu_is_weave(rows, columns, (size_t)size))
        return false;
    for (ptrdiff_t row = 0; row < rows; row += CPU_BLOCK) {
        if (size == 1)
            weave_uint8_t(target + row * 4, source + row, from.column, 4);
        else
            weave_uint32_t(target + row * 2 * size, source + row * size, from.column * size, 2);
    }
    return true;
}

KERNEL_INLINE void copy_elements(char *target, cpu_strides to, const char *source, cpu_strides from,
                                 int rows, int columns, ptrdiff_t size) {
    if (weave(target, to, source, from, rows, columns, size)) return;
    const bool has_squares = size == sizeof(int32_t) && rows >= SQUARE && columns >= SQUARE;
    if (has_squares && to.column == 1 && from.row == 1 && from.column > 1) {
        transpose(target, to.row * size, source, from.column * size, columns, rows);
        return;
    }
    if (has_squares && from.column == 1 && to.row == 1 && to.column > 1) {
        transpose(target, to.column * size, source, from.row * size, rows, columns);
        return;
    }
    const bool runs = to.column == 1 && from.column == 1;
    if (runs && columns == CPU_BLOCK) { // the pixels of a plane
        PARTLY_UNROLLED
        for (ptrdiff_t row = 0; row < rows; row++)
            copy_block(target + row * to.row * size, source + row * from.row * size, size);
        return;
    }
    const bool fills =
        to.column == 1 && from.column == 0 && size == sizeof(float) && columns >= VECTOR_LANES;
    for (ptrdiff_t row = 0; row < rows; row++) {
        char *into = target + row * to.row * size;
        const char *out_of = source + row * from.row * size;
        if (runs) {
            copy_run(into, out_of, columns, size);
        } else if (fills) {
            fill_run(into, out_of, columns);
        } else {
            PARTLY_UNROLLED
            for (ptrdiff_t column = 0; column < columns; column++)
                memcpy(into + column * to.column * size, out_of + column * from.column * size,
                       (size_t)size);
        }
    }
}

// Whether a whole block starts at `first`, and passes the mask.
KERNEL_INLINE bool is_open_block(const uint8_t *mask, ptrdiff_t first, int count) {
    static const uint8_t open[CPU_BLOCK] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return first + CPU_BLOCK <= count && (!mask || memcmp(mask + first, open, CPU_BLOCK) == 0);
}

// As the channels of a plane are, wherever its pixel comes from.
KERNEL_INLINE bool are_consecutive(const int64_t *indices) {
    if (indices[CPU_BLOCK - 1] != indices[0] + CPU_BLOCK - 1) return false;
    int64_t differences = 0;
    ROLLED
    for (int64_t lane = 0; lane < CPU_BLOCK; lane++)
        differences |= indices[lane] ^ (indices[0] + lane);
    return differences == 0;
}

KERNEL_INLINE void gather_elements(char *lanes, const char *memory, const int64_t *indices,
                                   const uint8_t *mask, int count, ptrdiff_t size) {
    static const char zero[sizeof(uint64_t)];
    for (ptrdiff_t first = 0; first < count; first += CPU_BLOCK) {
        if (!is_open_block(mask, first, count)) {
            for (ptrdiff_t lane = first; lane < MIN(first + CPU_BLOCK, count); lane++)
                memcpy(lanes + lane * size,
                       !mask || mask[lane] ? memory + indices[lane] * size : zero, (size_t)size);
        } else if (are_consecutive(indices + first)) {
            memcpy(lanes + first * size, memory + indices[first] * size,
                   (size_t)(CPU_BLOCK * size));
        } else {
            UNROLLED
                for (ptrdiff_t lane = 0; lane < CPU_BLOCK; lane++)
                    memcpy(lanes + (first + lane) * size, memory + indices[first + lane] * size,
                           (size_t)size);
        }
    }
}

KERNEL_INLINE void scatter_elements(char *memory, const char *lanes, const int64_t *indices,
                                    const uint8_t *mask, int count, ptrdiff_t size) {
    for (ptrdiff_t first = 0; first < count; first += CPU_BLOCK) {
        if (is_open_block(mask, first, count) && are_consecutive(indices + first)) {
            memcpy(memory + indices[first] * size, lanes + first * size,
                   (size_t)(CPU_BLOCK * size));
            continue;
        }
        for (ptrdiff_t lane = first; lane < MIN(first + CPU_BLOCK, count); lane++)
            if (!mask || mask[lane])
                memcpy(memory + indices[lane] * size, lanes + lane * size, (size_t)size);
    }
}

#define MOVERS(size)                                                                               \
    KERNEL void copy_##size(void *target, cpu_strides to, const void *source, cpu_strides from,    \
                            int rows, int columns) {                                               \
        copy_elements(target, to, source, from, rows, columns, size);                              \
    }                                                                                              \
    KERNEL void gather_##size(void *lanes, const void *memory, const int64_t *indices,             \
                              const uint8_t *mask, int count) {                                    \
        gather_elements(lanes, memory, indices, mask, count, size);                                \
    }                                                                                              \
    KERNEL void scatter_##size(void *memory, const void *lanes, const int64_t *indices,            \
                               const uint8_t *mask, int count) {                                   \
        scatter_elements(memory, lanes, indices, mask, count, size);                               \
    }                                                                                              \
    static const cpu_movers movers_##size = {copy_##size, gather_##size, scatter_##size};

MOVERS(1)
MOVERS(2)
MOVERS(4)
MOVERS(8)

// --- Indices ---

KERNEL_INLINE void shift_run(int64_t *restrict target, const int64_t *restrict source,
                             int64_t amount, int count) {
    for (int lane = 0; lane < count; lane++) target[lane] = source[lane] + amount;
}

KERNEL void shift_indices(int64_t *target, const int64_t *source, int64_t amount, int count) {
    enum { RUN = CPU_BLOCK / 2 };
    int done = 0;
    for (; done + RUN <= count; done += RUN) shift_run(target + done, source + done, amount, RUN);
    shift_run(target + done, source + done, amount, count - done);
}

KERNEL_INLINE void add_index_block(int64_t *restrict sums, const int64_t *restrict terms,
                                   int64_t factor) {
    for (int lane = 0; lane < CPU_BLOCK; lane++) sums[lane] += factor * terms[lane];
}

KERNEL void add_indices(int64_t *sums, cpu_operand terms, int64_t factor, int blocks) {
    for (ptrdiff_t block = 0; block < blocks; block++)
        add_index_block(sums + block * CPU_BLOCK, (const int64_t *)terms.data + block * terms.step,
                        factor);
}

KERNEL void confine_indices(int64_t *restrict lanes, const int64_t *restrict indices, int64_t end,
                            int count) {
    for (int lane = 0; lane < (count & -CPU_BLOCK); lane++)
        lanes[lane] = (uint64_t)indices[lane] < (uint64_t)end ? indices[lane] : 0;
}

KERNEL void test_indices(uint8_t *restrict lanes, const int64_t *restrict indices, int64_t end,
                         int count) {
    for (int lane = 0; lane < (count & -CPU_BLOCK); lane++)
        lanes[lane] = (uint64_t)indices[lane] < (uint64_t)end;
}
