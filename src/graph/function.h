// The scalar functions that a map can apply. Each is defined once, by an expression that is valid
// as C with <tgmath.h> and as CUDA, in the operands `a` and `b` and their compute type `T`.
// Integers wrap, and a division by zero gives 0.
#pragma once

// clang-format off
// X(NAME, operand count, expression)
#define GRAPH_FLOAT_FUNCTIONS(X)                                                                   \
    X(FLOOR, 1, floor(a))                                                                          \
    X(CEIL, 1, ceil(a))                                                                            \
    X(ROUND, 1, rint(a))                                                                           \
    X(SQRT, 1, sqrt(a))                                                                            \
    X(EXP, 1, exp(a))                                                                              \
    X(EXPM1, 1, expm1(a))                                                                          \
    X(LOG, 1, log(a))                                                                              \
    X(LOG1P, 1, log1p(a))                                                                          \
    X(SIGMOID, 1, 1 / (1 + exp(-a)))                                                               \
    X(ERF, 1, erf(a))                                                                              \
    X(SIN, 1, sin(a))                                                                              \
    X(COS, 1, cos(a))                                                                              \
    X(TAN, 1, tan(a))                                                                              \
    X(ASIN, 1, asin(a))                                                                            \
    X(ACOS, 1, acos(a))                                                                            \
    X(ATAN, 1, atan(a))                                                                            \
    X(SINH, 1, sinh(a))                                                                            \
    X(COSH, 1, cosh(a))                                                                            \
    X(TANH, 1, tanh(a))                                                                            \
    X(ASINH, 1, asinh(a))                                                                          \
    X(ACOSH, 1, acosh(a))                                                                          \
    X(ATANH, 1, atanh(a))                                                                          \
    X(POWER, 2, pow(a, b))

// For integers and booleans. X(NAME, operand count, expression)
#define GRAPH_INTEGER_FUNCTIONS(X)                                                                 \
    X(AND, 2, a & b)                                                                               \
    X(OR, 2, a | b)                                                                                \
    X(XOR, 2, a ^ b)                                                                               \
    X(SHIFT_LEFT, 2, (uint64_t)b < 64 ? (T)((uint64_t)a << b) : 0)                                 \
    X(SHIFT_RIGHT, 2, (uint64_t)b < 8 * sizeof(T) ? a >> b : 0)

// X(NAME, operand count, expression for floats, expression for integers)
#define GRAPH_ARITHMETIC_FUNCTIONS(X)                                                              \
    X(NEGATE, 1, -a, 0 - a)                                                                        \
    X(ABS, 1, fabs(a), a > 0 ? a : 0 - a)                                                          \
    X(ADD, 2, a + b, a + b)                                                                        \
    X(SUBTRACT, 2, a - b, a - b)                                                                   \
    X(MULTIPLY, 2, a * b, a * b)                                                                   \
    X(DIVIDE, 2, a / b, b == 0 ? 0 : b < 1 && b == (T)-1 ? 0 - a : a / b)                          \
    X(REMAINDER, 2, fmod(a, b), b == 0 || (b < 1 && b == (T)-1) ? 0 : a % b)                       \
    X(MINIMUM, 2, a < b || a != a ? a : b, a < b ? a : b)                                          \
    X(MAXIMUM, 2, a > b || a != a ? a : b, a > b ? a : b)

// These give booleans. X(NAME, operand count, expression)
#define GRAPH_COMPARISONS(X)                                                                       \
    X(EQUAL, 2, a == b)                                                                            \
    X(LESS, 2, a < b)                                                                              \
    X(LESS_EQUAL, 2, a <= b)

typedef enum graph_function {
    GRAPH_CAST,    // to the result's type, as `number_convert` does it, rounding included
    GRAPH_BITCAST, // the same bits, as a type of the same size
    GRAPH_SELECT,  // a ? b : c
    GRAPH_REQUIRE, // b; where the boolean a is false, the run fails with the value's complaint
#define GRAPH_FUNCTION_NAME(name, ...) GRAPH_##name,
    GRAPH_FLOAT_FUNCTIONS(GRAPH_FUNCTION_NAME)
    GRAPH_INTEGER_FUNCTIONS(GRAPH_FUNCTION_NAME)
    GRAPH_ARITHMETIC_FUNCTIONS(GRAPH_FUNCTION_NAME)
    GRAPH_COMPARISONS(GRAPH_FUNCTION_NAME)
#undef GRAPH_FUNCTION_NAME
    GRAPH_FUNCTION_COUNT
} graph_function;
// clang-format on

typedef struct graph_function_row {
    const char *name; // in capitals
    int operand_count;
    bool takes_floats, takes_integers;
} graph_function_row;

extern const graph_function_row graph_functions[GRAPH_FUNCTION_COUNT];
