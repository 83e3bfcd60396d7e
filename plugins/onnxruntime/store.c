#include "store.h"

#include <string.h>

#include "base/text.h"
#include "engine/bundle.h"
#include "model/write.h"

// Protocol Buffers stop at 2 GB, of which the rest of the model needs some.
static const uint64_t store_most_embedded_bytes = INT32_MAX - (1 << 20);

// --- Nodes ---

typedef struct store_attribute {
    const char *name;
    const void *data;
    size_t length;
    OrtOpAttrType type;
} store_attribute;

static store_attribute store_string(const char *name, const char *value) {
    return (store_attribute){name, value, strlen(value), ORT_OP_ATTR_STRING};
}

static brazen_status *store_input_names(arena *arena, const brazen_engine *engine,
                                        const char ***names, size_t *count) {
    for (const brazen_port *port; (port = brazen_engine_input(engine, *count));) {
        STATUS_TRY_MEMORY(ARENA_APPEND(arena, *names, *count));
        (*names)[*count - 1] = port->name;
    }
    return NULL;
}

// ONNX Runtime finds the node's place in the model by the fused node's name.
static brazen_status *store_node(const store *store, const brazen_engine *engine,
                                 const ort_node *fused, os_mapping context, const char *notes,
                                 OrtNode **node) {
    const settings *settings = store->settings;
    arena *arena = settings->arena;
    const char **inputs = NULL, **outputs;
    size_t input_count = 0;
    STATUS_TRY(store_input_names(arena, engine, &inputs, &input_count));
    STATUS_TRY(ort_read_names(arena, fused->outputs, &outputs));
    const char *architectures = compatibility_architectures(&store->compatibility, arena);
    const char *partition =
        arena_print(arena, "%s%s", settings->node_prefix ? settings->node_prefix : "", fused->name);
    STATUS_TRY_MEMORY(architectures && partition);
    const store_attribute rows[] = {
        {"embed_mode", &(int64_t){settings->embeds_context}, 1, ORT_OP_ATTR_INT},
        {"main_context", &(int64_t){1}, 1, ORT_OP_ATTR_INT},
        {"ep_cache_context", context.bytes, context.size, ORT_OP_ATTR_STRING},
        store_string("notes", notes),
        store_string("source", EP_CONTEXT_SOURCE),
        store_string("partition_name", partition),
        store_string("ep_sdk_version", brazen_version()),
        store_string("hardware_architecture", architectures),
    };
    OrtOpAttr *attributes[ARRAY_COUNT(rows)] = {0};
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < ARRAY_COUNT(rows); index++)
        status = ORT_CALL(CreateOpAttr, rows[index].name, rows[index].data, (int)rows[index].length,
                          rows[index].type, &attributes[index]);
    if (!status)
        status = ort_take_status(ort->GetModelEditorApi()->CreateNode(
            EP_CONTEXT_OPERATOR, EP_CONTEXT_DOMAIN, fused->name, inputs, input_count, outputs,
            fused->outputs.count, attributes, ARRAY_COUNT(attributes), node));
    for (size_t index = 0; status && index < ARRAY_COUNT(attributes); index++)
        ort->ReleaseOpAttr(attributes[index]);
    return status;
}

// --- Embedded ---

static brazen_status *store_count(uint64_t *bytes, size_t size) {
    *bytes += size;
    if (*bytes <= store_most_embedded_bytes) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the compiled model has over 2 GB, which no ONNX file can hold; write a "
                         "side file, with embed_mode=0 (the session option ep.context_embed_mode, "
                         "or the compile API's switch for embedding)");
}

static brazen_status *store_count_tensor(void *bytes, const void *data, size_t size,
                                         model_place *place) {
    (void)data;
    place->location = "elsewhere";
    return store_count(bytes, size);
}

brazen_status *store_admit(store *store, const model *model) {
    if (!store->settings->writes_context || !store->settings->embeds_context) return NULL;
    arena scratch = {0};
    brazen_status *status =
        model_write(model, (model_placer){store_count_tensor, &store->weight_bytes},
                    &(text){.arena = &scratch});
    arena_release(&scratch);
    return status;
}

typedef struct store_buffer {
    uint64_t *total;
    text bytes;
} store_buffer;

static brazen_status *store_append(void *self, const void *bytes, size_t size) {
    store_buffer *buffer = self;
    STATUS_TRY(store_count(buffer->total, size));
    text_append_bytes(&buffer->bytes, bytes, size);
    return buffer->bytes.failed ? status_no_memory() : NULL;
}

