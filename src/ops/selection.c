// Operators that choose elements by their values. Only the number chosen is read by the host.
#include <stdlib.h>
#include <string.h>

#include "ops/compose.h"

// A vector of int64 that starts as `fill`, into which `updates` are combined at `places`.
static graph_value *op_collect(graph_builder *builder, graph_function function, int64_t count,
                               int64_t fill, graph_value *updates, graph_value *places) {
    graph_value *start = graph_expand(builder, op_extent(builder, fill), GRAPH_SHAPE(count));
    return graph_scatter(builder, function, start, graph_expand(builder, updates, places->shape),
                         &places);
}

// `kept` is needed again after the read, so a cut keeps it rather than computing it twice.
static int64_t op_read_keeping(graph_builder *builder, graph_value *count, graph_value *kept) {
    const op_value held = {OP_TENSOR, kept};
    op_hold(&held, 1);
    const int64_t *value = graph_read_integers(builder, count);
    op_hold(&held, -1);
    return value ? *value : 0;
}

graph_value *op_find_true(graph_builder *builder, graph_value *mask) {
    const int64_t extent = graph_count(mask);
    graph_value *positions = op_positions(builder, extent, 0, 1);
    if (extent == 0) return positions;
    mask = op_along_axis(builder, mask, 0, 1);
    graph_value *tally = graph_scan(builder, GRAPH_ADD, graph_cast(builder, mask, BRAZEN_INT64), 0);
    const int64_t count =
        op_read_keeping(builder, graph_slice(builder, tally, 0, extent - 1, 1, 1), tally);
    graph_value *places =
        graph_select(builder, mask, op_affine(builder, tally, 1, -1), graph_integer(builder, -1));
    return op_collect(builder, GRAPH_CAST, count, 0, positions, places);
}

static graph_value *op_lower_non_zero(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    graph_value *is_zero = graph_binary(builder, GRAPH_EQUAL, x, op_zero(builder, x->type));
    graph_value *found = op_find_true(builder, op_not(builder, is_zero));
    int64_t strides[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        strides[axis] = graph_shape_span(&x->shape, axis + 1, x->shape.rank);
    const graph_shape column = GRAPH_SHAPE(x->shape.rank, 1);
    found = graph_divide(builder, found,
                         graph_constant(builder, BRAZEN_INT64, column, strides, GRAPH_FROM_SHAPES));
    return graph_binary(
        builder, GRAPH_REMAINDER, found,
        graph_constant(builder, BRAZEN_INT64, column, x->shape.extents, GRAPH_FROM_SHAPES));
}

// Without the attribute `axis`, the operator works on the flat tensor, which then replaces `*x`.
static int op_axis_or_flatten(const op_node *node, graph_value **x) {
    if (!op_attribute(node, "axis", MODEL_INTEGER)) *x = op_along_axis(node->builder, *x, 0, 1);
    return op_axis(node, op_integer(node, "axis", 0), (*x)->shape.rank);
}

static graph_value *op_lower_compress(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *mask = node->inputs[1];
    const int axis = op_axis_or_flatten(node, &x);
    if (!op_check_rank(node, mask, "the condition", 1, 1)) return &builder->failed;
    mask = graph_slice(builder, mask, 0, 0, MIN(graph_count(mask), x->shape.extents[axis]), 1);
    return graph_take(builder, x, axis, op_find_true(builder, mask));
}

static graph_value *op_lower_top_k(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *given = node->inputs[1];
    const int axis = op_axis(node, op_integer(node, "axis", -1), x->shape.rank);
    const int64_t k = given ? op_read_keeping(builder, op_as_scalar(builder, given, "k"), x)
                            : op_required_integer(node, "k", 0, INT64_MAX);
    if (k < 0 || k > x->shape.extents[axis])
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "k is %" PRId64 "; keep it from 0 to the %" PRId64 " elements of axis %d",
                          k, x->shape.extents[axis], axis);
    const bool largest = op_integer(node, "largest", 1);
    graph_value *places = k == 1 && largest
                              ? op_find_extreme(builder, GRAPH_MAXIMUM, x, axis, false)
                              : graph_sort_first(builder, x, axis, largest, k);
    op_set_output(node, 1, places);
    return op_gather_along(builder, x, axis, places);
}

