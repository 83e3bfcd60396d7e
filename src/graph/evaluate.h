// The plain evaluator of the primitives. It folds the small tensors that a lowering reads, and
// says in the simplest way what the backends must compute.
#pragma once

#include "graph/builder.h"

// Gives the value its data. False if that takes a run, or if the builder has failed.
bool graph_evaluate(graph_builder *builder, graph_value *value);

// Lists the values without data that `root` needs, each after its inputs and itself last, through
// their `walk.next`. Null if one of them needs a run.
graph_value *graph_list_needs(graph_builder *builder, graph_value *root);

// One value being computed, from inputs that have data.
typedef struct graph_evaluation {
    const graph_value *value;
    unsigned char *result; // zeroed
    arena *scratch;
} graph_evaluation;

typedef brazen_status *graph_evaluator(const graph_evaluation *evaluation);

// These move elements.
graph_evaluator graph_evaluate_iota, graph_evaluate_view, graph_evaluate_pad, graph_evaluate_concat,
    graph_evaluate_gather;
// These compute with them.
graph_evaluator graph_evaluate_map, graph_evaluate_reduce, graph_evaluate_scan, graph_evaluate_sort,
    graph_evaluate_scatter, graph_evaluate_matmul, graph_evaluate_conv;

// Steps to the next point of a shape in row-major order. False after the last.
static inline bool graph_next_point(const graph_shape *shape, int64_t *point) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (++point[axis] < shape->extents[axis]) return true;
        point[axis] = 0;
    }
    return false;
}

// The row-major position of a point, or -1 if it lies outside the shape.
static inline int64_t graph_position(const graph_shape *shape, const int64_t *point) {
    int64_t position = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (point[axis] < 0 || point[axis] >= shape->extents[axis]) return -1;
        position = position * shape->extents[axis] + point[axis];
    }
    return position;
}

// The position in x that element `index` of the indices, one for each axis, points to; or -1.
int64_t graph_indexed_position(const graph_value *x, graph_value *const *indices, int64_t index);
