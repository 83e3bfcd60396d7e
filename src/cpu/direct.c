// Convolutions as one product over channels and taps, and their depthwise kin.
#include "cpu/conv.h"

enum {
    TILE_PIXELS = 2 * CPU_LANES / CPU_BLOCK,
    LEAST_TILE_PIXELS = 48,
    PATCH_BYTES = 256 << 10,
    PIECE_PANELS = 4,
};

// Tiles are wide rather than tall, for long runs in memory, but tall enough to share their halo.
static void choose_tile(cpu_conv *conv) {
    cpu_conv_axis *axes = conv->axes;
    int64_t pixel_bytes = conv->inputs * (int64_t)number_bytes(conv->type);
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        pixel_bytes *= MIN(axes[axis].stride, PATCH_BYTES / MIN(pixel_bytes, PATCH_BYTES));
    int64_t pixels = MIN(MAX(PATCH_BYTES / pixel_bytes, LEAST_TILE_PIXELS), TILE_PIXELS);
    const int64_t least_height = axes[CONV_HEIGHT].taps > 1 ? MIN(4, axes[CONV_HEIGHT].output) : 1;
    for (int axis = CONV_WIDTH; axis >= 0; axis--) {
        // Strides far beyond the taps would fill a patch with what no tap sees.
        const bool is_sparse = axes[axis].stride > 4 * axes[axis].taps;
        const int64_t most = is_sparse ? 1 : pixels / (axis == CONV_WIDTH ? least_height : 1);
        axes[axis].tile = divide_up(axes[axis].output, divide_up(axes[axis].output, most));
        pixels /= axes[axis].tile;
    }
}

static brazen_status *prepare_direct(cpu_planner *planner, cpu_conv *conv, cpu_round *packing) {
    choose_tile(conv);
    conv->rows_offset = cpu_reserve(&conv->scratch_bytes, TILE_PIXELS, sizeof(ptrdiff_t));
    conv->sums_offset = cpu_reserve(&conv->scratch_bytes, TILE_PIXELS * PIECE_PANELS + 1,
                                    CPU_BLOCK * number_bytes(conv->type));
    return cpu_panels_create(planner, conv->kernel, conv->is_depthwise ? 1 : conv->groups,
                             &conv->panels, packing);
}

// A product with a row for each pixel, which lacks only its panels.
static cpu_product begin_product(cpu_conv_task *task) {
    cpu_patch_fetch(task, task->extents);
    const cpu_conv *conv = task->conv;
    int64_t steps[GRAPH_SPATIAL_AXES];
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        steps[axis] = conv->axes[axis].stride * task->layout->strides[axis];
    ptrdiff_t *rows = (ptrdiff_t *)(task->worker->scratch + conv->rows_offset);
    int64_t count = 0;
    for (int64_t z = 0; z < task->extents[CONV_DEPTH]; z++)
        for (int64_t y = 0; y < task->extents[CONV_HEIGHT]; y++)
            for (int64_t x = 0, width = task->extents[CONV_WIDTH]; x < width; x++)
                rows[count++] =
                    z * steps[CONV_DEPTH] + y * steps[CONV_HEIGHT] + x * steps[CONV_WIDTH];
    cpu_forecast *forecast = &task->worker->forecast;
    cpu_forecast_spread(forecast,
                        count * conv->panels.depth * (task->end_panel - task->first_panel));
    return (cpu_product){.a = task->patch,
                         .c = task->worker->scratch + conv->sums_offset,
                         .rows = rows,
                         .depths = task->layout->depths,
                         .c_row_stride = CPU_BLOCK,
                         .c_panel_stride = count * CPU_BLOCK,
                         .row_count = count,
                         .forecast = forecast};
}

static void run_direct(cpu_conv_task *task) {
    const cpu_conv *conv = task->conv;
    cpu_product product = begin_product(task);
    for (int64_t panel = task->first_panel; panel < task->end_panel; panel += PIECE_PANELS) {
        product.panel_count = MIN(PIECE_PANELS, task->end_panel - panel);
        cpu_panels_select(&conv->panels, task->worker, task->group, panel, &product);
        cpu_multiply(task->worker->level, conv->type, &product);
        cpu_epilogue_run(task, panel, product.panel_count, product.c, task->extents);
    }
}

static void run_depthwise(cpu_conv_task *task) {
    cpu_product product = begin_product(task);
    cpu_panels_select(&task->conv->panels, task->worker, 0, task->group, &product);
    task->worker->level->depthwise(&product);
    cpu_epilogue_run(task, 0, 1, product.c, task->extents);
}

static bool is_depthwise(const cpu_conv *conv) { return conv->is_depthwise; }

const cpu_conv_method cpu_conv_direct = {"direct", NULL, prepare_direct, run_direct};
const cpu_conv_method cpu_conv_depthwise = {"depthwise", is_depthwise, prepare_direct,
                                            run_depthwise};
