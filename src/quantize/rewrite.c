#include "quantize/rewrite.h"

#include <string.h>

#include "base/hash.h"
#include "model/edit.h"
#include "quantize/matrix.h"
#include "quantize/opset.h"

// What a name in a graph stands for.
typedef struct definition {
    model_graph *graph;
    model_tensor weight;                   // zeroed for any other value
    const char *parts[QUANTIZE_PARTS + 1]; // the names of its quantized form, and then null
    bool is_chosen, is_read_as_it_is;
} definition;

typedef struct scope {
    hash_table definitions;
    const struct scope *outer;
} scope;

// A graph, with the weight that each of its nodes is to have quantized, or null.
typedef struct survey {
    model_graph *graph;
    scope scope;
    definition **chosen;
    struct survey *next;
} survey;

typedef struct rewriter {
    model *model;
    quantize_settings *settings;
    thread_pool *pool;
    brazen_progress progress;
    hash_table names; // of the values in every graph
    const char *tag;  // ends the names of codes and of nodes
    survey *surveys;
    size_t node_count;
    double total, done; // elements of the chosen weights
} rewriter;

// --- Choosing ---

static definition *look_up(const scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        definition *found = hash_table_find(&scope->definitions, name, strlen(name));
        if (found) return found;
    }
    return NULL;
}

static brazen_status *define(rewriter *rewriter, survey *survey, const char *name,
                             const model_tensor *weight) {
    definition *defined = ARENA_NEW(&rewriter->model->arena, definition, 1);
    void **local = hash_table_insert(&survey->scope.definitions, name, strlen(name));
    void **global = hash_table_insert(&rewriter->names, name, strlen(name));
    STATUS_TRY_MEMORY(defined && local && global);
    *defined = (definition){survey->graph, weight ? *weight : (model_tensor){0}};
    *local = *global = defined;
    return NULL;
}

// Old exporters list every weight among the model's inputs. A subgraph's inputs are always fed.
static brazen_status *define_values(rewriter *rewriter, survey *survey) {
    const model_graph *graph = survey->graph;
    for (size_t index = 0; index < graph->weight_count; index++)
        STATUS_TRY(define(rewriter, survey, graph->weights[index].name, &graph->weights[index]));
    for (size_t index = 0; index < graph->input_count; index++)
        if (survey->scope.outer || !(graph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT))
            STATUS_TRY(define(rewriter, survey, graph->inputs[index].name, NULL));
    for (size_t index = 0; index < graph->node_count; index++)
        for (size_t output = 0; output < graph->nodes[index].output_count; output++)
            STATUS_TRY(define(rewriter, survey, graph->nodes[index].outputs[output], NULL));
    return NULL;
}

static void note_read(const scope *scope, const char *name) {
    definition *read = look_up(scope, name);
    if (read) read->is_read_as_it_is = true;
}

static definition *choose_weight(rewriter *rewriter, const scope *scope, const model_node *node) {
    if (strcmp(node->type, "MatMul") != 0 || *node->domain) return NULL;
    if (node->input_count != 2 || node->output_count != 1) return NULL;
    definition *matrix = look_up(scope, node->inputs[1]);
    if (!matrix || !quantize_matrix_accepts(&matrix->weight)) return NULL;
    if (!quantize_settings_choose(rewriter->settings, *node->name ? node->name : node->outputs[0]))
        return NULL;
    if (!matrix->is_chosen) rewriter->total += (double)matrix->weight.count;
    matrix->is_chosen = true;
    rewriter->node_count++;
    return matrix;
}

