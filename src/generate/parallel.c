// The nodes added here only say where the ranks part and where they join: before attention, after
// each product that narrows what attention or an earlier product has made, and at both ends.
// Lowering then finds the weights behind them, in whichever format; see graph/shares.h.
#include "generate/parallel.h"

#include <string.h>

#include "base/text.h"
#include "generate/names.h"
#include "graph/shares.h"
#include "model/edit.h"
#include "ops/op.h"

enum { ATTENTION_SINKS = 11 };

// --- Writing the nodes anew ---

typedef struct rewriter {
    model_editor editor; // whose function's nodes become the model's
    const generate_decoder *decoder;
    int64_t vocabulary;
    graph_ranks ranks;
    // The names that a rank needs only a share of, and those that the ranks have summed.
    hash_table parted, summed;
} rewriter;

static void note_outputs(rewriter *rewriter, const model_node *node, hash_table *names) {
    rewriter->editor.failed |= !names_add(names, node->outputs, node->output_count);
}

static void keep(rewriter *rewriter, const model_node *node) {
    model_graph *body = &rewriter->editor.function.body;
    model_node *copy = ARENA_APPEND(&rewriter->editor.model->arena, body->nodes, body->node_count);
    if (copy) *copy = *node;
    rewriter->editor.failed |= !copy;
}

// Gives the node's first output another name, so that a later node can define the old one.
static const char *keep_renamed(rewriter *rewriter, model_node *node) {
    const char *name = node->outputs[0];
    const char *own = arena_print(&rewriter->editor.model->arena, "%s/own", name);
    rewriter->editor.failed |= !own;
    if (own) node->outputs[0] = own;
    keep(rewriter, node);
    return name;
}

// `y` may be null.
static const char *add(rewriter *rewriter, const char *type, const char *x, const char *y) {
    const char *result = MODEL_NODE(&rewriter->editor, type, x, y);
    model_set_domain(&rewriter->editor, OP_OWN);
    return result;
}

static const char *add_by_tokens(rewriter *rewriter, const char *type, const char *x,
                                 const char *y) {
    const char *result = add(rewriter, type, x, y);
    model_set_integer(&rewriter->editor, "vocabulary", rewriter->vocabulary);
    return result;
}

static bool has_input(const model_node *node, size_t input) {
    return input < node->input_count && *node->inputs[input];
}

static model_attribute *find_integer(const model_node *node, const char *name) {
    for (size_t index = 0; index < node->attribute_count; index++)
        if (node->attributes[index].kind == MODEL_INTEGER &&
            strcmp(node->attributes[index].name, name) == 0)
            return &node->attributes[index];
    return NULL;
}

static void change_integer(rewriter *rewriter, model_attribute *attribute, int64_t value) {
    const int64_t *copy = arena_copy(&rewriter->editor.model->arena, &value, 1, sizeof value);
    if (copy) attribute->integers = copy;
    rewriter->editor.failed |= !copy;
}

// --- Attention ---

static const char *share_heads(rewriter *rewriter, const char *x, int64_t first, int64_t count,
                               int64_t total) {
    const char *share = add(rewriter, "ShareHeads", x, NULL);
    model_set_integer(&rewriter->editor, "first", first);
    model_set_integer(&rewriter->editor, "count", count);
    model_set_integer(&rewriter->editor, "total", total);
    return share;
}

static bool heads_divide(int64_t queries, int64_t keys, int64_t ranks) {
    return queries % ranks == 0 && (keys % ranks == 0 || ranks % keys == 0);
}

static brazen_status *check_heads(int64_t queries, int64_t keys, int ranks) {
    if (queries < 1 || keys < 1 || queries > INT16_MAX || queries % keys != 0)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it has no plausible num_heads and kv_num_heads; give it both");
    if (heads_divide(queries, keys, ranks)) return NULL;
    int fewer = ranks, more = ranks + 1;
    while (!heads_divide(queries, keys, fewer)) fewer--;
    while (more < queries && !heads_divide(queries, keys, more)) more++;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "its %" PRId64 " query heads and %" PRId64
                         " key heads do not divide among %d ranks; start %d",
                         queries, keys, ranks, fewer > 1 || more > queries ? fewer : more);
}

