#include "passes/schedule.h"

#include "passes/placement.h"

void *scheduler_allocate(scheduler *scheduler, size_t count, size_t size) {
    return graph_check_memory(scheduler->builder, arena_allocate(&scheduler->scratch, count, size));
}

void scheduler_become_view(graph_value *value, const graph_value *view) {
    value->primitive = GRAPH_VIEW;
    value->function = view->function;
    value->node = ""; // its readers' kernels do none of that node's work
    value->view = view->view;
    value->inputs = view->inputs;
    value->input_count = 1;
}

brazen_status *schedule_create(graph_builder *builder, graph_value *const *outputs, size_t count,
                               const schedule_options *options, schedule *schedule) {
    static void (*const passes[])(scheduler *) = {liveness_pass, prologue_pass, fusion_pass,
                                                  storage_pass,  write_pass,    chain_pass,
                                                  state_pass,    memory_pass};
    *schedule = (struct schedule){0};
    scheduler scheduler = {.builder = builder,
                           .scratch = {.allocator = builder->arena->allocator},
                           .options = options,
                           .outputs = outputs,
                           .output_count = count,
                           .schedule = schedule};
    const graph_origin least_origin = builder->least_origin;
    for (size_t pass = 0; pass < ARRAY_COUNT(passes) && !graph_failed(builder); pass++)
        passes[pass](&scheduler);
    builder->least_origin = least_origin; // reading arguments must not make packed weights late
    arena_release(&scheduler.scratch);
    return graph_take_status(builder);
}
