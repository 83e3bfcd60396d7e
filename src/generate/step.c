// Rewrites a decoder as a step. What is added is appended, and then the model is sorted.
#include "generate/step.h"

#include <string.h>

#include "generate/names.h"
#include "generate/nodes.h"
#include "generate/sampler.h"

static const char last_positions_name[] = "brazen.last_positions", total_name[] = "brazen.total",
                  is_long_name[] = "brazen.is_long";

// --- Inputs ---

// What a function is to give, and the names that its call defines.
typedef struct definitions {
    const char *results[6], *names[6];
    size_t count;
} definitions;

static void define(definitions *made, const char *name, const char *result) {
    made->results[made->count] = result;
    made->names[made->count++] = name;
}

// Turns an input of the decoder, if it has that, into a computed value.
static void replace_input(step_nodes *nodes, definitions *made, const brazen_port *port,
                          const char *value) {
    if (!port->name) return;
    define(made, port->name, model_edit_cast(&nodes->editor, value, port->type));
    model_graph *graph = &nodes->editor.model->graph;
    size_t kept = 0;
    for (size_t index = 0; index < graph->input_count; index++)
        if (strcmp(graph->inputs[index].name, port->name) != 0)
            graph->inputs[kept++] = graph->inputs[index];
    graph->input_count = kept;
}

// Attention takes the cache's capacity as its total, and the fill as data. Padding counts as
// tokens: no token before it sees it, and later ones overwrite it.
static brazen_status *unpack_feed(model *model, const generate_decoder *decoder) {
    step_nodes nodes = step_nodes_begin(model, "unpack_feed");
    model_editor *editor = &nodes.editor;
    const char *capacity = step_extent(&nodes, model_edit_parameter(editor), 2);
    const char *tokens = model_edit_slice(editor, nodes.feed, 1, STEP_TOKENS, INT64_MAX, 1);
    const char *width = step_extent(&nodes, tokens, 1), *fill = step_column(&nodes, STEP_FILL);
    const char *ends = STEP_NODE(&nodes, "Add", fill, width);
    const char *last = STEP_NODE(&nodes, "Sub", ends, STEP_LIST(&nodes, 1));
    last = STEP_NODE(&nodes, "Reshape", last, STEP_LIST(&nodes, -1));

    definitions made = {0};
    define(&made, last_positions_name, model_edit_cast(editor, last, BRAZEN_INT32));
    define(&made, total_name,
           model_edit_cast(editor, STEP_NODE(&nodes, "Squeeze", capacity), BRAZEN_INT32));
    define(&made, is_long_name, step_is_chosen(&nodes, STEP_IS_LONG));
    replace_input(&nodes, &made, &decoder->tokens, tokens);
    replace_input(&nodes, &made, &decoder->positions,
                  STEP_NODE(&nodes, "Add", fill, step_count_to(&nodes, width)));
    replace_input(&nodes, &made, &decoder->mask,
                  STEP_NODE(&nodes, "Less", step_count_to(&nodes, capacity), ends));
    return model_edit_call(editor, (const char *[]){STEP_FEED, STEP_CHOICES, decoder->parts->past},
                           made.results, made.names, made.count);
}

// --- Values that a function of ours replaces, for some of their readers ---

typedef struct detour {
    step_nodes nodes;
    const char *(*lead)(step_nodes *nodes, const char *x, int64_t setting);
    int64_t setting;
    const char **arguments, **results, **names;
    size_t argument_count, result_count, name_count;
} detour;

static void append_name(detour *detour, const char ***names, size_t *count, const char *name) {
    const char **place = ARENA_APPEND(&detour->nodes.editor.model->arena, *names, *count);
    if (place) *place = name;
    detour->nodes.editor.failed |= !place || !name;
}

// Has one input of a node take the detour.
static void detour_take(detour *detour, const char **input) {
    enum { FIRST_OWN = 2 };
    model_editor *editor = &detour->nodes.editor;
    if (detour->argument_count == 0) {
        append_name(detour, &detour->arguments, &detour->argument_count, STEP_FEED);
        append_name(detour, &detour->arguments, &detour->argument_count, STEP_CHOICES);
    }
    size_t index = 0;
    while (!editor->failed && index < detour->name_count &&
           strcmp(detour->arguments[FIRST_OWN + index], *input) != 0)
        index++;
    if (index == detour->name_count) {
        append_name(detour, &detour->arguments, &detour->argument_count, *input);
        append_name(detour, &detour->results, &detour->result_count,
                    detour->lead(&detour->nodes, model_edit_parameter(editor), detour->setting));
        append_name(detour, &detour->names, &detour->name_count,
                    arena_print(&editor->model->arena, "%s/%s", *input, editor->function.name));
    }
    if (!editor->failed) *input = detour->names[index];
}

