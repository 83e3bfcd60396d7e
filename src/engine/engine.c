// Opens engines, and answers questions about them.
#include <string.h>

#include "base/disk_cache.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "engine/ep_context.h"
#include "engine/file.h"
#include "engine/state.h"

const char *brazen_version(void) { return BRAZEN_VERSION; }

brazen_status *engine_label(const brazen_engine *engine, brazen_status *status) {
    return status && engine->label ? status_at(status, "%s", engine->label) : status;
}

// Leaves the engine on the CPU if the choice allows it and there is no usable GPU.
static brazen_status *engine_open_gpu(brazen_engine *engine, options_device choice,
                                      const backend_options *options) {
    backend *gpu;
    brazen_status *status = cuda_backend_create(options, &gpu);
    if (!status) {
        engine->device = gpu;
        engine->device_id = arena_print(&engine->arena, "cuda:%d", choice.ordinal);
        return engine->device_id ? NULL : status_no_memory();
    }
    // A lack of host memory says nothing of the GPU.
    if (choice.kind == OPTIONS_DEVICE_CUDA || status == status_no_memory()) return status;
    status_log(options->logger, BRAZEN_NOTICE, "running on the CPU, as no GPU is usable: %s",
               brazen_status_message(status));
    brazen_status_destroy(status);
    return NULL;
}

static brazen_status *engine_open_devices(brazen_engine *engine, const brazen_options *options) {
    const brazen_allocator allocator = engine->arena.allocator;
    options_device choice;
    STATUS_TRY(options_choose_device(options, &choice));
    // The ranks of a machine share out its GPUs and its cores.
    const module_place *place = &engine->place;
    if (place->local_rank > 0 && choice.kind != OPTIONS_DEVICE_CPU && !choice.is_numbered)
        choice.ordinal = place->local_rank % MAX(cuda_device_count(), 1);
    const bool shares_cores = place->local_count > 1 && options->threads == 0;
    const int cores =
        shares_cores ? MAX(os_core_count() / place->local_count, 1) : options->threads;
    thread_pool *threads;
    STATUS_TRY(thread_pool_create(allocator, cores, &threads));
    engine->threads = threads;

    const char *folder = options->cache_folder;
    if (folder) STATUS_TRY_MEMORY(folder = arena_copy_string(&engine->arena, folder));
    engine->cache.folder = disk_cache_folder(&engine->arena, folder);
    const backend_options *settings = &engine->backend_options;
    engine->backend_options = (backend_options){.allocator = allocator,
                                                .logger = options->logger,
                                                .threads = threads,
                                                .ordinal = choice.ordinal,
                                                .family = (backend_family)options->family,
                                                .accumulates_narrow = options->accumulates_narrow,
                                                .ignores_vendor = options->ignores_vendor,
                                                .cache = &engine->cache};
    const double start = os_seconds();
    backend *host;
    STATUS_TRY(cpu_backend_create(settings, &host));
    engine->device = engine->host = host;
    engine->device_id = "cpu";
    if (choice.kind != OPTIONS_DEVICE_CPU) STATUS_TRY(engine_open_gpu(engine, choice, settings));
    engine->backend_seconds = os_seconds() - start;

    return weights_store_create(allocator, engine->model, engine->device, host, &engine->weights);
}

static brazen_status *engine_open_with_ranks(brazen_engine *engine, const brazen_options *options) {
    world_meeting meeting = {"opening a model",
                             .complaint = "their models have other distributed operators, or other "
                                          "specs; give each rank its part of the same model"};
    if (!world_launched_count() || !op_model_needs_ranks(engine->prepared, &meeting.subject))
        return engine_open_devices(engine, options);
    STATUS_TRY(world_join(&engine->place));
    STATUS_TRY(world_meet(&meeting, engine_open_devices(engine, options)));
    STATUS_TRY(team_open(engine->device, engine->place, &engine->arena, &engine->team));
    status_log(options->logger, BRAZEN_DETAIL, "rank %d of %d runs on %s, and exchanges through %s",
               engine->place.rank, engine->place.count, engine->device_id,
               team_transport(engine->team));
    return NULL;
}

