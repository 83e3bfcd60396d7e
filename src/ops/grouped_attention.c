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
    GROUPED_QUERY_GAIN,
    GROUPED_KEY_GAIN,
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

// Qwen 3 and Gemma 3 normalize each query and key head before it turns.
static void grouped_normalize(const op_node *node, graph_value *heads[3]) {
    for (int part = GROUPED_QUERY; part <= GROUPED_KEY; part++) {
        graph_value *gain = node->inputs[GROUPED_QUERY_GAIN + part];
        if (gain)
            heads[part] = op_root_mean_square_norm(node->builder, heads[part], gain,
                                                   op_float(node, "qk_norm_epsilon", 1e-6F));
    }
}

// The sizes that decide where the new tokens go.
typedef struct grouped_sizes {
    int64_t batch, length; // of the new tokens
    int64_t held, total;   // the past's length, and the greatest that a sequence may reach
} grouped_sizes;

static bool grouped_rotates(const op_node *node) { return op_integer(node, "do_rotary", 0) != 0; }

// How much of the cache each sequence had filled before, as [batch, 1]. A sequence that is shorter
// than the new tokens is a padded prompt. Only the tightest limit is checked, which keeps this
// cheap enough for kernels to work out for themselves.
static graph_value *grouped_filled(const op_node *node, grouped_sizes sizes) {
    graph_builder *builder = node->builder;
    const graph_value *table = node->inputs[GROUPED_COSINES];
    const bool looks_up = grouped_rotates(node) && table && !node->inputs[GROUPED_POSITIONS];
    typedef struct bound {
        int64_t most;
        const char *complaint;
    } bound;
    const bound limits[] = {
        {sizes.total, "seqlens_k reaches past the total length; give each length less one"},
        {sizes.held + sizes.length, "the past is shorter than seqlens_k says; feed all of it"},
        {looks_up ? table->shape.extents[0] : INT64_MAX,
         "the sequence is longer than the table of rotary angles; shorten it"},
    };
    const bound *limit = limits;
    for (size_t index = 1; index < ARRAY_COUNT(limits); index++)
        if (limits[index].most < limit->most) limit = &limits[index];
    if (sizes.length > limit->most)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT, "%s", limit->complaint);

    graph_value *last = node->inputs[GROUPED_LAST_POSITIONS];
    if (graph_count(last) != sizes.batch)
        op_check_shape(builder, last, "seqlens_k", GRAPH_SHAPE(sizes.batch));
    last = graph_reshape(builder, graph_cast(builder, last, BRAZEN_INT64),
                         GRAPH_SHAPE(sizes.batch, 1));
    last = graph_require(builder, op_with_extent(builder, GRAPH_LESS, last, (double)limit->most),
                         last, limit->complaint);
    graph_value *filled = op_with_extent(builder, GRAPH_SUBTRACT, last, (double)(sizes.length - 1));
    return graph_binary_scalar(builder, GRAPH_MAXIMUM, filled, 0);
}

static void grouped_rotate(const op_node *node, graph_value *positions, graph_value *heads[3]) {
    graph_builder *builder = node->builder;
    graph_value *angles[2] = {node->inputs[GROUPED_COSINES], node->inputs[GROUPED_SINES]};
    if (!angles[0] || !angles[1]) {
        graph_fail(builder, BRAZEN_INVALID_MODEL, "do_rotary lacks its tables; give it both");
        return;
    }
    if (!op_check_rank(node, angles[0], "a table of angles", 2, 2) ||
        !op_check_shape(builder, angles[1], "the sines", angles[0]->shape))
        return;
    if (node->inputs[GROUPED_POSITIONS])
        positions =
            op_checked_index(builder, node->inputs[GROUPED_POSITIONS], angles[0]->shape.extents[0]);
    for (int table = 0; table < 2; table++)
        angles[table] = graph_take(builder, angles[table], 0, positions);
    for (int part = GROUPED_QUERY; part <= GROUPED_KEY; part++)
        heads[part] = op_rotate_heads(builder, heads[part], angles[0], angles[1],
                                      op_integer(node, "rotary_interleaved", 0) != 0);
}

// A past that is longer than the total keeps its length, so that one buffer may serve as both.
static graph_value *grouped_append(graph_builder *builder, graph_value *past, graph_value *heads,
                                   graph_value *filled, grouped_sizes sizes) {
    const int64_t *extents = heads->shape.extents;
    const graph_shape shape = GRAPH_SHAPE(extents[0], extents[1], sizes.held, extents[3]);
    if (!op_check_shape(builder, past, "the past", shape)) return heads;
    if (!past) past = op_zeros(builder, heads->type, shape);
    past = graph_pad(builder, past, 2, 0, MAX(sizes.total - sizes.held, 0), NULL);
    return graph_append_rows(builder, past, heads,
                             op_insert_axes(builder, filled, op_axis_bits(2, 4)));
}

