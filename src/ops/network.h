// Small compositions that the operators of networks share.
#pragma once

#include "ops/op.h"

// 0, 1, 2... `count` - 1 as int64, along `axis` of `rank` axes; the others have an extent of 1.
graph_value *op_positions(graph_builder *builder, int64_t count, int axis, int rank);
