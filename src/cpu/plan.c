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

int64_t cpu_parts_for_threads(int threads, int64_t tasks, int64_t most) {
    enum { TASKS_PER_THREAD = 4 };
    if (threads == 1) return 1;
    const int64_t wanted = MIN(divide_up((int64_t)threads * TASKS_PER_THREAD, tasks), most);
    for (int64_t parts = wanted; 2 * parts > wanted; parts--)
        if (tasks * parts % threads == 0) return parts;
    return wanted;
}

int64_t cpu_tasks_for_tiles(const cpu_planner *planner, int64_t tiles, int64_t elements) {
    enum { LEAST_ELEMENTS = 1 << 12 }; // that are worth handing to a thread
    return cpu_parts_for_threads(planner->thread_count, 1,
                                 MAX(MIN(elements / LEAST_ELEMENTS, tiles), 1));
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
