// The parts of `write_pass`. Each adds to the kernel and the program that were begun last.
#pragma once

#include "passes/placement.h"

// Returns false if there is no memory for it.
bool write_begin_kernel(scheduler *scheduler, kernel_kind kind, graph_value *anchor);
emitter_point write_begin_program(scheduler *scheduler, graph_shape space, uint32_t reduced_axes);
// Ends the body of a kernel that may run over its space in any order.
void write_finish_map(scheduler *scheduler);

// --- Stores. A null target stores nothing. ---

void write_store(scheduler *scheduler, const buffer *target, const emitter_point *point,
                 int element);
// To those row-major buffers that the value has.
void write_store_row_major(scheduler *scheduler, const graph_value *value,
                           const emitter_point *point, int element);
// The point's guard fails only in the padding of the planes, which gets zeros.
void write_store_with_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                              int element);
// For a kernel that never comes to the padding: each of the last channels clears one of it.
void write_store_and_clear_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                                   int element);

// --- Members ---

// Notes where later members find a value's element, and stores it if others read it.
void write_record_member(scheduler *scheduler, graph_value *value, emitter_point point,
                         int element);
// Those that follow the anchor, whose point is `whole`.
void write_members(scheduler *scheduler, const graph_value *anchor, const emitter_point *whole);

// --- Whole kernels ---

void write_copy(scheduler *scheduler, graph_value *value, const buffer *target);
void write_stored_value(scheduler *scheduler, graph_value *value);
void write_scatter(scheduler *scheduler, graph_value *scatter);
void write_rows(scheduler *scheduler, graph_value *anchor);
void write_product(scheduler *scheduler, graph_value *anchor);
