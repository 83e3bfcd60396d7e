// Runs a convolution's body on finished sums, in the order that suits what it stores.
#include "cpu/conv.h"
#include "cpu/survey.h"

// Whether the body reaches into a buffer just where the convolution's own result would lie.
static bool follows_result(const cpu_conv *conv, const buffer *buffer) {
    return buffer->plane == CPU_BLOCK &&
           graph_shape_equal(&buffer->value->shape, &conv->kernel->anchor->shape);
}

brazen_status *cpu_epilogue_prepare(cpu_planner *planner, cpu_conv *conv) {
    cpu_epilogue *epilogue = &conv->epilogue;
    const program *body = &conv->kernel->body;
    for (int position = 0; position < body->count; position++) {
        const program_instruction *access = &body->instructions[position];
        if (access->opcode != PROGRAM_LOAD && access->opcode != PROGRAM_STORE) continue;
        if (access->opcode == PROGRAM_STORE && access->buffer->plane)
            epilogue->stores_planes = true;
        if (follows_result(conv, access->buffer) && epilogue->plane_count < CPU_EPILOGUE_PLANES)
            epilogue->planes[epilogue->plane_count++] = access->buffer;
    }
    const graph_shape *shape =
        epilogue->stores_planes ? &body->space : &conv->kernel->anchor->shape;
    epilogue->channels = shape->extents[KERNEL_CHANNEL];

    cpu_survey survey;
    STATUS_TRY(cpu_survey_program(body, planner->arena->allocator, &survey));
    for (int level = 0; level < survey.nest.rank; level++) {
        const cpu_dimension *loop = &survey.nest.dimensions[level];
        if (loop->axis == KERNEL_CHANNEL && loop->step < CPU_BLOCK)
            epilogue->channel_steps |= 1U << loop->step;
    }
    return cpu_routine_create(planner, body, (cpu_routine_options){conv->arithmetic.sums},
                              &epilogue->routine);
}

void cpu_epilogue_forecast(const cpu_conv_task *task) {
    const cpu_conv *conv = task->conv;
    const int64_t first = task->group * conv->outputs / CPU_BLOCK;
    for (int64_t panel = task->first_panel; panel < task->end_panel; panel++)
        for (int index = 0; index < conv->epilogue.plane_count; index++)
            cpu_conv_forecast_box(task, conv->epilogue.planes[index], first + panel, task->starts,
                                  task->extents);
}

// The channels of a panel, split as a pixel shuffle divides them.
static void add_channel_loops(const cpu_epilogue *epilogue, int64_t width, cpu_nest *nest) {
    for (int64_t step = width - 1; step > 1; step--) {
        if (!(epilogue->channel_steps >> step & 1) || width % step) continue;
        cpu_nest_add(nest, KERNEL_CHANNEL, step, width / step, step);
        width = step;
    }
    cpu_nest_add(nest, KERNEL_CHANNEL, 1, width, 1);
}

static void run_body(const cpu_conv_task *task, int64_t channel, int64_t panels, int64_t width,
                     void *sums, const int64_t *extents) {
    const cpu_epilogue *epilogue = &task->conv->epilogue;
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[KERNEL_BATCH] = task->batch;
    nest.origin[KERNEL_CHANNEL] = channel;
    int64_t stride = extents[0] * extents[1] * extents[2] * CPU_BLOCK;
    cpu_nest_add(&nest, KERNEL_CHANNEL, CPU_BLOCK, panels, stride);
    if (!epilogue->stores_planes) {
        const int first = nest.rank;
        add_channel_loops(epilogue, width, &nest);
        // A tile takes all the channels, so that it reads whole lines of the sums.
        for (int level = first; level < nest.rank; level++)
            nest.dimensions[level].block = nest.dimensions[level].extent;
    }
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++) {
        stride /= extents[axis];
        nest.origin[KERNEL_DEPTH + axis] = task->starts[axis];
        cpu_nest_add(&nest, KERNEL_DEPTH + axis, 1, task->extents[axis], stride);
    }
    if (epilogue->stores_planes) add_channel_loops(epilogue, width, &nest);
    cpu_routine_sweep(&epilogue->routine, task->worker, &nest, sums);
}

void cpu_epilogue_run(const cpu_conv_task *task, int64_t panel, int64_t panel_count, void *sums,
                      const int64_t *extents) {
    const cpu_conv *conv = task->conv;
    const int64_t group_end = task->group + 1 < conv->groups ? (task->group + 1) * conv->outputs
                                                             : conv->epilogue.channels;
    const int64_t first = task->group * conv->outputs + panel * CPU_BLOCK;
    const int64_t count = MIN(panel_count * CPU_BLOCK, group_end - first);
    const int64_t whole = count / CPU_BLOCK;
    const size_t panel_bytes = (size_t)(extents[0] * extents[1] * extents[2]) * CPU_BLOCK *
                               number_bytes(conv->arithmetic.sums);
    if (whole) run_body(task, first, whole, CPU_BLOCK, sums, extents);
    if (count % CPU_BLOCK)
        run_body(task, first + whole * CPU_BLOCK, 1, count % CPU_BLOCK,
                 (char *)sums + (size_t)whole * panel_bytes, extents);
    // Where groups do not start at planes, the padding may reach beyond the last panel.
    if ((panel + panel_count) * CPU_BLOCK >= conv->outputs && first + count < group_end)
        run_body(task, first + count, 1, group_end - first - count, sums, extents);
}