// Kernels in a file only save time, so those that do not fit are passed over.
static brazen_status *engine_import_kernels(brazen_engine *engine, const file_contents *file,
                                            bool ignores) {
    const backend *device = engine->device;
    const size_t heading = sizeof device->binary_identity;
    text stored = {.arena = &engine->arena};
    const char *obstacle = "are for other GPUs";
    for (size_t index = 0; index < file->part_count; index++) {
        const file_part *part = &file->parts[index];
        if (part->row.kind != FILE_KERNELS) continue;
        text_print(&stored, "%s%" PRIu32, stored.length ? "," : "", part->row.architecture);
        if (ignores || part->row.architecture != (uint32_t)device->architecture) continue;
        if (part->row.size < heading || !file_part_is_intact(part))
            obstacle = "are damaged";
        else if (memcmp(part->bytes, &device->binary_identity, heading) != 0)
            obstacle = "are from another version of brazen";
        else
            cache_import(&engine->cache, part->bytes + heading, part->row.size - heading);
    }
    STATUS_TRY_MEMORY(engine->stored_architectures = text_string(&stored));
    if (stored.length && device->architecture && !ignores && !engine->cache.has_imports)
        status_log(engine->backend_options.logger, BRAZEN_NOTICE,
                   "the engine's kernels %s, so they are rebuilt for sm_%d", obstacle,
                   device->architecture);
    return NULL;
}

static brazen_status *engine_describe_ports(brazen_engine *engine, const brazen_options *options) {
    const model_graph *graph = &engine->model->graph;
    STATUS_TRY(ports_create("input", graph->inputs, graph->input_count,
                            (brazen_type)options->input_type, &engine->arena, &engine->inputs));
    STATUS_TRY(ports_create("output", graph->outputs, graph->output_count, engine->output_type,
                            &engine->arena, &engine->outputs));
    return profiles_create(options->shapes, &engine->inputs, &engine->arena, &engine->profiles);
}

static brazen_status *engine_configure(brazen_engine *engine, const file_contents *file,
                                       const brazen_options *options) {
    arena *arena = &engine->arena;
    engine->precision = (brazen_type)options->precision;
    engine->output_type = (brazen_type)options->output_type;
    engine->unfused = options->unfused;
    engine->architectures = options->architectures;
    options_write_lasting(options, &engine->lasting_options);
    engine->model_version = arena_print(arena, "%" PRId64, engine->model->version);
    engine->format = file->version ? arena_print(arena, "engine %" PRIu32, file->version) : "onnx";
    STATUS_TRY_MEMORY(text_string(&engine->lasting_options) && engine->model_version &&
                      engine->format);
    STATUS_TRY(engine_label(engine, op_model_prepare(engine->model, arena, &engine->prepared)));
    STATUS_TRY(engine_label(engine, engine_describe_ports(engine, options)));
    STATUS_TRY(engine_open_with_ranks(engine, options));
    STATUS_TRY_MEMORY(engine->pins = ARENA_NEW(arena, pins, 1));
    STATUS_TRY(pins_init(engine->pins, engine->model, options->wide_nodes, engine->weights,
                         options->logger, arena->allocator));
    return engine_import_kernels(engine, file, options->ignores_stored_kernels);
}

static brazen_status *engine_initialize(brazen_engine *engine, const char *label,
                                        const brazen_options *given) {
    arena *arena = &engine->arena;
    if (label) STATUS_TRY_MEMORY(engine->label = arena_copy_string(arena, label));
    file_contents file = {0};
    if (engine->model->engine_file.size)
        STATUS_TRY(file_read_table(engine->model->engine_file, arena, &file));
    brazen_options options;
    brazen_status *status =
        engine_label(engine, options_merge(given, file_find_part(&file, FILE_OPTIONS), &options));
    if (!status) status = engine_configure(engine, &file, &options);
    arena_release(&options.arena);
    return status;
}

