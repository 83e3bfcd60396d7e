// Builds an engine file: plans the profiles' shapes, so that their kernels are tuned and compiled,
// and writes those with the model.

#include "base/progress.h"
#include "cuda/backend.h"
#include "engine/file.h"
#include "engine/rehearsal.h"
#include "engine/state.h"

// Smaller tensors stay inside the model, where they need no padding and no row in the table.
enum { SAVE_LEAST_PLACED_BYTES = 1024 };
static const double save_share_of_planning = 0.9;

typedef struct saving {
    brazen_engine *engine;
    brazen_progress progress;
    model_placer outside;
    arena arena;
    backend **absent; // a GPU for each architecture that is named, but is not the engine's
    cache *caches;    // of those
    size_t absent_count;
    size_t step, step_count; // among the rehearsals

    file_draft draft;
    hash_table placed; // tensors, by their addresses and sizes
    os_sink sink;
    double planned; // the share of the progress that planning took
    uint64_t size, written, reported;
} saving;

static brazen_status *save_report(const saving *saving, const char *stage, double done) {
    if (progress_report(&saving->progress, stage, done)) return NULL;
    return status_create(BRAZEN_CANCELLED, "the build was cancelled; start it again");
}

// --- Kernels ---

static brazen_status *save_open_absent(saving *saving) {
    const brazen_engine *engine = saving->engine;
    const options_architectures *named = &engine->architectures;
    STATUS_TRY_MEMORY(saving->absent = ARENA_NEW(&saving->arena, backend *, (size_t)named->count));
    STATUS_TRY_MEMORY(saving->caches = ARENA_NEW(&saving->arena, cache, (size_t)named->count));
    for (int index = 0; index < named->count; index++) {
        if (named->items[index] == engine->device->architecture) continue;
        backend_options options = engine->backend_options;
        options.cache = &saving->caches[saving->absent_count];
        *options.cache = (cache){engine->cache.folder, .recordings = 1,
                                 .arena = {.allocator = options.allocator}};
        STATUS_TRY(cuda_absent_create(&options, named->items[index],
                                      &saving->absent[saving->absent_count]));
        saving->absent_count++;
    }
    return NULL;
}

static brazen_status *save_report_planning(void *self, size_t absent_done) {
    const saving *saving = self;
    const bool has_gpu = saving->engine->device->architecture != 0;
    const char *stage = has_gpu ? "tuning" : saving->absent_count ? "compiling" : "checking";
    const size_t parts = saving->absent_count + 1;
    const double done =
        (double)(saving->step * parts + absent_done) / (double)(saving->step_count * parts);
    return save_report(saving, stage, saving->planned * done);
}

static brazen_status *save_plan_profiles(saving *saving) {
    static const profiles_bound order[] = {PROFILES_OPT, PROFILES_MIN, PROFILES_MAX};
    const brazen_engine *engine = saving->engine;
    if (engine->device->architecture || saving->absent_count)
        saving->planned = save_share_of_planning;
    rehearsal *steps = NULL;
    for (size_t index = 0; index < MAX(engine->profiles.count, 1) * PROFILES_BOUNDS; index++) {
        const size_t profile = index / PROFILES_BOUNDS;
        const profiles_bound bound = order[index % PROFILES_BOUNDS];
        if (!rehearsal_is_needed(&engine->profiles, profile, bound)) continue;
        rehearsal *step = ARENA_APPEND(&saving->arena, steps, saving->step_count);
        STATUS_TRY_MEMORY(step);
        *step =
            (rehearsal){saving->engine,       profile, bound, saving->absent, saving->absent_count,
                        save_report_planning, saving};
    }
    for (; saving->step < saving->step_count; saving->step++) {
        STATUS_TRY(save_report_planning(saving, 0));
        STATUS_TRY(rehearsal_run(&steps[saving->step]));
    }
    return NULL;
}

static brazen_status *save_add_kernels(saving *saving, const backend *gpu, cache *cache) {
    text part = {.arena = &saving->arena};
    text_append_bytes(&part, &gpu->binary_identity, sizeof gpu->binary_identity);
    cache_export(cache, &part);
    STATUS_TRY_MEMORY(text_string(&part));
    if (part.length == sizeof gpu->binary_identity) return NULL;
    status_log(saving->engine->backend_options.logger, BRAZEN_DETAIL,
               "storing %zu bytes of kernels for sm_%d", part.length, gpu->architecture);
    return file_add_part(&saving->draft, FILE_KERNELS, gpu->architecture, part.characters,
                         part.length);
}

// --- The file ---

typedef struct save_tensor {
    const void *data;
    size_t size;
    uint64_t offset;
} save_tensor;

