// Finds a GELU in a program, however its factors are ordered, for the generator to print in two
// thirds of the instructions.
#pragma once

#include "passes/program.h"

// The x of which instruction `index` is x / 2 * (erf(x / sqrt(2)) + 1), or PROGRAM_NONE.
int gelu_find(const program *program, int index);
