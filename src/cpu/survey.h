// How a program walks through memory, as a guide to tiling it. No result depends on it.
#pragma once

#include "cpu/nest.h"

typedef struct cpu_survey {
    // The program's space, with its axes split where the program divides their coordinates, so that
    // the quotients and remainders are linear within a tile.
    cpu_nest nest;
    // For a loop whose extent the divisor does not divide: the block that has the same effect.
    int64_t limits[CPU_NEST_RANK];
    // How far each loop moves the load from the largest buffer.
    int64_t load_strides[CPU_NEST_RANK];
} cpu_survey;

brazen_status *cpu_survey_program(const program *program, brazen_allocator allocator,
                                  cpu_survey *survey);

// The loop along which that load is contiguous, or nearest to it; -1 if it stands still.
int cpu_survey_densest(const cpu_survey *survey);
