#include "cuda/lanes.h"

static lane_pattern pattern_of_sum(const program_instruction *sum, int lanes,
                                   const lane_pattern *patterns) {
    int varying = 0;
    bool is_consecutive = sum->constant % lanes == 0;
    for (const program_term *term = sum->terms; term < sum->terms + sum->term_count; term++) {
        const lane_pattern pattern = patterns[term->index];
        varying += pattern != LANES_UNIFORM;
        is_consecutive &= pattern == LANES_UNIFORM
                              ? term->factor % lanes == 0
                              : pattern == LANES_CONSECUTIVE && term->factor == 1;
    }
    return varying == 0                     ? LANES_UNIFORM
           : varying == 1 && is_consecutive ? LANES_CONSECUTIVE
                                            : LANES_VARYING;
}

static lane_pattern pattern_of(const program_instruction *instruction, int axis, int lanes,
                               const lane_pattern *patterns) {
    if (lanes == 1 || !(instruction->depends >> axis & 1)) return LANES_UNIFORM;
    switch (instruction->opcode) {
    case PROGRAM_COORDINATE: return LANES_CONSECUTIVE;
    case PROGRAM_SUM: return pattern_of_sum(instruction, lanes, patterns);
    case PROGRAM_PRODUCT: return LANES_VARYING;
    case PROGRAM_QUOTIENT:
    case PROGRAM_WITHIN:
    case PROGRAM_MODULUS:
        // No multiple of the constant falls between the lanes.
        if (patterns[instruction->operands[0]] == LANES_CONSECUTIVE &&
            instruction->constant % lanes == 0)
            return instruction->opcode == PROGRAM_MODULUS ? LANES_CONSECUTIVE : LANES_UNIFORM;
        break;
    default: break;
    }
    for (int operand = 0; operand < 3; operand++)
        if (instruction->operands[operand] != PROGRAM_NONE &&
            patterns[instruction->operands[operand]] != LANES_UNIFORM)
            return LANES_VARYING;
    return LANES_UNIFORM;
}

void lanes_analyse(const program *program, int axis, int lanes, lane_pattern *patterns) {
    for (int index = 0; index < program->count; index++)
        patterns[index] = pattern_of(&program->instructions[index], axis, lanes, patterns);
}

bool lanes_access_is_vector(const program_instruction *access, const lane_pattern *patterns) {
    const int guard = access->operands[1];
    return patterns[access->operands[0]] == LANES_CONSECUTIVE && access->function == GRAPH_CAST &&
           (guard == PROGRAM_NONE || patterns[guard] == LANES_UNIFORM);
}
