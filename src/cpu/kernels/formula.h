// The loop of cpu/formula.h.
// Tile:  a few blocks of a row.
// Holds: registers, their running value.
// Why:   a loop for each function would spend most of its time on storing and loading its result.
#pragma once

#include "cpu/kernels/transcendental.h"

enum { HELD_VECTORS = 8, HELD_BLOCKS = HELD_VECTORS / BLOCK_VECTORS };

// The blocks at hand, of one operand.
typedef struct place {
    char *start;
    ptrdiff_t step;
} place;

KERNEL_INLINE place place_of(const cpu_stripes *operand, ptrdiff_t row, ptrdiff_t block) {
    return (place){operand->data + (row * operand->row_step + block * operand->pace),
                   operand->step};
}

KERNEL_INLINE char *vector_at(place place, ptrdiff_t index, ptrdiff_t lane_size) {
    return place.start +
           (index / BLOCK_VECTORS * place.step + index % BLOCK_VECTORS * VECTOR_LANES * lane_size);
}

KERNEL_INLINE vector load_at(place place, ptrdiff_t index) {
    return vector_load(vector_at(place, index, sizeof(float)));
}

// As `byte_from_float`.
KERNEL_INLINE void store_bytes(char *target, vector x) {
    const vector beyond =
        VECTOR_WHERE(vector_splat(0x1p63F), LE, x, vector_splat(-1), vector_splat(0));
    const vector inside = VECTOR_WHERE(vector_magnitude(x), LT, vector_splat(0x1p31F), x, beyond);
    VECTOR_TO_BYTES(target, __builtin_convertvector(inside, vector_bits));
}

#define FOR_EACH_HELD                                                                              \
    UNROLLED                                                                                       \
        for (int index = 0; index < blocks * BLOCK_VECTORS; index++)
#define PLACE_OF(number) place_of(&operands[operation->operands[number]], row, block)

#define SHORT_CASE(type, function, count, expression)                                              \
    case CPU_##type##_##function: {                                                                \
        const place second = (count) > 1 ? PLACE_OF(1) : first,                                    \
                    third = (count) > 1 ? PLACE_OF(2) : first;                                     \
        FOR_EACH_HELD {                                                                            \
            __attribute__((unused)) const vector a = held[index],                                  \
                                                 b = (count) > 0 ? load_at(first, index) : a,      \
                                                 c = (count) > 1 ? load_at(second, index) : a,     \
                                                 d = (count) > 1 ? load_at(third, index) : a;      \
            held[index] = (expression);                                                            \
        }                                                                                          \
        break;                                                                                     \
    }

// The values wait in memory meanwhile, or the compiler would keep them there throughout.
#define LONG_CASE(type, function, count, expression)                                               \
    case CPU_##type##_##function:                                                                  \
        FOR_EACH_HELD waiting[index] = held[index];                                                \
        ROLLED                                                                                     \
        for (int index = 0; index < blocks * BLOCK_VECTORS; index++) {                             \
            const vector a = waiting[index];                                                       \
            waiting[index] = (expression);                                                         \
        }                                                                                          \
        FOR_EACH_HELD held[index] = waiting[index];                                                \
        break;

KERNEL_INLINE void evaluate_blocks(const cpu_operation *operation, const cpu_stripes *operands,
                                   ptrdiff_t row, ptrdiff_t block, int blocks) {
    vector held[HELD_VECTORS], waiting[HELD_VECTORS];
    FOR_EACH_HELD held[index] = (vector){0};
    for (; operation->opcode != CPU_END; operation++) {
        const place first = PLACE_OF(0);
        switch (operation->opcode) {
        case CPU_FETCH: FOR_EACH_HELD held[index] = load_at(first, index); break;
        case CPU_KEEP:
            FOR_EACH_HELD vector_store(vector_at(first, index, sizeof(float)), held[index]);
            break;
        case CPU_NARROW: FOR_EACH_HELD store_bytes(vector_at(first, index, 1), held[index]); break;
        case CPU_MASK: {
            const place second = PLACE_OF(1);
            FOR_EACH_HELD {
                const vector_bits mask =
                    (vector_bits)VECTOR_FROM_BYTES((const uint8_t *)vector_at(first, index, 1));
                held[index] = vector_select(mask != 0, held[index], load_at(second, index));
            }
            break;
        }
            CPU_SHORT_FUNCTIONS(SHORT_CASE)
            CPU_LONG_FUNCTIONS(LONG_CASE)
        default: __builtin_unreachable();
        }
    }
}

KERNEL void evaluate(const cpu_operation *formula, const cpu_stripes *operands, int rows,
                     int blocks) {
    enum { HALF = HELD_BLOCKS / 2 };
    for (int row = 0; row < rows; row++) {
        int block = 0;
        for (; block + HELD_BLOCKS <= blocks; block += HELD_BLOCKS)
            evaluate_blocks(formula, operands, row, block, HELD_BLOCKS);
        for (; HALF > 1 && block + HALF <= blocks; block += HALF)
            evaluate_blocks(formula, operands, row, block, HALF);
        for (; block < blocks; block++) evaluate_blocks(formula, operands, row, block, 1);
    }
}
