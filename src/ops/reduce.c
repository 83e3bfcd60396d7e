// Reductions and scans, and the operators that normalise by them.
#include <math.h>

#include "ops/compose.h"

static graph_value *op_sum(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_reduce(builder, GRAPH_ADD, x, axes);
}

graph_value *op_mean(graph_builder *builder, graph_value *x, uint32_t axes) {
    double count = 1;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes >> axis & 1) count *= (double)x->shape.extents[axis];
    const bool narrow_integer = !number_is_float(x->type) && number_bytes(x->type) < 8;
    graph_value *wide =
        narrow_integer ? graph_cast(builder, x, BRAZEN_INT64) : op_widen(builder, x);
    graph_value *mean = graph_divide(builder, op_sum(builder, wide, axes),
                                     graph_extent(builder, wide->type, count));
    return graph_cast(builder, mean, x->type);
}

// x less its maximum, of which `exp` cannot overflow.
static graph_value *op_below_peak(graph_builder *builder, graph_value *x, uint32_t axes) {
    x = op_widen(builder, x);
    return graph_subtract(builder, x, graph_reduce(builder, GRAPH_MAXIMUM, x, axes));
}

static graph_value *op_log_sum(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_unary(builder, GRAPH_LOG, op_sum(builder, x, axes));
}

graph_value *op_softmax(graph_builder *builder, graph_value *x, uint32_t axes) {
    graph_value *odds = graph_unary(builder, GRAPH_EXP, op_below_peak(builder, x, axes));
    return graph_cast(builder, graph_divide(builder, odds, op_sum(builder, odds, axes)), x->type);
}

graph_value *op_log_softmax(graph_builder *builder, graph_value *x, uint32_t axes) {
    graph_value *shifted = op_below_peak(builder, x, axes);
    graph_value *total = op_log_sum(builder, graph_unary(builder, GRAPH_EXP, shifted), axes);
    return graph_cast(builder, graph_subtract(builder, shifted, total), x->type);
}

// A NaN is the extreme in both directions, as in numpy.
graph_value *op_find_extreme(graph_builder *builder, graph_function function, graph_value *x,
                             int axis, bool last) {
    const int64_t extent = x->shape.extents[axis];
    x = op_widen(builder, x);
    graph_value *found =
        graph_binary(builder, GRAPH_EQUAL, x, graph_reduce(builder, function, x, 1u << axis));
    if (number_is_float(x->type))
        found = graph_binary(builder, GRAPH_OR, found,
                             op_not(builder, graph_binary(builder, GRAPH_EQUAL, x, x)));
    graph_value *places =
        graph_select(builder, found, op_positions(builder, extent, axis, x->shape.rank),
                     op_extent(builder, last ? 0 : extent - 1));
    return graph_reduce(builder, last ? GRAPH_MAXIMUM : GRAPH_MINIMUM, places, 1u << axis);
}

static graph_value *op_product(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_reduce(builder, GRAPH_MULTIPLY, x, axes);
}

static graph_value *op_minimum(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_reduce(builder, GRAPH_MINIMUM, x, axes);
}

static graph_value *op_maximum(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_reduce(builder, GRAPH_MAXIMUM, x, axes);
}

static graph_value *op_sum_magnitudes(graph_builder *builder, graph_value *x, uint32_t axes) {
    return op_sum(builder, graph_unary(builder, GRAPH_ABS, x), axes);
}

static graph_value *op_sum_squares(graph_builder *builder, graph_value *x, uint32_t axes) {
    return op_sum(builder, graph_multiply(builder, x, x), axes);
}

static graph_value *op_length(graph_builder *builder, graph_value *x, uint32_t axes) {
    return graph_unary(builder, GRAPH_SQRT, op_sum_squares(builder, x, axes));
}

// An infinite peak is no use as a shift: it would leave inf - inf.
static graph_value *op_log_sum_exp(graph_builder *builder, graph_value *x, uint32_t axes) {
    graph_value *peak = op_maximum(builder, x, axes);
    graph_value *finite =
        graph_binary_scalar(builder, GRAPH_LESS, graph_unary(builder, GRAPH_ABS, peak), INFINITY);
    graph_value *shift = graph_select(builder, finite, peak, op_zero(builder, x->type));
    graph_value *terms = graph_unary(builder, GRAPH_EXP, graph_subtract(builder, x, shift));
    return graph_add(builder, op_log_sum(builder, terms, axes), shift);
}

// X(operator, composition, whether it computes integers as floats)
#define OP_REDUCTIONS(X)                                                                           \
    X(ReduceL1, op_sum_magnitudes, false)                                                          \
    X(ReduceL2, op_length, true)                                                                   \
    X(ReduceLogSum, op_log_sum, true)                                                              \
    X(ReduceLogSumExp, op_log_sum_exp, true)                                                       \
    X(ReduceMax, op_maximum, false)                                                                \
    X(ReduceMean, op_mean, false)                                                                  \
    X(ReduceMin, op_minimum, false)                                                                \
    X(ReduceProd, op_product, false)                                                               \
    X(ReduceSum, op_sum, false)                                                                    \
    X(ReduceSumSquare, op_sum_squares, false)