static brazen_status *detour_end(detour *detour) {
    if (detour->name_count == 0 && !detour->nodes.editor.failed) return NULL;
    return model_edit_call(&detour->nodes.editor, detour->arguments, detour->results, detour->names,
                           detour->name_count);
}

// --- Attention ---

static const char *choose_rows(step_nodes *nodes, const char *table, int64_t joint) {
    const size_t mark = model_edit_mark(&nodes->editor);
    const char *long_rows = model_edit_slice(&nodes->editor, table, 0, joint, INT64_MAX, 1);
    return step_if_chosen(nodes, STEP_IS_LONG, mark, long_rows, table);
}

static brazen_status *steer_attention(model *model, const generate_decoder *decoder) {
    detour tables = {step_nodes_begin(model, "choose_rope"), choose_rows, decoder->rope_threshold};
    const model_graph *graph = &model->graph;
    for (model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (generate_rope_threshold(graph, node)) node->inputs[0] = is_long_name;
        if (!generate_is_attention(node)) continue;
        node->inputs[GENERATE_LAST_POSITIONS] = last_positions_name;
        node->inputs[GENERATE_TOTAL] = total_name;
        if (!decoder->has_joined_tables || node->input_count <= GENERATE_SINES) continue;
        for (int table = GENERATE_COSINES; table <= GENERATE_SINES; table++)
            if (*node->inputs[table]) detour_take(&tables, &node->inputs[table]);
    }
    return detour_end(&tables);
}

// --- The tail: all that follows the last attention works on each position by itself ---

// Of [1, positions, width].
static const char *pick_position(step_nodes *nodes, const char *x, int64_t axis) {
    const size_t mark = model_edit_mark(&nodes->editor);
    const char *count =
        STEP_NODE(nodes, "Reshape", step_column(nodes, STEP_COUNT), STEP_LIST(nodes, 1));
    const char *picked =
        STEP_NODE(nodes, "Gather", x, STEP_NODE(nodes, "Sub", count, STEP_LIST(nodes, 1)));
    model_set_integer(&nodes->editor, "axis", axis);
    return step_if_chosen(nodes, STEP_PICKS, mark, picked, x);
}

static brazen_status *narrow_tail(model *model, const generate_decoder *decoder, arena *scratch) {
    const model_graph *graph = &model->graph;
    const model_node *last = graph->nodes + graph->node_count - 1;
    while (!generate_is_attention(last)) last--;
    // `wide` has the values that follow from the tokens, and keep all their positions.
    hash_table wide = {scratch}, tail = {scratch};
    STATUS_TRY_MEMORY(names_add(&wide, &decoder->tokens.name, 1));
    STATUS_TRY_MEMORY(names_add(&tail, last->outputs, 1));
    detour picks = {step_nodes_begin(model, "pick_position"), pick_position, 1};
    for (model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (names_feed(&tail, node)) {
            STATUS_TRY_MEMORY(names_add(&tail, node->outputs, node->output_count));
            for (size_t index = 0; index < node->input_count; index++)
                if (names_hold(&wide, node->inputs[index]))
                    detour_take(&picks, &node->inputs[index]);
        } else if (names_feed(&wide, node) && strcmp(node->type, "Shape") != 0) {
            STATUS_TRY_MEMORY(names_add(&wide, node->outputs, node->output_count));
        }
    }
    return detour_end(&picks);
}

brazen_status *step_rewrite(model *model, const generate_decoder *decoder,
                            const generate_vocabulary *vocabulary) {
    arena scratch = {.allocator = model->arena.allocator};
    brazen_status *status = narrow_tail(model, decoder, &scratch);
    arena_release(&scratch);
    STATUS_TRY(status);
    STATUS_TRY(steer_attention(model, decoder));
    STATUS_TRY(unpack_feed(model, decoder));
    STATUS_TRY(sampler_add(model, decoder->logits.name, vocabulary));
    return model_sort(model);
}
