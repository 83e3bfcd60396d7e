#include "cpu/step.h"

#include <string.h>

#include "cpu/value.h"

static brazen_type held_type(const program *program, int position) {
    return number_compute_type(program->instructions[position].type);
}

// The comparison that a selection can make for itself, which spares it a mask of another width.
static const program_instruction *own_comparison(const program *program, int position) {
    const program_instruction *select = &program->instructions[position];
    if (select->opcode != PROGRAM_APPLY || select->function != GRAPH_SELECT) return NULL;
    const program_instruction *test = &program->instructions[select->operands[0]];
    const bool compares = test->opcode == PROGRAM_APPLY &&
                          (test->function == GRAPH_LESS || test->function == GRAPH_LESS_EQUAL ||
                           test->function == GRAPH_EQUAL);
    return compares && held_type(program, test->operands[0]) == held_type(program, position) ? test
                                                                                             : NULL;
}

static bool is_read_between(const program *program, int position, int first, int end) {
    for (const program_instruction *reader = program->instructions + first;
         reader < program->instructions + end; reader++)
        for (size_t index = 0; index < ARRAY_COUNT(reader->operands); index++)
            if (reader->operands[index] == position) return true;
    return false;
}

static bool is_read_only_by(const program *program, int position, int reader) {
    return !is_read_between(program, position, position + 1, reader) &&
           !is_read_between(program, position, reader + 1, program->count);
}

// A function that a step applies to an operand before its own. `side` is -1 if there is none.
typedef struct pairing {
    int side, number; // among CPU_PAIRS
} pairing;

static pairing find_pairing(const program *program, int position) {
#define PAIR_ROW(f, g) {GRAPH_##f, GRAPH_##g},
    static const graph_function pairs[][2] = {CPU_PAIRS(PAIR_ROW)};
    const program_instruction *outer = &program->instructions[position];
    for (int number = 0; number < (int)ARRAY_COUNT(pairs); number++) {
        if (outer->function != pairs[number][1] || held_type(program, position) != BRAZEN_FLOAT32 ||
            outer->operands[0] == outer->operands[1])
            continue;
        // Swapping the operands of a maximum could change the sign of a zero.
        const int sides = outer->function == GRAPH_ADD || outer->function == GRAPH_MULTIPLY ? 2 : 1;
        for (int side = 0; side < sides; side++) {
            const int source = outer->operands[side];
            const program_instruction *inner = &program->instructions[source];
            if (inner->opcode == PROGRAM_APPLY && inner->function == pairs[number][0] &&
                !(outer->depends & ~inner->depends & ~(uint32_t)PROGRAM_ON_MEMORY) &&
                inner->stage == outer->stage && is_read_only_by(program, source, position))
                return (pairing){side, number};
        }
    }
    return (pairing){-1};
}

// Whether a store can apply the function that makes its value, which spares the lanes a copy.
static bool applies_own_function(const program *program, int position) {
    const program_instruction *store = &program->instructions[position];
    if (store->opcode != PROGRAM_STORE || store->function != GRAPH_CAST ||
        store->buffer->type != BRAZEN_FLOAT32 || store->buffer->role == BUFFER_HANDED)
        return false;
    const int source = store->operands[2];
    const program_instruction *value = &program->instructions[source];
    return value->opcode == PROGRAM_APPLY && held_type(program, source) == BRAZEN_FLOAT32 &&
           value->function != GRAPH_CAST && value->function != GRAPH_BITCAST &&
           value->function != GRAPH_REQUIRE &&
           !(store->depends & ~value->depends & ~(uint32_t)PROGRAM_ON_MEMORY) &&
           is_read_only_by(program, source, position);
}

static int function_inputs(const program *program, int position, int *positions) {
    const program_instruction *instruction = &program->instructions[position];
    const program_instruction *test = own_comparison(program, position);
    const pairing pairing = find_pairing(program, position);
    if (pairing.side >= 0) {
        memcpy(positions, program->instructions[instruction->operands[pairing.side]].operands,
               2 * sizeof *positions);
        positions[2] = instruction->operands[1 - pairing.side];
        return 3;
    }
    if (!test) {
        memcpy(positions, instruction->operands, sizeof instruction->operands);
        return graph_functions[instruction->function].operand_count;
    }
    memcpy(positions, test->operands, 2 * sizeof *positions);
    memcpy(positions + 2, instruction->operands + 1, 2 * sizeof *positions);
    return 4;
}