// A window counts the query's own position.
static graph_value *grouped_hide(const op_node *node, graph_value *scores, graph_value *positions) {
    graph_builder *builder = node->builder;
    const int64_t window = op_integer(node, "local_window_size", -1);
    graph_value *keys = op_positions(builder, scores->shape.extents[3], 3, 4);
    graph_value *own = op_insert_axes(builder, positions, 1 << 1 | 1 << 3);
    graph_value *seen = graph_binary(builder, GRAPH_LESS_EQUAL, keys, own);
    if (window > 0) {
        graph_value *too_old = graph_subtract(builder, own, graph_integer(builder, window));
        seen = graph_binary(builder, GRAPH_AND, seen,
                            graph_binary(builder, GRAPH_LESS, too_old, keys));
    }
    return op_where(builder, seen, scores, -INFINITY);
}

static bool grouped_has_sinks(const op_node *node) {
    return node->inputs[GROUPED_SINKS] || op_integer(node, "smooth_softmax", 0) == 1;
}

// A sink is one more score, which takes its share and has no value.
static graph_value *grouped_weigh_with_sinks(const op_node *node, graph_value *scores) {
    graph_builder *builder = node->builder;
    graph_value *sinks = node->inputs[GROUPED_SINKS];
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

// A weight of zero does not hide a NaN that is left over beyond the last token.
static graph_value *grouped_clear_unused(graph_builder *builder, graph_value *values,
                                         graph_value *positions) {
    graph_value *last = graph_slice(builder, positions, 1, positions->shape.extents[1] - 1, 1, 1);
    graph_value *is_used = graph_binary(builder, GRAPH_LESS_EQUAL,
                                        op_positions(builder, values->shape.extents[2], 2, 4),
                                        op_insert_axes(builder, last, op_axis_bits(2, 4)));
    return op_where(builder, is_used, values, 0);
}

static graph_value *grouped_attend(const op_node *node, graph_value *heads[3],
                                   graph_value *positions) {
    graph_builder *builder = node->builder;
    graph_value *bias = node->inputs[GROUPED_BIAS];
    graph_value *scores = op_attention_scores(builder, heads[GROUPED_QUERY], heads[GROUPED_KEY],
                                              op_float(node, "scale", 0));
    scores = op_cap_scores(builder, scores, op_float(node, "softcap", 0));
    if (bias && op_check_rank(node, bias, "attention_bias", 4, 4)) {
        const int64_t missing = scores->shape.extents[3] - bias->shape.extents[3];
        bias = graph_pad(builder, bias, 3, 0, missing, NULL);
        bias = graph_expand(builder, graph_cast(builder, bias, scores->type), scores->shape);
        scores = graph_add(builder, scores, bias);
    }
    scores = grouped_hide(node, scores, positions);
    // No fused kernel has sinks, so then the whole cache is read.
    graph_value *mixed =
        grouped_has_sinks(node)
            ? op_attention_mix(builder, grouped_weigh_with_sinks(node, scores),
                               grouped_clear_unused(builder, heads[GROUPED_VALUE], positions))
            : op_attention_mix(builder, op_softmax(builder, scores, 1 << 3), heads[GROUPED_VALUE]);
    return op_join_heads(builder, mixed);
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
    grouped_normalize(node, heads);
    const graph_value *past = inputs[GROUPED_PAST_KEY];
    if (past && !op_check_rank(node, past, "the past", 4, 4)) return NULL;
    grouped_sizes sizes = {heads[0]->shape.extents[0], heads[0]->shape.extents[2],
                           past ? past->shape.extents[2] : 0};
    sizes.total =
        op_read_count(builder, inputs[GROUPED_TOTAL], "the total length", sizes.length, INT32_MAX);
    graph_value *filled = grouped_filled(node, sizes);
    graph_value *positions = graph_add(builder, filled, op_positions(builder, sizes.length, 1, 2));
    if (grouped_rotates(node)) grouped_rotate(node, positions, heads);
    for (int part = GROUPED_KEY; part <= GROUPED_VALUE; part++) {
        heads[part] = grouped_append(builder, inputs[GROUPED_PAST_KEY + part - GROUPED_KEY],
                                     heads[part], filled, sizes);
        op_set_output(node, (size_t)part, heads[part]);
    }
    return grouped_attend(node, heads, positions);
}

const op_definition op_grouped_attention_family[] = {
    {"GroupQueryAttention", grouped_lower, 1, GROUPED_INPUTS, .domain = OP_MICROSOFT},
    {0},
};
