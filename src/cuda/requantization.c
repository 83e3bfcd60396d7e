#include "cuda/requantization.h"

#include <math.h>

enum { LARGEST_ZERO = 1 << 16 };

// The operands of an instruction that applies `function` to give a float32; else null.
static const int *applied(const program *program, int index, graph_function function) {
    const program_instruction *instruction = &program->instructions[index];
    const bool matches = instruction->opcode == PROGRAM_APPLY &&
                         instruction->function == function && instruction->type == BRAZEN_FLOAT32;
    return matches ? instruction->operands : NULL;
}

static bool is_zero_point(const program *program, int index) {
    const int *cast = applied(program, index, GRAPH_CAST);
    if (cast) return number_is_8_bit_integer(program->instructions[cast[0]].type);
    const float number = program_float_literal(program, index);
    return number == rintf(number) && fabsf(number) < LARGEST_ZERO;
}

bool requantization_find(const program *program, int index, requantization *found) {
    const program_instruction *cast = &program->instructions[index];
    const bool to_float = number_is_8_bit_float(cast->type);
    if (cast->opcode != PROGRAM_APPLY || cast->function != GRAPH_CAST ||
        !(to_float || number_is_8_bit_integer(cast->type)))
        return false;
    const int *top = applied(program, cast->operands[0], GRAPH_MINIMUM);
    const int *bottom = top ? applied(program, top[0], GRAPH_MAXIMUM) : NULL;
    if (!bottom || program_float_literal(program, top[1]) != number_highest(cast->type) ||
        program_float_literal(program, bottom[1]) != number_lowest(cast->type))
        return false;
    *found = (requantization){bottom[0], PROGRAM_NONE};
    if (to_float) return true;
    const int *shift = applied(program, found->steps, GRAPH_ADD);
    if (shift && is_zero_point(program, shift[1])) *found = (requantization){shift[0], shift[1]};
    const int *round = applied(program, found->steps, GRAPH_ROUND);
    if (round) found->steps = round[0];
    return round != NULL;
}

bool requantization_has_scales(const program *program) {
    bool has_scales = false;
    for (int index = 0; index < program->count; index++) {
        const program_instruction *instruction = &program->instructions[index];
        if (applied(program, index, GRAPH_POWER)) return false; // which needs its literal
        requantization found;
        has_scales |= instruction->opcode == PROGRAM_PRODUCT && instruction->type == BRAZEN_INT32;
        has_scales |= requantization_find(program, index, &found) &&
                      applied(program, found.steps, GRAPH_DIVIDE);
    }
    return has_scales;
}
