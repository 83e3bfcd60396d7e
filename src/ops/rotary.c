// Rotary embeddings, which turn pairs of a head's elements by angles that tell their position.
#include "ops/attention.h"
#include "ops/families.h"

graph_value *op_rotate_heads(graph_builder *builder, graph_value *x, graph_value *cosines,
                             graph_value *sines, bool interleaved) {
    const int64_t pairs = cosines->shape.extents[2];
    if (!op_check_shape(builder, cosines, "the cosines",
                        GRAPH_SHAPE(OP_ANY, x->shape.extents[2], pairs)) ||
        !op_check_shape(builder, sines, "the sines", cosines->shape))
        return x;
    if (2 * pairs > x->shape.extents[3])
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "heads of %" PRId64 " are too small for the angles; feed it %" PRId64,
                          x->shape.extents[3], 2 * pairs);
    // Each element is turned together with its partner, whose sine is negative for the first.
    const int side = interleaved ? 4 : 3;
    graph_shape shape = x->shape, paired = x->shape;
    shape.extents[3] = 2 * pairs;
    paired.extents[paired.rank++] = paired.extents[3] = pairs;
    paired.extents[side] = 2;
    graph_value *own = graph_reshape(builder, graph_slice(builder, x, 3, 0, 2 * pairs, 1), paired);
    graph_value *partner = graph_slice(builder, own, side, 1, 2, -1);
    graph_value *signs =
        op_affine(builder, graph_cast(builder, op_positions(builder, 2, side, 5), x->type), 2, -1);
    cosines = op_insert_axes(builder, graph_cast(builder, cosines, x->type), 1 << 1 | 1 << side);
    sines = op_insert_axes(builder, graph_cast(builder, sines, x->type), 1 << 1 | 1 << side);
    graph_value *turned =
        graph_add(builder, graph_multiply(builder, own, cosines),
                  graph_multiply(builder, graph_multiply(builder, partner, signs), sines));
    turned = graph_reshape(builder, turned, shape);
    graph_value *rest = graph_slice(builder, x, 3, 2 * pairs, x->shape.extents[3] - 2 * pairs, 1);
    return graph_concat(builder, (graph_value *[]){turned, rest}, 2, 3);
}

// A table's rows at the positions, if there are any, cut to the node's rotary dimension.
static graph_value *rotary_angles(const op_node *node, graph_value *table, graph_value *positions) {
    graph_builder *builder = node->builder;
    if (positions && op_check_rank(node, table, "a table of angles", 2, 2))
        table = graph_take(builder, table, 0,
                           op_checked_index(builder, positions, table->shape.extents[0]));
    const int64_t pairs = op_integer(node, "rotary_embedding_dim", 0) / 2;
    return pairs > 0 ? graph_slice(builder, table, 2, 0, pairs, 1) : table;
}

static graph_value *rotary_lower(graph_builder *builder, op_node *node) {
    // ONNX Runtime's operator takes the positions before the tables, and ONNX's after them.
    const bool is_runtimes = node->definition->domain != NULL;
    graph_value *x = node->inputs[0], *positions = node->inputs[is_runtimes ? 1 : 3];
    graph_value *const *tables = node->inputs + 1 + is_runtimes;
    if (!op_check_rank(node, x, "the input", 3, 4) ||
        !op_check_rank(node, tables[0], "the cosines", 2, 3))
        return NULL;
    int64_t count = op_integer(node, "num_heads", 0);
    const int64_t pairs = tables[0]->shape.extents[tables[0]->shape.rank - 1];
    if (count == 0 && pairs != 0) count = x->shape.extents[2] / 2 / pairs;
    graph_value *heads = x->shape.rank == 4 ? x : op_split_heads(builder, x, count);
    if (positions && positions->shape.rank < 2)
        positions = graph_add(builder, op_as_scalar(builder, positions, "the first position"),
                              op_positions(builder, heads->shape.extents[2], 1, 2));
    heads = op_rotate_heads(builder, heads, rotary_angles(node, tables[0], positions),
                            rotary_angles(node, tables[1], positions),
                            op_integer(node, "interleaved", 0) != 0);
    return x->shape.rank == 4 ? heads : op_join_heads(builder, heads);
}

const op_definition op_rotary_family[] = {
    {"RotaryEmbedding", rotary_lower, 3, 4, .since = 23},
    {"RotaryEmbedding", rotary_lower, 4, 4, .domain = OP_MICROSOFT},
    {0},
};
