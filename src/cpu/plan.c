#include "cpu/plan.h"

brazen_status *cpu_planner_acquire(cpu_planner *planner, graph_value *recipe,
                                   const void **address) {
    STATUS_TRY(graph_take_status(planner->weights.builder));
    return planner->weights.acquire(planner->weights.self, recipe, address);
}

brazen_status *cpu_planner_will_read(cpu_planner *planner, const buffer *buffer) {
    if (buffer->role != BUFFER_WEIGHT || planner->addresses[buffer->index]) return NULL;
    graph_value *value = graph_cast(planner->weights.builder, buffer->value, buffer->type);
    const void *address = NULL;
    STATUS_TRY(cpu_planner_acquire(planner, value, &address));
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
