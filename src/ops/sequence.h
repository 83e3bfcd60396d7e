// What control flow needs of sequences. As in the builder, a failure sticks.
#pragma once

#include "ops/op.h"

// An input of an operator that takes any kind. One of another kind fails the builder, and gives a
// scalar or an empty sequence.
graph_value *op_tensor_operand(const op_node *node, size_t input);
op_value op_sequence_operand(const op_node *node, size_t input);

// The sequence with one more item at its end, in constant time on average.
op_value op_append(graph_builder *builder, op_value sequence, graph_value *item);

// Joins tensors of one shape along a new axis, which may count from the end.
graph_value *op_stack(const op_node *node, op_value sequence, int64_t axis);
