#include "engine/segment.h"

// A cut turns values into inputs, so the schedule gets its own copies of those that it describes.
static brazen_status *segment_detach(schedule *schedule, arena *arena) {
    for (size_t index = 0; index < schedule->kernel_count; index++) {
        graph_value **anchor = &schedule->kernels[index].anchor;
        if (*anchor) STATUS_TRY_MEMORY(*anchor = arena_copy(arena, *anchor, 1, sizeof **anchor));
    }
    for (size_t index = 0; index < schedule->fault_count; index++) {
        const graph_value **fault = &schedule->faults[index];
        STATUS_TRY_MEMORY(*fault = arena_copy(arena, *fault, 1, sizeof **fault));
    }
    return NULL;
}

brazen_status *segment_create(backend *backend, backend_weights weights,
                              graph_value *const *outputs, size_t count,
                              const schedule_options *options, segment *segment) {
    *segment = (struct segment){.backend = backend};
    if (count == 0) return NULL;
    arena *arena = weights.builder->arena;
    schedule *schedule = &segment->schedule;
    STATUS_TRY(schedule_create(weights.builder, outputs, count, options, schedule));
    STATUS_TRY(segment_detach(schedule, arena));
    STATUS_TRY_MEMORY(segment->addresses = ARENA_NEW(arena, void *, schedule->buffer_count));
    backend_plan *plan;
    STATUS_TRY(backend->functions->plan_create(backend, schedule, weights, &plan));
    segment->plan = plan;
    return NULL;
}

void segment_destroy(segment *segment) {
    if (segment->plan) segment->backend->functions->plan_destroy(segment->plan);
    segment->plan = NULL;
}

brazen_status *segment_run(segment *segment, backend_stream *stream, void *const *inputs,
                           void *const *outputs, void *scratch, backend_kernel_report *reports) {
    if (!segment->plan) return NULL;
    for (size_t index = 0; index < segment->schedule.buffer_count; index++) {
        const buffer *buffer = segment->schedule.buffers[index];
        void **address = &segment->addresses[index];
        switch (buffer->role) {
        case BUFFER_INPUT: *address = inputs[buffer->slot]; break;
        case BUFFER_OUTPUT: *address = outputs[buffer->slot]; break;
        case BUFFER_SCRATCH: *address = scratch ? (char *)scratch + buffer->offset : NULL; break;
        case BUFFER_WEIGHT:
        case BUFFER_HANDED: break;
        }
    }
    return segment->backend->functions->plan_run(segment->plan, stream, segment->addresses,
                                                 reports);
}

brazen_status *segment_wait(backend *backend, backend_stream *stream, const segment *suspect,
                            const char **overflowed) {
    uint32_t fault = 0;
    STATUS_TRY(backend->functions->wait(stream, &fault));
    if (fault == 0) return NULL;
    if (!suspect || fault > suspect->schedule.fault_count)
        return status_create(BRAZEN_INTERNAL_ERROR,
                             "a kernel reported the unknown fault %" PRIu32 "; please report this",
                             fault);
    const graph_value *check = suspect->schedule.faults[fault - 1];
    const char *node = check->node ? check->node : "";
    if (check->primitive == GRAPH_MAP && check->function == GRAPH_REQUIRE)
        return status_create(BRAZEN_INVALID_ARGUMENT, "node '%s': %s", node, check->complaint);
    if (overflowed) *overflowed = node;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "node '%s': a value is too large for float16, so the results are wrong; "
                         "run again, as the context now uses float32, or choose the precision bf16",
                         node);
}
