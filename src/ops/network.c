#include "ops/network.h"

graph_value *op_positions(graph_builder *builder, int64_t count, int axis, int rank) {
    graph_shape shape = {.rank = rank};
    for (int other = 0; other < rank; other++) shape.extents[other] = other == axis ? count : 1;
    return graph_coordinates(builder, shape, axis);
}
