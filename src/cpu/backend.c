// Memory is the host's, and a stream does its work before it returns.
#include "cpu/backend.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/os.h"
#include "cpu/attention.h"
#include "cpu/conv.h"
#include "cpu/matmul.h"

typedef struct cpu_backend {
    backend base;
    brazen_allocator allocator;
    thread_pool *threads;
    cpu_level level;
    atomic_size_t used;
} cpu_backend;

// The workers' memory belongs to the stream, so that all of its plans share it.
struct backend_stream {
    cpu_backend *backend;
    char *memory;
    size_t capacity;
    uint32_t fault;
    double lap_start;
};

struct backend_plan {
    arena arena;
    const schedule *schedule;
    cpu_kernel *kernels;
    void **addresses;
    cpu_needs needs;
};

static void destroy(backend *base) { memory_free(((cpu_backend *)base)->allocator, base); }

// --- Memory ---

// It lies just before the memory that is handed out.
typedef struct allocation {
    char *start;
    size_t size;
} allocation;

// Large memory starts at a large page. What is skipped is never touched, and so costs nothing.
static brazen_status *allocate(backend *base, size_t size, void **memory) {
    cpu_backend *backend = (cpu_backend *)base;
    const size_t alignment = size >= OS_LARGE_PAGE ? OS_LARGE_PAGE : MEMORY_ALIGNMENT;
    char *start =
        size < SIZE_MAX / 2 ? memory_allocate(backend->allocator, alignment + size) : NULL;
    if (!start)
        return status_create(BRAZEN_OUT_OF_MEMORY,
                             "cannot allocate %zu bytes of host memory; free some, or use smaller "
                             "inputs",
                             size);
    *memory = start + alignment - (uintptr_t)start % alignment;
    ((allocation *)*memory)[-1] = (allocation){start, size};
    os_prefer_large_pages(*memory, size);
    atomic_fetch_add(&backend->used, size);
    return NULL;
}

static void release(backend *base, void *memory) {
    if (!memory) return;
    cpu_backend *backend = (cpu_backend *)base;
    const allocation held = ((allocation *)memory)[-1];
    atomic_fetch_sub(&backend->used, held.size);
    memory_free(backend->allocator, held.start);
}

static size_t memory_used(backend *base) { return atomic_load(&((cpu_backend *)base)->used); }

static size_t memory_available(backend *base) {
    (void)base;
    return os_available_memory();
}

// --- Streams ---

static brazen_status *stream_create(backend *base, void *native, backend_stream **stream) {
    (void)native;
    cpu_backend *backend = (cpu_backend *)base;
    STATUS_TRY_MEMORY(*stream = memory_allocate(backend->allocator, sizeof **stream));
    **stream = (backend_stream){backend, .lap_start = os_seconds()};
    return NULL;
}

static void stream_destroy(backend_stream *stream) {
    if (!stream) return;
    release(&stream->backend->base, stream->memory);
    memory_free(stream->backend->allocator, stream);
}

static brazen_status *copy(backend_stream *stream, void *target, brazen_memory target_memory,
                           const void *source, brazen_memory source_memory, size_t size) {
    (void)stream;
    if (target_memory != BRAZEN_HOST || source_memory != BRAZEN_HOST)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the CPU cannot reach a tensor in GPU memory; copy it to the host, or "
                             "choose the device cuda");
    if (size) memmove(target, source, size);
    return NULL;
}

static brazen_status *take_fault(backend_stream *stream, uint32_t *fault) {
    *fault = stream->fault;
    stream->fault = 0;
    return NULL;
}

static brazen_status *lap(backend_stream *stream, double *seconds) {
    const double now = os_seconds();
    *seconds = now - stream->lap_start;
    stream->lap_start = now;
    return NULL;
}

// --- Plans ---

static void plan_destroy(backend_plan *plan) {
    if (!plan) return;
    const brazen_allocator allocator = plan->arena.allocator;
    arena_release(&plan->arena);
    memory_free(allocator, plan);
}

static brazen_status *prepare_collective(cpu_planner *planner, const kernel *kernel,
                                         cpu_kernel *result) {
    result->tactic = "collective";
    return cpu_planner_will_read(planner, kernel->sources[0]);
}

static brazen_status *prepare_kernels(const cpu_backend *backend, backend_weights weights,
                                      backend_plan *plan) {
    static cpu_prepare *const preparers[] = {
        [KERNEL_MAP] = cpu_prepare_map,           [KERNEL_ROWS] = cpu_prepare_rows,
        [KERNEL_SCAN] = cpu_prepare_scan,         [KERNEL_SORT] = cpu_prepare_sort,
        [KERNEL_COLLECTIVE] = prepare_collective, [KERNEL_MATMUL] = cpu_prepare_matmul,
        [KERNEL_PACKED] = cpu_prepare_matmul,     [KERNEL_CHAIN] = cpu_prepare_chain,
        [KERNEL_CONV] = cpu_prepare_conv,         [KERNEL_ATTENTION] = cpu_prepare_attention,
    };
    const schedule *schedule = plan->schedule;
    plan->kernels = ARENA_NEW(&plan->arena, cpu_kernel, schedule->kernel_count);
    plan->addresses = ARENA_NEW(&plan->arena, void *, schedule->buffer_count);
    STATUS_TRY_MEMORY(plan->kernels && plan->addresses);
    cpu_planner planner = {&plan->arena, &backend->level, weights, plan->addresses,
                           thread_pool_size(backend->threads)};
    for (size_t index = 0; index < schedule->kernel_count; index++) {
        const kernel *kernel = &schedule->kernels[index];
        STATUS_TRY(preparers[kernel->kind](&planner, kernel, &plan->kernels[index]));
    }
    plan->needs = planner.needs;
    return NULL;
}