#define OP_REDUCTION_VARIANT(name, ...) OP_##name,
#define OP_REDUCTION_ROW(name, compose, is_real) {compose, is_real},
#define OP_REDUCTION_DEFINITION(name, ...) {#name, op_lower_reduce, 1, 2, .variant = OP_##name},

enum { OP_REDUCTIONS(OP_REDUCTION_VARIANT) };

static const struct op_reduction {
    graph_value *(*compose)(graph_builder *builder, graph_value *x, uint32_t axes);
    bool is_real;
} op_reductions[] = {OP_REDUCTIONS(OP_REDUCTION_ROW)};

static graph_value *op_heed_keepdims(const op_node *node, graph_value *y, uint32_t axes) {
    return op_integer(node, "keepdims", 1) ? y : op_remove_axes(node->builder, y, axes);
}

static graph_value *op_lower_reduce(graph_builder *builder, op_node *node) {
    const struct op_reduction *reduction = &op_reductions[node->definition->variant];
    graph_value *x = node->inputs[0];
    const op_list listed = op_integers(node, "axes", 1);
    uint32_t axes = op_axes_named(node, listed, x->shape.rank);
    if (listed.count == 0 && !op_integer(node, "noop_with_empty_axes", 0))
        axes = op_axis_bits(0, x->shape.rank);
    graph_value *wide = reduction->is_real && !number_is_float(x->type)
                            ? graph_cast(builder, x, BRAZEN_FLOAT64)
                            : op_widen(builder, x);
    graph_value *y = graph_cast(builder, reduction->compose(builder, wide, axes), x->type);
    return op_heed_keepdims(node, y, axes);
}

static graph_value *op_lower_arg_extreme(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int axis = op_axis(node, op_integer(node, "axis", 0), x->shape.rank);
    if (x->shape.extents[axis] == 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "axis %d is empty; give it an element to choose", axis);
    graph_value *places = op_find_extreme(builder, (graph_function)node->definition->variant, x,
                                          axis, op_integer(node, "select_last_index", 0));
    return op_heed_keepdims(node, places, 1u << axis);
}

// Before opset 13, a row spans all the axes from `axis` on.
static int op_row_axes(const op_node *node, int *end) {
    const int rank = node->inputs[0]->shape.rank;
    const int first = op_axis(node, op_integer(node, "axis", node->opset < 13 ? 1 : -1), rank);
    *end = node->opset < 13 ? rank : first + 1;
    return first;
}

// The variant says whether it gives logarithms.
static graph_value *op_lower_softmax(graph_builder *builder, op_node *node) {
    int end;
    const int first = op_row_axes(node, &end);
    return (node->definition->variant ? op_log_softmax : op_softmax)(builder, node->inputs[0],
                                                                     op_axis_bits(first, end));
}

static graph_value *op_lower_hardmax(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    int end;
    const int first = op_row_axes(node, &end);
    graph_value *rows = op_reshape_around(builder, x, first, end);
    graph_value *chosen =
        graph_binary(builder, GRAPH_EQUAL, op_find_extreme(builder, GRAPH_MAXIMUM, rows, 1, false),
                     op_positions(builder, rows->shape.extents[1], 1, 3));
    return graph_reshape(builder, graph_cast(builder, chosen, x->type), x->shape);
}

static graph_value *op_reverse(graph_builder *builder, graph_value *x, int axis) {
    return graph_slice(builder, x, axis, x->shape.extents[axis] - 1, x->shape.extents[axis], -1);
}

static graph_value *op_lower_cumulative(graph_builder *builder, op_node *node) {
    const graph_function function = (graph_function)node->definition->variant;
    graph_value *x = node->inputs[0];
    const int64_t *asked =
        graph_read_integers(builder, op_as_scalar(builder, node->inputs[1], "axis"));
    if (!asked) return &builder->failed;
    const int axis = op_axis(node, *asked, x->shape.rank);
    if (graph_count(x) == 0) return x;
    const bool reverse = op_integer(node, "reverse", 0);
    graph_value *y = op_widen(builder, reverse ? op_reverse(builder, x, axis) : x);
    if (op_integer(node, "exclusive", 0))
        y = graph_pad(builder, y, axis, 1, -1,
                      graph_scalar(builder, y->type, function == GRAPH_MULTIPLY));
    y = graph_cast(builder, graph_scan(builder, function, y, axis), x->type);
    return reverse ? op_reverse(builder, y, axis) : y;
}

const op_definition op_reduce_family[] = {
    {"ArgMax", op_lower_arg_extreme, 1, 1, .variant = GRAPH_MAXIMUM},
    {"ArgMin", op_lower_arg_extreme, 1, 1, .variant = GRAPH_MINIMUM},
    {"CumProd", op_lower_cumulative, 2, 2, .since = 26, .variant = GRAPH_MULTIPLY},
    {"CumSum", op_lower_cumulative, 2, 2, .since = 11, .variant = GRAPH_ADD},
    {"Hardmax", op_lower_hardmax, 1, 1},
    {"LogSoftmax", op_lower_softmax, 1, 1, .variant = true},
    {"Softmax", op_lower_softmax, 1, 1},
    OP_REDUCTIONS(OP_REDUCTION_DEFINITION) // a row each
    {0},
};
