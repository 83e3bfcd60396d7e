// Orders a program's instructions into passes, and gives their steps registers.
#include "cpu/routine.h"

#include <string.h>

#include "cpu/step.h"
#include "cpu/value.h"

// What a pass has a lane for. Without reductions, every point is a row.
typedef enum domain { FOR_ROWS, FOR_POINTS, DOMAIN_COUNT } domain;

typedef struct compiler {
    cpu_planner *planner;
    const program *program;
    cpu_routine_options options;
    cpu_routine *routine;
    size_t step_count;
    int last_stage;
    int *steps[DOMAIN_COUNT]; // by instruction: the step that has its value, or PROGRAM_NONE
    bool *is_needed;          // by instruction, in this pass
    cpu_draft draft;
} compiler;

static bool is_per_row(const compiler *compiler, const program_instruction *instruction) {
    return instruction->opcode == PROGRAM_REDUCE ||
           !(instruction->depends & compiler->program->reduced_axes);
}

// What follows from a reduction is computed once for each row. The rest is cheaper to compute anew.
static bool is_spread(const compiler *compiler, int position, domain domain) {
    const program_instruction *instruction = &compiler->program->instructions[position];
    return domain == FOR_POINTS && instruction->stage > 0 && is_per_row(compiler, instruction);
}

static bool is_goal(const compiler *compiler, int position, domain domain, int stage) {
    const program_instruction *instruction = &compiler->program->instructions[position];
    if (compiler->draft.owners[position] != position) return false;
    if (instruction->opcode == PROGRAM_REDUCE)
        return domain == FOR_POINTS && instruction->stage == stage + 1;
    if (is_per_row(compiler, instruction) != (domain == FOR_ROWS)) return false;
    if (instruction->opcode == PROGRAM_STORE || instruction->opcode == PROGRAM_RESULT)
        return stage == compiler->last_stage;
    return domain == FOR_ROWS && stage > 0 && instruction->stage == stage;
}

static void mark_needs(compiler *compiler, domain domain, int stage) {
    const program *program = compiler->program;
    memset(compiler->is_needed, 0, (size_t)program->count * sizeof *compiler->is_needed);
    for (int position = program->count - 1; position >= 0; position--) {
        const bool goal = is_goal(compiler, position, domain, stage);
        if (goal) compiler->is_needed[position] = true;
        if (compiler->steps[domain][position] != PROGRAM_NONE)
            compiler->is_needed[position] = false;
        if (!compiler->is_needed[position] || (!goal && is_spread(compiler, position, domain)))
            continue;
        const int count = cpu_draft_inputs(&compiler->draft, position);
        const int *inputs = compiler->draft.inputs;
        for (int index = 0; index < count; index++)
            if (inputs[index] != PROGRAM_NONE) compiler->is_needed[inputs[index]] = true;
    }
}

static brazen_status *add_step(compiler *compiler, int position, domain domain, int stage) {
    const program *program = compiler->program;
    arena *arena = compiler->planner->arena;
    cpu_step *step = ARENA_APPEND(arena, compiler->routine->steps, compiler->step_count);
    STATUS_TRY_MEMORY(step);
    const bool spreads =
        is_spread(compiler, position, domain) && !is_goal(compiler, position, domain, stage);
    int *inputs = compiler->draft.inputs;
    if (spreads) {
        cpu_step_spread(&program->instructions[position], step);
        step->operand_count = 1;
        inputs[0] = compiler->steps[FOR_ROWS][position];
    } else {
        STATUS_TRY(cpu_step_choose(compiler->planner, &compiler->draft, position, compiler->options,
                                   step));
        step->operand_count = cpu_draft_inputs(&compiler->draft, position);
        for (int index = 0; index < step->operand_count; index++)
            if (inputs[index] != PROGRAM_NONE)
                inputs[index] = compiler->steps[domain][inputs[index]];
    }
    step->operands = arena_copy(arena, inputs, (size_t)step->operand_count, sizeof *inputs);
    STATUS_TRY_MEMORY(step->operands);
    compiler->steps[step->action == cpu_do_reduce ? FOR_ROWS : domain][position] =
        (int)compiler->step_count - 1;
    return NULL;
}

static void forget_steps(compiler *compiler, domain domain) {
    for (int position = 0; position < compiler->program->count; position++)
        compiler->steps[domain][position] = PROGRAM_NONE;
}

static brazen_status *add_pass(compiler *compiler, domain domain, int stage) {
    cpu_pass *pass = &compiler->routine->passes[compiler->routine->pass_count++];
    pass->first = (int)compiler->step_count;
    if (domain == FOR_POINTS && !compiler->options.whole_rows) forget_steps(compiler, domain);
    mark_needs(compiler, domain, stage);
    for (int position = 0; position < compiler->program->count; position++)
        if (compiler->is_needed[position]) STATUS_TRY(add_step(compiler, position, domain, stage));
    pass->end = compiler->routine->step_count = (int)compiler->step_count;
    return NULL;
}

