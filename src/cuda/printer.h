// What prints a program: codegen.c its accesses and its struct, and expression.c its values.
#pragma once

#include "cuda/codegen.h"
#include "cuda/lanes.h"
#include "cuda/requantization.h"

typedef struct printer {
    cuda_launch *launch;
    const program *program;
    cuda_program_form form;
    lane_pattern *patterns;
    bool *are_early; // by instruction
    bool has_wide_indices, has_planes, has_scales, stores_in_rows;
    int stages, field_count;
    text steady, fetched, totals, reductions, code; // the parts of the struct
    int index;                                      // of the instruction being printed
} printer;

typedef struct name {
    char characters[48];
} name;

bool printer_varies(const printer *printer, int index);

// The variable of instruction `index`, in the given lane.
name printer_variable(const printer *printer, int index, const char *lane);

name printer_operand(const printer *printer, int which);

// The last argument of a call that can fail.
void printer_add_fault(printer *printer, const program_instruction *instruction);

// What a requantization saturates. Only that rounds it, unless it is wanted `whole`.
void printer_add_steps(printer *printer, requantization found, const char *lane, bool whole);

// Whether a load belongs to the program's `Steady` and not its `Fetched`, and that one's variable.
bool printer_is_steady(const printer *printer, const program_instruction *load);
const char *printer_holder_of_load(const printer *printer, const program_instruction *load);
void printer_add_value(printer *printer, const program_instruction *instruction);
