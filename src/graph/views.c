// Values that only move elements about: reshapes, views, pads and concats.
#include <limits.h>
#include <string.h>

#include "graph/draft.h"

graph_value *graph_reshape(graph_builder *builder, graph_value *x, graph_shape shape) {
    if (!graph_check_shape(builder, &shape)) return &builder->failed;
    if (graph_shape_count(&shape) != graph_count(x))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the shape %s cannot be reshaped to %s; give inputs of the shapes that "
                          "the model was exported for",
                          graph_shape_text(&x->shape).characters,
                          graph_shape_text(&shape).characters);
    if (graph_shape_equal(&x->shape, &shape)) return x;
    graph_value *base = x->primitive == GRAPH_RESHAPE ? x->inputs[0] : x;
    if (graph_shape_equal(&base->shape, &shape)) return base;
    return graph_commit(builder, &(graph_value){GRAPH_RESHAPE, x->type, x->origin, .shape = shape,
                                                .input_count = 1, .inputs = &base});
}

// --- Views ---

// A view that shows x as it is, for the caller to change.
static graph_value graph_view_draft(const graph_value *x, graph_origin origin) {
    graph_value draft = {GRAPH_VIEW, x->type, MAX(x->origin, origin), .shape = x->shape};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        draft.view.sources[axis] = (int8_t)axis;
        draft.view.steps[axis] = 1;
    }
    return draft;
}

// Makes a view of the view `inner` one of inner's input.
static void graph_compose_views(graph_value *outer, const graph_value *inner) {
    graph_view *view = &outer->view;
    int64_t starts[GRAPH_MAX_RANK];
    memcpy(starts, inner->view.starts, sizeof starts);
    for (int axis = 0; axis < inner->shape.rank; axis++)
        if (inner->view.steps[axis])
            starts[inner->view.sources[axis]] += inner->view.steps[axis] * view->starts[axis];
    memcpy(view->starts, starts, sizeof starts);
    for (int axis = 0; axis < outer->shape.rank; axis++) {
        if (!view->steps[axis]) continue;
        view->steps[axis] *= inner->view.steps[view->sources[axis]];
        view->sources[axis] = inner->view.sources[view->sources[axis]];
    }
}

static bool graph_view_changes_nothing(const graph_value *draft, const graph_value *x) {
    if (!graph_shape_equal(&draft->shape, &x->shape)) return false;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.extents[axis] != 1 &&
            (draft->view.sources[axis] != axis || draft->view.steps[axis] != 1))
            return false;
    return true;
}

static int graph_piece_at(const graph_value *concat, int64_t position) {
    int low = 0;
    for (int high = concat->input_count - 1; low < high;) {
        const int middle = low + (high - low) / 2;
        if (concat->piece_ends[middle] <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// If a view shows just one piece of a concat, makes it a view of that, and returns the piece.
static graph_value *graph_view_piece(graph_value *draft, graph_value *x) {
    if (x->primitive != GRAPH_CONCAT || graph_count(draft) == 0) return x;
    int64_t first = draft->view.starts[x->axis], last = first;
    for (int axis = 0; axis < draft->shape.rank; axis++) {
        if (draft->view.sources[axis] != x->axis) continue;
        const int64_t reach = (draft->shape.extents[axis] - 1) * draft->view.steps[axis];
        *(reach < 0 ? &first : &last) += reach;
    }
    const int index = graph_piece_at(x, first);
    graph_value *piece = x->inputs[index];
    if (last >= x->piece_ends[index] || piece->origin != x->origin) return x;
    draft->view.starts[x->axis] -= x->piece_ends[index] - piece->shape.extents[x->axis];
    return piece;
}

static graph_value *graph_commit_view(graph_builder *builder, graph_value *draft, graph_value *x) {
    if (graph_failed(builder)) return &builder->failed;
    x = graph_view_piece(draft, x);
    if (graph_view_changes_nothing(draft, x)) return x;
    if (x->primitive == GRAPH_VIEW) {
        graph_compose_views(draft, x);
        x = x->inputs[0];
        if (graph_view_changes_nothing(draft, x)) return x;
    }
    // Equal views are spelled alike, so that they are one value.
    for (int axis = 0; axis < draft->shape.rank; axis++) {
        if (draft->shape.extents[axis] == 1) draft->view.steps[axis] = 0;
        if (draft->view.steps[axis] == 0) draft->view.sources[axis] = -1;
    }
    draft->input_count = 1;
    draft->inputs = &x;
    graph_value *view = graph_commit(builder, draft);
    draft->inputs = NULL;
    return view;
}

graph_value *graph_view_of(graph_builder *builder, graph_value *x, const graph_view *view,
                           const graph_shape *shape) {
    graph_value draft = {GRAPH_VIEW, x->type, x->origin, .shape = *shape, .view = *view};
    return graph_commit_view(builder, &draft, x);
}

graph_value *graph_permute(graph_builder *builder, graph_value *x, graph_axes order) {
    const int rank = x->shape.rank;
    graph_value draft = graph_view_draft(x, GRAPH_FROM_WEIGHTS);
    uint32_t seen = 0;
    for (int axis = 0; axis < rank && order.count == rank; axis++) {
        const int source = order.order[axis];
        if (source < 0 || source >= rank) break;
        seen |= 1U << source;
        draft.view.sources[axis] = (int8_t)source;
        draft.shape.extents[axis] = x->shape.extents[source];
    }
    if (order.count != rank || seen != (1U << rank) - 1)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the permutation does not name each axis of %s once; check the ranks of "
                          "the inputs",
                          graph_shape_text(&x->shape).characters);
    return graph_commit_view(builder, &draft, x);
}

graph_value *graph_spread(graph_builder *builder, graph_value *x, const graph_shape *shape,
                          int first, graph_origin origin) {
    if (!graph_check_shape(builder, shape)) return &builder->failed;
    graph_value draft = {GRAPH_VIEW, x->type, MAX(x->origin, origin), .shape = *shape};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t extent = x->shape.extents[axis];
        if (first < 0 || (extent != 1 && extent != shape->extents[first + axis]))
            return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                              "the shape %s does not broadcast to %s; check the shapes of the "
                              "inputs",
                              graph_shape_text(&x->shape).characters,
                              graph_shape_text(shape).characters);
        draft.view.sources[first + axis] = (int8_t)axis;
        draft.view.steps[first + axis] = extent != 1;
    }
    return graph_commit_view(builder, &draft, x);
}

