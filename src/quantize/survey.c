#include "quantize/survey.h"

#include <math.h>

#include "base/number.h"

// --- Reading ---

quantize_value *quantize_look_up(const quantize_scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        quantize_value *found = hash_table_find(&scope->by_name, name, strlen(name));
        if (found) return found;
    }
    return NULL;
}

quantize_value *quantize_input(const quantize_scope *scope, const model_node *node, size_t index) {
    return index < node->input_count ? quantize_look_up(scope, node->inputs[index]) : NULL;
}

const model_tensor *quantize_constant(const quantize_value *value) {
    if (!value) return NULL;
    if (value->weight.type) return &value->weight;
    if (!quantize_node_is(value->producer, "Constant")) return NULL;
    const model_attribute *given = model_find_attribute(value->producer, "value");
    return given && given->kind == MODEL_TENSOR ? given->tensor : NULL;
}

double quantize_number_input(const quantize_scope *scope, const model_node *node, size_t index,
                             double fallback) {
    const quantize_value *value = quantize_input(scope, node, index);
    const model_tensor *constant = quantize_constant(value);
    if (constant && constant->count == 1 && number_is_float(constant->type))
        return model_element(constant, 0);
    return value ? NAN : fallback;
}

double quantize_attribute(const model_node *node, const char *name, double fallback) {
    const model_attribute *given = model_find_attribute(node, name);
    if (!given || given->count == 0) return fallback;
    if (given->kind == MODEL_INTEGER) return (double)given->integers[0];
    return given->kind == MODEL_FLOAT ? given->floats[0] : fallback;
}

static brazen_status *reserve_name(quantize_survey *survey, const char *name) {
    return hash_table_put(&survey->names, name, strlen(name), survey);
}

static brazen_status *define(quantize_survey *survey, quantize_scope *scope, quantize_value value) {
    if (!*value.name) return NULL;
    arena *arena = &survey->model->arena;
    value.index = survey->value_count++;
    value.scope = scope;
    quantize_value *defined = arena_copy(arena, &value, 1, sizeof value);
    quantize_value **listed = ARENA_APPEND(arena, scope->values, scope->value_count);
    void **named = hash_table_insert(&scope->by_name, value.name, strlen(value.name));
    STATUS_TRY_MEMORY(defined && listed && named);
    *named = *listed = defined;
    return reserve_name(survey, value.name);
}

// Old exporters list every weight among the model's inputs. A subgraph's inputs are always fed.
static brazen_status *define_given(quantize_survey *survey, quantize_scope *scope) {
    const model_graph *graph = scope->graph;
    for (size_t index = 0; index < graph->weight_count; index++) {
        const model_tensor weight = graph->weights[index];
        STATUS_TRY(define(survey, scope,
                          (quantize_value){weight.name, .weight = weight, .type = weight.type,
                                           .rank = weight.rank}));
    }
    for (size_t index = 0; index < graph->input_count; index++)
        if (scope->outer || !(graph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT))
            STATUS_TRY(define(survey, scope, (quantize_value){graph->inputs[index].name}));
    return NULL;
}

static brazen_status *survey_graph(quantize_survey *survey, model_graph *graph,
                                   quantize_scope *outer) {
    arena *arena = &survey->model->arena;
    quantize_scope *scope = ARENA_NEW(arena, quantize_scope, 1);
    quantize_scope **listed = ARENA_APPEND(arena, survey->scopes, survey->scope_count);
    STATUS_TRY_MEMORY(scope && listed);
    *scope = (quantize_scope){graph, {.arena = arena}, .outer = outer};
    *listed = scope;
    STATUS_TRY(define_given(survey, scope));
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        STATUS_TRY(reserve_name(survey, node->name));
        for (size_t item = 0; item < node->output_count; item++)
            STATUS_TRY(
                define(survey, scope, (quantize_value){node->outputs[item], .producer = node}));
        for (size_t item = 0; item < node->attribute_count; item++) {
            const model_attribute *attribute = &node->attributes[item];
            if (attribute->kind == MODEL_GRAPH && attribute->graph)
                STATUS_TRY(survey_graph(survey, (model_graph *)attribute->graph, scope));
        }
    }
    return NULL;
}

static void count_read(const quantize_scope *scope, const char *name, bool as_output) {
    quantize_value *value = quantize_look_up(scope, name);
    if (!value) return;
    value->reads++;
    value->is_output |= as_output && value->scope == scope;
}