static brazen_status *survey_graph(rewriter *rewriter, model_graph *graph, const scope *outer) {
    arena *arena = &rewriter->model->arena;
    survey *found = ARENA_NEW(arena, survey, 1);
    definition **chosen = ARENA_NEW(arena, definition *, graph->node_count);
    STATUS_TRY_MEMORY(found && chosen);
    *found = (survey){graph, {{.arena = arena}, outer}, chosen, rewriter->surveys};
    rewriter->surveys = found;
    STATUS_TRY(define_values(rewriter, found));
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        chosen[index] = choose_weight(rewriter, &found->scope, node);
        for (size_t input = 0; input < (chosen[index] ? 1 : node->input_count); input++)
            note_read(&found->scope, node->inputs[input]);
        for (size_t item = 0; item < node->attribute_count; item++) {
            const model_attribute *attribute = &node->attributes[item];
            if (attribute->kind == MODEL_GRAPH && attribute->graph)
                STATUS_TRY(survey_graph(rewriter, (model_graph *)attribute->graph, &found->scope));
        }
    }
    for (size_t index = 0; index < graph->output_count; index++)
        note_read(&found->scope, graph->outputs[index].name);
    return NULL;
}

// --- Replacing. The new names are those that ONNX Runtime's quantizer gives. ---

// Numbers the name if a value has it already. Null if memory ran out, now or for `stem`.
static const char *claim_name(rewriter *rewriter, const char *stem) {
    const char *name = stem;
    for (size_t number = rewriter->names.count; name; number++) {
        void **place = hash_table_insert(&rewriter->names, name, strlen(name));
        if (!place) return NULL;
        if (!*place) return *place = (void *)name;
        name = arena_print(&rewriter->model->arena, "%s_%zu", stem, number);
    }
    return NULL;
}

static brazen_status *report(const rewriter *rewriter) {
    const brazen_progress progress = rewriter->progress;
    if (!progress.report ||
        !progress.report(progress.self, "quantizing", rewriter->done / rewriter->total))
        return NULL;
    return status_create(BRAZEN_CANCELLED, "quantization was cancelled; start it again");
}

static brazen_status *add_parts(rewriter *rewriter, definition *matrix) {
    const quantize_settings *settings = rewriter->settings;
    arena *arena = &rewriter->model->arena;
    model_tensor parts[QUANTIZE_PARTS];
    STATUS_TRY(quantize_matrix(&matrix->weight, settings, rewriter->pool, arena, parts));
    const char *const endings[] = {rewriter->tag, quantize_is_bnb4(settings) ? "absmax" : "scales",
                                   "zero_points"};
    for (int index = 0; index < QUANTIZE_PARTS && parts[index].data; index++) {
        matrix->parts[index] = parts[index].name = claim_name(
            rewriter, arena_print(arena, "%s%s_%s", matrix->weight.name,
                                  settings->form == QUANTIZE_QDQ ? "_DQ" : "", endings[index]));
        model_tensor *added =
            ARENA_APPEND(arena, matrix->graph->weights, matrix->graph->weight_count);
        STATUS_TRY_MEMORY(added && parts[index].name);
        *added = parts[index];
    }
    rewriter->done += (double)matrix->weight.count;
    return report(rewriter);
}

static void name_after(model_editor *editor, const model_node *node, const char *role,
                       const char *tag) {
    const char *name =
        *node->name ? arena_print(&editor->model->arena, "%s%s_%s", node->name, role, tag) : "";
    editor->failed |= !name;
    model_set_name(editor, name);
}

static void add_operator(const rewriter *rewriter, model_editor *editor, const model_node *node,
                         const definition *matrix) {
    const quantize_settings *settings = rewriter->settings;
    const bool is_bnb4 = quantize_is_bnb4(settings);
    MODEL_NODE(editor, is_bnb4 ? "MatMulBnb4" : "MatMulNBits", node->inputs[0],
               matrix->parts[QUANTIZE_CODES], matrix->parts[QUANTIZE_SCALES],
               matrix->parts[QUANTIZE_ZERO_POINTS]);
    name_after(editor, node, "", rewriter->tag);
    model_set_domain(editor, QUANTIZE_OPERATOR_DOMAIN);
    MODEL_SET_OUTPUTS(editor, node->outputs[0]);
    model_set_integer(editor, "K", matrix->weight.extents[0]);
    model_set_integer(editor, "N", matrix->weight.extents[1]);
    if (settings->accuracy_level)
        model_set_integer(editor, "accuracy_level", settings->accuracy_level);
    if (!is_bnb4) model_set_integer(editor, "bits", settings->bits);
    model_set_integer(editor, "block_size", settings->block_size);
    if (is_bnb4) model_set_integer(editor, "quant_type", quantize_bnb4_type(settings));
}

