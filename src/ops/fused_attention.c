// The attention operators that ONNX Runtime's optimiser writes.
#include <math.h>

#include "ops/attention.h"
#include "ops/families.h"
#include "ops/matmul.h"

enum { FUSED_QUERY, FUSED_KEY, FUSED_VALUE, FUSED_PARTS };

typedef struct fused_attention {
    graph_value *heads[FUSED_PARTS]; // keys and values with their past
    graph_value *mask, *bias;        // or null
    int64_t past;
} fused_attention;

// Which keys are seen. A vector holds each sequence's end, and may go on with their starts.
static graph_value *fused_seen_keys(graph_builder *builder, const graph_value *scores,
                                    graph_value *mask, int64_t past) {
    const int64_t *extents = scores->shape.extents, batch = extents[0];
    if (mask->shape.rank == 1) {
        graph_value *seen =
            op_keys_before(builder, scores, graph_slice(builder, mask, 0, 0, batch, 1));
        if (graph_count(mask) != 2 * batch) return seen;
        graph_value *early =
            op_keys_before(builder, scores, graph_slice(builder, mask, 0, batch, batch, 1));
        return graph_binary(builder, GRAPH_AND, seen, op_not(builder, early));
    }
    if (mask->shape.rank == 4) { // made for the longest sequence
        mask = graph_slice(builder, mask, 2, past, extents[2], 1);
        mask = graph_slice(builder, mask, 3, 0, extents[3], 1);
    } else {
        mask = op_insert_axes(builder, mask, op_axis_bits(1, mask->shape.rank == 2 ? 3 : 2));
    }
    mask = graph_binary(builder, GRAPH_LESS, graph_scalar(builder, mask->type, 0), mask);
    return graph_expand(builder, mask, scores->shape);
}

// Returns [batch, sequence, hidden], and sets `*scores` to what the softmax was given.
static graph_value *fused_attend(const op_node *node, const fused_attention *attention,
                                 graph_value **scores) {
    graph_builder *builder = node->builder;
    graph_value *x = op_attention_scores(builder, attention->heads[FUSED_QUERY],
                                         attention->heads[FUSED_KEY], op_float(node, "scale", 0));
    if (attention->bias)
        x = graph_add(
            builder, x,
            graph_expand(builder, graph_cast(builder, attention->bias, x->type), x->shape));
    if (attention->mask) {
        graph_value *seen = fused_seen_keys(builder, x, attention->mask, attention->past);
        x = graph_add(builder, x,
                      op_where(builder, seen, graph_scalar(builder, x->type, 0),
                               op_float(node, "mask_filter_value", -10000)));
    }
    if (op_integer(node, "unidirectional", 0) && x->shape.extents[2] > 1)
        x = op_where(builder, op_causal_mask(builder, x, attention->past), x, -INFINITY);
    *scores = x;
    x = op_attention_mix(builder, op_softmax(builder, x, 1 << 3), attention->heads[FUSED_VALUE]);
    return op_join_heads(builder, x);
}

static graph_value *fused_refuse_shared_buffers(graph_builder *builder) {
    return graph_fail(builder, BRAZEN_UNSUPPORTED,
                      "its past and present share a buffer, as in ONNX Runtime's beam search; "
                      "export it without past_present_share_buffer");
}

// --- Attention, which projects its own input ---

// Turns queries and keys by the usual angles: position * 10000 ^ (-pair / pairs).
static void fused_rotate(const op_node *node, fused_attention *attention) {
    graph_builder *builder = node->builder;
    const int64_t *extents = attention->heads[FUSED_QUERY]->shape.extents;
    const int64_t given = op_integer(node, "rotary_embedding_dim", 0);
    const int64_t pairs = (given > 0 ? given : extents[3]) / 2;
    graph_value *rates = graph_cast(builder, op_positions(builder, pairs, 2, 3), BRAZEN_FLOAT32);
    rates =
        graph_unary(builder, GRAPH_EXP, op_affine(builder, rates, -log(1e4) / (double)pairs, 0));
    graph_value *times = op_with_extent(builder, GRAPH_ADD, op_positions(builder, extents[2], 1, 3),
                                        (double)attention->past);
    graph_value *angles =
        graph_multiply(builder, graph_cast(builder, times, BRAZEN_FLOAT32), rates);
    for (int part = FUSED_QUERY; part <= FUSED_KEY; part++)
        attention->heads[part] = op_rotate_heads(builder, attention->heads[part],
                                                 graph_unary(builder, GRAPH_COS, angles),
                                                 graph_unary(builder, GRAPH_SIN, angles), false);
}

