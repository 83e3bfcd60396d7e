// Operators that read or write elements at indices that a tensor gives.
#include "ops/compose.h"

// Indices for each axis of a tensor, which broadcast to `shape`.
typedef struct op_places {
    graph_shape shape;
    graph_value *indices[GRAPH_MAX_RANK];
} op_places;

// `chosen` on one axis, and its own positions on the others.
static op_places op_places_along(graph_builder *builder, graph_shape shape, int axis,
                                 graph_value *chosen) {
    op_places places = {shape};
    for (int other = 0; other < shape.rank; other++)
        places.indices[other] =
            other == axis ? chosen : op_positions(builder, shape.extents[other], other, shape.rank);
    return places;
}

static graph_value *op_gather_places(graph_builder *builder, graph_value *x,
                                     const op_places *places) {
    if (graph_failed(builder)) return &builder->failed;
    return graph_expand(builder, graph_gather(builder, x, places->indices), places->shape);
}

graph_value *op_gather_along(graph_builder *builder, graph_value *x, int axis,
                             graph_value *indices) {
    const op_places places = op_places_along(builder, indices->shape, axis, indices);
    return op_gather_places(builder, x, &places);
}

static graph_value *op_scatter_places(const op_node *node, graph_value *updates,
                                      const op_places *places) {
    static const graph_function functions[] = {GRAPH_CAST, GRAPH_ADD, GRAPH_MULTIPLY, GRAPH_MINIMUM,
                                               GRAPH_MAXIMUM};
    graph_builder *builder = node->builder;
    const int reduction = OP_CHOICE(node, "reduction", "none", "add", "mul", "min", "max");
    if (graph_failed(builder) || !graph_shape_equal(&updates->shape, &places->shape))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the updates have the shape %s; give them the shape %s",
                          graph_shape_text(&updates->shape).characters,
                          graph_shape_text(&places->shape).characters);
    return graph_scatter(builder, functions[reduction], node->inputs[0], updates, places->indices);
}

// One index that the file fixes makes a view, which costs nothing. Else null.
static graph_value *op_gather_fixed(graph_builder *builder, graph_value *x, int axis,
                                    graph_value *index) {
    if (index->origin != GRAPH_FROM_WEIGHTS || index->shape.rank > 1 || graph_count(index) != 1 ||
        (index->type != BRAZEN_INT64 && index->type != BRAZEN_INT32))
        return NULL;
    const int64_t extent = x->shape.extents[axis], *place = graph_read_integers(builder, index);
    if (!place || *place < -extent || *place >= extent) return NULL;
    x = graph_slice(builder, x, axis, op_clamp_position(*place, extent), 1, 1);
    return index->shape.rank == 0 ? op_remove_axes(builder, x, 1u << axis) : x;
}

static graph_value *op_lower_gather(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *indices = node->inputs[1];
    const int axis = op_axis(node, op_integer(node, "axis", 0), x->shape.rank);
    graph_value *view = op_gather_fixed(builder, x, axis, indices);
    if (view) return view;
    return graph_take(builder, x, axis, op_checked_index(builder, indices, x->shape.extents[axis]));
}

// Those of GatherElements and ScatterElements.
static op_places op_element_places(graph_builder *builder, const op_node *node) {
    graph_value *x = node->inputs[0], *indices = node->inputs[1];
    const int rank = x->shape.rank, axis = op_axis(node, op_integer(node, "axis", 0), rank);
    if (!op_check_rank(node, indices, "the tensor of indices", rank, rank)) return (op_places){0};
    for (int other = 0; other < rank; other++)
        if (other != axis && indices->shape.extents[other] > x->shape.extents[other])
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "indices of %s reach beyond data of %s; shorten their axis %d",
                       graph_shape_text(&indices->shape).characters,
                       graph_shape_text(&x->shape).characters, other);
    return op_places_along(builder, indices->shape, axis,
                           op_checked_index(builder, indices, x->shape.extents[axis]));
}