static brazen_status *rewrite_attention(rewriter *rewriter, model_node *node) {
    model_attribute *query_heads = find_integer(node, "num_heads");
    model_attribute *key_heads = find_integer(node, "kv_num_heads");
    const int64_t queries = query_heads ? query_heads->integers[0] : 0;
    const int64_t keys = key_heads ? key_heads->integers[0] : 0;
    const int ranks = rewriter->ranks.count;
    STATUS_TRY(model_at_node(check_heads(queries, keys, ranks), node));

    const char *packed = has_input(node, 1) && has_input(node, 2) ? NULL : node->inputs[0];
    const int64_t counts[] = {queries, keys, keys}, firsts[] = {0, queries, queries + keys};
    for (size_t part = 0; part < ARRAY_COUNT(counts); part++)
        node->inputs[part] =
            packed ? share_heads(rewriter, packed, firsts[part], counts[part], queries + 2 * keys)
                   : share_heads(rewriter, node->inputs[part], 0, counts[part], counts[part]);
    if (has_input(node, ATTENTION_SINKS))
        node->inputs[ATTENTION_SINKS] =
            share_heads(rewriter, node->inputs[ATTENTION_SINKS], 0, queries, queries);
    change_integer(rewriter, query_heads, queries / ranks);
    change_integer(rewriter, key_heads, divide_up(keys, ranks));

    // The product after it takes back this rank's heads, so nothing is left of the join.
    note_outputs(rewriter, node, &rewriter->parted);
    const char *name = keep_renamed(rewriter, node);
    add(rewriter, "JoinColumns", node->outputs[0], NULL);
    MODEL_SET_OUTPUTS(&rewriter->editor, name);
    return NULL;
}

static void narrow_port(rewriter *rewriter, brazen_port *ports, size_t count, const char *name,
                        int64_t heads) {
    for (brazen_port *port = ports; port < ports + count; port++) {
        if (port->rank != 4 || strcmp(port->name, name) != 0) continue;
        int64_t *shape = arena_copy(&rewriter->editor.model->arena, port->shape, 4, sizeof *shape);
        rewriter->editor.failed |= !shape;
        if (!shape) return;
        shape[1] = heads;
        port->shape = shape;
    }
}

// --- The two ends ---

static void share_tables(rewriter *rewriter, model_node *node, uint32_t inputs) {
    for (size_t input = 0; inputs >> input; input++)
        if (inputs >> input & 1 && has_input(node, input))
            node->inputs[input] = add_by_tokens(rewriter, "ShareRows", node->inputs[input], NULL);
}

static bool is_embedding(const rewriter *rewriter, const model_node *node) {
    const bool is_quantized = strcmp(node->type, "GatherBlockQuantized") == 0;
    const model_attribute *axis = find_integer(node, is_quantized ? "gather_axis" : "axis");
    return (is_quantized || strcmp(node->type, "Gather") == 0) && has_input(node, 1) &&
           strcmp(node->inputs[1], rewriter->decoder->tokens.name) == 0 &&
           (!axis || axis->integers[0] == 0);
}

static void rewrite_embedding(rewriter *rewriter, model_node *node) {
    enum { CODES = 1 << 0, SCALES = 1 << 2, ZEROS = 1 << 3 };
    const char *tokens = node->inputs[1];
    share_tables(rewriter, node, CODES | SCALES | ZEROS);
    node->inputs[1] = add_by_tokens(rewriter, "ShareTokens", tokens, NULL);
    note_outputs(rewriter, node, &rewriter->summed);
    const char *name = keep_renamed(rewriter, node);
    add_by_tokens(rewriter, "JoinRows", node->outputs[0], tokens);
    MODEL_SET_OUTPUTS(&rewriter->editor, name);
}