static brazen_status *store_embed(store *store, brazen_engine *engine, const ort_node *fused,
                                  arena *scratch, OrtNode **node) {
    store_buffer buffer = {&store->embedded_bytes, {.arena = scratch}};
    STATUS_TRY(engine_save(engine, &(engine_destination){.sink = {store_append, &buffer}}, NULL));
    const os_mapping bytes = {(const uint8_t *)buffer.bytes.characters, buffer.bytes.length};
    STATUS_TRY(compatibility_add_engine(&store->compatibility, bytes, store->settings->arena));
    return store_node(store, engine, fused, bytes, "", node);
}

// --- In a side file ---

static brazen_status *store_choose_path(const settings *settings, const char *model_path,
                                        const char **path) {
    const char *beside = settings->context_path ? settings->context_path : model_path;
    if (!*beside)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "from bytes to bytes, the side file has no folder; set the session "
                             "option ep.context_file_path to the path that the model will have, or "
                             "embed the context");
    const char *dot = strrchr(os_file_name(beside), '.');
    const size_t length = dot ? (size_t)(dot - beside) : strlen(beside);
    STATUS_TRY_MEMORY(*path = arena_print(settings->arena, "%.*s_brazen.bin", (int)length, beside));
    return NULL;
}

static brazen_status *store_check_folder(arena *arena, const char *path, const char *shared) {
    const char *folders[] = {path, shared};
    for (size_t index = 0; index < ARRAY_COUNT(folders); index++) {
        STATUS_TRY_MEMORY(folders[index] = os_parent_folder(arena, folders[index]));
        folders[index] = os_resolve_path(arena, folders[index]);
    }
    if (folders[0] && folders[1] && strcmp(folders[0], folders[1]) == 0) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the context would share '%s', which is in another folder; write all the "
                         "models of a group to one, and end it with ep.stop_share_ep_contexts",
                         shared);
}

static brazen_status *store_write_shared(const store *store, bundle_request *request) {
    store_group *group = store->group;
    arena *arena = store->settings->arena;
    if (group->path) {
        STATUS_TRY(store_check_folder(arena, request->path, group->path));
        STATUS_TRY_MEMORY(request->path = arena_copy_string(arena, group->path));
        request->extends = true;
    }
    STATUS_TRY(bundle_write(request, (brazen_allocator){0}));
    if (!group->path)
        STATUS_TRY_MEMORY(group->path = os_resolve_path(&group->arena, request->path));
    return NULL;
}

static brazen_status *store_write(const store *store, bundle_request *request) {
    if (!request->shares_weights) return bundle_write(request, (brazen_allocator){0});
    store_group *group = store->group;
    os_lock(&group->mutex);
    brazen_status *status = store_write_shared(store, request);
    if (store->settings->ends_sharing) {
        arena_release(&group->arena);
        group->path = NULL;
    }
    os_unlock(&group->mutex);
    return status;
}

static brazen_status *store_refer(store *store, os_mapping bundle, const bundle_key *key,
                                  const brazen_engine *engine, const ort_node *fused,
                                  OrtNode **node) {
    os_mapping stored;
    STATUS_TRY(bundle_find_engine(bundle, key->digits, &stored));
    STATUS_TRY(compatibility_add_engine(&store->compatibility, stored, store->settings->arena));
    const char *name = os_file_name(store->path);
    const os_mapping context = {(const uint8_t *)name, strlen(name)};
    return store_node(store, engine, fused, context, key->digits, node);
}

static brazen_status *store_beside(store *store, const char *model_path,
                                   brazen_engine *const *engines, const ort_node *fused,
                                   size_t count, OrtNode **nodes) {
    const settings *settings = store->settings;
    bundle_request request = {.path = store->path,
                              .extends = store->path,
                              .shares_weights = settings->shares_context,
                              .engines = engines,
                              .keys = ARENA_NEW(settings->arena, bundle_key, count),
                              .engine_count = count};
    STATUS_TRY_MEMORY(request.keys);
    if (!request.path) STATUS_TRY(store_choose_path(settings, model_path, &request.path));
    STATUS_TRY(store_write(store, &request));
    store->path = request.path;
    os_mapping bundle;
    brazen_status *status = os_map_file(store->path, &bundle);
    for (size_t index = 0; !status && index < count; index++)
        status = store_refer(store, bundle, &request.keys[index], engines[index], &fused[index],
                             &nodes[index]);
    os_unmap_file(&bundle);
    return status;
}

brazen_status *store_partitions(store *store, const char *model_path, brazen_engine *const *engines,
                                const ort_node *fused, size_t count, OrtNode **nodes) {
    if (!store->settings->embeds_context)
        return store_beside(store, model_path, engines, fused, count, nodes);
    if (store->settings->shares_context)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "embedded contexts cannot share weights; write a side file, with "
                             "embed_mode=0, or leave out ep.share_ep_contexts");
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < count; index++) {
        arena scratch = {0};
        status = store_embed(store, engines[index], &fused[index], &scratch, &nodes[index]);
        arena_release(&scratch);
    }
    return status;
}
