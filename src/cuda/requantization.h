// What a program does to make codes of floats, for the generator to print in few instructions.
#pragma once

#include "passes/program.h"

// A cast to 8 bits of `steps`, rounded, plus `zero`, and clamped to the range of the type.
typedef struct requantization {
    int steps, zero; // instructions; `zero` may be PROGRAM_NONE, and is else a whole number
} requantization;

// Whether instruction `index` is such a cast.
bool requantization_find(const program *program, int index, requantization *found);

// Whether a program's float literals are a calibration's scales, which differ from layer to layer.
// As arguments, they leave the layers one source to compile.
bool requantization_has_scales(const program *program);
