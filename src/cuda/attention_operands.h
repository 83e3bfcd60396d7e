// An operand of attention as lines, one for each token; see kernels/attention_operands.cuh.
#pragma once

#include "cuda/launch.h"

// How a program over [batch, a, b] gives its lines.
typedef struct attention_lines {
    const program *program;
    int along;           // the axis, 1 or 2, that a line runs along
    int64_t count, size; // of the lines, and of each
    int unit;            // the elements in 16 bytes
    // If the lines are `factor` times what this load gives, `lanes` neighbours at a time, they are
    // copied as they lie. Else it is null, and the factor is 1.
    const program_instruction *load;
    double factor;
    int lanes;
    int64_t stride; // between lines, if a tensor map can describe them; else 0
} attention_lines;

attention_lines attention_describe_lines(const program *program, int along, brazen_type type);

// Adds the program `name`, and the field `NAME_source` that lines are copied from: a pointer, or a
// tensor map whose box is `width` values of `count` lines.
void attention_add_lines(cuda_launch *launch, const char *name, const attention_lines *lines);
void attention_add_mapped_lines(cuda_launch *launch, const char *name, const attention_lines *lines,
                                int width, int count);

// The instruction of which a program's result is a multiple. Multiplies `*factor` by that.
const program_instruction *attention_unscaled_result(const program *program, double *factor);
