// ONNX's Attention, and the steps that its other spellings share.
#include "ops/attention.h"

#include <math.h>

#include "ops/families.h"

static const graph_shape attention_any_heads = {4, {OP_ANY, OP_ANY, OP_ANY, OP_ANY}};

graph_value *op_split_heads(graph_builder *builder, graph_value *x, int64_t heads) {
    const int64_t *extents = x->shape.extents;
    if (heads < 1)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "the number of heads is missing; set it for inputs of 3 axes");
    if (x->shape.rank != 3 || extents[2] % heads != 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%s does not split into heads; "
                          "feed it batch x sequence x a multiple of %" PRId64,
                          graph_shape_text(&x->shape).characters, heads);
    x = graph_reshape(builder, x, GRAPH_SHAPE(extents[0], extents[1], heads, extents[2] / heads));
    return graph_permute(builder, x, GRAPH_AXES(0, 2, 1, 3));
}

graph_value *op_join_heads(graph_builder *builder, graph_value *x) {
    const int64_t *extents = x->shape.extents;
    return graph_reshape(builder, graph_permute(builder, x, GRAPH_AXES(0, 2, 1, 3)),
                         GRAPH_SHAPE(extents[0], extents[2], extents[1] * extents[3]));
}

graph_value *op_append_heads(graph_builder *builder, graph_value *past, graph_value *heads) {
    const int64_t *extents = heads->shape.extents;
    if (!past || !op_check_shape(builder, past, "the past",
                                 GRAPH_SHAPE(extents[0], extents[1], OP_ANY, extents[3])))
        return heads;
    return graph_concat(builder, (graph_value *[]){past, heads}, 2, 2);
}

// Multiplies each head of a by its head of b. Heads that share one are taken as more rows.
static graph_value *attention_product(graph_builder *builder, graph_value *a, graph_value *b) {
    if (graph_failed(builder)) return a;
    graph_shape shape = a->shape;
    const int64_t groups = b->shape.extents[1];
    if (groups == 0 || shape.extents[1] % groups != 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%" PRId64 " query heads cannot share %" PRId64
                          " heads evenly; feed it a multiple",
                          shape.extents[1], groups);
    const int64_t rows = shape.extents[1] / groups * shape.extents[2];
    a = graph_reshape(builder, a, GRAPH_SHAPE(shape.extents[0], groups, rows, shape.extents[3]));
    shape.extents[3] = b->shape.extents[3];
    return graph_reshape(builder, graph_matmul(builder, a, b), shape);
}

graph_value *op_attention_scores(graph_builder *builder, graph_value *query, graph_value *key,
                                 double scale) {
    const int64_t batch = query->shape.extents[0], size = query->shape.extents[3];
    op_check_shape(builder, query, "the query heads", attention_any_heads);
    op_check_shape(builder, key, "the key heads", GRAPH_SHAPE(batch, OP_ANY, OP_ANY, size));
    // Scaling before the product keeps it within a narrow float's range.
    query = scale != 0 ? op_affine(builder, query, scale, 0)
                       : op_with_extent(builder, GRAPH_MULTIPLY, query, 1 / sqrt((double)size));
    return op_widen(builder, attention_product(builder, query, op_transpose(builder, key)));
}

graph_value *op_attention_mix(graph_builder *builder, graph_value *weights, graph_value *value) {
    const int64_t *extents = weights->shape.extents;
    op_check_shape(builder, value, "the value heads",
                   GRAPH_SHAPE(extents[0], OP_ANY, extents[3], OP_ANY));
    return attention_product(builder, graph_cast(builder, weights, value->type), value);
}

graph_value *op_causal_mask(graph_builder *builder, const graph_value *scores, int64_t past) {
    graph_value *query = op_positions(builder, scores->shape.extents[2], 2, 4);
    return graph_binary(builder, GRAPH_LESS_EQUAL,
                        op_positions(builder, scores->shape.extents[3], 3, 4),
                        op_with_extent(builder, GRAPH_ADD, query, (double)past));
}

graph_value *op_keys_before(graph_builder *builder, const graph_value *scores,
                            graph_value *limits) {
    op_check_shape(builder, limits, "the keys' lengths", GRAPH_SHAPE(scores->shape.extents[0]));
    return graph_binary(builder, GRAPH_LESS, op_positions(builder, scores->shape.extents[3], 3, 4),
                        op_along_axis(builder, graph_cast(builder, limits, BRAZEN_INT64), 0, 4));
}

