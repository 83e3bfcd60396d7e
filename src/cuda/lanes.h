// How the instructions of a program vary among the lanes of one call, which decides whether an
// access can be one vector's.
#pragma once

#include "passes/program.h"

typedef enum lane_pattern {
    LANES_UNIFORM,
    LANES_CONSECUTIVE, // an index that counts up from a multiple of the lane count
    LANES_VARYING,
} lane_pattern;

// Fills a pattern for each instruction.
void lanes_analyse(const program *program, int axis, int lanes, lane_pattern *patterns);

bool lanes_access_is_vector(const program_instruction *access, const lane_pattern *patterns);
