// What matmuls and convolutions share: the walk over microkernels, and the packed second operand.
#pragma once

#include "cpu/routine.h"

// The type that a product of `type` is summed in: float32, float64, int32 or int64.
brazen_type cpu_product_type(brazen_type type);

// The finish of the columns from a panel on.
static inline cpu_finish cpu_finish_from(cpu_finish finish, int64_t panel) {
    if (finish.bias)
        finish.bias = (const char *)finish.bias + (size_t)panel * CPU_BLOCK * sizeof(float);
    return finish;
}

void cpu_multiply(const cpu_level *level, brazen_type type, const cpu_product *product);

// The second operand of a product, as [group, panel, depth, CPU_BLOCK]. A group is a matrix of a
// batch, or a group of a convolution. Columns beyond the last are zero.
typedef struct cpu_panels {
    brazen_type type;
    int64_t groups, depth, columns;
    int64_t count;      // of panels in a group
    const void *packed; // null if each run packs them, into the workers' shared memory
    cpu_routine routine;
    const kernel *kernel;
} cpu_panels;

// Packs a constant [groups, depth, columns] once, for all plans.
brazen_status *cpu_panels_from_weights(cpu_planner *planner, graph_value *weights, brazen_type type,
                                       cpu_panels *panels);

// Packs the second operand of a matmul, or of a convolution with this many groups: once if it is
// constant, and else in a round that it sets `*packing` to.
brazen_status *cpu_panels_create(cpu_planner *planner, const kernel *kernel, int64_t groups,
                                 cpu_panels *panels, cpu_round *packing);

// Sets a product's `b`, its strides and its depth, from a panel on.
void cpu_panels_select(const cpu_panels *panels, const cpu_worker *worker, int64_t group,
                       int64_t panel, cpu_product *product);

// Into how many parts to cut `most` units of each of `tasks`, to keep all threads busy.
int64_t cpu_parts_for_threads(const cpu_planner *planner, int64_t tasks, int64_t most);

// Offsets that rise by `stride`. Null if memory ran out.
const ptrdiff_t *cpu_offsets(arena *arena, int64_t count, int64_t stride);