// A mask that is too short hides the keys past its end.
static graph_value *attention_apply_mask(graph_builder *builder, graph_value *scores,
                                         graph_value *mask) {
    const bool selects = mask->type == BRAZEN_BOOL;
    if (!selects) mask = graph_cast(builder, mask, scores->type);
    const int last = mask->shape.rank - 1;
    if (last >= 0 && mask->shape.extents[last] < scores->shape.extents[3] &&
        mask->shape.extents[last] != 1)
        mask =
            graph_pad(builder, mask, last, 0, scores->shape.extents[3] - mask->shape.extents[last],
                      selects ? NULL : graph_scalar(builder, mask->type, -INFINITY));
    mask = graph_expand(builder, mask, scores->shape);
    return selects ? op_where(builder, mask, scores, -INFINITY) : graph_add(builder, scores, mask);
}

graph_value *op_cap_scores(graph_builder *builder, graph_value *scores, double cap) {
    if (!(cap > 0)) return scores;
    graph_value *capped = graph_unary(builder, GRAPH_TANH, op_affine(builder, scores, 1 / cap, 0));
    return graph_select(builder, graph_binary_scalar(builder, GRAPH_EQUAL, scores, -INFINITY),
                        scores, op_affine(builder, capped, cap, 0));
}

// A query that sees no key, as one in left padding, gives 0: a NaN would spread to all the others.
static graph_value *attention_silence_blind(graph_builder *builder, graph_value *scores,
                                            graph_value *weights) {
    graph_value *best = graph_reduce(builder, GRAPH_MAXIMUM, scores, 1 << 3);
    graph_value *is_blind = graph_binary_scalar(builder, GRAPH_EQUAL, best, -INFINITY);
    return op_where(builder, op_not(builder, is_blind), weights, 0);
}

// The masks that are ranges of keys. Applied last, they let a kernel skip the other keys.
static graph_value *attention_hide(const op_node *node, graph_value *scores) {
    graph_builder *builder = node->builder;
    graph_value *past_key = node->inputs[4], *lengths = node->inputs[6];
    if (op_integer(node, "is_causal", 0)) {
        const int64_t past = past_key ? past_key->shape.extents[2] : 0;
        scores = op_where(builder, op_causal_mask(builder, scores, past), scores, -INFINITY);
    }
    return lengths ? op_where(builder, op_keys_before(builder, scores, lengths), scores, -INFINITY)
                   : scores;
}

static graph_value *attention_heads(const op_node *node, int input, const char *count) {
    graph_value *x = node->inputs[input];
    return x->shape.rank == 4 ? x : op_split_heads(node->builder, x, op_integer(node, count, 0));
}

static graph_value *attention_lower(graph_builder *builder, op_node *node) {
    graph_value *mask = node->inputs[3], *past_key = node->inputs[4], *lengths = node->inputs[6];
    graph_value *query = attention_heads(node, 0, "q_num_heads");
    graph_value *key = op_append_heads(builder, past_key, attention_heads(node, 1, "kv_num_heads"));
    graph_value *value =
        op_append_heads(builder, node->inputs[5], attention_heads(node, 2, "kv_num_heads"));

    graph_value *stages[4]; // as `qk_matmul_output_mode` numbers them
    graph_value *scores = op_attention_scores(builder, query, key, op_float(node, "scale", 0));
    stages[0] = scores;
    if (mask) scores = attention_apply_mask(builder, scores, mask);
    stages[1] = attention_hide(node, scores);
    stages[2] = scores =
        attention_hide(node, op_cap_scores(builder, scores, op_float(node, "softcap", 0)));
    if (op_integer(node, "softmax_precision", 0) == BRAZEN_FLOAT64)
        scores = graph_cast(builder, scores, BRAZEN_FLOAT64);
    stages[3] = op_softmax(builder, scores, 1 << 3);
    if (mask || lengths) stages[3] = attention_silence_blind(builder, scores, stages[3]);

    const int64_t shown = op_integer(node, "qk_matmul_output_mode", 0);
    op_set_output(node, 1, key);
    op_set_output(node, 2, value);
    op_set_output(node, 3, graph_cast(builder, stages[MIN(MAX(shown, 0), 3)], query->type));
    graph_value *y = graph_cast(builder, op_attention_mix(builder, stages[3], value), query->type);
    return node->inputs[0]->shape.rank == 4 ? y : op_join_heads(builder, y);
}

const op_definition op_attention_family[] = {
    {"Attention", attention_lower, 3, 7, .since = 23},
    {0},
};
