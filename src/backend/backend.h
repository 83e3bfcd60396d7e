// What an engine needs of a device. Any thread may call a backend; a stream, and a plan, serve one
// thread at a time.
#pragma once

#include "base/cache.h"
#include "base/thread_pool.h"
#include "passes/schedule.h"

typedef struct backend backend;
typedef struct backend_stream backend_stream;
typedef struct backend_plan backend_plan;

typedef enum backend_family {
    BACKEND_BEST,
    BACKEND_RTX,
    BACKEND_RTX20,
    BACKEND_GENERAL
} backend_family;

typedef struct backend_options {
    brazen_allocator allocator;
    brazen_logger logger;
    thread_pool *threads; // outlives the backend
    int ordinal;
    backend_family family;
    bool accumulates_narrow; // products of float16 may be summed in float16
    bool ignores_vendor;     // no library of NVIDIA's runs a kernel
    cache *cache;            // outlives the backend
} backend_options;

// Gives the address on the device of a value that no run changes, row-major and in its own type.
// It is valid as long as the plan. To pack weights, a backend builds views of them and asks for
// those.
typedef struct backend_weights {
    brazen_status *(*acquire)(void *self, graph_value *value, const void **address);
    void *self;
    graph_builder *builder;
} backend_weights;

// How a backend reaches the other ranks.
typedef struct backend_collectives {
    // Runs a KERNEL_COLLECTIVE in stream order, given the addresses of its two buffers.
    brazen_status *(*run)(void *self, const kernel *kernel, const void *source, void *result,
                          backend_stream *stream);
    // Gives every rank the bits that any has set.
    brazen_status *(*vote)(void *self, unsigned *flags);
    void *self;
    bool stay_on_device; // `run` only queues work, which a graph can capture
} backend_collectives;

// What one kernel of a plan is, and how long it took.
typedef struct backend_kernel_report {
    const char *tactic;
    double seconds;
} backend_kernel_report;

typedef struct backend_functions {
    void (*destroy)(backend *backend);

    // Aligned to SCHEDULE_ALIGNMENT on a GPU and to MEMORY_ALIGNMENT on the CPU.
    // `release` waits for the work that may still use the memory.
    brazen_status *(*allocate)(backend *backend, size_t size, void **memory);
    void (*release)(backend *backend, void *memory);

    // Host memory that the device copies at full speed, and while the host goes on. Kernels may
    // write to it, at the same address.
    brazen_status *(*allocate_pinned)(backend *backend, size_t size, void **memory);
    void (*release_pinned)(backend *backend, void *memory);

    // Wraps the caller's `native` stream, if that is not null.
    brazen_status *(*stream_create)(backend *backend, void *native, backend_stream **stream);
    void (*stream_destroy)(backend_stream *stream);

    // In stream order. A source in host memory may be reused once this returns, unless the caller
    // has pinned it.
    brazen_status *(*copy)(backend_stream *stream, void *target, brazen_memory target_memory,
                           const void *source, brazen_memory source_memory, size_t size);

    // Waits for the stream. `*fault` is what a kernel has reported since the last wait, or 0.
    brazen_status *(*wait)(backend_stream *stream, uint32_t *fault);

    // Waits for the stream, and gives the device's time since the stream's previous lap.
    brazen_status *(*lap)(backend_stream *stream, double *seconds);

    // The schedule outlives the plan.
    brazen_status *(*plan_create)(backend *backend, const schedule *schedule,
                                  backend_weights weights, backend_plan **plan);
    void (*plan_destroy)(backend_plan *plan);

    // `addresses` has an entry for each buffer of the schedule, weights aside, and may change
    // from run to run. With `reports`, one for each kernel, it times the kernels and waits.
    brazen_status *(*plan_run)(backend_plan *plan, backend_stream *stream, void *const *addresses,
                               backend_kernel_report *reports);

    // The bytes in use on the device beyond those when the backend was created.
    size_t (*memory_used)(backend *backend);
    size_t (*memory_free)(backend *backend);

    // Marks the stream's work so far, and waits only for its previous mark. A fault is left for
    // `wait` to give. Null where all work is done by the call that asks for it.
    brazen_status *(*trail)(backend_stream *stream, bool *has_fault);
} backend_functions;

struct backend {
    const backend_functions *functions;
    schedule_target target;
    brazen_memory memory;
    int architecture;     // of a GPU: 75, 86, 90, 120...; else 0
    hash binary_identity; // of all that its compiled kernels depend on, other than their source
    char name[128];       // of the processor
    const backend_collectives *collectives; // null if there are no other ranks
    bool avoids_graphs; // launches kernel by kernel; set it before the first run
};
