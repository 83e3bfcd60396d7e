#include "cpu/draft.h"

#include <string.h>

enum { MOST_FUNCTION_INPUTS = 4 };

const program_instruction *cpu_own_comparison(const program *program, int position) {
    const program_instruction *select = &program->instructions[position];
    if (select->opcode != PROGRAM_APPLY || select->function != GRAPH_SELECT) return NULL;
    const program_instruction *test = &program->instructions[select->operands[0]];
    const bool compares = test->opcode == PROGRAM_APPLY &&
                          (test->function == GRAPH_LESS || test->function == GRAPH_LESS_EQUAL ||
                           test->function == GRAPH_EQUAL);
    if (!compares || cpu_held_type(program, test->operands[0]) != cpu_held_type(program, position))
        return NULL;
    return test;
}

static int direct_inputs(const program *program, int position, int *positions) {
    static const int counts[] = {
        [PROGRAM_QUOTIENT] = 1, [PROGRAM_MODULUS] = 1, [PROGRAM_CONFINE] = 1, [PROGRAM_WITHIN] = 1,
        [PROGRAM_LOAD] = 2,     [PROGRAM_REDUCE] = 1,  [PROGRAM_STORE] = 3,   [PROGRAM_RESULT] = 1,
    };
    const program_instruction *instruction = &program->instructions[position];
    const program_instruction *test = cpu_own_comparison(program, position);
    if (instruction->opcode == PROGRAM_SUM) {
        for (int term = 0; term < instruction->term_count; term++)
            positions[term] = instruction->terms[term].index;
        return instruction->term_count;
    }
    if (test) {
        memcpy(positions, test->operands, 2 * sizeof *positions);
        memcpy(positions + 2, instruction->operands + 1, 2 * sizeof *positions);
        return 4;
    }
    memcpy(positions, instruction->operands, sizeof instruction->operands);
    return instruction->opcode == PROGRAM_APPLY
               ? graph_functions[instruction->function].operand_count
               : counts[instruction->opcode];
}

// --- Which instructions make a formula ---

static cpu_opcode cast_opcode(brazen_type to, brazen_type from) {
    if (from == BRAZEN_FLOAT32 && (to == BRAZEN_UINT8 || to == BRAZEN_INT8)) return CPU_NARROW;
    return from == BRAZEN_INT32 && to == BRAZEN_FLOAT32 ? CPU_INT32_CAST : CPU_END;
}

// CPU_END if no formula can do its work.
static cpu_opcode opcode_of(const program *program, int position) {
#define OPCODE_ROW(type, function, ...) [BRAZEN_##type][GRAPH_##function] = CPU_##type##_##function,
    static const uint8_t opcodes[][GRAPH_FUNCTION_COUNT] = {CPU_FUNCTIONS(OPCODE_ROW)};
    const program_instruction *instruction = &program->instructions[position];
    if (instruction->opcode != PROGRAM_APPLY) return CPU_END;
    const brazen_type from = cpu_held_type(program, instruction->operands[0]),
                      type = cpu_held_type(program, position);
    if (instruction->function == GRAPH_CAST) return cast_opcode(instruction->type, from);
    if (type >= ARRAY_COUNT(opcodes)) return CPU_END;
    if (instruction->function != GRAPH_SELECT)
        return from == type ? opcodes[type][instruction->function] : CPU_END;
    const program_instruction *test = cpu_own_comparison(program, position);
    if (test) return opcodes[type][test->function];
    return type == BRAZEN_FLOAT32 ? CPU_MASK : CPU_END;
}

// The value that an instruction writes to memory as it is, or PROGRAM_NONE.
static int written_value(const program_instruction *instruction) {
    if (instruction->opcode == PROGRAM_RESULT) return instruction->operands[0];
    const bool stores = instruction->opcode == PROGRAM_STORE && instruction->function == GRAPH_CAST;
    return stores ? instruction->operands[2] : PROGRAM_NONE;
}

// What varies along fewer axes than its reader is cheaper to compute apart.
static bool can_join(const program *program, int position, int owner) {
    const program_instruction *last = &program->instructions[owner];
    const uint32_t further = last->depends & ~program->instructions[position].depends;
    return opcode_of(program, position) != CPU_END &&
           (opcode_of(program, owner) != CPU_END || written_value(last) != PROGRAM_NONE) &&
           !(further & ~(uint32_t)(PROGRAM_ON_MEMORY | PROGRAM_ON_PRODUCT));
}

// From the last instruction back, so that all readers of each have their owner. It joins theirs, if
// that is the same for all.
brazen_status *cpu_draft_create(arena *arena, const program *program, cpu_draft *draft) {
    int *owners = ARENA_NEW(arena, int, (size_t)program->count);
    int *sizes = ARENA_NEW(arena, int, (size_t)program->count);
    int *reads = ARENA_NEW(arena, int, (size_t)program->count);
    int most_inputs = CPU_FORMULA_OPERANDS;
    for (int position = 0; position < program->count; position++)
        most_inputs = MAX(most_inputs, program->instructions[position].term_count);
    int *inputs = ARENA_NEW(arena, int, (size_t)most_inputs);
    STATUS_TRY_MEMORY(owners && sizes && reads && inputs);
    for (int position = 0; position < program->count; position++) {
        const program_opcode opcode = program->instructions[position].opcode;
        const bool has_effect = opcode == PROGRAM_STORE || opcode == PROGRAM_RESULT;
        owners[position] = has_effect ? position : PROGRAM_NONE;
    }
    for (int position = program->count - 1; position >= 0; position--) {
        int *owner = &owners[position];
        if (*owner == PROGRAM_NONE) continue;
        if (sizes[*owner] == CPU_FORMULA_FUNCTIONS || !can_join(program, position, *owner))
            *owner = position;
        sizes[*owner]++;
        for (int index = direct_inputs(program, position, inputs); index-- > 0;) {
            const int input = inputs[index];
            if (input == PROGRAM_NONE) continue;
            const bool is_shared = owners[input] != PROGRAM_NONE && owners[input] != *owner;
            owners[input] = is_shared ? input : *owner;
            reads[input]++;
        }
    }
    *draft = (cpu_draft){program, owners, reads, inputs};
    return NULL;
}

