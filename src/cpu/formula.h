// A formula is a run of arithmetic on 32-bit lanes that one loop does. The loop takes a few blocks
// through all of its operations, so that what they hand to each other stays in registers.
#pragma once

#include "base/common.h"

// Each gives the running value `a` a new one, from that and the operands `b`, `c` and `d`, and
// rounds as it would alone. A comparison chooses, and the cast is to float32.
// X(type of `a`, function, operand count, expression of vectors)
#define CPU_SHORT_FUNCTIONS(X)                                                                     \
    X(FLOAT32, NEGATE, 0, -a)                                                                      \
    X(FLOAT32, ABS, 0, vector_magnitude(a))                                                        \
    X(FLOAT32, ROUND, 0, VECTOR_ROUND(a))                                                          \
    X(FLOAT32, ADD, 1, a + b)                                                                      \
    X(FLOAT32, SUBTRACT, 1, a - b)                                                                 \
    X(FLOAT32, MULTIPLY, 1, (a) * (b))                                                             \
    X(FLOAT32, DIVIDE, 1, a / b)                                                                   \
    X(FLOAT32, MINIMUM, 1, VECTOR_WHERE(a, EQ, a, VECTOR_MINIMUM(a, b), a))                        \
    X(FLOAT32, MAXIMUM, 1, VECTOR_WHERE(a, EQ, a, VECTOR_MAXIMUM(a, b), a))                        \
    X(FLOAT32, EQUAL, 3, VECTOR_WHERE(a, EQ, b, c, d))                                             \
    X(FLOAT32, LESS, 3, VECTOR_WHERE(a, LT, b, c, d))                                              \
    X(FLOAT32, LESS_EQUAL, 3, VECTOR_WHERE(a, LE, b, c, d))                                        \
    X(INT32, ADD, 1, (vector)((vector_words)a + (vector_words)b))                                  \
    X(INT32, SUBTRACT, 1, (vector)((vector_words)a - (vector_words)b))                             \
    X(INT32, MULTIPLY, 1, (vector)((vector_words)a * (vector_words)b))                             \
    X(INT32, CAST, 0, __builtin_convertvector((vector_bits)a, vector))

// Likewise, of `a` alone. These need many registers of their own.
#define CPU_LONG_FUNCTIONS(X)                                                                      \
    X(FLOAT32, EXP, 0, vector_exp(a))                                                              \
    X(FLOAT32, SIGMOID, 0, vector_sigmoid(a))                                                      \
    X(FLOAT32, TANH, 0, vector_tanh(a))                                                            \
    X(FLOAT32, ERF, 0, vector_erf(a))

#define CPU_FUNCTIONS(X) CPU_SHORT_FUNCTIONS(X) CPU_LONG_FUNCTIONS(X)

typedef enum cpu_opcode {
    CPU_END,
    CPU_FETCH,  // a = b
    CPU_KEEP,   // b = a
    CPU_MASK,   // a = b ? a : c, where `b` has lanes of 8 bits
    CPU_NARROW, // b = a, cast to an integer of 8 bits; it ends a formula in place of CPU_KEEP
#define CPU_OPCODE(type, function, ...) CPU_##type##_##function,
    CPU_FUNCTIONS(CPU_OPCODE)
#undef CPU_OPCODE
} cpu_opcode;

typedef struct cpu_operation {
    uint8_t opcode;
    uint8_t operands[3]; // their numbers
} cpu_operation;

enum {
    CPU_FORMULA_FUNCTIONS = 24,                       // at most
    CPU_FORMULA_OPERANDS = 5 * CPU_FORMULA_FUNCTIONS, // likewise
    CPU_FORMULA_BLOCKS = 8,                           // that the loop holds at once, likewise
};

// The blocks of an operand, as a matrix. Steps count bytes, and the lanes may be unaligned.
typedef struct cpu_stripes {
    char *data;
    ptrdiff_t row_step, step;
    // `step` again, or 0 for a value that the formula keeps for itself, only of the blocks at hand.
    ptrdiff_t pace;
} cpu_stripes;

typedef void cpu_evaluator(const cpu_operation *formula, const cpu_stripes *operands, int rows,
                           int blocks);
