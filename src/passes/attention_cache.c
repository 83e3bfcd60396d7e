// Attention of few queries takes so little time that a kernel more would double it. So it computes
// its queries itself, and does the work of the scatters that append to its keys and values.
#include "passes/attention.h"
#include "passes/index.h"
#include "passes/inline.h"

enum { SCATTER_ROWS = 1, SCATTER_FIRST_INDEX = 2 };

static int64_t extent_from_end(const graph_value *value, int place) {
    return value->shape.rank < place ? 0 : value->shape.extents[value->shape.rank - place];
}

static bool keeps_matrices(const graph_value *reshape) {
    return reshape->primitive == GRAPH_RESHAPE &&
           extent_from_end(reshape, 1) == extent_from_end(reshape->inputs[0], 1) &&
           extent_from_end(reshape, 2) == extent_from_end(reshape->inputs[0], 2);
}

// The append that an operand shows, if nothing else reads either. Keys show theirs transposed.
static graph_value *find_append(const scheduler *scheduler, graph_value *value, bool transposed) {
    for (; placement_of(scheduler, value)->reader_count == 1; value = value->inputs[0]) {
        const placement *placement = placement_of(scheduler, value);
        if (value->primitive == GRAPH_SCATTER)
            return value->appends && !transposed && !placement->is_known ? value : NULL;
        if (placement->output_slot != PLACEMENT_NONE) break;
        if (transposed && attention_is_transpose(value))
            transposed = false;
        else if (!keeps_matrices(value))
            break;
    }
    return NULL;
}

static graph_value *row_index(const graph_value *append) {
    return append->inputs[SCATTER_FIRST_INDEX + append->shape.rank - 2];
}

bool attention_is_cache(const graph_value *operand) {
    operand = graph_behind_views(operand);
    return operand->primitive == GRAPH_SCATTER && operand->appends;
}

bool attention_has_few_queries(const scheduler *scheduler, const graph_value *attention) {
    return attention->shape.extents[1] <= scheduler->options->target->few_queries;
}

bool attention_find_appends(const scheduler *scheduler, const graph_value *attention,
                            graph_value *appends[KERNEL_CACHES]) {
    if (attention->primitive != GRAPH_ATTENTION || !attention_has_few_queries(scheduler, attention))
        return false;
    appends[0] = find_append(scheduler, attention->inputs[1], true);
    appends[1] = find_append(scheduler, attention->inputs[2], false);
    return appends[0] && appends[1] && row_index(appends[0]) == row_index(appends[1]) &&
           extent_from_end(row_index(appends[0]), 2) <= scheduler->options->target->few_fresh_rows;
}

graph_shape attention_fresh_space(const graph_value *append) {
    const graph_value *rows = append->inputs[SCATTER_ROWS];
    return GRAPH_SHAPE(graph_shape_span(&rows->shape, 0, rows->shape.rank - 2),
                       extent_from_end(rows, 2), extent_from_end(rows, 1));
}

static emitter_point point_in_rows(emitter *emitter, const graph_value *append,
                                   const emitter_point *point) {
    const graph_shape space = attention_fresh_space(append);
    return index_reshape(emitter, point, &space, &append->inputs[SCATTER_ROWS]->shape);
}

int attention_inline_fresh(scheduler *scheduler, graph_value *append, const emitter_point *point) {
    const emitter_point place = point_in_rows(&scheduler->emitter, append, point);
    return inline_update(scheduler, append, &place);
}

int attention_inline_fill(scheduler *scheduler, const graph_value *append,
                          const emitter_point *batch) {
    const emitter_point place = point_in_rows(&scheduler->emitter, append, batch);
    return attention_clamp_key(&scheduler->emitter,
                               inline_value(scheduler, row_index(append), &place),
                               extent_from_end(append, 2));
}
