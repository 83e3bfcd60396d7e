// What the operators that run subgraphs share.
#pragma once

#include "ops/op.h"

// A subgraph, and room for its inputs and outputs.
typedef struct op_subgraph {
    const model_graph *graph;
    op_value *inputs, *outputs;
} op_subgraph;

// Finds the attribute `name`. False, and a failed builder, if it is missing or has other ports.
bool op_open_subgraph(const op_node *node, const char *name, size_t input_count,
                      size_t least_outputs, op_subgraph *subgraph);

// Reads a condition.
bool op_is_true(graph_builder *builder, graph_value *condition);