int cpu_step_inputs(const program *program, int position, int *positions) {
    static const int counts[] = {
        [PROGRAM_QUOTIENT] = 1, [PROGRAM_MODULUS] = 1, [PROGRAM_CONFINE] = 1, [PROGRAM_WITHIN] = 1,
        [PROGRAM_LOAD] = 2,     [PROGRAM_REDUCE] = 1,  [PROGRAM_STORE] = 3,   [PROGRAM_RESULT] = 1,
    };
    const program_instruction *instruction = &program->instructions[position];
    if (instruction->opcode == PROGRAM_SUM) {
        for (int term = 0; term < instruction->term_count; term++)
            positions[term] = instruction->terms[term].index;
        return instruction->term_count;
    }
    if (instruction->opcode == PROGRAM_APPLY) return function_inputs(program, position, positions);
    memcpy(positions, instruction->operands, sizeof instruction->operands);
    if (!applies_own_function(program, position)) return counts[instruction->opcode];
    return 2 + function_inputs(program, instruction->operands[2], positions + 2);
}

// The type that holds an element's bits as they are: a narrow signed integer is held extended.
static brazen_type bits_type(brazen_type type) {
    return type == BRAZEN_INT4 ? BRAZEN_UINT4 : type == BRAZEN_INT2 ? BRAZEN_UINT2 : type;
}

// Whether a function can take a boolean, or an integer of under 8 bits, out of its range.
static bool may_need_wrapping(brazen_type type, graph_function function) {
    if (number_is_float(type) || type == BRAZEN_STRING || type == cpu_lane_type(type)) return false;
    return function == GRAPH_NEGATE || function == GRAPH_ABS || function == GRAPH_ADD ||
           function == GRAPH_SUBTRACT || function == GRAPH_MULTIPLY || function == GRAPH_DIVIDE ||
           function == GRAPH_SHIFT_LEFT;
}

static void choose_function(const cpu_level *level, const program *program, int position,
                            cpu_step *step) {
    const program_instruction *instruction = &program->instructions[position];
    const graph_function function = instruction->function;
    const brazen_type to = instruction->type, held = number_compute_type(to);
    const brazen_type from = program->instructions[instruction->operands[0]].type;
    const program_instruction *test = own_comparison(program, position);
    const pairing pairing = find_pairing(program, position);
    step->action = cpu_do_apply;
    if (function == GRAPH_CAST || function == GRAPH_BITCAST) {
        const bool keeps_bits = function == GRAPH_BITCAST;
        step->action = cpu_do_convert;
        step->first = cpu_level_converter(level, keeps_bits ? bits_type(from) : to,
                                          number_compute_type(from));
        step->second = cpu_level_converter(level, held, keeps_bits ? bits_type(to) : to);
    } else if (function == GRAPH_REQUIRE) {
        step->action = cpu_do_require;
    } else if (pairing.side >= 0) {
        step->loop = level->pairs[pairing.number];
    } else if (test) {
        step->loop = cpu_level_loops(level, to)->choose[test->function];
    } else if (function == GRAPH_SELECT) {
        step->action = cpu_do_select;
        step->loop = cpu_level_loop(level, to, function);

    } else {
        step->loop = cpu_level_loop(level, from, function);
        if (may_need_wrapping(to, function))
            step->first = cpu_level_converter(level, to, cpu_lane_type(to));
    }
}

static void choose_reduction(const cpu_level *level, cpu_routine_options options, cpu_step *step) {
    const brazen_type held = number_compute_type(step->instruction->type);
    graph_function function = step->instruction->function;
    if (held == BRAZEN_BOOL && function == GRAPH_ADD) function = GRAPH_MAXIMUM;
    const brazen_type lanes = cpu_lane_type(held);
    const bool widens = held == BRAZEN_FLOAT32 && function == GRAPH_ADD && !options.whole_rows;
    const brazen_type totals = widens ? BRAZEN_FLOAT64 : lanes;
    const cpu_type_loops *loops = cpu_level_loops(level, held);
    step->fold =
        options.rows_outermost ? loops->fold_rows[function] : loops->fold_columns[function];
    if (options.rows_outermost && lanes == BRAZEN_FLOAT32 && level->tuned_folds[function])
        step->fold = level->tuned_folds[function];
    step->loop = cpu_level_loop(level, totals, function);
    step->first = cpu_level_converter(level, totals, lanes);
    step->second = cpu_level_converter(level, held, totals);
}

