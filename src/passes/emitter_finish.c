// Turns what an emitter holds into a program: drops dead instructions, merges axes, and works out
// what each instruction depends on.
#include "passes/emitter.h"

// A program while it can still be changed. The terms of each sum are its own.
typedef struct draft {
    program program;
    program_instruction *instructions;
} draft;

static program_term *draft_terms(const program_instruction *sum) {
    return (program_term *)sum->terms;
}

// Sets `positions[i]` to instruction i's position among the live ones, or to PROGRAM_NONE.
static int number_live_instructions(const program_instruction *instructions, int count,
                                    int *positions) {
    for (int index = 0; index < count; index++)
        positions[index] = instructions[index].opcode >= PROGRAM_STORE;
    for (int index = count - 1; index >= 0; index--) {
        const program_instruction *instruction = &instructions[index];
        if (!positions[index]) continue;
        for (int operand = 0; operand < 3; operand++)
            if (instruction->operands[operand] >= 0) positions[instruction->operands[operand]] = 1;
        for (int term = 0; term < instruction->term_count; term++)
            positions[instruction->terms[term].index] = 1;
    }
    int live = 0;
    for (int index = 0; index < count; index++)
        positions[index] = positions[index] ? live++ : PROGRAM_NONE;
    return live;
}

static void drop_dead_instructions(draft *draft, int *positions) {
    const int count = draft->program.count;
    draft->program.count = number_live_instructions(draft->instructions, count, positions);
    for (int index = 0; index < count; index++) {
        if (positions[index] == PROGRAM_NONE) continue;
        program_instruction *moved = &draft->instructions[positions[index]];
        *moved = draft->instructions[index];
        for (int operand = 0; operand < 3; operand++)
            if (moved->operands[operand] >= 0)
                moved->operands[operand] = positions[moved->operands[operand]];
        for (int term = 0; term < moved->term_count; term++)
            draft_terms(moved)[term].index = positions[moved->terms[term].index];
    }
}

static bool is_coordinate(const draft *draft, int index, int axis) {
    return index >= 0 && draft->instructions[index].opcode == PROGRAM_COORDINATE &&
           draft->instructions[index].axis == axis;
}

static int64_t factor_of_axis(const draft *draft, const program_instruction *sum, int axis) {
    for (int term = 0; term < sum->term_count; term++)
        if (is_coordinate(draft, sum->terms[term].index, axis)) return sum->terms[term].factor;
    return 0;
}

// Whether the two coordinates only ever appear as `outer * extent + inner`.
static bool axes_can_merge(const draft *draft, int outer, int inner) {
    const program *program = &draft->program;
    if ((program->reduced_axes >> outer & 1) != (program->reduced_axes >> inner & 1)) return false;
    for (int index = 0; index < program->count; index++) {
        const program_instruction *instruction = &draft->instructions[index];
        if (factor_of_axis(draft, instruction, outer) !=
            factor_of_axis(draft, instruction, inner) * program->space.extents[inner])
            return false;
        for (int operand = 0; operand < 3; operand++)
            if (is_coordinate(draft, instruction->operands[operand], outer) ||
                is_coordinate(draft, instruction->operands[operand], inner))
                return false;
    }
    return true;
}

static void merge_into_inner_axis(draft *draft, int outer, int inner) {
    int64_t *extents = draft->program.space.extents;
    extents[inner] *= extents[outer];
    extents[outer] = 1;
    for (int index = 0; index < draft->program.count; index++) {
        program_instruction *instruction = &draft->instructions[index];
        if (is_coordinate(draft, index, inner)) instruction->most = extents[inner] - 1;
        int kept = 0;
        for (int term = 0; term < instruction->term_count; term++)
            if (!is_coordinate(draft, instruction->terms[term].index, outer))
                draft_terms(instruction)[kept++] = instruction->terms[term];
        instruction->term_count = kept;
    }
}

static void drop_unit_axes(draft *draft) {
    program *program = &draft->program;
    graph_shape space = {.rank = 0, .extents = {1}};
    uint32_t reduced_axes = 0;
    int new_axes[GRAPH_MAX_RANK];
    for (int axis = 0; axis < program->space.rank; axis++) {
        new_axes[axis] = space.rank;
        if (program->space.extents[axis] == 1) continue;
        reduced_axes |= (program->reduced_axes >> axis & 1) << space.rank;
        space.extents[space.rank++] = program->space.extents[axis];
    }
    space.rank = MAX(space.rank, 1);
    program->space = space;
    program->reduced_axes = reduced_axes;
    for (int index = 0; index < program->count; index++)
        if (draft->instructions[index].opcode == PROGRAM_COORDINATE)
            draft->instructions[index].axis = new_axes[draft->instructions[index].axis];
}

static void merge_neighbouring_axes(draft *draft, int *positions) {
    const graph_shape *space = &draft->program.space;
    for (int inner = 0, outer = -1; inner < space->rank; inner++) {
        if (space->extents[inner] == 1) continue;
        if (outer >= 0 && axes_can_merge(draft, outer, inner))
            merge_into_inner_axis(draft, outer, inner);
        outer = inner;
    }
    drop_dead_instructions(draft, positions);
    drop_unit_axes(draft);
}

static void inherit(program_instruction *instruction, const program_instruction *operand) {
    instruction->depends |= operand->depends;
    instruction->stage = MAX(instruction->stage, operand->stage);
}

static void find_dependencies(draft *draft) {
    for (int index = 0; index < draft->program.count; index++) {
        program_instruction *instruction = &draft->instructions[index];
        for (int operand = 0; operand < 3; operand++)
            if (instruction->operands[operand] >= 0)
                inherit(instruction, &draft->instructions[instruction->operands[operand]]);
        for (int term = 0; term < instruction->term_count; term++)
            inherit(instruction, &draft->instructions[instruction->terms[term].index]);
        switch (instruction->opcode) {
        case PROGRAM_COORDINATE: instruction->depends = 1U << instruction->axis; break;
        case PROGRAM_LOAD: instruction->depends |= PROGRAM_ON_MEMORY; break;
        case PROGRAM_PRODUCT:
            instruction->depends = PROGRAM_ON_PRODUCT | ((1U << draft->program.space.rank) - 1);
            break;
        case PROGRAM_REDUCE:
            instruction->depends &= ~draft->program.reduced_axes;
            instruction->stage++;
            break;
        default: break;
        }
    }
}

program emitter_finish(emitter *emitter, bool merge_axes) {
    graph_builder *builder = emitter->builder;
    if (graph_failed(builder)) return (program){0};
    draft draft = {{emitter->space, emitter->reduced_axes, NULL, emitter->count},
                   emitter->instructions};
    int *positions = emitter->slots; // nothing more is looked up in it
    drop_dead_instructions(&draft, positions);
    if (merge_axes) merge_neighbouring_axes(&draft, positions);
    find_dependencies(&draft);

    program_instruction *kept = graph_allocate(builder, (size_t)draft.program.count, sizeof *kept);
    for (int index = 0; kept && index < draft.program.count; index++) {
        kept[index] = draft.instructions[index];
        if (!kept[index].terms) continue;
        kept[index].terms = arena_copy(builder->arena, kept[index].terms,
                                       (size_t)kept[index].term_count, sizeof(program_term));
        if (!kept[index].terms) graph_fail_with(builder, status_no_memory());
    }
    draft.program.instructions = kept;
    return graph_failed(builder) ? (program){0} : draft.program;
}