// Outer scopes come first, so a count is cleared before anything adds to it.
static void count_reads(const quantize_survey *survey) {
    for (size_t number = 0; number < survey->scope_count; number++) {
        const quantize_scope *scope = survey->scopes[number];
        const model_graph *graph = scope->graph;
        for (size_t index = 0; index < scope->value_count; index++) scope->values[index]->reads = 0;
        for (size_t index = 0; index < graph->node_count; index++)
            for (size_t input = 0; input < graph->nodes[index].input_count; input++)
                count_read(scope, graph->nodes[index].inputs[input], false);
        for (size_t index = 0; index < graph->output_count; index++)
            count_read(scope, graph->outputs[index].name, true);
    }
}

brazen_status *quantize_survey_model(model *model, quantize_survey *survey) {
    *survey = (quantize_survey){model, .names = {.arena = &model->arena},
                                .editor = model_edit_begin(model, "")};
    STATUS_TRY(survey_graph(survey, &model->graph, NULL));
    count_reads(survey);
    return NULL;
}

// --- Writing ---

const char *quantize_name(quantize_survey *survey, const char *stem, const char *ending) {
    arena *arena = &survey->model->arena;
    const char *name = arena_print(arena, "%s%s", stem, ending);
    for (size_t number = survey->names.count; name; number++) {
        void **place = hash_table_insert(&survey->names, name, strlen(name));
        if (!place) break;
        if (!*place) return *place = (void *)name;
        name = arena_print(arena, "%s%s_%zu", stem, ending, number);
    }
    survey->editor.failed = true;
    return "";
}

const char *quantize_add_weight(quantize_survey *survey, const quantize_scope *scope,
                                const char *stem, const char *ending, model_tensor tensor) {
    model_graph *graph = scope->graph;
    tensor.name = quantize_name(survey, stem, ending);
    model_tensor *added = ARENA_APPEND(&survey->model->arena, graph->weights, graph->weight_count);
    if (added) *added = tensor;
    survey->editor.failed |= !added || !tensor.data;
    return tensor.name;
}

const char *quantize_add_node(quantize_survey *survey, const char *type, const char *output,
                              const char *const *inputs) {
    model_edit_node(&survey->editor, type, inputs);
    model_set_name(&survey->editor, "");
    MODEL_SET_OUTPUTS(&survey->editor, output);
    return output;
}

model_node *quantize_keep_node(quantize_survey *survey, const model_node *node) {
    arena *arena = &survey->model->arena;
    model_graph *edited = &survey->editor.function.body;
    model_node copy = *node, *kept = ARENA_APPEND(arena, edited->nodes, edited->node_count);
    copy.inputs = arena_copy(arena, node->inputs, node->input_count, sizeof *node->inputs);
    copy.outputs = arena_copy(arena, node->outputs, node->output_count, sizeof *node->outputs);
    survey->editor.failed |= !kept || !copy.inputs || !copy.outputs;
    if (survey->editor.failed) return NULL;
    *kept = copy;
    return kept;
}

brazen_status *quantize_replace_nodes(quantize_survey *survey, const quantize_scope *scope) {
    STATUS_TRY_MEMORY(!survey->editor.failed);
    model_graph *edited = &survey->editor.function.body;
    scope->graph->nodes = edited->nodes;
    scope->graph->node_count = edited->node_count;
    *edited = (model_graph){0};
    return NULL;
}

static bool is_gone(const quantize_scope *scope, const char *name) {
    const quantize_value *value = quantize_look_up(scope, name);
    return value && (value->fate == QUANTIZE_REDEFINED ||
                     (value->fate == QUANTIZE_REPLACED && value->reads == 0));
}

static void remove_from(const quantize_scope *scope) {
    model_graph *graph = scope->graph;
    size_t kept = 0;
    for (size_t index = 0; index < graph->weight_count; index++)
        if (!is_gone(scope, graph->weights[index].name))
            graph->weights[kept++] = graph->weights[index];
    graph->weight_count = kept;
    kept = 0;
    for (size_t index = 0; index < graph->input_count; index++) {
        const quantize_value *input = quantize_look_up(scope, graph->inputs[index].name);
        if (!input || input->fate == QUANTIZE_KEPT) graph->inputs[kept++] = graph->inputs[index];
    }
    graph->input_count = kept;
    kept = 0;
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        const bool is_constant = quantize_node_is(node, "Constant") && node->output_count == 1;
        if (!is_constant || !is_gone(scope, node->outputs[0])) graph->nodes[kept++] = *node;
    }
    graph->node_count = kept;
}

void quantize_remove_replaced(const quantize_survey *survey) {
    count_reads(survey);
    for (size_t index = 0; index < survey->scope_count; index++) remove_from(survey->scopes[index]);
}