static graph_value *op_lower_gather_elements(graph_builder *builder, op_node *node) {
    const op_places places = op_element_places(builder, node);
    return op_gather_places(builder, node->inputs[0], &places);
}

static graph_value *op_lower_scatter_elements(graph_builder *builder, op_node *node) {
    const op_places places = op_element_places(builder, node);
    return op_scatter_places(node, node->inputs[2], &places);
}

// The number of indices in each tuple on the last axis of `tuples`, or -1 if they do not fit x.
static int op_tuple_size(const graph_shape *x, const graph_shape *tuples, int64_t batch_rank) {
    if (x->rank == 0 || batch_rank < 0 || batch_rank >= MIN(x->rank + 1, tuples->rank)) return -1;
    for (int axis = 0; axis < batch_rank; axis++)
        if (x->extents[axis] != tuples->extents[axis]) return -1;
    const int64_t size = tuples->extents[tuples->rank - 1];
    return size <= x->rank - batch_rank ? (int)size : -1;
}

// Those of GatherND and ScatterND: the axes of x are the batch, those that a tuple indexes, and
// the rest, which follow the axes of the tuples in the result.
static op_places op_tuple_places(graph_builder *builder, const op_node *node) {
    graph_value *x = node->inputs[0], *tuples = node->inputs[1];
    const int64_t batch_rank = op_integer(node, "batch_dims", 0);
    const int size = op_tuple_size(&x->shape, &tuples->shape, batch_rank);
    op_places places = {tuples->shape};
    if (size < 0) {
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "indices of %s do not fit data of %s; match their batch axes, and index no more "
                   "axes than the data has",
                   graph_shape_text(&tuples->shape).characters,
                   graph_shape_text(&x->shape).characters);
        return places;
    }
    const int last = tuples->shape.rank - 1, rest = (int)batch_rank + size;
    const int rank = last + x->shape.rank - rest;
    if (!op_check_axis_count(builder, (size_t)rank)) return places;
    places.shape.rank = rank;
    for (int axis = last; axis < rank; axis++) places.shape.extents[axis] = 1;
    const graph_shape column = places.shape;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t extent = x->shape.extents[axis];
        if (axis >= batch_rank && axis < rest) {
            graph_value *index = graph_slice(builder, tuples, last, axis - batch_rank, 1, 1);
            places.indices[axis] =
                op_checked_index(builder, graph_reshape(builder, index, column), extent);
        } else {
            const int target = axis < batch_rank ? axis : last + axis - rest;
            places.shape.extents[target] = extent;
            places.indices[axis] = op_positions(builder, extent, target, rank);
        }
    }
    return places;
}

static graph_value *op_lower_gather_nd(graph_builder *builder, op_node *node) {
    const op_places places = op_tuple_places(builder, node);
    return op_gather_places(builder, node->inputs[0], &places);
}

static graph_value *op_lower_scatter_nd(graph_builder *builder, op_node *node) {
    const op_places places = op_tuple_places(builder, node);
    return op_scatter_places(node, node->inputs[2], &places);
}

// A vector with an element for each batch item, as int64 along the batch axis of x.
static graph_value *op_per_batch(graph_builder *builder, graph_value *vector, const char *role,
                                 const graph_value *x, int axis) {
    if (graph_count(vector) != x->shape.extents[axis])
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%s has the shape %s; give one for each of the %" PRId64 " batch items",
                          role, graph_shape_text(&vector->shape).characters,
                          x->shape.extents[axis]);
    return op_along_axis(builder, graph_cast(builder, vector, BRAZEN_INT64), axis, x->shape.rank);
}

