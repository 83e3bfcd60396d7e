#include "quantize/opset.h"

#include <string.h>

#include "base/text.h"

enum {
    QDQ_OPSET = 21,     // the first with 4-bit types and blocks
    OLDEST_RAISED = 13, // before it, too many operators had other meanings
};

#define REMEDY                                                                                     \
    "convert the model to opset 21 with onnx.version_converter, or ask for the operator form"

// Between those two opsets, these operators changed so that an older node is no longer right.
static const struct change {
    const char *type;
    int opset;
    const char *attribute; // if not null, only nodes that have it are affected
    size_t spared_from;    // if not 0, nodes with so many inputs are not affected
} changes[] = {
    {"RoiAlign", 16}, {"Reduce*", 18, "axes"},    {"Split", 18, .spared_from = 2},
    {"DFT", 20},      {"GridSample", 20, "mode"}, {"GroupNormalization", 21},
};

static bool is_affected(const model_node *node, const struct change *change) {
    if (*node->domain || !text_matches(change->type, node->type)) return false;
    if (change->spared_from) return node->input_count < change->spared_from;
    for (size_t index = 0; change->attribute && index < node->attribute_count; index++)
        if (strcmp(node->attributes[index].name, change->attribute) == 0) return true;
    return !change->attribute;
}

static brazen_status *check_nodes(const model_graph *graph, int opset) {
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        for (const struct change *change = changes; change < changes + ARRAY_COUNT(changes);
             change++)
            if (opset < change->opset && is_affected(node, change))
                return model_at_node(
                    status_create(
                        BRAZEN_UNSUPPORTED,
                        "the QDQ form needs opset 21, and this operator changed at %d; " REMEDY,
                        change->opset),
                    node);
        for (size_t item = 0; item < node->attribute_count; item++)
            if (node->attributes[item].kind == MODEL_GRAPH && node->attributes[item].graph)
                STATUS_TRY(check_nodes(node->attributes[item].graph, opset));
    }
    return NULL;
}

static brazen_status *raise_opset(const model_graph *graph, model_opset *opsets, size_t count) {
    for (size_t index = 0; index < count; index++) {
        model_opset *opset = &opsets[index];
        if (*opset->domain || opset->version >= QDQ_OPSET) continue;
        if (opset->version < OLDEST_RAISED)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "the QDQ form needs opset 21, and the model has %d; " REMEDY,
                                 opset->version);
        STATUS_TRY(check_nodes(graph, opset->version));
        opset->version = QDQ_OPSET;
    }
    return NULL;
}

brazen_status *quantize_import_opset(model *model, quantize_form form) {
    if (form == QUANTIZE_QDQ) {
        for (size_t index = 0; index < model->function_count; index++) {
            model_function *function = &model->functions[index];
            STATUS_TRY_AT(raise_opset(&function->body, function->opsets, function->opset_count),
                          "function '%s'", function->name);
        }
        return raise_opset(&model->graph, model->opsets, model->opset_count);
    }
    for (size_t index = 0; index < model->opset_count; index++)
        if (strcmp(model->opsets[index].domain, QUANTIZE_OPERATOR_DOMAIN) == 0) return NULL;
    model_opset *added = ARENA_APPEND(&model->arena, model->opsets, model->opset_count);
    STATUS_TRY_MEMORY(added);
    *added = (model_opset){QUANTIZE_OPERATOR_DOMAIN, 1};
    return NULL;
}
