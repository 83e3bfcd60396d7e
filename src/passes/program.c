#include "passes/program.h"

static bool add_stride(const program *program, program_term term, int64_t *strides) {
    const program_instruction *atom = &program->instructions[term.index];
    if (atom->opcode != PROGRAM_COORDINATE) return false;
    strides[atom->axis] = term.factor;
    return true;
}

const buffer *program_as_strided_load(const program *program, int64_t *offset, int64_t *strides) {
    const program_instruction *instructions = program->instructions;
    const program_instruction *load = &instructions[instructions[program->count - 1].operands[0]];
    if (load->opcode != PROGRAM_LOAD || load->operands[1] != PROGRAM_NONE) return NULL;
    *offset = 0;
    for (int axis = 0; axis < program->space.rank; axis++) strides[axis] = 0;
    const program_instruction *index = &instructions[load->operands[0]];
    if (index->opcode != PROGRAM_SUM)
        return add_stride(program, (program_term){load->operands[0], 1}, strides) ? load->buffer
                                                                                  : NULL;
    *offset = index->constant;
    for (int term = 0; term < index->term_count; term++)
        if (!add_stride(program, index->terms[term], strides)) return NULL;
    return load->buffer;
}
