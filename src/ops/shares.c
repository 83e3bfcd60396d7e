// What tensor parallelism adds to a decoder; see generate/parallel.c. The nodes are the same on
// every rank, and each finds its own share.
#include "graph/shares.h"
#include "ops/families.h"
#include "ops/network.h"
#include "ops/sharding.h"

// The last axis holds `total` heads. Those from `first` on, `count` of them, are dealt out; if they
// are fewer than the ranks, neighbours have the same.
static graph_value *share_heads_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int64_t total = op_required_integer(node, "total", 1, INT32_MAX);
    const int64_t count = op_required_integer(node, "count", 1, total);
    const int64_t first = op_required_integer(node, "first", 0, total - count);
    if (!op_check_rank(node, x, "the heads", 1, GRAPH_MAX_RANK)) return NULL;
    const int64_t width = x->shape.extents[x->shape.rank - 1], size = width / total;
    if (width % total != 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "%" PRId64 " elements do not make %" PRId64 " heads; check their number",
                          width, total);
    const graph_ranks *ranks = &builder->ranks;
    return graph_share_columns(builder, x,
                               (graph_range){(first + count * ranks->own / ranks->count) * size,
                                             divide_up(count, ranks->count) * size});
}

static graph_value *share_depth_lower(graph_builder *builder, op_node *node) {
    return graph_share_depth(builder, node->inputs[0]);
}

// --- The vocabulary ---

static graph_range own_tokens(const op_node *node) {
    return graph_own_stretch(node->builder->ranks,
                             op_required_integer(node, "vocabulary", 1, INT32_MAX));
}

// Of weights whose first axis, or a stretch of it, has a token's. A stretch of a file is a weight
// of its own, which is never copied, and which an embedding and a head that are tied both find.
static graph_value *share_rows_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const graph_range own = own_tokens(node);
    const int64_t size = op_required_integer(node, "vocabulary", 1, INT32_MAX);
    if (!op_check_rank(node, x, "the table", 1, GRAPH_MAX_RANK)) return NULL;
    graph_shape shape = x->shape;
    if (shape.extents[0] % size != 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "the table %s has no row for each of %" PRId64 " tokens; use the "
                          "genai_config.json that came with it",
                          graph_shape_text(&shape).characters, size);
    const int64_t each = shape.extents[0] / size;
    const graph_value *stored = x->primitive == GRAPH_RESHAPE ? x->inputs[0] : x;
    if (stored->primitive != GRAPH_CONSTANT || !stored->is_mapped)
        return graph_share_weights(builder, x, 0,
                                   (graph_range){own.first * each, own.count * each});
    shape.extents[0] = own.count * each;
    const size_t skipped = (size_t)(graph_count(x) / size * own.first) * number_bytes(x->type);
    graph_value *rows = graph_weight(builder, x->type, GRAPH_SHAPE(graph_shape_count(&shape)),
                                     (const char *)stored->data + skipped);
    return graph_reshape(builder, rows, shape);
}

// The row of each token in this rank's share. Other tokens get any.
static graph_value *share_tokens_lower(graph_builder *builder, op_node *node) {
    const graph_range own = own_tokens(node);
    graph_value *tokens = node->inputs[0];
    return op_clamp(
        builder, graph_binary_scalar(builder, GRAPH_SUBTRACT, tokens, (double)own.first),
        op_zero(builder, tokens->type), graph_scalar(builder, tokens->type, (double)own.count - 1));
}

// (what those rows hold, the tokens)
static graph_value *join_rows_lower(graph_builder *builder, op_node *node) {
    const graph_range own = own_tokens(node);
    graph_value *tokens = graph_cast(builder, node->inputs[1], BRAZEN_INT64);
    graph_value *is_own =
        op_within(builder, graph_binary_scalar(builder, GRAPH_SUBTRACT, tokens, (double)own.first),
                  own.count);
    if (!op_check_axis_count(builder, (size_t)is_own->shape.rank + 1)) return NULL;
    is_own = op_insert_axes(builder, is_own, 1U << is_own->shape.rank);
    return graph_all_reduce(builder, op_where(builder, is_own, node->inputs[0], 0));
}

static graph_value *share_logits_lower(graph_builder *builder, op_node *node) {
    return graph_share_columns(builder, node->inputs[0], own_tokens(node));
}

// Joins heads, or with a vocabulary, logits.
static graph_value *join_columns_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the columns", 1, GRAPH_MAX_RANK)) return NULL;
    const int last = x->shape.rank - 1;
    const int64_t size = op_integer(node, "vocabulary", 0);
    if (size < 1 || size > INT32_MAX) return op_gather_ranks(builder, x, last);
    x = graph_pad_to_multiple(builder, x, last, divide_up(size, builder->ranks.count));
    return graph_slice(builder, op_gather_ranks(builder, x, last), last, 0, size, 1);
}

const op_definition op_shares_family[] = {
    {"JoinColumns", join_columns_lower, 1, 1, .domain = OP_OWN, .needs_ranks = true},
    {"JoinRows", join_rows_lower, 2, 2, .domain = OP_OWN, .needs_ranks = true},
    {"ShareDepth", share_depth_lower, 1, 1, .domain = OP_OWN, .needs_ranks = true},
    {"ShareHeads", share_heads_lower, 1, 1, .domain = OP_OWN},
    {"ShareLogits", share_logits_lower, 1, 1, .domain = OP_OWN},
    {"ShareRows", share_rows_lower, 1, 1, .domain = OP_OWN},
    {"ShareTokens", share_tokens_lower, 1, 1, .domain = OP_OWN},
    {0},
};
