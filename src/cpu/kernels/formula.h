// The loop of cpu/formula.h.
// Tile:  a few blocks of a row.
// Holds: registers, their running value.
// Why:   a loop for each function would spend most of its time on storing and loading its result.
#pragma once

#include "cpu/kernels/transcendental.h"

enum { HELD_VECTORS = 8, HELD_BLOCKS = HELD_VECTORS / BLOCK_VECTORS };

KERNEL_INLINE char *held_vector(cpu_stripes operand, ptrdiff_t row, ptrdiff_t block,
                                ptrdiff_t index, size_t size) {
    return operand.data + row * operand.row_step + block * operand.pace +
           index / BLOCK_VECTORS * operand.step + index % BLOCK_VECTORS * VECTOR_LANES * size;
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
#define HELD_OPERAND(number)                                                                       \
    held_vector(operands[operation->operands[number]], row, block, index, sizeof(float))

// An optimizing compiler drops the loads that an expression does not use.
#define SHORT_CASE(type, function, expression)                                                     \
    case CPU_##type##_##function:                                                                  \
        FOR_EACH_HELD {                                                                            \
            __attribute__((unused)) const vector a = held[index],                                  \
                                                 b = vector_load(HELD_OPERAND(0)),                 \
                                                 c = vector_load(HELD_OPERAND(1)),                 \
                                                 d = vector_load(HELD_OPERAND(2));                 \
            held[index] = (expression);                                                            \
        }                                                                                          \
        break;

// The values wait in memory meanwhile, or the compiler would keep them there throughout.
#define LONG_CASE(type, function, expression)                                                      \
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
    FOR_EACH_HELD held[index] = vector_load(HELD_OPERAND(0));
    for (operation++;; operation++) {
        switch (operation->opcode) {
        case CPU_END: return;
        case CPU_FETCH: FOR_EACH_HELD held[index] = vector_load(HELD_OPERAND(0)); break;
        case CPU_MASK:
            FOR_EACH_HELD {
                const uint8_t *mask =
                    (uint8_t *)held_vector(operands[operation->operands[0]], row, block, index, 1);
                held[index] = vector_select((vector_bits)VECTOR_FROM_BYTES(mask) != 0, held[index],
                                            vector_load(HELD_OPERAND(1)));
            }
            break;
        case CPU_KEEP: {
            const cpu_stripes target = operands[operation->operands[0]]; // which no store changes
            FOR_EACH_HELD vector_store(held_vector(target, row, block, index, sizeof(float)),
                                       held[index]);
            break;
        }
        case CPU_NARROW: {
            const cpu_stripes target = operands[operation->operands[0]];
            FOR_EACH_HELD store_bytes(held_vector(target, row, block, index, 1), held[index]);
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
