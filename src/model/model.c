#include "model/model.h"

#include <string.h>

brazen_status *model_create(brazen_allocator allocator, model **created) {
    arena arena = {.allocator = allocator};
    STATUS_TRY_MEMORY(*created = ARENA_NEW(&arena, model, 1));
    **created = (model){arena, .graph.name = "", .producer = "", .domain = "", .description = ""};
    return NULL;
}

void model_destroy(model *model) {
    if (!model) return;
    model_destroy(model->container);
    for (size_t index = 0; index < model->mapping_count; index++)
        os_unmap_file(&model->mappings[index]);
    arena_release(&model->arena);
}

brazen_status *model_map_file(model *model, const char *path, os_mapping *mapping) {
    os_mapping *kept = ARENA_APPEND(&model->arena, model->mappings, model->mapping_count);
    STATUS_TRY_MEMORY(kept);
    STATUS_TRY(os_map_file(path, kept));
    *mapping = *kept;
    return NULL;
}

static int version_in(const model_opset *opsets, size_t count, const char *domain) {
    for (size_t index = 0; index < count; index++)
        if (strcmp(opsets[index].domain, domain) == 0) return opsets[index].version;
    return 0;
}

int model_opset_version(const model *model, const model_function *function, const char *domain) {
    int version = function ? version_in(function->opsets, function->opset_count, domain) : 0;
    if (!version) version = version_in(model->opsets, model->opset_count, domain);
    return version || !*domain ? version : 1;
}

brazen_status *model_at_node(brazen_status *status, const model_node *node) {
    const char *name = *node->name || node->output_count == 0 ? node->name : node->outputs[0];
    return status_at(status, "node '%s' (%s)", name, node->type);
}
