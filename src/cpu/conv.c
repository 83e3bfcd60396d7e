#include "cpu/conv.h"

enum {
    LEAST_SHARED_OPERATIONS = 1 << 20,
    STREAKS_PER_THREAD = 16,
    MOST_EXACT_TAPS = 256, // whose products of bytes a float32 can sum
};

// The first that accepts a convolution runs it.
static const cpu_conv_method *const methods[] = {&cpu_conv_depthwise, &cpu_conv_winograd,
                                                 &cpu_conv_thin, &cpu_conv_direct};

// Bytes are summed as floats here, where that is exact.
static bool is_depthwise(const graph_value *conv) {
    const int64_t groups = conv->conv.groups, taps = graph_count(conv->inputs[1]) / groups;
    return groups > 1 && groups == conv->shape.extents[1] &&
           groups == conv->inputs[0]->shape.extents[1] &&
           (cpu_product_type(conv->type) == BRAZEN_FLOAT32 ||
            (graph_multiplies_codes(conv) && taps <= MOST_EXACT_TAPS));
}

bool cpu_conv_reads_planes(const schedule_target *target, const graph_value *conv,
                           brazen_type type) {
    (void)target;
    return (type == BRAZEN_FLOAT32 || cpu_is_byte(type)) &&
           (conv->conv.groups == 1 || is_depthwise(conv) ||
            conv->inputs[1]->shape.extents[1] % CPU_BLOCK == 0);
}

void *cpu_conv_plane(const cpu_conv_task *task, const buffer *planes, int64_t plane) {
    const graph_shape *shape = &planes->value->shape;
    const int64_t count = divide_up(shape->extents[1], CPU_BLOCK);
    const int64_t pixel = (task->batch * count + plane) * graph_shape_span(shape, 2, shape->rank);
    return (char *)task->worker->addresses[planes->index] +
           (size_t)pixel * CPU_BLOCK * number_bytes(planes->type);
}

void cpu_conv_forecast_box(const cpu_conv_task *task, const buffer *planes, int64_t plane,
                           const int64_t *starts, const int64_t *extents) {
    const graph_shape *shape = &planes->value->shape;
    const int64_t width = shape->extents[shape->rank - 1];
    const int64_t height = shape->rank > 3 ? shape->extents[shape->rank - 2] : 1;
    const size_t pixel_bytes = CPU_BLOCK * number_bytes(planes->type);
    const char *start = cpu_conv_plane(task, planes, plane);
    for (int64_t z = starts[CONV_DEPTH]; z < starts[CONV_DEPTH] + extents[CONV_DEPTH]; z++) {
        for (int64_t y = starts[CONV_HEIGHT]; y < starts[CONV_HEIGHT] + extents[CONV_HEIGHT]; y++) {
            const size_t pixel = (size_t)((z * height + y) * width + starts[CONV_WIDTH]);
            cpu_forecast_add(&task->worker->forecast, start + pixel * pixel_bytes,
                             (size_t)extents[CONV_WIDTH] * pixel_bytes);
        }
    }
}

static cpu_conv_task locate_task(const cpu_conv *conv, cpu_worker *worker, int64_t index) {
    cpu_conv_task task = {conv, worker};
    for (int at = GRAPH_SPATIAL_AXES - 1; at >= 0; at--) {
        const cpu_conv_axis *axis = &conv->axes[at];
        const int64_t tiles = divide_up(axis->output, axis->tile);
        task.starts[at] = index % tiles * axis->tile;
        task.extents[at] = MIN(axis->tile, axis->output - task.starts[at]);
        index /= tiles;
    }
    const int64_t panels = divide_up(conv->outputs, CPU_BLOCK);
    const thread_share pieces =
        thread_pool_share(divide_up(panels, CPU_MOST_PANELS), conv->parts, index % conv->parts);
    task.first_panel = pieces.first * CPU_MOST_PANELS;
    task.end_panel = MIN(pieces.end * CPU_MOST_PANELS, panels);
    task.group = index / conv->parts % conv->groups;
    task.batch = index / conv->parts / conv->groups;
    return task;
}

