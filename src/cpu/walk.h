// How the lanes of a tile lie in memory, and moves between the two.
#pragma once

#include "cpu/value.h"

typedef struct cpu_leg {
    int extent, lane_stride;
    int64_t stride;
} cpu_leg;

// A linear walk through memory, innermost first, with the dimensions that continue each other
// merged. It has at least two legs.
typedef struct cpu_walk {
    int rank, count;
    int size; // of an element, once a move has chosen that
    cpu_leg legs[CPU_TILE_RANK + 1];
} cpu_walk;

// Over the lanes that a form holds.
void cpu_walk_plan(const cpu_tile *tile, const int64_t *strides, cpu_form form, cpu_walk *walk);

static inline bool cpu_walk_is_dense(const cpu_walk *walk) {
    return walk->legs[1].extent == 1 && walk->legs[0].stride == 1;
}

// Copies elements of this size to or from lanes. Returns false, and does nothing, if all of the
// walk's runs are too short for that.
bool cpu_walk_move(const cpu_level *level, cpu_walk *walk, ptrdiff_t size, char *memory,
                   char *lanes, bool writes);

// After a dense access of a step that streams, forecasts the next tile's.
void cpu_walk_forecast(const cpu_frame *frame, const cpu_step *step, int64_t base,
                       const cpu_walk *walk);

// Whether elements of this size from `start` on make a matrix as a tile's blocks do, with the lanes
// of each `lane_stride` apart.
bool cpu_find_stripes(const cpu_tile *tile, const int64_t *strides, int lane_stride,
                      const char *start, ptrdiff_t size, cpu_stripes *stripes);
