// Loops that move elements, convert them, and count indices.
#pragma once

#include "cpu/kernels/vector.h"

// --- Moves. `size` is a constant wherever these are inlined. ---

KERNEL_INLINE void copy_run(char *target, const char *source, ptrdiff_t count, ptrdiff_t size) {
    const ptrdiff_t block = CPU_BLOCK * size, bytes = count * size;
    if (count < CPU_BLOCK) {
        memcpy(target, source, (size_t)bytes);
        return;
    }
    for (ptrdiff_t done = 0; done < bytes - block; done += block)
        for (ptrdiff_t part = 0; part < block; part += MIN(block, (ptrdiff_t)sizeof(vector)))
            memcpy(target + done + part, source + done + part, MIN((size_t)block, sizeof(vector)));
    memcpy(target + bytes - block, source + bytes - block, (size_t)block);
}

KERNEL_INLINE void fill_run(char *target, const char *source, ptrdiff_t count) {
    int32_t element;
    memcpy(&element, source, sizeof element);
    const vector filling = (vector)((vector_bits){0} + element);
    for (ptrdiff_t done = 0; done < count - VECTOR_LANES; done += VECTOR_LANES)
        vector_store(target + done * sizeof element, filling);
    vector_store(target + (count - VECTOR_LANES) * sizeof element, filling);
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

KERNEL_INLINE void copy_elements(char *target, cpu_strides to, const char *source, cpu_strides from,
                                 int rows, int columns, ptrdiff_t size) {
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

KERNEL_INLINE void gather_elements(char *lanes, const char *memory, const int64_t *indices,
                                   const uint8_t *mask, int count, ptrdiff_t size) {
    static const char zero[sizeof(uint64_t)];
    if (mask) {
        for (ptrdiff_t lane = 0; lane < count; lane++)
            memcpy(lanes + lane * size, mask[lane] ? memory + indices[lane] * size : zero,
                   (size_t)size);
        return;
    }
    PARTLY_UNROLLED
    for (ptrdiff_t lane = 0; lane < count; lane++)
        memcpy(lanes + lane * size, memory + indices[lane] * size, (size_t)size);
}

KERNEL_INLINE void scatter_elements(char *memory, const char *lanes, const int64_t *indices,
                                    const uint8_t *mask, int count, ptrdiff_t size) {
    for (ptrdiff_t lane = 0; lane < count; lane++)
        if (!mask || mask[lane])
            memcpy(memory + indices[lane] * size, lanes + lane * size, (size_t)size);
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

// --- The conversions that are common enough to have loops of their own ---

KERNEL_INLINE float float_from_brain(uint16_t code) {
    return (union {
               uint32_t bits;
               float value;
           }){(uint32_t)code << 16}
        .value;
}

KERNEL_INLINE uint16_t brain_from_float(float value) {
    const uint32_t bits = (union {
                              float value;
                              uint32_t bits;
                          }){value}
                              .bits;
    return (uint16_t)(value != value ? bits >> 16 | 0x40
                                     : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

KERNEL_INLINE int64_t integer_from_float(float value) {
    const int64_t inside = (int64_t)(value > -0x1p63F && value < 0x1p63F ? value : 0);
    return value >= 0x1p63F ? INT64_MAX : value <= -0x1p63F ? INT64_MIN : inside;
}

// X(to, its C type, from, its C type, expression)
#define CONVERSIONS(X)                                                                             \
    X(FLOAT32, float, BFLOAT16, uint16_t, float_from_brain(a))                                     \
    X(BFLOAT16, uint16_t, FLOAT32, float, brain_from_float(a))                                     \
    X(FLOAT32, float, FLOAT64, double, a)                                                          \
    X(FLOAT64, double, FLOAT32, float, a)                                                          \
    X(FLOAT32, float, INT64, int64_t, a)                                                           \
    X(FLOAT32, float, INT32, int32_t, a)                                                           \
    X(FLOAT32, float, INT8, int8_t, a)                                                             \
    X(FLOAT32, float, UINT8, uint8_t, a)                                                           \
    X(INT64, int64_t, FLOAT32, float, integer_from_float(a))                                       \
    X(INT32, int32_t, FLOAT32, float, integer_from_float(a))                                       \
    X(INT8, int8_t, FLOAT32, float, integer_from_float(a))                                         \
    X(INT64, int64_t, INT32, int32_t, a)                                                           \
    X(INT64, int64_t, UINT8, uint8_t, a)                                                           \
    X(INT32, int32_t, INT64, int64_t, a)                                                           \
    X(INT32, int32_t, INT8, int8_t, a)                                                             \
    X(INT32, int32_t, UINT8, uint8_t, a)                                                           \
    X(UINT8, uint8_t, FLOAT32, float, integer_from_float(a))

#define CONVERSION(to, To, from, From, expression)                                                 \
    KERNEL_INLINE void convert_run_##from##_##to(char *restrict target,                            \
                                                 const char *restrict source, int count) {         \
        typedef To loose_target __attribute__((aligned(1), may_alias));                            \
        typedef From loose_source __attribute__((aligned(1), may_alias));                          \
        for (int lane = 0; lane < count; lane++) {                                                 \
            const From a = ((const loose_source *)source)[lane];                                   \
            ((loose_target *)target)[lane] = (To)(expression);                                     \
        }                                                                                          \
    }                                                                                              \
    KERNEL void convert_##from##_##to(void *target, const void *source, int count) {               \
        const int whole = count & -(4 * CPU_BLOCK); /* a vector of bytes */                        \
        convert_run_##from##_##to(target, source, whole);                                          \
        convert_run_##from##_##to((char *)target + whole * sizeof(To),                             \
                                  (const char *)source + whole * sizeof(From), count - whole);     \
    }
CONVERSIONS(CONVERSION)

#ifdef VECTOR_FROM_HALVES
KERNEL void convert_from_halves(void *target, const void *source, int count) {
    char *floats = target;
    const char *halves = source;
    for (; count >= VECTOR_LANES; count -= VECTOR_LANES) {
        vector_store(floats, VECTOR_FROM_HALVES((const void *)halves));
        floats += sizeof(vector);
        halves += sizeof(vector) / 2;
    }
    if (count) number_convert(BRAZEN_FLOAT32, floats, BRAZEN_FLOAT16, halves, (size_t)count);
}

KERNEL void convert_to_halves(void *target, const void *source, int count) {
    char *halves = target;
    const char *floats = source;
    for (; count >= VECTOR_LANES; count -= VECTOR_LANES) {
        VECTOR_TO_HALVES((void *)halves, vector_load(floats));
        floats += sizeof(vector);
        halves += sizeof(vector) / 2;
    }
    if (count) number_convert(BRAZEN_FLOAT16, halves, BRAZEN_FLOAT32, floats, (size_t)count);
}
#endif

#define CONVERTER_ROW(to, To, from, ...) {BRAZEN_##to, BRAZEN_##from, convert_##from##_##to},
static const cpu_converter converters[] = {
#ifdef VECTOR_FROM_HALVES
    {BRAZEN_FLOAT32, BRAZEN_FLOAT16, convert_from_halves},
    {BRAZEN_FLOAT16, BRAZEN_FLOAT32, convert_to_halves},
#endif
    CONVERSIONS(CONVERTER_ROW){0},
};
