#include "cpu/plan.h"

brazen_status *cpu_planner_will_read(cpu_planner *planner, const buffer *buffer) {
    if (buffer->role != BUFFER_WEIGHT || planner->addresses[buffer->index]) return NULL;
    const backend_weights weights = planner->weights;
    graph_value *value = graph_cast(weights.builder, buffer->value, buffer->type);
    STATUS_TRY(graph_take_status(weights.builder));
    const void *address = NULL;
    STATUS_TRY(weights.acquire(weights.self, value, &address));
    planner->addresses[buffer->index] = (void *)address;
    return NULL;
}

size_t cpu_reserve(size_t *bytes, int64_t count, size_t size) {
    const size_t offset = *bytes, most = SIZE_MAX / 2;
    size_t added = 0;
    if (__builtin_mul_overflow(count, size, &added) || offset >= most || added >= most - offset)
        *bytes = most;
    else
        *bytes += (added + MEMORY_ALIGNMENT - 1) & -(size_t)MEMORY_ALIGNMENT;
    return offset;
}
