// GroupQueryAttention: causal attention over a cache that each sequence has filled to its own
// length. Padding is on the right.
#include <math.h>

#include "ops/attention.h"
#include "ops/families.h"

enum {
    GROUPED_QUERY,
    GROUPED_KEY,
    GROUPED_VALUE,
    GROUPED_PAST_KEY,
    GROUPED_PAST_VALUE,
    GROUPED_LAST_POSITIONS,
    GROUPED_TOTAL,
    GROUPED_COSINES,
    GROUPED_SINES,
    GROUPED_POSITIONS,
    GROUPED_BIAS,
    GROUPED_SINKS,
    GROUPED_KEY_SCALE,
    GROUPED_VALUE_SCALE,
    GROUPED_INPUTS,
};

// Gives the query, key and value heads, which the first input may hold together.
static bool grouped_split(const op_node *node, graph_value *heads[3]) {
    graph_builder *builder = node->builder;
    graph_value *const *inputs = node->inputs;
    const int64_t queries = op_required_integer(node, "num_heads", 1, INT32_MAX);
    const int64_t keys = op_required_integer(node, "kv_num_heads", 1, INT32_MAX);
    const int64_t counts[] = {queries, keys, keys}, starts[] = {0, queries, queries + keys};
    graph_value *packed = inputs[GROUPED_KEY] && inputs[GROUPED_VALUE]
                              ? NULL
                              : op_split_heads(builder, inputs[GROUPED_QUERY], queries + 2 * keys);
    for (int part = 0; part < 3; part++)
        heads[part] = packed ? graph_slice(builder, packed, 1, starts[part], counts[part], 1)
                             : op_split_heads(builder, inputs[part], counts[part]);
    const int64_t *extents = heads[GROUPED_QUERY]->shape.extents;
    const graph_shape shape = GRAPH_SHAPE(extents[0], keys, extents[2], extents[3]);
    return op_check_shape(builder, heads[GROUPED_KEY], "the key heads", shape) &&
           op_check_shape(builder, heads[GROUPED_VALUE], "the value heads", shape);
}

// How much of the cache each sequence had filled before, as [batch, 1]. A sequence that is shorter
// than the new tokens is a padded prompt.
static graph_value *grouped_filled(const op_node *node, int64_t batch, int64_t length,
                                   int64_t total) {
    graph_builder *builder = node->builder;
    graph_value *last = node->inputs[GROUPED_LAST_POSITIONS];
    if (graph_count(last) != batch) op_check_shape(builder, last, "seqlens_k", GRAPH_SHAPE(batch));
    last = graph_reshape(builder, graph_cast(builder, last, BRAZEN_INT64), GRAPH_SHAPE(batch, 1));
    last = graph_require(builder, op_with_extent(builder, GRAPH_LESS, last, (double)total), last,
                         "seqlens_k reaches past the total length; give each length less one");
    graph_value *filled = op_with_extent(builder, GRAPH_SUBTRACT, last, (double)(length - 1));
    return graph_binary_scalar(builder, GRAPH_MAXIMUM, filled, 0);
}

static void grouped_rotate(const op_node *node, graph_value *positions, graph_value *heads[3]) {
    graph_builder *builder = node->builder;
    graph_value *angles[2] = {node->inputs[GROUPED_COSINES], node->inputs[GROUPED_SINES]};
    if (!angles[0] || !angles[1]) {
        graph_fail(builder, BRAZEN_INVALID_MODEL, "do_rotary lacks its tables; give it both");
        return;
    }
    if (node->inputs[GROUPED_POSITIONS]) positions = node->inputs[GROUPED_POSITIONS];
    for (int table = 0; table < 2; table++) {
        if (!op_check_rank(node, angles[table], "a table of angles", 2, 2)) return;
        graph_value *rows = op_checked_index(builder, positions, angles[table]->shape.extents[0]);
        angles[table] = graph_take(builder, angles[table], 0, rows);
    }
    for (int part = GROUPED_QUERY; part <= GROUPED_KEY; part++)
        heads[part] = op_rotate_heads(builder, heads[part], angles[0], angles[1],
                                      op_integer(node, "rotary_interleaved", 0) != 0);
}

