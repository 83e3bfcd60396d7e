// A segment is a part of a graph, scheduled and compiled for a backend.
#pragma once

#include "backend/backend.h"

// Zeroed, it does nothing. It must not move, and lives no longer than its graph.
typedef struct segment {
    backend *backend;
    schedule schedule;
    backend_plan *plan;
    void **addresses; // of its buffers
} segment;

// The size of a value as the engine stores it.
static inline size_t segment_bytes(const graph_value *value) {
    return (size_t)graph_count(value) * number_bytes(value->type);
}

// The graph is that of `weights.builder`, and may be changed afterwards.
brazen_status *segment_create(backend *backend, backend_weights weights,
                              graph_value *const *outputs, size_t count,
                              const schedule_options *options, segment *segment);
void segment_destroy(segment *segment);

// `inputs` and `outputs` are by slot. `reports` may be null.
brazen_status *segment_run(segment *segment, backend_stream *stream, void *const *inputs,
                           void *const *outputs, void *scratch, backend_kernel_report *reports);

// Waits for a stream. If a kernel has reported a fault, it was one of `suspect`, which may be null.
// If that fault is an overflow of float16, `*overflowed` receives its node, unless that is null.
brazen_status *segment_wait(backend *backend, backend_stream *stream, const segment *suspect,
                            const char **overflowed);
