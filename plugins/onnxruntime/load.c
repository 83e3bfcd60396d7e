#include "load.h"

#include <string.h>

// An attribute that is missing reads as an empty string.
static brazen_status *load_attribute(arena *arena, const ort_node *node, const char *name,
                                     OrtOpAttrType type, os_mapping *value) {
    const OrtOpAttr *attribute = ort_find_attribute(node, name);
    *value = (os_mapping){(const uint8_t *)"", 0};
    if (!attribute) return NULL;
    void *bytes;
    STATUS_TRY(ort_read_attribute(arena, attribute, type, &bytes, &value->size));
    value->bytes = bytes;
    return NULL;
}

bool load_is_ours(arena *arena, const ort_node *node) {
    os_mapping source;
    brazen_status *status = load_attribute(arena, node, "source", ORT_OP_ATTR_STRING, &source);
    brazen_status_destroy(status);
    return !status && strcmp((const char *)source.bytes, EP_CONTEXT_SOURCE) == 0;
}

static brazen_status *load_model(const ort_node *node, const char *path, model **model) {
    arena *arena = &(*model)->arena;
    os_mapping mode, context, notes;
    STATUS_TRY(load_attribute(arena, node, "embed_mode", ORT_OP_ATTR_INT, &mode));
    STATUS_TRY(load_attribute(arena, node, "ep_cache_context", ORT_OP_ATTR_STRING, &context));
    STATUS_TRY(load_attribute(arena, node, "notes", ORT_OP_ATTR_STRING, &notes));
    const bool is_embedded = mode.size == 0 || *(const int64_t *)mode.bytes;
    if (!is_embedded && !path)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a model that is given as bytes has no folder in which to find its "
                             "side file '%s'; set the session option ep.context_file_path to the "
                             "model's path",
                             (const char *)context.bytes);
    const ep_context_node attributes = {is_embedded, context, (const char *)notes.bytes};
    return ep_context_open(&attributes, &(model_options){.path = path}, model);
}

brazen_status *load_context(const OrtGraph *graph, const ort_node *node, const char *context_path,
                            model **model) {
    STATUS_TRY(model_create((brazen_allocator){0}, model));
    const char *path;
    brazen_status *status = ort_read_model_path(&(*model)->arena, graph, &path);
    if (!status) status = load_model(node, *path ? path : context_path, model);
    if (status) model_destroy(*model);
    return status_at(status, "node '%s' (%s)", node->name, node->type);
}
