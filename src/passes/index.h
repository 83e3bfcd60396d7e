// Index arithmetic. Indices are kept as sums with known ranges, in which most of the divisions
// that reshapes and planes call for cancel out.
#pragma once

#include "passes/emitter.h"

int index_constant(emitter *emitter, int64_t constant);

// base + factor * index
int index_add_scaled(emitter *emitter, int base, int index, int64_t factor);
int index_shift(emitter *emitter, int index, int64_t constant);

// Rounds down.
typedef struct index_parts {
    int quotient, modulus;
} index_parts;
index_parts index_divide(emitter *emitter, int index, int64_t divisor);

// Whether an instruction is an index, and not a value read or computed from memory.
bool index_is(const emitter *emitter, int instruction);

// A guard for `0 <= integer < limit`; PROGRAM_NONE if that always holds.
int index_within(emitter *emitter, int integer, int64_t limit);

// Makes an index of an int64 value. It is 0 where the value is outside [0, limit).
int index_confine(emitter *emitter, int integer, int64_t limit);

// The same element's point after a reshape.
emitter_point index_reshape(emitter *emitter, const emitter_point *point, const graph_shape *from,
                            const graph_shape *to);

// From a view's result to its input; and back, if the view is a rearrangement or a crop.
emitter_point index_through_view(emitter *emitter, const emitter_point *point,
                                 const graph_value *view);
emitter_point index_after_view(emitter *emitter, const emitter_point *point,
                               const graph_value *view);

// The position of a point's element in a buffer.
int index_in_buffer(emitter *emitter, const emitter_point *point, const buffer *buffer);