// What was filled, the new heads, and zeros. A past that is longer than `total` keeps its length,
// so that one buffer may serve as both.
static graph_value *grouped_append(graph_builder *builder, graph_value *past, graph_value *heads,
                                   graph_value *filled, int64_t total) {
    const int64_t *extents = heads->shape.extents;
    if (!past)
        past = op_zeros(builder, heads->type, GRAPH_SHAPE(extents[0], extents[1], 0, extents[3]));
    if (!op_check_shape(builder, past, "the past",
                        GRAPH_SHAPE(extents[0], extents[1], OP_ANY, extents[3])))
        return heads;
    const int64_t held = past->shape.extents[2], room = MAX(held, total);
    filled = graph_require(builder, op_with_extent(builder, GRAPH_LESS_EQUAL, filled, (double)held),
                           filled, "the past is shorter than seqlens_k says; feed all of it");
    graph_value *offsets = graph_subtract(builder, op_positions(builder, room, 2, 4),
                                          op_insert_axes(builder, filled, op_axis_bits(2, 4)));
    graph_value *indices[] = {op_positions(builder, extents[0], 0, 4),
                              op_positions(builder, extents[1], 1, 4), offsets,
                              op_positions(builder, extents[3], 3, 4)};
    return graph_select(builder, graph_binary_scalar(builder, GRAPH_LESS, offsets, 0),
                        graph_pad(builder, past, 2, 0, room - held, NULL),
                        graph_gather(builder, heads, indices));
}

// A window counts the query's own position.
static graph_value *grouped_hide(const op_node *node, graph_value *scores, graph_value *positions) {
    graph_builder *builder = node->builder;
    const int64_t window = op_integer(node, "local_window_size", -1);
    graph_value *ages = graph_subtract(builder, op_insert_axes(builder, positions, 1 << 1 | 1 << 3),
                                       op_positions(builder, scores->shape.extents[3], 3, 4));
    graph_value *seen = graph_binary(builder, GRAPH_LESS_EQUAL, graph_integer(builder, 0), ages);
    if (window > 0)
        seen =
            graph_binary(builder, GRAPH_AND, seen,
                         graph_binary(builder, GRAPH_LESS, ages, graph_integer(builder, window)));
    return op_where(builder, seen, scores, -INFINITY);
}

// A sink is one more score, which takes its share and has no value.
static graph_value *grouped_weights(const op_node *node, graph_value *scores) {
    graph_builder *builder = node->builder;
    graph_value *sinks = node->inputs[GROUPED_SINKS];
    if (!sinks && op_integer(node, "smooth_softmax", 0) != 1)
        return op_softmax(builder, scores, 1 << 3);
    graph_shape shape = scores->shape;
    shape.extents[3] = 1;
    op_check_shape(builder, sinks, "head_sink", GRAPH_SHAPE(shape.extents[1]));
    sinks = sinks ? op_along_axis(builder, graph_cast(builder, sinks, scores->type), 1, 4)
                  : op_zero(builder, scores->type);
    graph_value *all =
        graph_concat(builder, (graph_value *[]){scores, graph_expand(builder, sinks, shape)}, 2, 3);
    return graph_slice(builder, op_softmax(builder, all, 1 << 3), 3, 0, scores->shape.extents[3],
                       1);
}

static graph_value *grouped_attend(const op_node *node, graph_value *heads[3],
                                   graph_value *positions) {
    graph_builder *builder = node->builder;
    graph_value *bias = node->inputs[GROUPED_BIAS];
    graph_value *scores = op_attention_scores(builder, heads[GROUPED_QUERY], heads[GROUPED_KEY],
                                              op_float(node, "scale", 0));
    scores = op_cap_scores(builder, scores, op_float(node, "softcap", 0));
    if (bias) {
        bias = graph_expand(builder, graph_cast(builder, bias, scores->type), scores->shape);
        scores = graph_add(builder, scores, bias);
    }
    graph_value *weights = grouped_weights(node, grouped_hide(node, scores, positions));
    return op_join_heads(builder, op_attention_mix(builder, weights, heads[GROUPED_VALUE]));
}

static graph_value *grouped_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    if (inputs[GROUPED_KEY_SCALE] || inputs[GROUPED_VALUE_SCALE] || op_wants(node, 3))
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "it has a quantized cache, or gives its scores; build it without those");
    if (!inputs[GROUPED_LAST_POSITIONS] || !inputs[GROUPED_TOTAL])
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it lacks seqlens_k or total_sequence_length; give it both");
    graph_value *heads[3];
    if (!grouped_split(node, heads)) return NULL;
    const int64_t batch = heads[0]->shape.extents[0], length = heads[0]->shape.extents[2];
    const int64_t total =
        op_read_count(builder, inputs[GROUPED_TOTAL], "the total length", length, INT32_MAX);
    graph_value *filled = grouped_filled(node, batch, length, total);
    graph_value *positions = graph_add(builder, filled, op_positions(builder, length, 1, 2));
    if (op_integer(node, "do_rotary", 0)) grouped_rotate(node, positions, heads);
    for (int part = GROUPED_KEY; part <= GROUPED_VALUE; part++) {
        graph_value *present =
            grouped_append(builder, inputs[part + 2], heads[part], filled, total);
        op_set_output(node, (size_t)part, present);
        heads[part] = graph_slice(builder, present, 2, 0, total, 1);
    }
    return grouped_attend(node, heads, positions);
}

const op_definition op_grouped_attention_family[] = {
    {"GroupQueryAttention", grouped_lower, 1, GROUPED_INPUTS, .domain = OP_MICROSOFT},
    {0},
};
