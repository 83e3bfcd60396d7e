// The matrix product, for the operators that are built on it.
#pragma once

#include "ops/network.h"

// As numpy's `matmul`: either operand may be a vector.
graph_value *op_matmul(graph_builder *builder, graph_value *a, graph_value *b);
