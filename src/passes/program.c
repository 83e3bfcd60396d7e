#include "passes/program.h"

#include <math.h>
#include <string.h>

float program_float_literal(const program *program, int index) {
    float number = NAN;
    if (program->instructions[index].opcode == PROGRAM_LITERAL)
        memcpy(&number, &program->instructions[index].element, sizeof number);
    return number;
}

static bool add_stride(const program *program, program_term term, int64_t *strides) {
    const program_instruction *atom = &program->instructions[term.index];
    if (atom->opcode != PROGRAM_COORDINATE) return false;
    strides[atom->axis] = term.factor;
    return true;
}

bool program_find_strides(const program *program, const program_instruction *access,
                          int64_t *offset, int64_t *strides) {
    if (access->operands[1] != PROGRAM_NONE) return false;
    *offset = 0;
    for (int axis = 0; axis < program->space.rank; axis++) strides[axis] = 0;
    const program_instruction *index = &program->instructions[access->operands[0]];
    if (index->opcode != PROGRAM_SUM)
        return add_stride(program, (program_term){access->operands[0], 1}, strides);
    *offset = index->constant;
    for (int term = 0; term < index->term_count; term++)
        if (!add_stride(program, index->terms[term], strides)) return false;
    return true;
}

const buffer *program_as_strided_load(const program *program, int64_t *offset, int64_t *strides) {
    const program_instruction *load = program_result(program);
    return load->opcode == PROGRAM_LOAD && program_find_strides(program, load, offset, strides)
               ? load->buffer
               : NULL;
}
