#include "quantize/opset.h"

#include "base/number.h"
#include "base/text.h"

enum { OLDEST_RAISED = 13 }; // before it, too many operators had other meanings

#define REMEDY "convert the model with onnx.version_converter first"

typedef brazen_status *update(quantize_survey *survey, const quantize_scope *scope,
                              model_node *node);

static brazen_status *make_axes_an_input(quantize_survey *survey, const quantize_scope *scope,
                                         model_node *node) {
    arena *arena = &survey->model->arena;
    model_attribute *axes = (model_attribute *)model_find_attribute(node, "axes");
    const int64_t count = axes->kind == MODEL_INTEGERS ? (int64_t)axes->count : 0;
    const model_tensor list = {"",    BRAZEN_INT64,
                               1,     arena_copy(arena, &count, 1, sizeof count),
                               count, count ? (const void *)axes->integers : ""};
    const char **input = ARENA_APPEND(arena, node->inputs, node->input_count);
    STATUS_TRY_MEMORY(input && list.extents);
    *input = quantize_add_weight(survey, scope, model_node_label(node), "_axes", list);
    *axes = node->attributes[--node->attribute_count];
    return NULL;
}

static brazen_status *count_outputs(quantize_survey *survey, const quantize_scope *scope,
                                    model_node *node) {
    (void)scope;
    arena *arena = &survey->model->arena;
    const int64_t *count =
        arena_copy(arena, &(int64_t){(int64_t)node->output_count}, 1, sizeof *count);
    model_attribute *added = ARENA_APPEND(arena, node->attributes, node->attribute_count);
    STATUS_TRY_MEMORY(count && added);
    *added = (model_attribute){"num_outputs", NULL, MODEL_INTEGER, 1, .integers = count};
    return NULL;
}

// From the oldest opset that is raised, these operators changed so that an older node is wrong.
static const struct change {
    const char *type;
    int opset;
    const char *attribute; // if not null, only nodes that have it are affected
    size_t spared_from;    // if not 0, nodes with so many inputs are not affected
    update *update;        // or null
} changes[] = {
    {"RoiAlign", 16},
    {"Reduce*", 18, "axes", .update = make_axes_an_input},
    {"Split", 18, .spared_from = 2, .update = count_outputs},
    {"DFT", 20},
    {"GridSample", 20, "mode"},
    {"GroupNormalization", 21},
};

// Null if the node means the same in both opsets.
static const struct change *find_change(const model_node *node, int from, int to) {
    for (const struct change *change = changes; change < changes + ARRAY_COUNT(changes); change++) {
        if (change->opset <= from || change->opset > to) continue;
        if (*node->domain || !text_matches(change->type, node->type)) continue;
        if (change->spared_from && node->input_count >= change->spared_from) continue;
        if (!change->attribute || model_find_attribute(node, change->attribute)) return change;
    }
    return NULL;
}

static brazen_status *refuse(const model_node *node, const struct change *change, int version) {
    return model_at_node(
        status_create(BRAZEN_UNSUPPORTED,
                      "the result needs opset %d, and this operator changed at %d; " REMEDY,
                      version, change->opset),
        node);
}

// A function has no weights, so its nodes are not updated.
static brazen_status *check_body(const model_graph *graph, int from, int to) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        const struct change *change = find_change(node, from, to);
        if (change) return refuse(node, change, to);
        for (size_t item = 0; item < node->attribute_count; item++)
            if (node->attributes[item].kind == MODEL_GRAPH && node->attributes[item].graph)
                STATUS_TRY(check_body(node->attributes[item].graph, from, to));
    }
    return NULL;
}

static brazen_status *update_nodes(quantize_survey *survey, const quantize_scope *scope, int from,
                                   int to) {
    for (size_t index = 0; index < scope->graph->node_count; index++) {
        model_node *node = &scope->graph->nodes[index];
        const struct change *change = find_change(node, from, to);
        if (change && !change->update) return refuse(node, change, to);
        if (change) STATUS_TRY(change->update(survey, scope, node));
    }
    return NULL;
}

static void set_version(model_opset *opsets, size_t count, int version) {
    for (size_t index = 0; index < count; index++)
        if (!*opsets[index].domain) opsets[index].version = MAX(opsets[index].version, version);
}

brazen_status *quantize_raise_opset(quantize_survey *survey, int version) {
    model *model = survey->model;
    const int from = model_opset_version(model, NULL, "");
    if (from >= version) return NULL;
    if (from < OLDEST_RAISED)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the result needs opset %d, and the model has %d; " REMEDY, version,
                             from);
    for (size_t index = 0; index < model->function_count; index++) {
        model_function *function = &model->functions[index];
        const int own = model_opset_version(model, function, "");
        STATUS_TRY_AT(check_body(&function->body, own, version), "function '%s'", function->name);
        set_version(function->opsets, function->opset_count, version);
    }
    for (size_t index = 0; index < survey->scope_count; index++)
        STATUS_TRY(update_nodes(survey, survey->scopes[index], from, version));
    set_version(model->opsets, model->opset_count, version);
    return NULL;
}

int quantize_opset_of(brazen_type type) {
    if (number_is_8_bit_integer(type)) return QUANTIZE_OPSET_OF_BYTES;
    return number_is_float(type) ? QUANTIZE_OPSET_OF_NARROW_FLOATS : QUANTIZE_OPSET_OF_BLOCKS;
}

brazen_status *quantize_import_contrib(model *model) {
    for (size_t index = 0; index < model->opset_count; index++)
        if (strcmp(model->opsets[index].domain, OP_MICROSOFT) == 0) return NULL;
    model_opset *added = ARENA_APPEND(&model->arena, model->opsets, model->opset_count);
    STATUS_TRY_MEMORY(added);
    *added = (model_opset){OP_MICROSOFT, 1};
    return NULL;
}
