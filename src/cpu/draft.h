// A program on its way to a routine: which of its instructions share a step, and what each reads.
#pragma once

#include "cpu/formula.h"
#include "passes/program.h"

typedef struct cpu_draft {
    const program *program;
    // By instruction, the one whose step does its work: itself, or the last of a formula, or a
    // store of that. PROGRAM_NONE if no step needs it.
    int *owners;
    int *reads;  // by instruction, how often others take it
    int *inputs; // what `cpu_draft_inputs` last found
} cpu_draft;

brazen_status *cpu_draft_create(arena *arena, const program *program, cpu_draft *draft);

// The comparison that a selection makes for itself, which spares it a mask of another width; or
// null.
const program_instruction *cpu_own_comparison(const program *program, int position);

// Sets `inputs` to the instructions that a step reads, and returns their number.
int cpu_draft_inputs(const cpu_draft *draft, int position);

// Its operands are numbered as its step's inputs are. Those that it keeps for itself are
// PROGRAM_NONE there, as is the last, its result.
typedef struct cpu_formula {
    const cpu_operation *operations; // null if the step has no formula
    int first_operand;               // those before it are a store's index and guard
} cpu_formula;

brazen_status *cpu_draft_formula(const cpu_draft *draft, int position, arena *arena,
                                 cpu_formula *formula);

// The type in which a register holds an instruction's value.
static inline brazen_type cpu_held_type(const program *program, int position) {
    return number_compute_type(program->instructions[position].type);
}
