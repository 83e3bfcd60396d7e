// MatMul and Gemm, and ONNX Runtime's fused forms of them.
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

const op_definition op_matmul_family[] = {
    {"MatMul", matmul_lower, 2, 2},
    {"Gemm", matmul_gemm_lower, 2, 3},
    {"FusedGemm", matmul_fused_gemm_lower, 2, 3, .domain = OP_MICROSOFT},
    {"FusedMatMul", matmul_fused_lower, 2, 2, .domain = OP_MICROSOFT},
    {0},
};