static graph_value *op_lower_tensor_scatter(graph_builder *builder, op_node *node) {
    graph_value *cache = node->inputs[0], *updates = node->inputs[1], *starts = node->inputs[2];
    const int rank = cache->shape.rank, axis = op_axis(node, op_integer(node, "axis", -2), rank);
    if (!op_check_rank(node, updates, "the update", rank, rank)) return &builder->failed;
    graph_shape shape = cache->shape;
    shape.extents[axis] = MIN(shape.extents[axis], updates->shape.extents[axis]);
    graph_value *place = op_positions(builder, shape.extents[axis], axis, rank);
    if (starts)
        place = graph_add(builder, place, op_per_batch(builder, starts, "write_indices", cache, 0));
    const int64_t capacity = cache->shape.extents[axis];
    if (OP_CHOICE(node, "mode", "linear", "circular"))
        place = graph_binary(builder, GRAPH_REMAINDER, place, op_extent(builder, capacity));
    place = graph_require(builder, op_within(builder, place, capacity), place,
                          "an update lies outside the cache; enlarge the cache, or mend the "
                          "write_indices");
    const op_places places = op_places_along(builder, shape, axis, place);
    return op_scatter_places(node, updates, &places);
}

static graph_value *op_lower_reverse_sequence(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return &builder->failed;
    const int time_axis = op_axis(node, op_integer(node, "time_axis", 0), 2);
    if (op_integer(node, "batch_axis", 1) != 1 - time_axis)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its axes collide; make batch_axis and time_axis 0 and 1, or 1 and 0");
    const int64_t steps = x->shape.extents[time_axis];
    graph_value *length = op_per_batch(builder, node->inputs[1], "sequence_lens", x, 1 - time_axis);
    length = graph_require(builder, op_within(builder, length, steps + 1), length,
                           "a sequence length is out of range; keep it from 0 to the time axis");
    graph_value *time = op_positions(builder, steps, time_axis, x->shape.rank);
    graph_value *mirrored = op_affine(builder, graph_subtract(builder, length, time), 1, -1);
    const op_places places = op_places_along(
        builder, x->shape, time_axis,
        graph_select(builder, graph_binary(builder, GRAPH_LESS, time, length), mirrored, time));
    return op_gather_places(builder, x, &places);
}

static graph_value *op_lower_one_hot(graph_builder *builder, op_node *node) {
    graph_value *indices = node->inputs[0], *values = node->inputs[2];
    const int64_t *depth = graph_read_integers(
        builder,
        graph_cast(builder, op_as_scalar(builder, node->inputs[1], "depth"), BRAZEN_INT64));
    const int rank = indices->shape.rank + 1;
    if (!op_check_axis_count(builder, (size_t)rank)) return &builder->failed;
    if (*depth < 1 || graph_count(values) != 2)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "it has a depth of %" PRId64 " and %" PRId64 " values; give it a "
                          "positive depth, and the values for off and on",
                          *depth, graph_count(values));
    const int axis = op_axis(node, op_integer(node, "axis", -1), rank);
    indices = op_wrap_index(builder, graph_cast(builder, indices, BRAZEN_INT64), *depth);
    graph_value *hot =
        graph_binary(builder, GRAPH_EQUAL, op_insert_axes(builder, indices, 1u << axis),
                     op_positions(builder, *depth, axis, rank));
    values = op_along_axis(builder, values, 0, 1);
    return graph_select(builder, hot, graph_slice(builder, values, 0, 1, 1, 1),
                        graph_slice(builder, values, 0, 0, 1, 1));
}

const op_definition op_indexing_family[] = {
    {"Gather", op_lower_gather, 2, 2},
    {"GatherElements", op_lower_gather_elements, 2, 2, .since = 11},
    {"GatherND", op_lower_gather_nd, 2, 2, .since = 11},
    {"OneHot", op_lower_one_hot, 3, 3, .since = 9},
    {"ReverseSequence", op_lower_reverse_sequence, 2, 2, .since = 10},
    {"Scatter", op_lower_scatter_elements, 3, 3, .since = 9},
    {"ScatterElements", op_lower_scatter_elements, 3, 3, .since = 11},
    {"ScatterND", op_lower_scatter_nd, 3, 3, .since = 11},
    {"TensorScatter", op_lower_tensor_scatter, 2, 3, .since = 24},
    {"GatherND", op_lower_gather_nd, 2, 2, .domain = OP_MICROSOFT},
    {0},
};