// MatMulNBits takes its rows as the embedding does, so that a tied table is still kept once.
static void rewrite_head(rewriter *rewriter, model_node *node) {
    enum { CODES = 1 << 1, SCALES = 1 << 2, ZEROS = 1 << 3, BIAS = 1 << 5 };
    model_attribute *width = find_integer(node, "N");
    const bool has_rows = strcmp(node->type, "MatMulNBits") == 0 && width &&
                          width->integers[0] == rewriter->vocabulary;
    if (has_rows) {
        share_tables(rewriter, node, CODES | SCALES | ZEROS | BIAS);
        change_integer(rewriter, width,
                       graph_own_stretch(rewriter->ranks, rewriter->vocabulary).count);
    }
    const char *name = keep_renamed(rewriter, node), *own = node->outputs[0];
    if (!has_rows) own = add_by_tokens(rewriter, "ShareLogits", own, NULL);
    add_by_tokens(rewriter, "JoinColumns", own, NULL);
    MODEL_SET_OUTPUTS(&rewriter->editor, name);
}

// --- The whole ---

static bool is_product(const model_node *node) {
    return text_after(node->type, "MatMul") && node->input_count >= 2 && node->output_count > 0;
}

static bool is_mixture(const model_node *node) {
    return strcmp(node->domain, OP_MICROSOFT) == 0 &&
           (strcmp(node->type, "MoE") == 0 || strcmp(node->type, "QMoE") == 0);
}

static void rewrite_other(rewriter *rewriter, model_node *node) {
    if (is_product(node) && names_hold(&rewriter->parted, node->inputs[0])) {
        note_outputs(rewriter, node, &rewriter->summed);
        const char *name = keep_renamed(rewriter, node);
        add(rewriter, "ShareDepth", node->outputs[0], NULL);
        MODEL_SET_OUTPUTS(&rewriter->editor, name);
        return;
    }
    const bool reads_sums = names_feed(&rewriter->summed, node);
    if (is_mixture(node)) node->domain = OP_OWN;
    if (is_product(node) || (!reads_sums && names_feed(&rewriter->parted, node)))
        note_outputs(rewriter, node, &rewriter->parted);
    else if (reads_sums)
        note_outputs(rewriter, node, &rewriter->summed);
    keep(rewriter, node);
}

static brazen_status *rewrite_nodes(rewriter *rewriter, const model_graph *graph) {
    const model_node *head = NULL;
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (is_product(node)) head = node;
    for (model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (generate_is_attention(node))
            STATUS_TRY(rewrite_attention(rewriter, node));
        else if (node == head)
            rewrite_head(rewriter, node);
        else if (node->output_count > 0 && is_embedding(rewriter, node))
            rewrite_embedding(rewriter, node);
        else
            rewrite_other(rewriter, node);
    }
    return NULL;
}

brazen_status *parallel_rewrite(model *model, generate_decoder *decoder, int64_t vocabulary,
                                graph_ranks ranks) {
    if (divide_up(vocabulary, ranks.count) * (ranks.count - 1) >= vocabulary)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "its %" PRId64 " tokens do not divide among %d ranks; start fewer",
                             vocabulary, ranks.count);
    model_graph *graph = &model->graph;
    arena scratch = {.allocator = model->arena.allocator};
    rewriter rewriter = {model_edit_begin(model, "share"),
                         decoder,
                         vocabulary,
                         ranks,
                         .parted = {&scratch},
                         .summed = {&scratch}};
    brazen_status *status = rewrite_nodes(&rewriter, graph);
    arena_release(&scratch);
    STATUS_TRY(status);
    for (size_t index = 0; index < decoder->part_count; index++) {
        generate_cache_part *part = &decoder->parts[index];
        part->heads = divide_up(part->heads, ranks.count);
        narrow_port(&rewriter, graph->inputs, graph->input_count, part->past, part->heads);
        narrow_port(&rewriter, graph->outputs, graph->output_count, part->present, part->heads);
    }
    STATUS_TRY_MEMORY(!rewriter.editor.failed);
    graph->nodes = rewriter.editor.function.body.nodes;
    graph->node_count = rewriter.editor.function.body.node_count;
    return NULL;
}
