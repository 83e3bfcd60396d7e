// Det, by Gaussian elimination with its steps unrolled.
#include "ops/families.h"
#include "ops/network.h"

// A step on [batch, n, n], pivoting on the first column's largest element.
// Returns the [batch, n - 1, n - 1] that remains, and the determinant's factor.
static graph_value *determinant_eliminate(graph_builder *builder, graph_value *x,
                                          graph_value **factor) {
    const int64_t batch = x->shape.extents[0], size = x->shape.extents[1];
    graph_value *column = graph_unary(builder, GRAPH_ABS, graph_slice(builder, x, 2, 0, 1, 1));
    graph_value *chosen = op_find_extreme(builder, GRAPH_MAXIMUM, column, 1, false);

    graph_value *rows = op_positions(builder, size, 1, 3);
    graph_value *source = graph_select(builder, graph_binary(builder, GRAPH_EQUAL, rows, chosen),
                                       graph_integer(builder, 0), rows);
    source =
        graph_select(builder, graph_binary_scalar(builder, GRAPH_EQUAL, rows, 0), chosen, source);
    x = graph_gather(builder, x,
                     (graph_value *[]){op_positions(builder, batch, 0, 3), source,
                                       op_positions(builder, size, 2, 3)});

    graph_value *top = graph_slice(builder, x, 1, 0, 1, 1);
    graph_value *below = graph_slice(builder, x, 1, 1, size - 1, 1);
    graph_value *pivot = graph_slice(builder, top, 2, 0, 1, 1);
    *factor = graph_select(builder, graph_binary_scalar(builder, GRAPH_EQUAL, chosen, 0), pivot,
                           graph_unary(builder, GRAPH_NEGATE, pivot));
    graph_value *is_sound = op_not(builder, graph_binary_scalar(builder, GRAPH_EQUAL, pivot, 0));
    graph_value *multiples = graph_divide(builder, graph_slice(builder, below, 2, 0, 1, 1),
                                          op_where(builder, is_sound, pivot, 1));
    below = graph_subtract(builder, below, graph_multiply(builder, multiples, top));
    return graph_slice(builder, below, 2, 1, size - 1, 1);
}

static graph_value *determinant_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return NULL;
    graph_shape shape = x->shape;
    const int64_t size = shape.extents[shape.rank - 1];
    shape.extents[shape.rank - 2] = size;
    if (!op_check_shape(builder, x, "the matrices", shape) || !op_check_steps(builder, size))
        return NULL;
    shape.rank -= 2;
    const int64_t batch = graph_shape_count(&shape);
    graph_value *rest =
        graph_reshape(builder, op_widen(builder, x), GRAPH_SHAPE(batch, size, size));
    graph_value *product =
        graph_expand(builder, graph_scalar(builder, rest->type, 1), GRAPH_SHAPE(batch, 1, 1));
    for (int64_t step = 0; step < size && !graph_failed(builder); step++) {
        graph_value *factor;
        rest = determinant_eliminate(builder, rest, &factor);
        product = graph_multiply(builder, product, factor);
    }
    return graph_cast(builder, graph_reshape(builder, product, shape), x->type);
}

const op_definition op_determinant_family[] = {
    {"Det", determinant_lower, 1, 1, .since = 11},
    {0},
};
