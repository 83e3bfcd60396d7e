// From one instruction to the step that carries it out.
#pragma once

#include "cpu/routine.h"

enum { CPU_STEP_INPUTS = CPU_OPERANDS + 2 };

// The instructions that an instruction's step reads. They differ from its operands where the step
// does the work of several. `positions` has room for CPU_STEP_INPUTS, and for all terms.
int cpu_step_inputs(const program *program, int position, int *positions);

// Sets all but the operands and the register.
brazen_status *cpu_step_choose(cpu_planner *planner, const program *program, int position,
                               cpu_routine_options options, cpu_step *step);

// The step that gives each point of a row the value that an instruction has for the row.
void cpu_step_spread(const program_instruction *instruction, cpu_step *step);