static void choose_store(const cpu_level *level, const program *program, int position,
                         cpu_step *step) {
    const program_instruction *store = step->instruction;
    const brazen_type held = held_type(program, store->operands[2]), stored = store->buffer->type;
    step->size = (int)number_bytes(held);
    step->second = cpu_level_converter(level, stored, held);
    if (applies_own_function(program, position)) {
        choose_function(level, program, store->operands[2], step);
        step->action = cpu_do_apply_and_store;
    }
    if (store->buffer->role == BUFFER_HANDED) step->action = cpu_do_hand;
    if (store->function == GRAPH_CAST) return;
    step->action = cpu_do_update;
    step->loop = cpu_level_loop(level, held, store->function);
    step->first = cpu_level_converter(level, held, stored);
    step->second = cpu_level_converter(level, stored, cpu_lane_type(held));
}

static brazen_status *fill_literal(arena *arena, cpu_step *step) {
    char *block = arena_allocate(arena, CPU_BLOCK, (size_t)step->size);
    STATUS_TRY_MEMORY(block);
    for (ptrdiff_t lane = 0; lane < CPU_BLOCK; lane++)
        memcpy(block + lane * step->size, &step->instruction->element, (size_t)step->size);
    step->block = block;
    return NULL;
}

brazen_status *cpu_step_choose(cpu_planner *planner, const program *program, int position,
                               cpu_routine_options options, cpu_step *step) {
    static cpu_action *const actions[] = {
        [PROGRAM_COORDINATE] = cpu_do_coordinate,
        [PROGRAM_SUM] = cpu_do_sum,
        [PROGRAM_QUOTIENT] = cpu_do_divide,
        [PROGRAM_MODULUS] = cpu_do_divide,
        [PROGRAM_CONFINE] = cpu_do_confine,
        [PROGRAM_WITHIN] = cpu_do_within,
        [PROGRAM_LITERAL] = cpu_do_literal,
        [PROGRAM_ARGUMENT] = cpu_do_literal,
        [PROGRAM_LOAD] = cpu_do_load,
        [PROGRAM_PRODUCT] = cpu_do_product,
        [PROGRAM_REDUCE] = cpu_do_reduce,
        [PROGRAM_STORE] = cpu_do_store,
        [PROGRAM_RESULT] = cpu_do_result,
    };
    const cpu_level *level = planner->level;
    const program_instruction *instruction = &program->instructions[position];
    const brazen_type held = held_type(program, position);
    step->action = actions[instruction->opcode];
    step->instruction = instruction;
    step->size = (int)number_bytes(held);
    switch (instruction->opcode) {
    case PROGRAM_LITERAL:
    case PROGRAM_ARGUMENT: return fill_literal(planner->arena, step);
    case PROGRAM_LOAD:
        step->first = cpu_level_converter(level, held, instruction->buffer->type);
        step->loop = cpu_level_loop(level, held, GRAPH_SELECT);
        return cpu_planner_will_read(planner, instruction->buffer);
    case PROGRAM_APPLY: choose_function(level, program, position, step); break;
    case PROGRAM_PRODUCT: step->first = cpu_level_converter(level, held, options.port_type); break;
    case PROGRAM_REDUCE: choose_reduction(level, options, step); break;
    case PROGRAM_STORE: choose_store(level, program, position, step); break;
    case PROGRAM_RESULT:
        step->second = cpu_level_converter(level, options.port_type,
                                           held_type(program, instruction->operands[0]));
        break;
    default: break;
    }
    return NULL;
}

void cpu_step_spread(const program_instruction *instruction, cpu_step *step) {
    const brazen_type held = number_compute_type(instruction->type);
    step->action = cpu_do_spread;
    step->instruction = instruction;
    step->size = (int)number_bytes(held);
    step->first = (cpu_converter){held, held};
}