static brazen_status *plan_create(backend *base, const schedule *schedule, backend_weights weights,
                                  backend_plan **result) {
    const cpu_backend *backend = (cpu_backend *)base;
    backend_plan *plan = memory_allocate(backend->allocator, sizeof *plan);
    STATUS_TRY_MEMORY(plan);
    *plan = (backend_plan){{.allocator = backend->allocator}, schedule};
    brazen_status *status = prepare_kernels(backend, weights, plan);
    if (status) plan_destroy(plan);
    *result = status ? NULL : plan;
    return status;
}

// Lays the workers and their memory out in the stream's, which it grows if need be.
static brazen_status *equip_workers(const backend_plan *plan, backend_stream *stream, int count) {
    size_t bytes = 0;
    cpu_reserve(&bytes, count, sizeof(cpu_worker));
    const size_t frames = cpu_reserve(&bytes, count, plan->needs.frame_bytes);
    const size_t scratches = cpu_reserve(&bytes, count, plan->needs.scratch_bytes);
    const size_t shared = cpu_reserve(&bytes, 1, plan->needs.shared_bytes);
    if (bytes > stream->capacity) {
        void *memory = NULL;
        STATUS_TRY(allocate(&stream->backend->base, bytes, &memory));
        release(&stream->backend->base, stream->memory);
        stream->memory = memory;
        stream->capacity = bytes;
    }
    for (size_t index = 0; index < (size_t)count; index++) {
        cpu_worker *worker = (cpu_worker *)stream->memory + index;
        worker->level = &stream->backend->level;
        worker->addresses = plan->addresses;
        worker->frame = stream->memory + frames + index * plan->needs.frame_bytes;
        worker->scratch = stream->memory + scratches + index * plan->needs.scratch_bytes;
        worker->shared = stream->memory + shared;
        worker->held_self = NULL;
        worker->fault = 0;
    }
    return NULL;
}

typedef struct job {
    const cpu_round *round;
    cpu_worker *workers;
} job;

static void run_task(void *context, int64_t index, int worker) {
    const job *job = context;
    job->round->task(job->round->self, &job->workers[worker], index);
}

static void run_round(const backend_stream *stream, const cpu_round *round) {
    job job = {round, (cpu_worker *)stream->memory};
    if (round->count == 1) run_task(&job, 0, 0);
    if (round->count > 1) thread_pool_run(stream->backend->threads, round->count, run_task, &job);
}

static uint32_t lowest_fault(const cpu_worker *workers, int count) {
    uint32_t lowest = 0;
    for (const cpu_worker *worker = workers; worker < workers + count; worker++)
        if (worker->fault && (!lowest || worker->fault < lowest)) lowest = worker->fault;
    return lowest;
}

static brazen_status *run_collective(const backend_plan *plan, backend_stream *stream,
                                     const kernel *kernel) {
    const backend_collectives *collectives = stream->backend->base.collectives;
    return collectives->run(collectives->self, kernel, plan->addresses[kernel->sources[0]->index],
                            plan->addresses[kernel->result->index], stream);
}

static brazen_status *plan_run(backend_plan *plan, backend_stream *stream, void *const *addresses,
                               backend_kernel_report *reports) {
    const schedule *schedule = plan->schedule;
    const int worker_count = thread_pool_size(stream->backend->threads);
    STATUS_TRY(equip_workers(plan, stream, worker_count));
    for (size_t index = 0; index < schedule->buffer_count; index++)
        if (schedule->buffers[index]->role != BUFFER_WEIGHT)
            plan->addresses[index] = addresses[index];
    for (size_t index = 0; index < schedule->kernel_count; index++) {
        const cpu_kernel *kernel = &plan->kernels[index];
        const double start = reports ? os_seconds() : 0;
        if (schedule->kernels[index].kind == KERNEL_COLLECTIVE)
            STATUS_TRY(run_collective(plan, stream, &schedule->kernels[index]));
        run_round(stream, &kernel->prelude);
        run_round(stream, &kernel->work);
        if (reports) reports[index] = (backend_kernel_report){kernel->tactic, os_seconds() - start};
    }
    if (!stream->fault) stream->fault = lowest_fault((cpu_worker *)stream->memory, worker_count);
    return NULL;
}

static const backend_functions functions = {
    .destroy = destroy,
    .allocate = allocate,
    .release = release,
    .allocate_pinned = allocate,
    .release_pinned = release,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .copy = copy,
    .wait = take_fault,
    .lap = lap,
    .plan_create = plan_create,
    .plan_destroy = plan_destroy,
    .plan_run = plan_run,
    .memory_used = memory_used,
    .memory_free = memory_available,
};

static bool chains(const schedule_target *target, const kernel *producer, const kernel *next,
                   bool is_handed) {
    const cpu_backend *backend =
        (const cpu_backend *)((const char *)target - offsetof(struct backend, target));
    return is_handed && cpu_conv_chains(producer, next, thread_pool_size(backend->threads));
}

brazen_status *cpu_backend_create(const backend_options *options, backend **result) {
    cpu_level level;
    STATUS_TRY(cpu_level_choose(&level));
    cpu_backend *backend = memory_allocate(options->allocator, sizeof *backend);
    STATUS_TRY_MEMORY(backend);
    const schedule_target target = {cpu_conv_reads_planes, .widest_plane = CPU_BLOCK,
                                    .fuses_attention = cpu_fuses_attention,
                                    .packs_weights = cpu_matmul_packs_weights, .chains = chains};
    *backend = (cpu_backend){
        {&functions, target, BRAZEN_HOST}, options->allocator, options->threads, level};
    (void)snprintf(backend->base.name, sizeof backend->base.name, "CPU (%s)", level.name);
    *result = &backend->base;
    return NULL;
}