brazen_status *engine_create(model *model, const char *label, const brazen_options *options,
                             brazen_engine **created) {
    *created = NULL;
    options = options_or_defaults(options);
    brazen_engine *engine = memory_allocate(options->arena.allocator, sizeof *engine);
    if (!engine) {
        model_destroy(model);
        return status_no_memory();
    }
    *engine = (brazen_engine){.arena = {.allocator = options->arena.allocator},
                              .model = model,
                              .lasting_options = {.arena = &engine->arena},
                              .cache = {.arena = {.allocator = options->arena.allocator}}};
    brazen_status *status = engine_initialize(engine, label, options);
    if (status)
        brazen_engine_destroy(engine);
    else
        *created = engine;
    return status;
}

brazen_status *engine_read_model(const char *path, const brazen_options *options, model **model) {
    if (!path) return status_create(BRAZEN_INVALID_ARGUMENT, "the path is null; name an ONNX file");
    const model_options reading = options_for_model(options_or_defaults(options));
    return model_read_file_with(ep_context_read, path, &reading, model);
}

brazen_status *brazen_engine_open(const char *path, const brazen_options *options,
                                  brazen_engine **engine) {
    *engine = NULL;
    model *model;
    STATUS_TRY(engine_read_model(path, options, &model));
    return engine_create(model, path, options, engine);
}

brazen_status *brazen_engine_open_memory(const void *bytes, size_t size,
                                         const brazen_options *options, brazen_engine **engine) {
    *engine = NULL;
    if (!bytes)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the bytes are null; give those of an ONNX file");
    const model_options reading = options_for_model(options_or_defaults(options));
    model *model;
    STATUS_TRY(ep_context_read(bytes, size, &reading, &model));
    return engine_create(model, NULL, options, engine);
}

void brazen_engine_destroy(brazen_engine *engine) {
    if (!engine) return;
    const brazen_allocator allocator = engine->arena.allocator;
    if (engine->pins) pins_release(engine->pins);
    weights_store_destroy(engine->weights);
    team_close(engine->team);
    if (engine->device != engine->host) engine->device->functions->destroy(engine->device);
    if (engine->host) engine->host->functions->destroy(engine->host);
    if (engine->threads) thread_pool_destroy(engine->threads);
    cache_release(&engine->cache);
    model_destroy(engine->model);
    arena_release(&engine->arena);
    memory_free(allocator, engine);
}

backend *engine_backend(const brazen_engine *engine) { return engine->device; }
double engine_backend_seconds(const brazen_engine *engine) { return engine->backend_seconds; }

brazen_status *engine_meet(const brazen_engine *engine, world_meeting meeting,
                           brazen_status *failure) {
    return engine->team ? world_meet(&meeting, failure) : failure;
}

brazen_status *engine_follow(const brazen_engine *engine, const char *occasion, void *bytes,
                             size_t size) {
    STATUS_TRY(engine_meet(engine, (world_meeting){occasion}, NULL));
    return engine->team ? world_broadcast(bytes, size) : NULL;
}

const brazen_port *brazen_engine_input(const brazen_engine *engine, size_t index) {
    return index < engine->inputs.count ? &engine->inputs.items[index] : NULL;
}

const brazen_port *brazen_engine_output(const brazen_engine *engine, size_t index) {
    return index < engine->outputs.count ? &engine->outputs.items[index] : NULL;
}

const brazen_range *brazen_engine_range(const brazen_engine *engine, size_t profile, size_t input) {
    return profiles_range(&engine->profiles, profile, input);
}

const char *brazen_engine_metadata(const brazen_engine *engine, size_t index, const char **value) {
    static const model_property none = {0};
    const model *model = engine->model;
    const model_property *property =
        index < model->metadata_count ? &model->metadata[index] : &none;
    if (value) *value = property->value;
    return property->key;
}

const char *brazen_engine_property(const brazen_engine *engine, const char *key) {
    const model_property properties[] = {
        {"device", engine->device_id},
        {"device_name", engine->device->name},
        {"producer", engine->model->producer},
        {"graph_name", engine->model->graph.name},
        {"domain", engine->model->domain},
        {"description", engine->model->description},
        {"version", engine->model_version},
        {"format", engine->format},
        {"stored_architectures", engine->stored_architectures},
    };
    for (size_t index = 0; key && index < ARRAY_COUNT(properties); index++)
        if (strcmp(key, properties[index].key) == 0) return properties[index].value;
    return NULL;
}