graph_value *graph_broadcast(graph_builder *builder, graph_value *x, const graph_shape *shape,
                             graph_origin origin) {
    if (graph_shape_equal(&x->shape, shape)) return x;
    return graph_spread(builder, x, shape, shape->rank - x->shape.rank, origin);
}

bool graph_join_shapes(graph_builder *builder, graph_shape *shape, const graph_shape *other) {
    if (graph_shape_equal(shape, other)) return !graph_failed(builder);
    const graph_shape *shorter = other->rank < shape->rank ? other : shape;
    graph_shape joined = shorter == shape ? *other : *shape;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t *extent = &joined.extents[joined.rank - shorter->rank + axis];
        if (*extent == 1) *extent = shorter->extents[axis];
        if (shorter->extents[axis] != 1 && shorter->extents[axis] != *extent)
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the shapes %s and %s do not broadcast; check the shapes of the inputs",
                       graph_shape_text(shape).characters, graph_shape_text(other).characters);
    }
    *shape = joined;
    return graph_check_shape(builder, shape);
}

graph_value *graph_expand(graph_builder *builder, graph_value *x, graph_shape shape) {
    if (!graph_check_shape(builder, &shape)) return &builder->failed;
    return graph_broadcast(builder, x, &shape, builder->extent_origin);
}

// Moves `*position` on by `count - 1` steps. False unless it stays on the axis.
static bool graph_advance(int64_t *position, int64_t count, int64_t step, int64_t extent) {
    int64_t distance;
    return *position >= 0 && *position < extent &&
           !__builtin_mul_overflow(count - 1, step, &distance) &&
           !__builtin_add_overflow(*position, distance, position) && *position >= 0 &&
           *position < extent;
}

graph_value *graph_slice(graph_builder *builder, graph_value *x, int axis, int64_t start,
                         int64_t count, int64_t step) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    if (count > 0 && !graph_advance(&(int64_t){start}, count, step, x->shape.extents[axis]))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "axis %d of %s is too short for %" PRId64 " elements from %" PRId64
                          " on; check the shapes of the inputs",
                          axis, graph_shape_text(&x->shape).characters, count, start);
    graph_value draft = graph_view_draft(x, GRAPH_FROM_WEIGHTS);
    draft.shape.extents[axis] = count;
    draft.view.starts[axis] = start;
    draft.view.steps[axis] = step;
    return graph_commit_view(builder, &draft, x);
}

