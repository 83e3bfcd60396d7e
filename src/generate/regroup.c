#include "generate/regroup.h"

#include "base/status.h"
#include "generate/names.h"

// The inputs of MultiHeadAttention.
enum { QUERY, KEY, VALUE, BIAS, PADDING, MASK, PAST_KEY, PAST_VALUE, INPUT_COUNT };

// Of another mask, nothing says that it is only causal.
static const char causal_mask[] = "/model/attn_mask_reformat/Tile/output_0";

// The new keys or values, and the cache that they join.
typedef struct stream {
    const char *fresh, *past, *present;
} stream;

static bool is_causal_attention(const model_node *node) {
    return strcmp(node->type, "MultiHeadAttention") == 0 && node->input_count == INPUT_COUNT &&
           node->output_count > 0 && !*node->inputs[BIAS] && !*node->inputs[PADDING] &&
           strcmp(node->inputs[MASK], causal_mask) == 0;
}

// Goes back along first inputs, through nodes of these types. Null if there are others.
#define TRACE(graph, name, ...) trace(graph, name, (const char *const[]){__VA_ARGS__, NULL})
static const model_node *trace(const model_graph *graph, const char *name,
                               const char *const *types) {
    const model_node *node = names_find_producer(graph, name, *types);
    if (!node || node->input_count == 0) return NULL;
    return types[1] ? trace(graph, node->inputs[0], types + 1) : node;
}

// Heads that are shared get their cache, and are repeated, before the attention.
static stream find_stream(const model_graph *graph, const model_node *attention, size_t part) {
    const char *given = attention->inputs[part], *past = attention->inputs[PAST_KEY + part - KEY];
    if (*past && part < attention->output_count)
        return (stream){given, past, attention->outputs[part]};
    const model_node *join =
        TRACE(graph, given, "Reshape", "Transpose", "Reshape", "Expand", "Unsqueeze", "Concat");
    const model_node *split = join && join->input_count == 2
                                  ? TRACE(graph, join->inputs[1], "Transpose", "Reshape")
                                  : NULL;
    return split ? (stream){split->inputs[0], join->inputs[0], join->outputs[0]} : (stream){0};
}

static int64_t heads_of(const model_graph *graph, const char *past) {
    const brazen_port *port = names_find_port(graph->inputs, graph->input_count, past);
    return port && port->rank == 4 ? port->shape[1] : 0;
}

static brazen_status *regroup(model *model, model_node *node, stream keys, stream values) {
    const int64_t heads = heads_of(&model->graph, keys.past);
    const char *inputs[] = {
        node->inputs[QUERY], keys.fresh, values.fresh, keys.past, values.past, "", ""};
    const char *outputs[] = {node->outputs[0], keys.present, values.present};
    const int64_t *stored = arena_copy(&model->arena, &heads, 1, sizeof heads);
    model_attribute *added = ARENA_APPEND(&model->arena, node->attributes, node->attribute_count);
    STATUS_TRY_MEMORY(stored && added);
    *added =
        (model_attribute){"kv_num_heads", .kind = MODEL_INTEGER, .count = 1, .integers = stored};
    node->type = "GroupQueryAttention";
    node->input_count = ARRAY_COUNT(inputs);
    node->output_count = ARRAY_COUNT(outputs);
    node->inputs = arena_copy(&model->arena, inputs, node->input_count, sizeof *inputs);
    node->outputs = arena_copy(&model->arena, outputs, node->output_count, sizeof *outputs);
    return node->inputs && node->outputs ? NULL : status_no_memory();
}

// Drops the mask and the repeats, which nothing reads now, and the joins, whose results a later
// node gives. The builder's subgraphs read nothing from outside.
static brazen_status *prune(model_graph *graph, arena *scratch) {
    hash_table wanted = {scratch}, given = {scratch};
    for (size_t index = 0; index < graph->output_count; index++)
        STATUS_TRY_MEMORY(names_add(&wanted, &graph->outputs[index].name, 1));
    size_t first_kept = graph->node_count;
    for (size_t index = graph->node_count; index-- > 0;) {
        const model_node node = graph->nodes[index];
        bool is_needed = false;
        for (size_t output = 0; output < node.output_count; output++)
            is_needed |= names_hold(&wanted, node.outputs[output]) &&
                         !names_hold(&given, node.outputs[output]);
        if (!is_needed) continue;
        STATUS_TRY_MEMORY(names_add(&wanted, node.inputs, node.input_count) &&
                          names_add(&given, node.outputs, node.output_count));
        graph->nodes[--first_kept] = node;
    }
    graph->node_count -= first_kept;
    memmove(graph->nodes, graph->nodes + first_kept, graph->node_count * sizeof *graph->nodes);
    return NULL;
}

brazen_status *generate_regroup(model *model) {
    model_graph *graph = &model->graph;
    bool has_changed = false;
    for (model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!is_causal_attention(node)) continue;
        const stream keys = find_stream(graph, node, KEY), values = find_stream(graph, node, VALUE);
        if (!keys.fresh || !values.fresh) continue;
        STATUS_TRY(regroup(model, node, keys, values));
        has_changed = true;
    }
    if (!has_changed) return NULL;
    arena scratch = {.allocator = model->arena.allocator};
    brazen_status *status = prune(graph, &scratch);
    arena_release(&scratch);
    return status;
}
