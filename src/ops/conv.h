// Convolution, for the operators that are built on it.
#pragma once

#include "ops/sliding.h"

// Checks weights of [outputs, c / groups, sizes...] against x, and reads the node's windows.
bool op_read_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                  op_sliding *sliding, int64_t *groups);

// Convolves as the node's attributes say.
graph_value *op_conv(const op_node *node, graph_value *x, graph_value *weights);

// One number, or one for each channel, shaped to broadcast against x of [n, c, spatial...].
graph_value *op_per_channel(graph_builder *builder, graph_value *numbers, const graph_value *x);

// A null bias adds nothing.
graph_value *op_add_bias(graph_builder *builder, graph_value *x, graph_value *bias);
