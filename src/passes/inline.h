// Emits the element of a value at a point, by following the point back to what is stored.
#pragma once

#include "passes/placement.h"

// Emits the element of a value at a point: a load if it is stored, else the work that gives it.
int inline_value(scheduler *scheduler, graph_value *value, const emitter_point *point);

// Emits the work, for the kernel that stores the value.
int inline_computation(scheduler *scheduler, graph_value *value, const emitter_point *point);

// Emits the element of `pieces`, joined along `axis`, each read by `read`.
typedef int inline_reader(scheduler *scheduler, graph_value *value, const emitter_point *point);
int inline_concat(scheduler *scheduler, graph_value *const *pieces, int count, int axis,
                  const emitter_point *point, inline_reader *read);

// Emits a scatter's update at a point of the updates, and its store. Returns the update.
int inline_update(scheduler *scheduler, graph_value *scatter, const emitter_point *point);

// Lists a value among the schedule's faults, and returns its number there.
uint32_t inline_add_fault(scheduler *scheduler, const graph_value *value);

// Credits the value's node to the kernel being written.
void inline_credit_node(scheduler *scheduler, const graph_value *value);
