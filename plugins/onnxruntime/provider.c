#include "provider.h"

#include <string.h>

#include "compute.h"
#include "engine/engine.h"
#include "import.h"
#include "load.h"
#include "partition.h"

typedef struct provider {
    OrtEp table;
    arena arena;
    gpu *gpu;           // null for the CPU
    const char *device; // as the engine's option
    void *stream;       // the application's, or null
    settings settings;
    partition_state partitioning;
    store store;
} provider;

// --- Compiling ---

// The partitions that ONNX Runtime hands over together.
typedef struct batch {
    provider *provider;
    arena arena;
    const OrtGraph **graphs;
    ort_node *fused;
    brazen_engine **engines;
    size_t count;
} batch;

static brazen_status *batch_read_model(batch *batch, size_t index, model **model) {
    const OrtGraph *graph = batch->graphs[index];
    ort_node *nodes;
    size_t count;
    STATUS_TRY(ort_read_nodes(&batch->arena, graph, &nodes, &count));
    if (count == 1 && ep_context_is_node(nodes->domain, nodes->type))
        return load_context(graph, nodes, batch->provider->settings.context_path, model);
    return import_partition(graph, &batch->fused[index], model);
}

// Finds the inputs that a profile may name, but that this partition lacks.
static brazen_status *batch_find_elsewhere(batch *batch, size_t index, hash_table *elsewhere) {
    *elsewhere = (hash_table){.arena = &batch->arena};
    const partition_state *state = &batch->provider->partitioning;
    for (size_t input = 0; input < state->input_count; input++) {
        STATUS_TRY(
            hash_table_put(elsewhere, state->inputs[input], strlen(state->inputs[input]), batch));
    }
    for (size_t other = 0; other < batch->count; other++)
        STATUS_TRY(ort_enter_names(elsewhere, batch->fused[other].inputs, batch));
    return ort_enter_names(elsewhere, batch->fused[index].inputs, NULL);
}

static brazen_status *provider_fill_options(const provider *provider, const hash_table *elsewhere,
                                            brazen_options *options) {
    brazen_options_set_logger(options, provider->partitioning.logger);
    STATUS_TRY(brazen_options_set(options, "device", provider->device));
    return settings_apply(&provider->settings, elsewhere, options);
}

static brazen_status *batch_open_with(batch *batch, size_t index, brazen_options *options) {
    hash_table elsewhere;
    STATUS_TRY(batch_find_elsewhere(batch, index, &elsewhere));
    STATUS_TRY(provider_fill_options(batch->provider, &elsewhere, options));
    model *model;
    STATUS_TRY(batch_read_model(batch, index, &model));
    status_log(batch->provider->partitioning.logger, BRAZEN_NOTICE,
               "partition '%s' has %zu nodes, and runs on %s", batch->fused[index].name,
               model->graph.node_count, batch->provider->device);
    STATUS_TRY(engine_create(model, NULL, options, &batch->engines[index]));
    return store_admit(&batch->provider->store, model);
}

static brazen_status *batch_open(batch *batch, size_t index) {
    brazen_options *options;
    STATUS_TRY(brazen_options_create(NULL, &options));
    brazen_status *status = batch_open_with(batch, index, options);
    brazen_options_destroy(options);
    return status;
}

static brazen_status *batch_compile(batch *batch, const OrtNode **fused, OrtNodeComputeInfo **infos,
                                    OrtNode **context_nodes) {
    provider *provider = batch->provider;
    STATUS_TRY_MEMORY(batch->fused = ARENA_NEW(&batch->arena, ort_node, batch->count));
    STATUS_TRY_MEMORY(batch->engines = ARENA_NEW(&batch->arena, brazen_engine *, batch->count));
    for (size_t index = 0; index < batch->count; index++)
        STATUS_TRY(ort_read_node(&batch->arena, fused[index], &batch->fused[index]));
    for (size_t index = 0; index < batch->count; index++) STATUS_TRY(batch_open(batch, index));
    if (provider->settings.writes_context && batch->count > 0) {
        const char *model_path;
        STATUS_TRY(ort_read_model_path(&batch->arena, batch->graphs[0], &model_path));
        STATUS_TRY(store_partitions(&provider->store, model_path, batch->engines, batch->fused,
                                    batch->count, context_nodes));
    }
    for (size_t index = 0; index < batch->count; index++) {
        brazen_engine *engine = batch->engines[index];
        batch->engines[index] = NULL;
        STATUS_TRY(compute_create(engine, &batch->fused[index], provider->stream, &infos[index]));
    }
    return NULL;
}

// --- ONNX Runtime's table ---

static const char *provider_name(const OrtEp *table) {
    (void)table;
    return EP_CONTEXT_SOURCE;
}

static OrtStatus *provider_partition(OrtEp *table, const OrtGraph *graph,
                                     OrtEpGraphSupportInfo *claims) {
    return ort_give_status(partition_graph(&((provider *)table)->partitioning, graph, claims));
}

