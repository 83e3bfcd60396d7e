#include "cuda/modules.h"

typedef struct cuda_module {
    hash key;
    driver_module *handle;
    driver_function *function;
    uint32_t shared_bytes; // the most that its launches may ask for
    struct cuda_module *older;
} cuda_module;

// A source that must be compiled.
typedef struct modules_job {
    const cuda_modules *modules;
    const cuda_module_request *request;
    hash key;
    arena arena;
    cuda_binary binary;
    brazen_status *status;
} modules_job;

void cuda_modules_init(cuda_modules *modules, const cuda_driver *driver,
                       const backend_options *options, int architecture) {
    *modules = (cuda_modules){
        .driver = driver,
        .options = options,
        .by_key = {.arena = &modules->arena},
        .compiler = {.architecture = architecture},
        .arena = {.allocator = options->allocator},
    };
    modules->identity = cuda_compiler_identity(&modules->compiler);
}

void cuda_modules_release(cuda_modules *modules) {
    for (const cuda_module *module = modules->newest; module; module = module->older)
        modules->driver->cuModuleUnload(module->handle);
    arena_release(&modules->arena);
}

static brazen_status *modules_load(cuda_modules *modules, hash key, const char *entry,
                                   const void *binary) {
    cuda_module *module = ARENA_NEW(&modules->arena, cuda_module, 1);
    STATUS_TRY_MEMORY(module);
    module->key = key;
    if (modules->driver) {
        DRIVER_TRY(modules->driver, cuModuleLoadData, &module->handle, binary);
        module->older = modules->newest;
        modules->newest = module;
        DRIVER_TRY(modules->driver, cuModuleGetFunction, &module->function, module->handle, entry);
    }

    os_lock(&modules->table_lock);
    void **place = hash_table_insert(&modules->by_key, &module->key, sizeof module->key);
    if (place) *place = module;
    os_unlock(&modules->table_lock);
    STATUS_TRY_MEMORY(place);
    return NULL;
}

// A binary that this driver refuses is a miss: it may stem from an NVRTC that is too new for it.
static bool modules_load_item(cuda_modules *modules, hash key, const char *entry, cache_item item) {
    if (!item.bytes) return false;
    brazen_status *refusal = modules_load(modules, key, entry, item.bytes);
    if (!refusal) return true;
    brazen_status_destroy(refusal);
    cache_hold(modules->options->cache, key, NULL, 0);
    return false;
}

// The disk may have what replaced an engine file's binary.
static bool modules_load_cached(cuda_modules *modules, hash key, const char *entry) {
    cache *cache = modules->options->cache;
    return modules_load_item(modules, key, entry, cache_find(cache, key)) ||
           modules_load_item(modules, key, entry, cache_load(cache, key));
}

static brazen_status *modules_load_compiler(cuda_modules *modules, arena *scratch) {
    if (modules->compiler.library) return NULL;
    const int driver_version = modules->driver ? modules->driver->version : INT32_MAX;
    brazen_status *status = cuda_compiler_load(&modules->compiler, driver_version, scratch);
    if (!modules->options->cache->has_imports) return status;
    return status_at(status, "the engine lacks a kernel for these shapes and this GPU");
}

static void modules_run_job(void *jobs, int64_t index, int worker) {
    (void)worker;
    modules_job *job = (modules_job *)jobs + index;
    job->status = cuda_compile(&job->modules->compiler, job->request->entry, job->request->source,
                               false, &job->arena, &job->binary);
    if (job->status) return;
    cache_store(job->modules->options->cache, job->key, job->binary.bytes, job->binary.size);
}

static brazen_status *modules_compile(cuda_modules *modules, modules_job *jobs, size_t count,
                                      arena *scratch) {
    const double start = os_seconds();
    STATUS_TRY(modules_load_compiler(modules, scratch));
    thread_pool_run(modules->options->threads, (int64_t)count, modules_run_job, jobs);

    brazen_status *status = NULL;
    for (modules_job *job = jobs; job < jobs + count; job++) {
        status = status_first(status, job->status);
        if (!status)
            status = modules_load(modules, job->key, job->request->entry, job->binary.bytes);
        arena_release(&job->arena);
    }
    if (!status)
        status_log(modules->options->logger, BRAZEN_DETAIL, "compiled %zu GPU kernels in %.2f s",
                   count, os_seconds() - start);
    return status;
}

// Only the holder of the loading lock changes the table, so it may read it freely.
static brazen_status *modules_load_missing(cuda_modules *modules,
                                           const cuda_module_request *requests, const hash *keys,
                                           size_t count, arena *scratch) {
    modules_job *jobs = ARENA_NEW(scratch, modules_job, count);
    STATUS_TRY_MEMORY(jobs);
    hash_table queued = {.arena = scratch};
    size_t job_count = 0;
    for (size_t index = 0; index < count; index++) {
        const hash *key = &keys[index];
        if (hash_table_find(&modules->by_key, key, sizeof *key)) continue;
        void **place = hash_table_insert(&queued, key, sizeof *key);
        STATUS_TRY_MEMORY(place);
        if (*place || modules_load_cached(modules, *key, requests[index].entry)) continue;
        *place = &jobs[job_count];
        jobs[job_count++] = (modules_job){modules, &requests[index], *key,
                                          .arena = {.allocator = modules->options->allocator}};
    }
    return job_count ? modules_compile(modules, jobs, job_count, scratch) : NULL;
}

static brazen_status *modules_answer(const cuda_modules *modules, cuda_module *module,
                                     cuda_module_request *request) {
    if (request->shared_bytes > module->shared_bytes) {
        DRIVER_TRY(modules->driver, cuFuncSetAttribute, module->function,
                   DRIVER_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)request->shared_bytes);
        if (request->wants_all_shared)
            DRIVER_TRY(modules->driver, cuFuncSetAttribute, module->function,
                       DRIVER_PREFERRED_SHARED_MEMORY_CARVEOUT, 100);
        module->shared_bytes = request->shared_bytes;
    }
    request->function = module->function;
    if (!request->is_trial) cache_keep(modules->options->cache, module->key);
    return NULL;
}

static brazen_status *modules_look_up(cuda_modules *modules, cuda_module_request *requests,
                                      const hash *keys, size_t count, bool *complete) {
    brazen_status *status = NULL;
    *complete = true;
    os_lock(&modules->table_lock);
    for (size_t index = 0; index < count && *complete && !status; index++) {
        cuda_module *module = hash_table_find(&modules->by_key, &keys[index], sizeof *keys);
        *complete = module != NULL;
        if (module) status = modules_answer(modules, module, &requests[index]);
    }
    os_unlock(&modules->table_lock);
    return status;
}

brazen_status *cuda_modules_find(cuda_modules *modules, cuda_module_request *requests, size_t count,
                                 arena *scratch) {
    hash *keys = ARENA_NEW(scratch, hash, count);
    STATUS_TRY_MEMORY(keys);
    for (size_t index = 0; index < count; index++)
        keys[index] = hash_string(modules->identity, requests[index].source);
    bool complete = false;
    STATUS_TRY(modules_look_up(modules, requests, keys, count, &complete));
    if (complete) return NULL;

    os_lock(&modules->loading_lock);
    brazen_status *status = modules_load_missing(modules, requests, keys, count, scratch);
    os_unlock(&modules->loading_lock);
    return status ? status : modules_look_up(modules, requests, keys, count, &complete);
}

bool cuda_modules_can_compile(cuda_modules *modules) {
    os_lock(&modules->loading_lock);
    const bool is_loaded = modules->compiler.library != NULL;
    os_unlock(&modules->loading_lock);
    return is_loaded;
}
