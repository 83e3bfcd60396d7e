// Gathers and scatters.
#include "graph/draft.h"

static graph_value *graph_index(graph_builder *builder, graph_value *index) {
    const number_class class = number_format_of(index->type)->class;
    if (class != NUMBER_SIGNED && class != NUMBER_UNSIGNED)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "the indices are %s; add a Cast to int64 to the model",
                          number_name(index->type));
    return graph_cast(builder, index, BRAZEN_INT64);
}

// Gives the draft an index of the given shape for each axis of its first input.
static void graph_add_indices(graph_builder *builder, graph_value *draft,
                              graph_value *const *indices, const graph_shape *shape) {
    for (int axis = 0; axis < draft->inputs[0]->shape.rank; axis++)
        draft->inputs[draft->input_count++] = graph_broadcast(
            builder, graph_index(builder, indices[axis]), shape, GRAPH_FROM_WEIGHTS);
}

graph_value *graph_gather(graph_builder *builder, graph_value *x, graph_value *const *indices) {
    if (x->shape.rank == 0) return x;
    graph_value *inputs[1 + GRAPH_MAX_RANK] = {x};
    graph_value draft = {GRAPH_GATHER, x->type, .input_count = 1, .inputs = inputs};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!graph_join_shapes(builder, &draft.shape, &indices[axis]->shape))
            return &builder->failed;
    if (graph_count(x) == 0) return graph_fill(builder, x, &draft.shape, NULL);
    graph_add_indices(builder, &draft, indices, &draft.shape);
    return graph_commit(builder, &draft);
}

graph_value *graph_take(graph_builder *builder, graph_value *x, int axis, graph_value *indices) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    const int added = indices->shape.rank - 1;
    graph_shape shape = {.rank = x->shape.rank + added};
    if (!graph_check_shape(builder, &shape)) return &builder->failed;
    for (int place = 0; place < shape.rank; place++)
        shape.extents[place] = place < axis            ? x->shape.extents[place]
                               : place <= axis + added ? indices->shape.extents[place - axis]
                                                       : x->shape.extents[place - added];
    graph_value *coordinates[GRAPH_MAX_RANK];
    for (int source = 0; source < x->shape.rank; source++) {
        graph_value *index =
            source == axis ? graph_index(builder, indices)
                           : graph_iota(builder, x->shape.extents[source], GRAPH_FROM_WEIGHTS);
        coordinates[source] = graph_spread(
            builder, index, &shape, source > axis ? source + added : source, GRAPH_FROM_WEIGHTS);
    }
    return graph_gather(builder, x, coordinates);
}

static graph_value *graph_commit_scatter(graph_builder *builder, graph_function function,
                                         graph_value *x, graph_value *updates,
                                         graph_value *const *indices, bool appends) {
    if (!graph_check_same_type(builder, x, updates) ||
        (function != GRAPH_CAST && !graph_check_function(builder, function, x->type)))
        return &builder->failed;
    graph_value *inputs[2 + GRAPH_MAX_RANK] = {x, updates};
    graph_value draft = {GRAPH_SCATTER,    x->type,          .shape = x->shape,
                         .input_count = 2, .inputs = inputs, .function = function};
    draft.appends = appends;
    graph_add_indices(builder, &draft, indices, &updates->shape);
    return graph_count(updates) == 0 ? x : graph_commit(builder, &draft);
}

graph_value *graph_scatter(graph_builder *builder, graph_function function, graph_value *x,
                           graph_value *updates, graph_value *const *indices) {
    return graph_commit_scatter(builder, function, x, updates, indices, false);
}

graph_value *graph_append_rows(graph_builder *builder, graph_value *cache, graph_value *rows,
                               graph_value *fill) {
    const int rank = cache->shape.rank;
    if (!graph_check_axis(builder, cache, rank - 2)) return &builder->failed;
    graph_value *indices[GRAPH_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        graph_value *index = graph_coordinates(builder, rows->shape, axis);
        indices[axis] = axis == rank - 2 ? graph_add(builder, fill, index) : index;
    }
    return graph_commit_scatter(builder, GRAPH_CAST, cache, rows, indices, true);
}