// Each MatMul gets a DequantizeLinear of its own, so that a runtime can fuse the two.
static void add_qdq(rewriter *rewriter, model_editor *editor, const model_node *node,
                    const definition *matrix) {
    const quantize_settings *settings = rewriter->settings;
    const char *floats = claim_name(
        rewriter, arena_print(&editor->model->arena, "%s_output", matrix->parts[QUANTIZE_CODES]));
    editor->failed |= !floats;
    model_edit_node(editor, "DequantizeLinear", matrix->parts);
    name_after(editor, node, "_DQ", rewriter->tag);
    MODEL_SET_OUTPUTS(editor, floats);
    model_set_integer(editor, "axis", 0);
    model_set_integer(editor, "block_size", settings->block_size);
    MODEL_NODE(editor, "MatMul", node->inputs[0], floats);
    name_after(editor, node, "_matmul", rewriter->tag);
    MODEL_SET_OUTPUTS(editor, node->outputs[0]);
}

static brazen_status *replace_nodes(rewriter *rewriter, const survey *survey) {
    model_graph *graph = survey->graph;
    model_editor editor = model_edit_begin(rewriter->model, graph->name);
    model_graph *edited = &editor.function.body;
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        definition *matrix = survey->chosen[index];
        if (matrix && !matrix->parts[QUANTIZE_CODES])
            STATUS_TRY(model_at_node(add_parts(rewriter, matrix), node));
        if (!matrix) {
            model_node *kept =
                ARENA_APPEND(&rewriter->model->arena, edited->nodes, edited->node_count);
            STATUS_TRY_MEMORY(kept);
            *kept = *node;
        } else if (rewriter->settings->form == QUANTIZE_QDQ) {
            add_qdq(rewriter, &editor, node, matrix);
        } else {
            add_operator(rewriter, &editor, node, matrix);
        }
    }
    STATUS_TRY_MEMORY(!editor.failed);
    graph->nodes = edited->nodes;
    graph->node_count = edited->node_count;
    return NULL;
}

// A quantized weight can no longer be fed, and stays only if something else reads it.
static void remove_floats(const survey *survey) {
    model_graph *graph = survey->graph;
    size_t kept = 0;
    for (size_t index = 0; index < graph->weight_count; index++) {
        const definition *weight = look_up(&survey->scope, graph->weights[index].name);
        if (!weight || !weight->is_chosen || weight->is_read_as_it_is)
            graph->weights[kept++] = graph->weights[index];
    }
    graph->weight_count = kept;
    kept = 0;
    for (size_t index = 0; index < graph->input_count; index++)
        if (!look_up(&survey->scope, graph->inputs[index].name)->is_chosen)
            graph->inputs[kept++] = graph->inputs[index];
    graph->input_count = kept;
}

brazen_status *quantize_rewrite(model *model, quantize_settings *settings, thread_pool *pool,
                                brazen_progress progress, size_t *count) {
    rewriter rewriter = {model, settings, pool, progress, {.arena = &model->arena}};
    rewriter.tag =
        quantize_is_bnb4(settings) ? "Bnb4" : arena_print(&model->arena, "Q%d", settings->bits);
    STATUS_TRY_MEMORY(rewriter.tag);
    STATUS_TRY(survey_graph(&rewriter, &model->graph, NULL));
    *count = rewriter.node_count;
    if (*count == 0) return NULL;
    STATUS_TRY(quantize_import_opset(model, settings->form));
    for (const survey *survey = rewriter.surveys; survey; survey = survey->next)
        STATUS_TRY(replace_nodes(&rewriter, survey));
    for (const survey *survey = rewriter.surveys; survey; survey = survey->next)
        remove_floats(survey);
    return NULL;
}