// The last step that reads each. A pass over points repeats, so what it takes from the rows, and
// what it gathers for them, is never given up.
static void find_last_readers(const cpu_routine *routine, int *last_readers) {
    for (int index = 0; index < routine->step_count; index++) {
        const cpu_step *step = &routine->steps[index];
        const int reader = step->action == cpu_do_spread ? routine->step_count : index;
        last_readers[index] = step->action == cpu_do_reduce ? routine->step_count : index;
        for (const int *read = step->operands; read < step->operands + step->operand_count; read++)
            if (*read != PROGRAM_NONE) last_readers[*read] = MAX(last_readers[*read], reader);
    }
}

static void find_stripers(cpu_routine *routine) {
    cpu_step *steps = routine->steps;
    for (cpu_step *step = steps; step < steps + routine->step_count; step++) {
        step->may_stripe = step->size == sizeof(float);
        const int others =
            step->formula.operations ? step->formula.first_operand : step->operand_count;
        for (int index = 0; index < others; index++)
            if (step->operands[index] != PROGRAM_NONE)
                steps[step->operands[index]].may_stripe = false;
    }
}

// Reuses the register of the same lane size that was freed last, which is likely still in cache.
static brazen_status *assign_registers(cpu_planner *planner, cpu_routine *routine, arena *arena) {
    const int count = routine->step_count;
    int *last_readers = ARENA_NEW(arena, int, (size_t)count);
    int *next_free = ARENA_NEW(arena, int, (size_t)count);
    STATUS_TRY_MEMORY(last_readers && next_free);
    find_last_readers(routine, last_readers);
    int first_free[sizeof(uint64_t) + 1] = {0}; // by size; steps count from 1 in these lists
    size_t bytes = (size_t)CPU_SPARE_COUNT * CPU_REGISTER_BYTES;
    cpu_reserve(&bytes, count, sizeof(cpu_value));
    for (int index = 0; index < count; index++) {
        cpu_step *step = &routine->steps[index];
        const int free = first_free[step->size];
        if (step->action == cpu_do_reduce) {
            step->offset = cpu_reserve(&bytes, 2, CPU_REGISTER_BYTES);
        } else if (free) {
            step->offset = routine->steps[free - 1].offset;
            first_free[step->size] = next_free[free - 1];
        } else {
            step->offset = cpu_reserve(&bytes, 1, CPU_BYTES_OF_REGISTER(step->size));
        }
        for (int operand = 0; operand < step->operand_count; operand++) {
            const int read = step->operands[operand];
            if (read == PROGRAM_NONE || last_readers[read] != index) continue;
            last_readers[read] = count;
            next_free[read] = first_free[routine->steps[read].size];
            first_free[routine->steps[read].size] = read + 1;
        }
    }
    planner->needs.frame_bytes = MAX(planner->needs.frame_bytes, bytes);
    return NULL;
}

static brazen_status *compile(compiler *compiler, arena *arena) {
    const program *program = compiler->program;
    STATUS_TRY(cpu_draft_create(arena, program, &compiler->draft));
    for (int position = 0; position < program->count; position++)
        compiler->last_stage = MAX(compiler->last_stage, program->instructions[position].stage);
    compiler->is_needed = ARENA_NEW(arena, bool, (size_t)program->count);
    compiler->routine->passes = ARENA_NEW(compiler->planner->arena, cpu_pass,
                                          (size_t)(compiler->last_stage + 1) * DOMAIN_COUNT);
    STATUS_TRY_MEMORY(compiler->is_needed && compiler->routine->passes);
    for (domain domain = 0; domain < DOMAIN_COUNT; domain++) {
        STATUS_TRY_MEMORY(compiler->steps[domain] = ARENA_NEW(arena, int, (size_t)program->count));
        forget_steps(compiler, domain);
    }
    for (int stage = 0; stage <= compiler->last_stage; stage++)
        for (domain domain = 0; domain < DOMAIN_COUNT; domain++)
            STATUS_TRY(add_pass(compiler, domain, stage));
    find_stripers(compiler->routine);
    return assign_registers(compiler->planner, compiler->routine, arena);
}

brazen_status *cpu_routine_create(cpu_planner *planner, const program *program,
                                  cpu_routine_options options, cpu_routine *routine) {
    *routine = (cpu_routine){.is_large = graph_shape_count(&program->space) > CPU_CACHED_ELEMENTS,
                             .rows_outermost = options.rows_outermost};
    arena scratch = {.allocator = planner->arena->allocator};
    brazen_status *status = compile(&(compiler){planner, program, options, routine}, &scratch);
    arena_release(&scratch);
    return status;
}
