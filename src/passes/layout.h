// Which values lie in planes, and the buffers that hold them. Layout is a property of storage
// alone: kernels compute the same either way.
#pragma once

#include "passes/placement.h"

bool layout_reads_planes(const scheduler *scheduler, const graph_value *conv);

// The values that a convolution reads as planes; it returns how many.
int layout_sources(const scheduler *scheduler, const graph_value *conv, graph_value **sources);

// Whether a member is a convolution's result, in that kernel's own order.
bool layout_is_conv_result(const scheduler *scheduler, const graph_value *value);

// Whether such a result is best stored in planes even if no convolution reads it.
bool layout_prefers_planes(const scheduler *scheduler, const graph_value *value);

// Whether a stored value is best in planes, now that its readers are known.
bool layout_stays_in_planes(const scheduler *scheduler, const graph_value *value);

// Whether a convolution would compute this input as it loads it.
bool layout_is_thin(const graph_value *value);

// The channels of zeros that follow a value's own in its planes.
int64_t layout_channel_padding(const graph_value *value);

// Whether a member's kernel can store it in planes, with their padding.
bool layout_kernel_fills_planes(const scheduler *scheduler, const graph_value *value);

// Whether a value is a concat of so many pieces that each gets a kernel.
bool layout_is_stored_by_pieces(const graph_value *value);

// Makes a concat of many pictures one of groups of them. The layers of a dense block then share
// their groups, which are stored once, in planes.
void layout_group_pieces(scheduler *scheduler, graph_value *concat);

// Whether a value is a matmul whose weights the backend packs.
bool layout_is_packed(const scheduler *scheduler, const graph_value *value);

typedef enum layout { LAYOUT_PLAIN, LAYOUT_NARROW, LAYOUT_PLANES } layout;

// Lets each row of a buffer that products read start where their copies can.
void layout_align_rows(const scheduler *scheduler, buffer *buffer);

buffer *layout_add_buffer(scheduler *scheduler, graph_value *value, buffer_role role,
                          layout layout);