// --- Writing one ---

typedef struct writer {
    const cpu_draft *draft;
    int owner;
    int running; // the instruction whose value the registers hold
    int operand_count, operation_count, first_operand;
    int operands[CPU_FORMULA_OPERANDS]; // their instructions
    cpu_operation operations[CPU_FORMULA_OPERANDS];
} writer;

static bool is_inner(const writer *writer, int position) {
    return writer->draft->owners[position] == writer->owner;
}

// `operand_count` if it is none yet.
static int find_operand(const writer *writer, int position) {
    int number = writer->first_operand;
    while (number < writer->operand_count && writer->operands[number] != position) number++;
    return number;
}

static bool is_pending(const writer *writer, int position) {
    return is_inner(writer, position) && find_operand(writer, position) == writer->operand_count;
}

static void add_operation(writer *writer, cpu_opcode opcode, const int *positions, int count) {
    cpu_operation *operation = &writer->operations[writer->operation_count++];
    // The loop looks up where the first operand lies even if it takes none.
    *operation = (cpu_operation){(uint8_t)opcode, {(uint8_t)writer->first_operand}};
    for (int index = 0; index < count; index++) {
        const int number = find_operand(writer, positions[index]);
        if (number == writer->operand_count)
            writer->operands[writer->operand_count++] = positions[index];
        operation->operands[index] = (uint8_t)number;
    }
}

// A mask is no running value. Of a sum or a product, the later operand need not be kept if it is
// that; with a maximum, this could change the sign of a zero.
static bool runs_on_second(const writer *writer, int position, const int *inputs) {
    const program *program = writer->draft->program;
    const graph_function function = program->instructions[position].function;
    const bool commutes = function == GRAPH_ADD || function == GRAPH_MULTIPLY;
    return opcode_of(program, position) == CPU_MASK ||
           (commutes && is_pending(writer, inputs[1]) &&
            (inputs[1] > inputs[0] || !is_pending(writer, inputs[0])));
}

// Makes a value the running one.
static void write_value(writer *writer, int position) {
    const program *program = writer->draft->program;
    if (!is_pending(writer, position)) {
        if (writer->running != position) add_operation(writer, CPU_FETCH, &position, 1);
        writer->running = position;
        return;
    }
    int inputs[MOST_FUNCTION_INPUTS];
    const int count = direct_inputs(program, position, inputs);
    if (runs_on_second(writer, position, inputs)) {
        const int second = inputs[1];
        inputs[1] = inputs[0], inputs[0] = second;
    }
    for (int index = 1; index < count; index++) {
        if (!is_pending(writer, inputs[index])) continue;
        write_value(writer, inputs[index]);
        if (is_pending(writer, inputs[index])) add_operation(writer, CPU_KEEP, &inputs[index], 1);
    }
    write_value(writer, inputs[0]);
    add_operation(writer, opcode_of(program, position), inputs + 1, count - 1);
    writer->running = position;
    if (writer->draft->reads[position] > 1 && position != writer->owner)
        add_operation(writer, CPU_KEEP, &position, 1);
}

// Returns false if the step has no formula.
static bool write_formula(const cpu_draft *draft, int position, writer *writer) {
    const program_instruction *instruction = &draft->program->instructions[position];
    const int written = written_value(instruction);
    if (written == PROGRAM_NONE ? opcode_of(draft->program, position) == CPU_END
                                : draft->owners[written] != position)
        return false;
    const int first = instruction->opcode == PROGRAM_STORE ? 2 : 0;
    *writer = (struct writer){draft, position, PROGRAM_NONE, first, .first_operand = first};
    memcpy(writer->operands, instruction->operands, (size_t)first * sizeof *writer->operands);
    write_value(writer, written == PROGRAM_NONE ? position : written);
    // A narrowing does the last store itself, and so is written anew with the result.
    const bool narrows = writer->operations[writer->operation_count - 1].opcode == CPU_NARROW;
    writer->operation_count -= narrows;
    add_operation(writer, narrows ? CPU_NARROW : CPU_KEEP, &position, 1);
    add_operation(writer, CPU_END, NULL, 0);
    return true;
}

int cpu_draft_inputs(const cpu_draft *draft, int position) {
    int *positions = draft->inputs;
    writer writer;
    if (!write_formula(draft, position, &writer))
        return direct_inputs(draft->program, position, positions);
    for (int number = 0; number < writer.operand_count; number++) {
        const int operand = writer.operands[number];
        positions[number] =
            operand == PROGRAM_NONE || is_inner(&writer, operand) ? PROGRAM_NONE : operand;
    }
    return writer.operand_count;
}

brazen_status *cpu_draft_formula(const cpu_draft *draft, int position, arena *arena,
                                 cpu_formula *formula) {
    writer writer;
    if (!write_formula(draft, position, &writer)) return NULL;
    *formula = (cpu_formula){arena_copy(arena, writer.operations, (size_t)writer.operation_count,
                                        sizeof *writer.operations),
                             writer.first_operand};
    STATUS_TRY_MEMORY(formula->operations);
    return NULL;
}
