// Products of matrices, and their determinants.
#include "ops/matmul.h"

#include "ops/families.h"
#include "ops/quantized.h"

graph_value *op_matmul(graph_builder *builder, graph_value *a, graph_value *b) {
    const int a_rank = a->shape.rank, b_rank = b->shape.rank;
    if (a_rank == 0 || b_rank == 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "an operand is a scalar; feed it vectors or matrices");
    const int64_t depth = b->shape.extents[MAX(b_rank - 2, 0)];
    if (a->shape.extents[a_rank - 1] != depth)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%s cannot be multiplied by %s; feed it %" PRId64
                          " elements on the first operand's last axis",
                          graph_shape_text(&a->shape).characters,
                          graph_shape_text(&b->shape).characters, depth);
    if (a_rank == 1) a = op_insert_axes(builder, a, 1 << 0);
    if (b_rank == 1) b = op_insert_axes(builder, b, 1 << 1);
    const int rows = MAX(a->shape.rank, b->shape.rank) - 2;
    if (graph_failed(builder)) return a;
    graph_value *y = op_matmul_of_codes(builder, a, b);
    return op_remove_axes(builder, y ? y : graph_matmul(builder, a, b),
                          (uint32_t)((a_rank == 1) | (b_rank == 1) << 1) << rows);
}

static graph_value *matmul_lower(graph_builder *builder, op_node *node) {
    return graph_cast(builder, op_matmul(builder, node->inputs[0], node->inputs[1]),
                      node->inputs[0]->type);
}

// Operand 0 or 1, as the attributes arrange it. Those of FusedMatMul may put its rows first.
static graph_value *matmul_operand(const op_node *node, int index) {
    graph_value *x = node->inputs[index];
    const int rank = x->shape.rank;
    if (rank > 2 && op_integer(node, index ? "transBatchB" : "transBatchA", 0)) {
        graph_axes order = {rank};
        for (int axis = 0; axis < rank - 1; axis++) order.order[axis] = (axis + 1) % (rank - 1);
        order.order[rank - 1] = rank - 1;
        x = graph_permute(node->builder, x, order);
    }
    return op_integer(node, index ? "transB" : "transA", 0) ? op_transpose(node->builder, x) : x;
}

// The factor is a float even where x holds integers.
static graph_value *matmul_scale(graph_builder *builder, graph_value *x, double factor) {
    if (factor == 1) return x;
    return op_affine(builder,
                     number_is_float(x->type) ? op_widen(builder, x)
                                              : graph_cast(builder, x, BRAZEN_FLOAT64),
                     factor, 0);
}

static graph_value *matmul_gemm_lower(graph_builder *builder, op_node *node) {
    if (!op_check_rank(node, node->inputs[0], "A", 2, 2) ||
        !op_check_rank(node, node->inputs[1], "B", 2, 2))
        return NULL;
    const brazen_type type = node->inputs[0]->type;
    graph_value *y = op_matmul(builder, matmul_operand(node, 0), matmul_operand(node, 1));
    y = matmul_scale(builder, y, op_float(node, "alpha", 1));
    const double beta = op_float(node, "beta", 1);
    if (!node->inputs[2] || beta == 0) return graph_cast(builder, y, type);

    graph_value *c = graph_expand(builder, matmul_scale(builder, node->inputs[2], beta), y->shape);
    const brazen_type sum_type = y->type != type ? y->type : c->type;
    y = graph_add(builder, graph_cast(builder, y, sum_type), graph_cast(builder, c, sum_type));
    return graph_cast(builder, y, type);
}

static graph_value *matmul_fused_gemm_lower(graph_builder *builder, op_node *node) {
    graph_value *y = matmul_gemm_lower(builder, node);
    const char *name = op_string(node, "activation", NULL);
    const op_activation *activation = y && name ? op_find_activation(builder, name) : NULL;
    if (!activation) return y;
    return activation->apply(builder, y, op_float(node, "activation_alpha", activation->alpha),
                             op_float(node, "activation_beta", activation->beta));
}

static graph_value *matmul_fused_lower(graph_builder *builder, op_node *node) {
    graph_value *y = op_matmul(builder, matmul_operand(node, 0), matmul_operand(node, 1));
    return graph_cast(builder, matmul_scale(builder, y, op_float(node, "alpha", 1)), y->type);
}

// A step of Gaussian elimination on [batch, n, n], pivoting on the first column's largest element.
// Returns the [batch, n - 1, n - 1] that remains, and the determinant's factor.
static graph_value *matmul_eliminate(graph_builder *builder, graph_value *x, graph_value **factor) {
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

static graph_value *matmul_determinant_lower(graph_builder *builder, op_node *node) {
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
        rest = matmul_eliminate(builder, rest, &factor);
        product = graph_multiply(builder, product, factor);
    }
    return graph_cast(builder, graph_reshape(builder, product, shape), x->type);
}

const op_definition op_matmul_family[] = {
    {"MatMul", matmul_lower, 2, 2},
    {"Gemm", matmul_gemm_lower, 2, 3},
    {"Det", matmul_determinant_lower, 1, 1, .since = 11},
    {"FusedGemm", matmul_fused_gemm_lower, 2, 3, .domain = OP_MICROSOFT},
    {"FusedMatMul", matmul_fused_lower, 2, 2, .domain = OP_MICROSOFT},
    {0},
};