static OrtStatus *provider_compile(OrtEp *table, const OrtGraph **graphs, const OrtNode **fused,
                                   size_t count, OrtNodeComputeInfo **infos,
                                   OrtNode **context_nodes) {
    batch batch = {(provider *)table, .graphs = graphs, .count = count};
    brazen_status *status = batch_compile(&batch, fused, infos, context_nodes);
    for (size_t index = 0; batch.engines && index < count; index++)
        brazen_engine_destroy(batch.engines[index]);
    arena_release(&batch.arena);
    return ort_give_status(status);
}

static void provider_release_partitions(OrtEp *table, OrtNodeComputeInfo **infos, size_t count) {
    (void)table;
    for (size_t index = 0; index < count; index++) compute_destroy(infos[index]);
}

static OrtStatus *provider_create_stream(OrtEp *table, const OrtMemoryDevice *device,
                                         OrtSyncStreamImpl **stream) {
    (void)device;
    const provider *self = (provider *)table;
    return ort_give_status(stream_create(self->gpu, self->stream, stream));
}

static const char *provider_compatibility(OrtEp *table, const OrtGraph *graph) {
    (void)graph;
    provider *self = (provider *)table;
    const char *line = compatibility_line(&self->store.compatibility, &self->arena);
    return line && self->store.compatibility.has_engines ? line : "";
}

// --- Creating ---

// ONNX Runtime has settled where the tensors live, so the options can only agree.
static brazen_status *provider_check_device(const provider *self, provider_place place) {
    const settings *settings = &self->settings;
    const char *asked = settings->device ? settings->device : "auto";
    const bool is_right = strcmp(asked, "auto") == 0 || strcmp(asked, self->device) == 0 ||
                          (place.gpu && strcmp(asked, "cuda") == 0);
    const uint64_t ordinal = place.gpu ? (uint64_t)place.gpu->ordinal : 0;
    if (is_right && settings->device_id == ordinal && (place.gpu || !settings->stream)) return NULL;
    if (!place.gpu)
        return status_create(BRAZEN_DEVICE_ERROR,
                             "the options device, device_id or user_compute_stream ask for more "
                             "than the CPU, but the plugin offers no GPU: %s",
                             place.why_cpu);
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "the option device or device_id disagrees with the device that the "
                         "provider was added for, %s; add it for the one of get_ep_devices() that "
                         "has that device_id, or for the CPU set BRAZEN_DEVICE=cpu before "
                         "registering the plugin",
                         self->device);
}

static brazen_status *provider_configure(provider *self, provider_place place,
                                         const OrtSessionOptions *session) {
    self->device = place.gpu ? arena_print(&self->arena, "cuda:%d", place.gpu->ordinal) : "cpu";
    STATUS_TRY_MEMORY(self->device);
    self->settings.device_id = place.gpu ? (uint64_t)place.gpu->ordinal : 0;
    STATUS_TRY(settings_read(session, &self->settings));
    STATUS_TRY(provider_check_device(self, place));
    // We name the inputs of an EPContext node ourselves.
    self->partitioning.gets_captures = ort_passes_captures() || self->settings.writes_context;
    self->stream = (void *)(uintptr_t)self->settings.stream;
    if (!place.gpu)
        status_log(self->partitioning.logger, BRAZEN_NOTICE, "running on the CPU: %s",
                   place.why_cpu);
    // A wrong value is an error even if no partition comes of the model.
    brazen_options *options;
    STATUS_TRY(brazen_options_create(NULL, &options));
    brazen_status *status = provider_fill_options(self, &(hash_table){0}, options);
    brazen_options_destroy(options);
    return status;
}

brazen_status *provider_create(provider_place place, store_group *group,
                               const OrtSessionOptions *session, const OrtLogger *logger,
                               OrtEp **created) {
    provider *self = memory_allocate((brazen_allocator){0}, sizeof *self);
    STATUS_TRY_MEMORY(self);
    *self = (provider){
        .table = {.ort_version_supported = ORT_OLDEST_API,
                  .GetName = provider_name,
                  .GetCapability = provider_partition,
                  .Compile = provider_compile,
                  .ReleaseNodeComputeInfos = provider_release_partitions,
                  .CreateSyncStreamForDevice = provider_create_stream,
                  .GetCompiledModelCompatibilityInfo = provider_compatibility},
        .gpu = place.gpu,
        .settings = {&self->arena},
        .partitioning = {place.gpu, .logger = ort_logger(logger), .reported = {&self->arena}},
        .store = {&self->settings, group},
    };
    brazen_status *status = provider_configure(self, place, session);
    if (status)
        provider_destroy(&self->table);
    else
        *created = &self->table;
    return status;
}

void provider_destroy(OrtEp *table) {
    provider *self = (provider *)table;
    if (self->gpu) gpu_free_idle(self->gpu);
    arena_release(&self->arena);
    memory_free((brazen_allocator){0}, self);
}
