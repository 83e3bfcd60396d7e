// Convolution, for the operators that are built on it.
#pragma once

#include "ops/sliding.h"

// Kernels take channels in blocks of this many.
enum { OP_CONV_BLOCK = 16 };

// Checks weights against x, and reads the groups. Transposed ones are [c, outputs / groups, ...].
bool op_check_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                   bool transposed, int64_t *groups);

// Checks weights of [outputs, c / groups, sizes...] against x, and reads the node's windows.
bool op_read_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                  op_sliding *sliding, int64_t *groups);

// Convolves over such windows: as it is spelled, or in the cheapest way that gives the same.
graph_value *op_conv_plainly(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups);
graph_value *op_conv_windows(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups);

// A convolution whose windows have been written out as [n, c, sizes..., counts...].
graph_value *op_weigh_columns(graph_builder *builder, graph_value *columns, graph_value *weights,
                              int64_t groups, graph_shape shape);

// Shuffles channels into pixels, with the phases as the `strides` of the sliding. The channels are
// [outputs, phases...], or [phases..., outputs] if `phases_lead`.
graph_value *op_interleave_phases(graph_builder *builder, graph_value *y, const op_sliding *sliding,
                                  int64_t outputs, bool phases_lead);

// One number, or one for each channel, shaped to broadcast against x of [n, c, spatial...].
graph_value *op_per_channel(graph_builder *builder, graph_value *numbers, const graph_value *x);

// A null bias adds nothing.
graph_value *op_add_bias(graph_builder *builder, graph_value *x, graph_value *bias);
