#include "ops/network.h"

#include "base/text.h"

enum { NETWORK_MOST_STEPS = 100000 };

graph_value *op_with_extent(graph_builder *builder, graph_function function, graph_value *x,
                            double number) {
    return graph_binary(builder, function, x, graph_extent(builder, x->type, number));
}

graph_value *op_zeros(graph_builder *builder, brazen_type type, graph_shape shape) {
    return graph_expand(builder, op_zero(builder, type), shape);
}

graph_value *op_where(graph_builder *builder, graph_value *condition, graph_value *x,
                      double otherwise) {
    return graph_select(builder, condition, x, graph_scalar(builder, x->type, otherwise));
}

graph_value *op_pick(graph_builder *builder, graph_value *x, int axis, int64_t index) {
    return op_remove_axes(builder, graph_slice(builder, x, axis, index, 1, 1), 1U << axis);
}

graph_value *op_transpose(graph_builder *builder, graph_value *x) {
    const int rank = x->shape.rank;
    if (rank < 2) return x;
    graph_axes order = {rank};
    for (int axis = 0; axis < rank; axis++)
        order.order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return graph_permute(builder, x, order);
}

// Rotates the axes after the first, so that the one `steps` further on takes each one's place.
static graph_value *op_rotate_axes(graph_builder *builder, graph_value *x, int steps) {
    graph_axes order = {x->shape.rank};
    for (int axis = 1; axis < order.count; axis++)
        order.order[axis] = 1 + (axis - 1 + steps) % (order.count - 1);
    return graph_permute(builder, x, order);
}

graph_value *op_channels_first(graph_builder *builder, graph_value *x) {
    return op_rotate_axes(builder, x, x->shape.rank - 2);
}

graph_value *op_channels_last(graph_builder *builder, graph_value *x) {
    return op_rotate_axes(builder, x, 1);
}

graph_value *op_norm(graph_builder *builder, graph_value *x, int64_t p, uint32_t axes) {
    if (p < 1) return graph_fail(builder, BRAZEN_INVALID_MODEL, "'p' is below 1; make it positive");
    if (p == 2)
        return graph_unary(builder, GRAPH_SQRT,
                           graph_reduce(builder, GRAPH_ADD, graph_multiply(builder, x, x), axes));
    x = graph_unary(builder, GRAPH_ABS, x);
    if (p == 1) return graph_reduce(builder, GRAPH_ADD, x, axes);
    x = graph_binary_scalar(builder, GRAPH_POWER, x, (double)p);
    return graph_binary_scalar(builder, GRAPH_POWER, graph_reduce(builder, GRAPH_ADD, x, axes),
                               1 / (double)p);
}

int64_t op_read_count(graph_builder *builder, graph_value *x, const char *role, int64_t least,
                      int64_t most) {
    const int64_t *count = graph_read_integers(builder, op_as_scalar(builder, x, role));
    if (!count) return least;
    if (*count >= least && *count <= most) return *count;
    graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
               "%s is %" PRId64 "; make it between %" PRId64 " and %" PRId64, role, *count, least,
               most);
    return least;
}

bool op_check_shape(graph_builder *builder, const graph_value *x, const char *role,
                    graph_shape shape) {
    if (!x) return !graph_failed(builder);
    bool fits = x->shape.rank == shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++)
        fits = shape.extents[axis] == OP_ANY || shape.extents[axis] == x->shape.extents[axis];
    if (fits) return !graph_failed(builder);

    text wanted = {.arena = builder->arena};
    for (int axis = 0; axis < shape.rank; axis++) {
        text_append(&wanted, axis ? "x" : "");
        if (shape.extents[axis] == OP_ANY)
            text_append(&wanted, "?");
        else
            text_print(&wanted, "%" PRId64, shape.extents[axis]);
    }
    if (!text_string(&wanted))
        graph_fail_with(builder, status_no_memory());
    else
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT, "the shape of %s is %s; feed it %s", role,
                   graph_shape_text(&x->shape).characters, text_string(&wanted));
    return false;
}

bool op_check_steps(graph_builder *builder, int64_t steps) {
    if (steps > NETWORK_MOST_STEPS)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "the input takes %" PRId64 " steps; feed it in pieces of at most %d", steps,
                   NETWORK_MOST_STEPS);
    return !graph_failed(builder);
}