// Tensors that share their data in memory, as tied weights do, share them in the file.
static brazen_status *save_place(void *self, const void *data, size_t size, model_place *place) {
    saving *saving = self;
    if (size < SAVE_LEAST_PLACED_BYTES) return NULL;
    if (saving->outside.place)
        STATUS_TRY(saving->outside.place(saving->outside.self, data, size, place));
    if (place->location) return NULL;
    save_tensor *tensor = arena_copy(&saving->arena, &(save_tensor){data, size}, 1, sizeof *tensor);
    STATUS_TRY_MEMORY(tensor);
    void **first = hash_table_insert(&saving->placed, tensor, offsetof(save_tensor, offset));
    STATUS_TRY_MEMORY(first);
    if (!*first) {
        STATUS_TRY(file_add_tensor(&saving->draft, data, size, &tensor->offset));
        *first = tensor;
    }
    *place = (model_place){FILE_WEIGHTS_LOCATION, ((const save_tensor *)*first)->offset};
    return NULL;
}

static brazen_status *save_draft(saving *saving) {
    brazen_engine *engine = saving->engine;
    file_draft *draft = &saving->draft;
    text onnx = {.arena = &saving->arena};
    STATUS_TRY(model_write(engine->model, (model_placer){save_place, saving}, &onnx));
    STATUS_TRY(file_add_part(draft, FILE_MODEL, 0, onnx.characters, onnx.length));
    STATUS_TRY(file_add_part(draft, FILE_OPTIONS, 0, engine->lasting_options.characters,
                             engine->lasting_options.length));
    STATUS_TRY(save_add_kernels(saving, engine->device, &engine->cache));
    for (size_t index = 0; index < saving->absent_count; index++)
        STATUS_TRY(save_add_kernels(saving, saving->absent[index], &saving->caches[index]));
    return file_finish(draft, engine->threads, &saving->size);
}

// Reports each hundredth of the file, and its end.
static brazen_status *save_pass_on(void *self, const void *bytes, size_t size) {
    saving *saving = self;
    STATUS_TRY(saving->sink.write(saving->sink.self, bytes, size));
    saving->written += size;
    const uint64_t hundredths = 100 * saving->written / saving->size;
    if (hundredths == saving->reported) return NULL;
    saving->reported = hundredths;
    const double left = (1 - saving->planned) * (double)(100 - hundredths) / 100;
    return save_report(saving, "writing", 1 - left);
}

static brazen_status *save_stream(void *self, os_sink sink) {
    saving *saving = self;
    saving->sink = sink;
    return file_write(&saving->draft, (os_sink){save_pass_on, saving});
}

static brazen_status *save_check_path(saving *saving, const char *path) {
    const char *target = os_resolve_path(&saving->arena, path);
    if (target && model_has_source(saving->engine->model, target))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the engine would replace the model's file '%s'; give it another name",
                             path);
    return os_check_writable(path);
}

static brazen_status *save_build(saving *saving, const engine_destination *destination) {
    if (destination->path) STATUS_TRY(save_check_path(saving, destination->path));
    STATUS_TRY(save_open_absent(saving));
    STATUS_TRY(save_plan_profiles(saving));
    STATUS_TRY(save_report(saving, "writing", saving->planned));
    STATUS_TRY(save_draft(saving));
    return destination->path ? os_stream_file(destination->path, save_stream, saving)
                             : save_stream(saving, destination->sink);
}

brazen_status *engine_save(brazen_engine *engine, const engine_destination *destination,
                           const brazen_progress *progress) {
    saving saving = {.engine = engine,
                     .progress = progress ? *progress : (brazen_progress){0},
                     .outside = destination->outside,
                     .arena = {.allocator = engine->arena.allocator},
                     .draft = {.arena = &saving.arena},
                     .placed = {.arena = &saving.arena}};
    engine->cache.recordings++;
    brazen_status *status = save_build(&saving, destination);
    engine->cache.recordings--;
    for (size_t index = 0; index < saving.absent_count; index++) {
        saving.absent[index]->functions->destroy(saving.absent[index]);
        cache_release(&saving.caches[index]);
    }
    arena_release(&saving.arena);
    return status;
}

brazen_status *brazen_engine_save(brazen_engine *engine, const char *path,
                                  const brazen_progress *progress) {
    if (!path) return status_create(BRAZEN_INVALID_ARGUMENT, "the path is null; name a file");
    return engine_save(engine, &(engine_destination){path}, progress);
}

static brazen_status *save_call_writer(void *self, const void *bytes, size_t size) {
    const brazen_writer *writer = self;
    const int result = writer->write(writer->self, bytes, size);
    if (result == 0) return NULL;
    return status_create(BRAZEN_FILE_ERROR,
                         "the engine's writer failed with %d; check what it writes to", result);
}

brazen_status *brazen_engine_write(brazen_engine *engine, brazen_writer writer,
                                   const brazen_progress *progress) {
    if (!writer.write)
        return status_create(BRAZEN_INVALID_ARGUMENT, "the writer is null; give a function");
    return engine_save(engine, &(engine_destination){.sink = {save_call_writer, &writer}},
                       progress);
}