static void fused_project(const op_node *node, fused_attention *attention) {
    graph_builder *builder = node->builder;
    const int64_t count = op_required_integer(node, "num_heads", 1, INT32_MAX);
    const op_list widths = op_integers(node, "qkv_hidden_sizes", -1);
    graph_value *all = op_matmul(builder, node->inputs[0], node->inputs[1]);
    if (node->inputs[2]) all = graph_add(builder, all, node->inputs[2]);
    int64_t start = 0;
    for (int part = 0; part < FUSED_PARTS; part++) {
        const int64_t width =
            widths.count == FUSED_PARTS ? widths.items[part] : all->shape.extents[2] / FUSED_PARTS;
        attention->heads[part] =
            op_split_heads(builder, graph_slice(builder, all, 2, start, width, 1), count);
        start += width;
    }
}

static graph_value *fused_projecting_lower(graph_builder *builder, op_node *node) {
    graph_value *past = node->inputs[4];
    if (op_integer(node, "past_present_share_buffer", 0))
        return fused_refuse_shared_buffers(builder);
    if (!op_check_rank(node, node->inputs[0], "the input", 3, 3) ||
        !op_check_shape(builder, past, "the past", GRAPH_SHAPE(2, OP_ANY, OP_ANY, OP_ANY, OP_ANY)))
        return NULL;
    fused_attention attention = {.mask = node->inputs[3],
                                 .bias = node->inputs[5],
                                 .past = past ? past->shape.extents[3] : 0};
    fused_project(node, &attention);
    if (op_integer(node, "do_rotary", 0)) fused_rotate(node, &attention);

    graph_value *present[2];
    for (int index = 0; index < 2; index++) {
        graph_value **heads = &attention.heads[FUSED_KEY + index];
        *heads = op_append_heads(builder, past ? op_pick(builder, past, 0, index) : NULL, *heads);
        present[index] = op_insert_axes(builder, *heads, 1 << 0);
    }
    if (op_wants(node, 1)) op_set_output(node, 1, graph_concat(builder, present, 2, 0));
    graph_value *scores;
    return fused_attend(node, &attention, &scores);
}

// --- MultiHeadAttention ---

// A part's heads, from its own input or from one of [batch, sequence, heads, parts, size].
static graph_value *fused_unpack(const op_node *node, int part) {
    graph_builder *builder = node->builder;
    int input = part;
    while (input > 0 && !node->inputs[input]) input--;
    graph_value *x = node->inputs[input];
    if (x->shape.rank == 5)
        return graph_permute(builder, op_pick(builder, x, 3, part - input), GRAPH_AXES(0, 2, 1, 3));
    if (input != part)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it lacks keys or values; give them, or pack them in 5 axes");
    if (x->shape.rank == 4) return x;
    return op_split_heads(builder, x, op_required_integer(node, "num_heads", 1, INT32_MAX));
}

static graph_value *fused_multi_head_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    if (inputs[8] || inputs[9]) return fused_refuse_shared_buffers(builder);
    fused_attention attention = {.mask = inputs[4], .bias = inputs[5]};
    int64_t start = 0;
    for (int part = 0; part < FUSED_PARTS; part++) {
        graph_value *heads = fused_unpack(node, part);
        const int64_t count = heads->shape.extents[1], size = heads->shape.extents[3];
        // Keys and values that come as heads are from a cache, and have their bias already.
        if (inputs[3] && !(inputs[part] && inputs[part]->shape.rank == 4)) {
            graph_value *bias = graph_slice(builder, inputs[3], 0, start, count * size, 1);
            heads = graph_add(builder, heads,
                              graph_reshape(builder, bias, GRAPH_SHAPE(count, 1, size)));
        }
        start += count * size;
        if (part != FUSED_QUERY) {
            heads = op_append_heads(builder, inputs[5 + part], heads);
            op_set_output(node, (size_t)part, heads);
        }
        attention.heads[part] = heads;
    }
    if (inputs[6]) attention.past = inputs[6]->shape.extents[2];
    graph_value *scores, *y = fused_attend(node, &attention, &scores);
    op_set_output(node, 3, graph_cast(builder, scores, y->type));
    return y;
}

const op_definition op_fused_attention_family[] = {
    {"Attention", fused_projecting_lower, 2, 7, .domain = OP_MICROSOFT},
    {"MultiHeadAttention", fused_multi_head_lower, 1, 10, .domain = OP_MICROSOFT},
    {0},
};
