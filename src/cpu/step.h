// From one instruction to the step that carries it out.
#pragma once

#include "cpu/routine.h"

// Sets all but the operands and the register.
brazen_status *cpu_step_choose(cpu_planner *planner, const cpu_draft *draft, int position,
                               cpu_routine_options options, cpu_step *step);

// The step that gives each point of a row the value that an instruction has for the row.
void cpu_step_spread(const program_instruction *instruction, cpu_step *step);