static int op_compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// Integers that compare as the strings do.
static graph_value *op_string_keys(graph_builder *builder, graph_value *x) {
    const size_t count = (size_t)graph_count(x);
    const char *const *strings = graph_read(builder, x);
    const char **sorted = graph_allocate(builder, count, sizeof *sorted);
    int64_t *keys = graph_allocate(builder, count, sizeof *keys);
    if (graph_failed(builder)) return &builder->failed;
    for (size_t index = 0; index < count; index++) sorted[index] = strings[index];
    qsort(sorted, count, sizeof *sorted, op_compare_strings);
    for (size_t index = 0; index < count; index++) {
        const char **place =
            bsearch(&strings[index], sorted, count, sizeof *sorted, op_compare_strings);
        keys[index] = place - sorted;
    }
    return graph_constant(builder, BRAZEN_INT64, x->shape, keys, GRAPH_FROM_WEIGHTS);
}

// For each element of a matrix, how many distinct values of its row are smaller.
static graph_value *op_rank_in_rows(graph_builder *builder, graph_value *keys) {
    const int64_t rows = keys->shape.extents[0], count = keys->shape.extents[1];
    graph_value *order = graph_sort(builder, keys, 1, false);
    graph_value *sorted = op_gather_along(builder, keys, 1, order);
    graph_value *repeats =
        graph_binary(builder, GRAPH_EQUAL, graph_slice(builder, sorted, 1, 0, count - 1, 1),
                     graph_slice(builder, sorted, 1, 1, count - 1, 1));
    graph_value *rises = graph_cast(builder, op_not(builder, repeats), BRAZEN_INT64);
    graph_value *ranks =
        graph_scan(builder, GRAPH_ADD, graph_pad(builder, rises, 1, 1, 0, NULL), 1);
    return graph_scatter(builder, GRAPH_CAST,
                         graph_expand(builder, graph_integer(builder, 0), keys->shape), ranks,
                         (graph_value *[]){op_positions(builder, rows, 0, 2), order});
}

// For each slice along an axis, how many distinct slices come before it in lexicographic order.
// Each round merges the ranks of two neighbouring elements into one, as in a suffix sort.
static graph_value *op_rank_slices(graph_builder *builder, graph_value *x, int axis) {
    const int64_t count = x->shape.extents[axis];
    if (graph_count(x) == 0)
        return graph_expand(builder, graph_integer(builder, 0), GRAPH_SHAPE(count));
    int64_t rows = graph_count(x) / count;
    if (x->type == BRAZEN_STRING) x = op_string_keys(builder, x);
    x = graph_permute(builder, op_reshape_around(builder, x, axis, axis + 1), GRAPH_AXES(0, 2, 1));
    graph_value *ranks =
        op_rank_in_rows(builder, graph_reshape(builder, x, GRAPH_SHAPE(rows, count)));
    while (rows > 1) {
        ranks = graph_pad(builder, ranks, 0, 0, rows % 2, NULL);
        rows = divide_up(rows, 2);
        graph_value *major = graph_multiply(builder, graph_slice(builder, ranks, 0, 0, rows, 2),
                                            op_extent(builder, count));
        ranks = op_rank_in_rows(
            builder, graph_add(builder, major, graph_slice(builder, ranks, 0, 1, rows, 2)));
    }
    return graph_reshape(builder, ranks, GRAPH_SHAPE(count));
}

static graph_value *op_lower_unique(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int axis = op_axis_or_flatten(node, &x);
    if (graph_failed(builder)) return &builder->failed;
    const int64_t extent = x->shape.extents[axis];
    graph_value *ranks = op_rank_slices(builder, x, axis);
    const int64_t count =
        extent
            ? op_read_keeping(builder, graph_reduce(builder, GRAPH_MAXIMUM, ranks, 1 << 0), ranks) +
                  1
            : 0;
    graph_value *firsts = op_collect(builder, GRAPH_MINIMUM, count, extent,
                                     op_positions(builder, extent, 0, 1), ranks);
    if (!op_integer(node, "sorted", 1)) {
        graph_value *order = graph_sort(builder, firsts, 0, false);
        firsts = graph_take(builder, firsts, 0, order);
        ranks = graph_take(builder, graph_sort(builder, order, 0, false), 0, ranks);
    }
    op_set_output(node, 1, firsts);
    op_set_output(node, 2, ranks);
    op_set_output(node, 3,
                  op_collect(builder, GRAPH_ADD, count, 0, graph_integer(builder, 1), ranks));
    return graph_take(builder, x, axis, firsts);
}

const op_definition op_selection_family[] = {
    {"Compress", op_lower_compress, 2, 2, .since = 9},
    {"NonZero", op_lower_non_zero, 1, 1, .since = 9},
    {"TopK", op_lower_top_k, 1, 2},
    {"Unique", op_lower_unique, 1, 1, .since = 11},
    {0},
};
