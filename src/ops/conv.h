// Convolution, for the operators that are built on it.
#pragma once

#include "ops/sliding.h"

// Checks weights of [outputs, c / groups, sizes...] against x, and reads the node's windows.
bool op_read_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                  op_sliding *sliding, int64_t *groups);

// Convolves over such windows.
graph_value *op_conv_windows(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups);

// A convolution whose windows have been written out as [n, c, sizes..., counts...].
graph_value *op_weigh_columns(graph_builder *builder, graph_value *columns, graph_value *weights,
                              int64_t groups, graph_shape shape);

// One number, or one for each channel, shaped to broadcast against x of [n, c, spatial...].
graph_value *op_per_channel(graph_builder *builder, graph_value *numbers, const graph_value *x);

// A null bias adds nothing.
graph_value *op_add_bias(graph_builder *builder, graph_value *x, graph_value *bias);
