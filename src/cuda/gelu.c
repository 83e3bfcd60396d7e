#include "cuda/gelu.h"

#include <math.h>

enum { MOST_DEPTH = 5 };

// scale * x * (erf + shift), where x and erf are instructions, and either may be absent.
typedef struct monomial {
    double scale, shift;
    int x, erf;
} monomial;

static bool is_number(monomial a) { return a.x == PROGRAM_NONE && a.erf == PROGRAM_NONE; }

static monomial monomial_of(const program *program, int index, int depth) {
    const program_instruction *step = &program->instructions[index];
    const monomial opaque = {1, 0, index, PROGRAM_NONE};
    if (step->opcode == PROGRAM_LITERAL)
        return (monomial){program_float_literal(program, index), 0, PROGRAM_NONE, PROGRAM_NONE};
    if (step->opcode != PROGRAM_APPLY || depth == MOST_DEPTH) return opaque;
    if (step->function == GRAPH_ERF) return (monomial){1, 0, PROGRAM_NONE, index};
    if (step->function != GRAPH_MULTIPLY && step->function != GRAPH_DIVIDE &&
        step->function != GRAPH_ADD)
        return opaque;
    const monomial a = monomial_of(program, step->operands[0], depth + 1),
                   b = monomial_of(program, step->operands[1], depth + 1);
    if (step->function == GRAPH_DIVIDE)
        return is_number(b) ? (monomial){a.scale / b.scale, a.shift, a.x, a.erf} : opaque;
    if (step->function == GRAPH_MULTIPLY)
        return MIN(a.x, b.x) == PROGRAM_NONE && MIN(a.erf, b.erf) == PROGRAM_NONE
                   ? (monomial){a.scale * b.scale, a.shift + b.shift, MAX(a.x, b.x),
                                MAX(a.erf, b.erf)}
                   : opaque;
    const monomial gate = is_number(a) ? b : a, number = is_number(a) ? a : b;
    if (!is_number(number) || gate.x != PROGRAM_NONE || gate.erf == PROGRAM_NONE) return opaque;
    return (monomial){gate.scale, gate.shift + number.scale / gate.scale, PROGRAM_NONE, gate.erf};
}

int gelu_find(const program *program, int index) {
    const monomial whole = monomial_of(program, index, 0);
    if (whole.erf == PROGRAM_NONE || whole.scale != 0.5 || whole.shift != 1) return PROGRAM_NONE;
    const program_instruction *erf = &program->instructions[whole.erf];
    const monomial inner = monomial_of(program, erf->operands[0], 0);
    // A 16-bit model has the root only to its own precision.
    const double tolerance = number_is_16_bit_float(erf->type) ? 2e-4 : 1e-7;
    const bool matches = inner.x == whole.x && inner.erf == PROGRAM_NONE &&
                         fabs(inner.scale - sqrt(0.5)) < tolerance;
    return matches ? whole.x : PROGRAM_NONE;
}