graph_value *graph_window(graph_builder *builder, graph_value *x, int axis, int64_t count,
                          int64_t stride, int64_t size, int64_t dilation) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    const int64_t extent = x->shape.extents[axis];
    int64_t reach = 0;
    if (count > 0 && size > 0 &&
        !(graph_advance(&reach, count, stride, extent) && (dilation >= 0 || size == 1) &&
          graph_advance(&reach, size, dilation, extent)))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "axis %d of %s is too short for %" PRId64 " windows of %" PRId64
                          "; give a larger input",
                          axis, graph_shape_text(&x->shape).characters, count, size);
    graph_value draft = graph_view_draft(x, builder->extent_origin);
    const int last = draft.shape.rank++;
    if (!graph_check_shape(builder, &draft.shape)) return &builder->failed;
    draft.shape.extents[axis] = count;
    draft.view.steps[axis] = stride;
    draft.shape.extents[last] = size;
    draft.view.steps[last] = dilation;
    draft.view.sources[last] = (int8_t)axis;
    return graph_commit_view(builder, &draft, x);
}

// --- Pads ---

static graph_value *graph_pad_scalar(graph_builder *builder, const graph_value *x,
                                     graph_value *fill) {
    if (!fill) return graph_fill(builder, &(graph_value){.type = x->type}, &(graph_shape){0}, NULL);
    graph_check_same_type(builder, x, fill);
    return graph_reshape(builder, fill, (graph_shape){0});
}

graph_value *graph_pad(graph_builder *builder, graph_value *x, int axis, int64_t before,
                       int64_t after, graph_value *fill) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    const int64_t extent = x->shape.extents[axis], limit = INT64_MAX / 4;
    before = MAX(-limit, MIN(before, limit));
    after = MAX(-limit, MIN(after, limit));
    graph_shape shape = x->shape;
    shape.extents[axis] += before + after;
    const int64_t kept = MAX(extent + MIN(before, 0) + MIN(after, 0), 0);
    x = graph_slice(builder, x, axis, -MIN(before, 0), kept, 1);
    if (graph_shape_equal(&x->shape, &shape)) return x;
    fill = graph_pad_scalar(builder, x, fill);
    if (graph_count(x) == 0)
        return graph_broadcast(builder, fill, &shape, MIN(x->origin, GRAPH_FROM_SHAPES));

    graph_value *inputs[] = {x, fill};
    graph_value draft = {GRAPH_PAD,      x->type,          x->origin,
                         .shape = shape, .input_count = 2, .inputs = inputs};
    if (x->primitive == GRAPH_PAD && x->inputs[1] == fill) {
        memcpy(draft.pad_before, x->pad_before, sizeof draft.pad_before);
        inputs[0] = x->inputs[0];
    }
    draft.pad_before[axis] += MAX(before, 0);
    return graph_commit(builder, &draft);
}

graph_value *graph_pad_to_multiple(graph_builder *builder, graph_value *x, int axis,
                                   int64_t multiple) {
    const int64_t extent = x->shape.extents[axis];
    return graph_pad(builder, x, axis, 0, round_up(extent, multiple) - extent, NULL);
}

// --- Concats ---

// Lengthens `shape` by a piece.
static bool graph_append_piece(graph_builder *builder, graph_shape *shape, int axis,
                               const graph_value *first, const graph_value *piece) {
    graph_shape matched = piece->shape;
    matched.extents[axis] = shape->extents[axis];
    if (!graph_shape_equal(shape, &matched))
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "the shapes %s and %s cannot be joined along axis %d; check the shapes of the "
                   "inputs",
                   graph_shape_text(&first->shape).characters,
                   graph_shape_text(&piece->shape).characters, axis);
    shape->extents[axis] += piece->shape.extents[axis];
    return graph_check_same_type(builder, first, piece) && graph_check_shape(builder, shape);
}

graph_value *graph_concat(graph_builder *builder, graph_value *const *pieces, size_t count,
                          int axis) {
    if (count == 0 || count > INT_MAX)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%zu tensors cannot be joined; give at least one", count);
    if (!graph_check_axis(builder, pieces[0], axis)) return &builder->failed;
    int64_t *ends = graph_allocate(builder, count, sizeof *ends);
    graph_value draft = {GRAPH_CONCAT,
                         pieces[0]->type,
                         .shape = pieces[0]->shape,
                         .axis = axis,
                         .piece_ends = ends,
                         .inputs = graph_allocate(builder, count, sizeof(graph_value *))};
    draft.shape.extents[axis] = 0;
    for (size_t index = 0; index < count; index++) {
        graph_value *piece = pieces[index];
        if (!graph_append_piece(builder, &draft.shape, axis, pieces[0], piece))
            return &builder->failed;
        ends[draft.input_count] = draft.shape.extents[axis];
        if (graph_count(piece) > 0) draft.inputs[draft.input_count++] = piece;
        draft.origin = MAX(draft.origin, MIN(piece->origin, GRAPH_FROM_SHAPES));
    }
    return draft.input_count == 1 ? draft.inputs[0] : graph_commit(builder, &draft);
}
