// The second operand of a product, packed as [group, panel, word of the depth, CPU_BLOCK]. A group
// is a matrix of a batch, or a group of a convolution. What lies beyond the operand is zero.
#pragma once

#include "cpu/product.h"

typedef struct cpu_panels {
    brazen_type type;
    int per_word;
    int64_t groups, depth, columns; // the depth in words
    int64_t count;                  // of panels in a group
    const void *packed;             // null if each run packs them, into the workers' shared memory
    cpu_routine routine;
    const kernel *kernel;
} cpu_panels;

// Whether a product's second operand is packed once. In a recipe it is not: that would take a
// recipe of its own, which would repeat all the products before it, each with a recipe of its own.
static inline bool cpu_has_fixed_weights(const graph_value *product) {
    return graph_stored_matrices(product->inputs[1])->origin == GRAPH_FROM_WEIGHTS &&
           product->origin != GRAPH_FROM_WEIGHTS;
}

// Of [groups, depth, columns], with nothing packed yet.
cpu_panels cpu_panels_describe(cpu_arithmetic arithmetic, const graph_shape *shape);

// The recipe that packs a constant [groups, depth, columns], with `per_word` elements to a word.
graph_value *cpu_panels_arrange(graph_builder *builder, graph_value *weights, int per_word);

// Packs such a constant once, for all plans.
brazen_status *cpu_panels_from_weights(cpu_planner *planner, graph_value *weights,
                                       cpu_arithmetic arithmetic, cpu_panels *panels);

// Packs the second operand of a matmul, or of a convolution with this many groups: once if it is
// constant, and else in a round that it sets `*packing` to. A convolution's depth is [word of
// channels, tap], and only its constant weights come several to a word.
brazen_status *cpu_panels_create(cpu_planner *planner, const kernel *kernel, int64_t groups,
                                 cpu_arithmetic arithmetic, cpu_panels *panels, cpu_round *packing);

// Sets a product's `b`, its strides and its depth, from a panel on.
void cpu_panels_select(const cpu_panels *panels, const cpu_worker *worker, int64_t group,
                       int64_t panel, cpu_product *product);
