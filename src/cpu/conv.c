#include "cpu/conv.h"

// Threads get no fewer panels than the widest microkernel takes.
enum { LEAST_PART_PANELS = 4 };

// The first that accepts a convolution runs it.
static const cpu_conv_method *const methods[] = {&cpu_conv_depthwise, &cpu_conv_winograd,
                                                 &cpu_conv_direct};

static bool is_depthwise(const graph_value *conv) {
    const int64_t groups = conv->conv.groups;
    return groups > 1 && groups == conv->shape.extents[1] &&
           groups == conv->inputs[0]->shape.extents[1] &&
           cpu_product_type(conv->type) == BRAZEN_FLOAT32;
}

bool cpu_conv_reads_planes(const schedule_target *target, const graph_value *conv,
                           brazen_type type) {
    (void)target;
    return type == BRAZEN_FLOAT32 && (conv->conv.groups == 1 || is_depthwise(conv) ||
                                      conv->inputs[1]->shape.extents[1] % CPU_BLOCK == 0);
}

static void run_body(const cpu_conv_task *task, int64_t channel, int64_t panels, int64_t width,
                     void *sums, const int64_t *extents) {
    cpu_nest nest;
    cpu_nest_init(&nest);
    nest.origin[KERNEL_BATCH] = task->batch;
    nest.origin[KERNEL_CHANNEL] = channel;
    int64_t stride = extents[0] * extents[1] * extents[2] * CPU_BLOCK;
    cpu_nest_add(&nest, KERNEL_CHANNEL, CPU_BLOCK, panels, stride);
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++) {
        stride /= extents[axis];
        nest.origin[KERNEL_DEPTH + axis] = task->starts[axis];
        cpu_nest_add(&nest, KERNEL_DEPTH + axis, 1, task->extents[axis], stride);
    }
    cpu_nest_add(&nest, KERNEL_CHANNEL, 1, width, 1);
    cpu_routine_sweep(&task->conv->body, task->worker, &nest, sums);
}

void cpu_conv_finish(const cpu_conv_task *task, int64_t panel, int64_t panel_count, void *sums,
                     const int64_t *extents) {
    const cpu_conv *conv = task->conv;
    // The last group also has the channels that pad the last plane.
    const int64_t group_end = task->group + 1 < conv->groups
                                  ? (task->group + 1) * conv->outputs
                                  : conv->kernel->body.space.extents[KERNEL_CHANNEL];
    const int64_t first = task->group * conv->outputs + panel * CPU_BLOCK;
    const int64_t count = MIN(panel_count * CPU_BLOCK, group_end - first);
    const int64_t whole = count / CPU_BLOCK;
    const size_t panel_bytes =
        (size_t)(extents[0] * extents[1] * extents[2]) * CPU_BLOCK * number_bytes(conv->type);
    if (whole) run_body(task, first, whole, CPU_BLOCK, sums, extents);
    if (count % CPU_BLOCK)
        run_body(task, first + whole * CPU_BLOCK, 1, count % CPU_BLOCK,
                 (char *)sums + (size_t)whole * panel_bytes, extents);
    // Where groups do not start at planes, the padding may reach beyond the last panel.
    if ((panel + panel_count) * CPU_BLOCK >= conv->outputs && first + count < group_end)
        run_body(task, first + count, 1, group_end - first - count, sums, extents);
}

static void run_conv(const void *self, cpu_worker *worker, int64_t index) {
    const cpu_conv *conv = self;
    cpu_conv_task task = {conv, worker};
    for (int at = GRAPH_SPATIAL_AXES - 1; at >= 0; at--) {
        const cpu_conv_axis *axis = &conv->axes[at];
        const int64_t tiles = divide_up(axis->output, axis->tile);
        task.starts[at] = index % tiles * axis->tile;
        task.extents[at] = MIN(axis->tile, axis->output - task.starts[at]);
        index /= tiles;
    }
    task.first_panel = index % conv->parts * conv->part_panels;
    task.end_panel = MIN(task.first_panel + conv->part_panels, divide_up(conv->outputs, CPU_BLOCK));
    task.group = index / conv->parts % conv->groups;
    task.batch = index / conv->parts / conv->groups;
    conv->method->run(&task);
}

static void describe(const kernel *kernel, cpu_conv *conv) {
    const graph_conv_geometry *geometry = &kernel->anchor->conv;
    const int64_t *input = kernel->operands[0].space.extents;
    const int64_t *weights = kernel->operands[1].space.extents;
    conv->kernel = kernel;
    conv->type = cpu_product_type(kernel->anchor->type);
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        conv->axes[axis] =
            (cpu_conv_axis){.input = input[KERNEL_DEPTH + axis],
                            .output = kernel->body.space.extents[KERNEL_DEPTH + axis],
                            .taps = weights[KERNEL_DEPTH + axis],
                            .stride = geometry->strides[axis],
                            .dilation = geometry->dilations[axis],
                            .pad = geometry->pads[axis]};
    conv->is_depthwise = is_depthwise(kernel->anchor);
    conv->groups = conv->is_depthwise ? divide_up(geometry->groups, CPU_BLOCK) : geometry->groups;
    conv->inputs = conv->is_depthwise ? CPU_BLOCK : weights[1];
    conv->outputs = conv->is_depthwise ? CPU_BLOCK : weights[0] / geometry->groups;
}

// Returns the number of tasks.
static int64_t divide_work(const cpu_planner *planner, cpu_conv *conv) {
    int64_t tasks = conv->kernel->body.space.extents[KERNEL_BATCH] * conv->groups;
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        tasks *= divide_up(conv->axes[axis].output, conv->axes[axis].tile);
    const int64_t pieces = divide_up(conv->outputs, (int64_t)LEAST_PART_PANELS * CPU_BLOCK);
    const int64_t part_pieces = divide_up(pieces, cpu_parts_for_threads(planner, tasks, pieces));
    conv->part_panels = part_pieces * LEAST_PART_PANELS;
    conv->parts = divide_up(pieces, part_pieces);
    return tasks * conv->parts;
}

brazen_status *cpu_prepare_conv(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    cpu_conv *conv = ARENA_NEW(planner->arena, cpu_conv, 1);
    STATUS_TRY_MEMORY(conv);
    describe(kernel, conv);
    cpu_patch_choose(conv);
    const cpu_conv_method *const *method = methods;
    while ((*method)->accepts && !(*method)->accepts(conv)) method++;
    conv->method = *method;
    STATUS_TRY(conv->method->prepare(planner, conv, &result->packing));
    STATUS_TRY(cpu_patch_prepare(planner, conv));
    STATUS_TRY(
        cpu_routine_create(planner, &kernel->body, (cpu_routine_options){conv->type}, &conv->body));
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, conv->scratch_bytes);
    result->tactic = conv->method->name;
    result->work = (cpu_round){run_conv, conv, divide_work(planner, conv)};
    return NULL;
}