// A thread takes a streak of tasks, so that each can fetch the input of the next.
static void run_streak(const void *self, cpu_worker *worker, int64_t streak) {
    const cpu_conv *conv = self;
    const thread_share tasks = thread_pool_share(conv->task_count, conv->streak_count, streak);
    const int64_t first = tasks.first, end = tasks.end;
    cpu_conv_task next = locate_task(conv, worker, first);
    for (int64_t index = first; index < end; index++) {
        cpu_conv_task task = next;
        if (index + 1 < end) next = locate_task(conv, worker, index + 1);
        cpu_forecast_clear(&worker->forecast);
        if (conv->forecasts) cpu_epilogue_forecast(&task);
        if (conv->forecasts && index + 1 < end) cpu_patch_forecast(&next);
        conv->method->run(&task);
    }
}

void cpu_conv_describe(const kernel *kernel, cpu_conv *conv) {
    const graph_conv_geometry *geometry = &kernel->anchor->conv;
    const int64_t *input = kernel->operands[0].space.extents;
    const int64_t *weights = kernel->operands[1].space.extents;
    conv->kernel = kernel;
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        conv->axes[axis] =
            (cpu_conv_axis){.input = input[KERNEL_DEPTH + axis],
                            .output = kernel->body.space.extents[KERNEL_DEPTH + axis],
                            .taps = weights[KERNEL_DEPTH + axis],
                            .stride = geometry->strides[axis],
                            .dilation = geometry->dilations[axis],
                            .pad = geometry->pads[axis]};
    conv->is_depthwise = is_depthwise(kernel->anchor);
    conv->arithmetic = cpu_wide_arithmetic(
        conv->is_depthwise ? BRAZEN_FLOAT32 : cpu_product_type(kernel->anchor->type));
    conv->groups = conv->is_depthwise ? divide_up(geometry->groups, CPU_BLOCK) : geometry->groups;
    conv->inputs = conv->is_depthwise ? CPU_BLOCK : weights[1];
    conv->outputs = conv->is_depthwise ? CPU_BLOCK : weights[0] / geometry->groups;
    cpu_patch_choose(conv);
    const cpu_conv_method *const *method = methods;
    while ((*method)->accepts && !(*method)->accepts(conv)) method++;
    conv->method = *method;
}

brazen_status *cpu_conv_prepare(cpu_planner *planner, cpu_conv *conv, cpu_round *packing) {
    STATUS_TRY(conv->method->prepare(planner, conv, packing));
    STATUS_TRY(cpu_patch_prepare(planner, conv));
    return cpu_epilogue_prepare(planner, conv);
}

static int64_t count_tiles(const cpu_conv *conv) {
    int64_t tiles = conv->kernel->body.space.extents[KERNEL_BATCH] * conv->groups;
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        tiles *= divide_up(conv->axes[axis].output, conv->axes[axis].tile);
    return tiles;
}

// A small picture gets lower tiles than its method chose, of whole cells, until each thread has
// one.
static void divide_work(const cpu_planner *planner, cpu_conv *conv) {
    const int64_t pieces = divide_up(conv->outputs, (int64_t)CPU_MOST_PANELS * CPU_BLOCK);
    const int64_t threads = planner->thread_count;
    int64_t *height = &conv->axes[CONV_HEIGHT].tile;
    while (count_tiles(conv) * pieces<threads && * height> WINOGRAD_CELL &&
           kernel_operations(conv->kernel) >= (double)count_tiles(conv) * LEAST_SHARED_OPERATIONS)
        *height = round_up(*height / 2, WINOGRAD_CELL);
    conv->parts = cpu_parts_for_threads(planner->thread_count, count_tiles(conv), pieces);
    conv->task_count = count_tiles(conv) * conv->parts;
    conv->streak_count = threads == 1 ? 1 : MIN(conv->task_count, threads * STREAKS_PER_THREAD);
    conv->forecasts =
        graph_count(conv->kernel->anchor->inputs[0]) + graph_count(conv->kernel->anchor) >
        CPU_CACHED_ELEMENTS;
}

brazen_status *cpu_prepare_conv(cpu_planner *planner, const kernel *kernel, cpu_kernel *result) {
    cpu_conv *conv = ARENA_NEW(planner->arena, cpu_conv, 1);
    STATUS_TRY_MEMORY(conv);
    cpu_conv_describe(kernel, conv);
    STATUS_TRY(cpu_conv_prepare(planner, conv, &result->prelude));
    divide_work(planner, conv);
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, conv->scratch_bytes);
    result->tactic = conv->method->name;
    result->work = (cpu_round){run_streak, conv, conv->streak_count};
    return NULL;
}
