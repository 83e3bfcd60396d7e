// What the steps that read memory share with those that write it.
#pragma once

#include "cpu/walk.h"

typedef enum cpu_coverage { CPU_COVERS_NONE, CPU_COVERS_SOME, CPU_COVERS_ALL } cpu_coverage;

static inline cpu_coverage cpu_coverage_of(const cpu_frame *frame, int guard) {
    if (guard == PROGRAM_NONE) return CPU_COVERS_ALL;
    const cpu_value *value = &frame->values[guard];
    if (value->form != CPU_UNIFORM) return CPU_COVERS_SOME;
    return *(const uint8_t *)value->data ? CPU_COVERS_ALL : CPU_COVERS_NONE;
}

// Null if the guard of an access lets every lane through.
static inline const uint8_t *cpu_mask_of(cpu_frame *frame, const cpu_step *step) {
    if (cpu_coverage_of(frame, step->operands[1]) == CPU_COVERS_ALL) return NULL;
    return cpu_all_lanes(frame, frame->tile, step->operands[1], CPU_SPARE_MASK);
}

static inline const int64_t *cpu_expanded(const cpu_frame *frame, const cpu_linear *index,
                                          cpu_form form) {
    int64_t *indices = cpu_spare(frame, CPU_SPARE_INDICES);
    cpu_linear_expand(frame->level, frame->tile, index, form, indices);
    return indices;
}

static inline cpu_linear cpu_port_index(const cpu_tile *tile) {
    cpu_linear index = {tile->port_offset};
    for (int at = 0; at < tile->rank; at++) index.strides[at] = tile->port_strides[at];
    return index;
}

// Reads `count` lanes of a step, which its `first` converts. The mask may be null.
void cpu_gather(cpu_frame *frame, const cpu_step *step, const void *memory, const int64_t *indices,
                const uint8_t *mask, void *lanes, int count);
