// A grain is a direction through a value: the row-major distance between the elements that lie, or
// are read, side by side. It is 0 if there is none. A convolution's runs across its channels. Where
// a value's own grain and its readers' agree on that, it stays in planes.
#pragma once

#include "passes/placement.h"

// Sets a value's grain: from its storage once that is decided, and else from its inputs'.
void grain_find(const scheduler *scheduler, const graph_value *value);
// The grain along which an input is read, if the value is computed along `grain`.
int64_t grain_into_input(const graph_value *value, const graph_value *input, int64_t grain);
int64_t grain_of_channels(const graph_value *value);
// The axis that a grain runs along, or PLACEMENT_NONE.
int grain_axis(const graph_shape *shape, int64_t grain);
