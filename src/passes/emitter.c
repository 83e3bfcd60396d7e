#include "passes/emitter.h"

#include <string.h>

#include "passes/index.h"

enum { EMITTER_FIRST_CAPACITY = 128 };

program_instruction emitter_blank(program_opcode opcode, brazen_type type) {
    return (program_instruction){
        .opcode = opcode, .type = type, .operands = {PROGRAM_NONE, PROGRAM_NONE, PROGRAM_NONE}};
}

static bool instructions_equal(const program_instruction *a, const program_instruction *b) {
    if (a->opcode != b->opcode || a->type != b->type || a->function != b->function ||
        a->axis != b->axis || a->fault != b->fault || a->constant != b->constant ||
        a->element != b->element || a->buffer != b->buffer || a->term_count != b->term_count ||
        memcmp(a->operands, b->operands, sizeof a->operands) != 0)
        return false;
    for (int term = 0; term < a->term_count; term++)
        if (a->terms[term].index != b->terms[term].index ||
            a->terms[term].factor != b->terms[term].factor)
            return false;
    return true;
}

// The slot that holds an equal instruction, or the empty one where this one belongs.
static int *emitter_slot(const emitter *emitter, const program_instruction *instruction) {
    uint64_t key = hash_mix(instruction->opcode + 64 * (uint64_t)instruction->axis,
                            instruction->element ^ (uint64_t)instruction->constant);
    for (int operand = 0; operand < 3; operand++)
        key = hash_mix(key, (uint64_t)instruction->operands[operand]);
    for (int term = 0; term < instruction->term_count; term++)
        key = hash_mix(key, (uint64_t)(instruction->terms[term].factor * 1024 +
                                       instruction->terms[term].index));
    for (;; key++) {
        int *slot = &emitter->slots[key & (2 * (uint64_t)emitter->capacity - 1)];
        if (!*slot || instructions_equal(&emitter->instructions[*slot - 1], instruction))
            return slot;
    }
}

static void *emitter_allocate(emitter *emitter, size_t count, size_t size) {
    return graph_check_memory(emitter->builder, arena_allocate(emitter->scratch, count, size));
}

static bool emitter_grow(emitter *emitter) {
    const size_t capacity = emitter->capacity ? 2 * emitter->capacity : EMITTER_FIRST_CAPACITY;
    program_instruction *instructions = emitter_allocate(emitter, capacity, sizeof *instructions);
    int *slots = emitter_allocate(emitter, 2 * capacity, sizeof *slots);
    if (!instructions || !slots) return false;
    for (int index = 0; index < emitter->count; index++)
        instructions[index] = emitter->instructions[index];
    emitter->instructions = instructions;
    emitter->slots = slots;
    emitter->capacity = (int)capacity;
    for (int index = 0; index < emitter->count; index++)
        *emitter_slot(emitter, &instructions[index]) = index + 1;
    return true;
}

bool emitter_init(emitter *emitter, graph_builder *builder, arena *scratch) {
    *emitter = (struct emitter){.builder = builder, .scratch = scratch};
    return emitter_grow(emitter);
}

int emitter_add(emitter *emitter, const program_instruction *instruction) {
    if (emitter->count == emitter->capacity && !emitter_grow(emitter)) return EMITTER_ZERO;
    int *slot = emitter_slot(emitter, instruction);
    if (*slot) return *slot - 1;
    program_instruction *added = &emitter->instructions[emitter->count];
    *added = *instruction;
    added->terms = NULL;
    if (instruction->term_count) {
        const size_t count = (size_t)instruction->term_count;
        program_term *terms = emitter_allocate(emitter, count, sizeof *terms);
        if (!terms) return EMITTER_ZERO;
        added->terms = memcpy(terms, instruction->terms, count * sizeof *terms);
    }
    *slot = ++emitter->count;
    return *slot - 1;
}

emitter_point emitter_begin(emitter *emitter, graph_shape space, uint32_t reduced_axes) {
    emitter->space = space;
    emitter->reduced_axes = reduced_axes;
    emitter->count = 0;
    memset(emitter->slots, 0, 2 * (size_t)emitter->capacity * sizeof *emitter->slots);
    const program_instruction zero = emitter_blank(PROGRAM_SUM, BRAZEN_INT64);
    emitter_add(emitter, &zero);

    emitter_point point = {.guard = PROGRAM_NONE};
    for (int axis = 0; axis < space.rank; axis++) {
        program_instruction coordinate = emitter_blank(PROGRAM_COORDINATE, BRAZEN_INT64);
        coordinate.axis = axis;
        coordinate.most = space.extents[axis] - 1;
        if (coordinate.most > 0) point.indices[axis] = emitter_add(emitter, &coordinate);
    }
    return point;
}

int emitter_literal(emitter *emitter, brazen_type type, double value) {
    program_instruction instruction = emitter_blank(PROGRAM_LITERAL, type);
    if (value != 0)
        number_convert(number_compute_type(type), &instruction.element, BRAZEN_FLOAT64, &value, 1);
    return emitter_add(emitter, &instruction);
}

int emitter_apply(emitter *emitter, graph_function function, brazen_type type, int a, int b,
                  int c) {
    const program_instruction instruction = {
        .opcode = PROGRAM_APPLY, .type = type, .function = function, .operands = {a, b, c}};
    return emitter_add(emitter, &instruction);
}

int emitter_choose(emitter *emitter, int guard, int then, int otherwise) {
    if (guard == PROGRAM_NONE) return then;
    const brazen_type type = emitter->instructions[then].type;
    return emitter_apply(emitter, GRAPH_SELECT, type, guard, then, otherwise);
}

int emitter_both(emitter *emitter, int guard, int other) {
    if (guard == PROGRAM_NONE || guard == other) return other;
    if (other == PROGRAM_NONE) return guard;
    return emitter_apply(emitter, GRAPH_AND, BRAZEN_BOOL, guard, other, PROGRAM_NONE);
}

// Whoever set the guard discards what is loaded where it fails. So the load itself needs the guard
// only if it could leave the buffer, and without one it can be a vector's.
int emitter_load(emitter *emitter, const buffer *buffer, const emitter_point *point) {
    program_instruction load = emitter_blank(PROGRAM_LOAD, buffer->value->type);
    load.buffer = buffer;
    load.operands[0] = index_in_buffer(emitter, point, buffer);
    const program_instruction *index = &emitter->instructions[load.operands[0]];
    if (index->least < 0 || index->most >= buffer->count) load.operands[1] = point->guard;
    return emitter_add(emitter, &load);
}

program_instruction emitter_store(emitter *emitter, const buffer *buffer,
                                  const emitter_point *point, int value) {
    return (program_instruction){
        .opcode = PROGRAM_STORE,
        .type = buffer->value->type,
        .operands = {index_in_buffer(emitter, point, buffer), point->guard, value},
        .buffer = buffer,
    };
}
