#include "cpu/step.h"

#include <string.h>

#include "cpu/value.h"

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
    const program_instruction *test = cpu_own_comparison(program, position);
    step->action = cpu_do_apply;
    if (step->formula.operations) {
        step->action = cpu_do_formula;
    } else if (function == GRAPH_CAST || function == GRAPH_BITCAST) {
        const bool keeps_bits = function == GRAPH_BITCAST;
        step->action = cpu_do_convert;
        step->first = cpu_level_converter(level, keeps_bits ? bits_type(from) : to,
                                          number_compute_type(from));
        step->second = cpu_level_converter(level, held, keeps_bits ? bits_type(to) : to);
    } else if (function == GRAPH_REQUIRE) {
        step->action = cpu_do_require;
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

static void choose_store(const cpu_level *level, const program *program, cpu_step *step) {
    const program_instruction *store = step->instruction;
    const brazen_type held = cpu_held_type(program, store->operands[2]),
                      stored = store->buffer->type;
    step->size = (int)number_bytes(held);
    step->second = cpu_level_converter(level, stored, held);
    if (store->buffer->role == BUFFER_HANDED) step->action = cpu_do_hand;
    if (store->function == GRAPH_CAST) return;
    step->action = cpu_do_update;
    step->loop = cpu_level_loop(level, held, store->function);
    step->first = cpu_level_converter(level, held, stored);
    step->second = cpu_level_converter(level, stored, cpu_lane_type(held));
}

static brazen_status *fill_literal(arena *arena, cpu_step *step) {
    char *block = arena_allocate(arena, 1, CPU_BLOCK * (size_t)step->size + MEMORY_ALIGNMENT);
    STATUS_TRY_MEMORY(block);
    block += -(uintptr_t)block % MEMORY_ALIGNMENT; // or each load of it would take two lines
    for (ptrdiff_t lane = 0; lane < CPU_BLOCK; lane++)
        memcpy(block + lane * step->size, &step->instruction->element, (size_t)step->size);
    step->block = block;
    return NULL;
}

brazen_status *cpu_step_choose(cpu_planner *planner, const cpu_draft *draft, int position,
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
    const program *program = draft->program;
    const program_instruction *instruction = &program->instructions[position];
    const brazen_type held = cpu_held_type(program, position);
    step->action = actions[instruction->opcode];
    step->instruction = instruction;
    step->size = (int)number_bytes(held);
    STATUS_TRY(cpu_draft_formula(draft, position, planner->arena, &step->formula));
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
    case PROGRAM_STORE: choose_store(level, program, step); break;
    case PROGRAM_RESULT:
        step->second = cpu_level_converter(level, options.port_type,
                                           cpu_held_type(program, instruction->operands[0]));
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
