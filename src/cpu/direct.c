// Convolutions as one product over channels and taps, and their depthwise and thin kin.
#include "cpu/conv.h"
#include "cpu/finish.h"

enum {
    TILE_PIXELS = CPU_LANES / CPU_BLOCK,
    MOST_TILE_PIXELS = 4 * TILE_PIXELS, // where no sums have to stay in cache
    LEAST_TILE_PIXELS = 48,
    PATCH_BYTES = 256 << 10,
    PIECE_PANELS = CPU_MOST_PANELS,
    WIDTH_STEP = 8, // the height of most microkernels
};

// Tiles are wide rather than tall, for long runs in memory, but tall enough to share their halo.
static void choose_tile(cpu_conv *conv) {
    cpu_conv_axis *axes = conv->axes;
    int64_t pixel_bytes = conv->inputs * (int64_t)number_bytes(conv->arithmetic.left);
    for (int axis = 0; axis < GRAPH_SPATIAL_AXES; axis++)
        pixel_bytes *= MIN(axes[axis].stride, PATCH_BYTES / MIN(pixel_bytes, PATCH_BYTES));
    const int64_t most_pixels = conv->target ? MOST_TILE_PIXELS : TILE_PIXELS;
    int64_t pixels = MIN(MAX(PATCH_BYTES / pixel_bytes, LEAST_TILE_PIXELS), most_pixels);
    const int64_t height = axes[CONV_HEIGHT].taps > 1 ? (conv->target ? 8 : 4) : 1;
    const int64_t least_height = MIN(height, axes[CONV_HEIGHT].output);
    for (int axis = CONV_WIDTH; axis >= 0; axis--) {
        // Strides far beyond the taps would fill a patch with what no tap sees.
        const bool is_sparse = axes[axis].stride > 4 * axes[axis].taps;
        const int64_t most = is_sparse ? 1 : pixels / (axis == CONV_WIDTH ? least_height : 1);
        axes[axis].tile = cpu_even_part(axes[axis].output, most);
        if (axis == CONV_WIDTH)
            axes[axis].tile =
                MIN(round_up(axes[axis].tile, WIDTH_STEP), MIN(most, axes[axis].output));
        pixels /= axes[axis].tile;
    }
}

static brazen_status *prepare_tiles(cpu_planner *planner, cpu_conv *conv) {
    if (cpu_product_type(conv->kernel->anchor->type) == BRAZEN_FLOAT32 &&
        (conv->groups == 1 || conv->outputs % CPU_BLOCK == 0))
        STATUS_TRY(cpu_finish_match(planner, conv->kernel, &conv->finish, &conv->target));
    if (conv->target && conv->target->plane != CPU_BLOCK) conv->target = NULL;
    choose_tile(conv);
    conv->sums_offset = cpu_reserve(&conv->scratch_bytes, TILE_PIXELS * PIECE_PANELS + 1,
                                    CPU_BLOCK * number_bytes(conv->arithmetic.sums));
    return NULL;
}

static brazen_status *prepare_direct(cpu_planner *planner, cpu_conv *conv, cpu_round *packing) {
    if (!conv->is_depthwise && cpu_has_fixed_weights(conv->kernel->anchor)) {
        conv->arithmetic = cpu_arithmetic_of(planner->level, conv->kernel);
        cpu_patch_choose(conv);
    }
    STATUS_TRY(prepare_tiles(planner, conv));
    return cpu_panels_create(planner, conv->kernel, conv->is_depthwise ? 1 : conv->groups,
                             conv->arithmetic, &conv->panels, packing);
}

// The weights become one panel, whose depth is [plane, tap, output].
static brazen_status *prepare_thin(cpu_planner *planner, cpu_conv *conv, cpu_round *packing) {
    (void)packing;
    STATUS_TRY(prepare_tiles(planner, conv));
    graph_builder *builder = planner->weights.builder;
    graph_value *weights = conv->kernel->anchor->inputs[1];
    const int64_t planes = conv->patch_layers,
                  taps = graph_shape_span(&weights->shape, 2, weights->shape.rank);
    weights = graph_pad_to_multiple(builder, weights, 0, CPU_THIN_OUTPUTS);
    weights = graph_pad_to_multiple(builder, weights, 1, CPU_BLOCK);
    weights =
        graph_reshape(builder, weights, GRAPH_SHAPE(CPU_THIN_OUTPUTS, planes, CPU_BLOCK, taps));
    weights = graph_permute(builder, weights, GRAPH_AXES(1, 3, 0, 2));
    weights = graph_reshape(builder, weights,
                            GRAPH_SHAPE(1, planes * taps * CPU_THIN_OUTPUTS, CPU_BLOCK));
    return cpu_panels_from_weights(planner, weights, conv->arithmetic, &conv->panels);
}

// Sums the pixels of a task into an array with these extents, in as few products as it allows.
static void multiply_pixels(const cpu_conv_task *task, cpu_product product,
                            const int64_t *extents) {
    const cpu_conv *conv = task->conv;
    const int64_t width = task->extents[CONV_WIDTH],
                  size = (int64_t)number_bytes(conv->arithmetic.sums);
    const bool is_dense = width == conv->axes[CONV_WIDTH].tile && width == extents[CONV_WIDTH];
    const int64_t height = is_dense ? task->extents[CONV_HEIGHT] : 1;
    const int64_t slice_stride = conv->axes[CONV_DEPTH].stride * task->layout->strides[CONV_DEPTH] /
                                 conv->arithmetic.per_word;
    char *sums = product.c;
    product.row_count = height * width;
    product.c_row_stride = CPU_BLOCK;
    product.c_panel_stride = extents[0] * extents[1] * extents[2] * CPU_BLOCK;
    for (int64_t z = 0; z < task->extents[CONV_DEPTH]; z++) {
        for (int64_t y = 0; y < task->extents[CONV_HEIGHT]; y += height) {
            product.a = (const char *)task->patch + z * slice_stride * size;
            product.rows = task->layout->rows + y * conv->axes[CONV_WIDTH].tile;
            product.c =
                sums + (z * extents[CONV_HEIGHT] + y) * extents[CONV_WIDTH] * CPU_BLOCK * size;
            if (conv->is_depthwise)
                task->worker->level->depthwise(&product);
            else if (conv->method == &cpu_conv_thin)
                task->worker->level->thin(&product);
            else
                cpu_multiply(task->worker->level, conv->panels.type, &product);
        }
    }
}

static void multiply_into_target(const cpu_conv_task *task, cpu_product product, int64_t panel) {
    const cpu_conv *conv = task->conv;
    const int64_t *starts = task->starts, plane = task->group * conv->outputs / CPU_BLOCK + panel;
    product.finish = cpu_finish_from(conv->finish, plane);
    if (conv->target->role == BUFFER_HANDED) {
        const cpu_window *window = task->worker->window;
        product.c = window->data +
                    cpu_window_offset(window, plane, starts[CONV_HEIGHT], starts[CONV_WIDTH]);
        multiply_pixels(task, product, (int64_t[]){1, window->rows, window->columns});
        return;
    }
    const int64_t extents[] = {conv->axes[0].output, conv->axes[1].output, conv->axes[2].output};
    const int64_t pixel = (starts[0] * extents[1] + starts[1]) * extents[2] + starts[2];
    product.c = (float *)cpu_conv_plane(task, conv->target, plane) + pixel * CPU_BLOCK;
    multiply_pixels(task, product, extents);
}

static void run_direct(cpu_conv_task *task) {
    const cpu_conv *conv = task->conv;
    cpu_worker *worker = task->worker;
    cpu_patch_fetch(task, task->extents);
    const int64_t pixels = task->extents[0] * task->extents[1] * task->extents[2];
    cpu_forecast_spread(&worker->forecast,
                        pixels * conv->panels.depth * (task->end_panel - task->first_panel));
    cpu_product product = {.c = worker->scratch + conv->sums_offset,
                           .depths = task->layout->depths,
                           .is_flipped = conv->arithmetic.flips,
                           .forecast = &worker->forecast};
    for (int64_t panel = task->first_panel; panel < task->end_panel; panel += PIECE_PANELS) {
        product.panel_count = MIN(PIECE_PANELS, task->end_panel - panel);
        if (conv->is_depthwise)
            cpu_panels_select(&conv->panels, worker, 0, task->group, &product);
        else
            cpu_panels_select(&conv->panels, worker, task->group, panel, &product);
        if (conv->target) {
            multiply_into_target(task, product, panel);
        } else {
            multiply_pixels(task, product, task->extents);
            cpu_epilogue_run(task, panel, product.panel_count, product.c, task->extents);
        }
    }
}

static bool is_depthwise(const cpu_conv *conv) { return conv->is_depthwise; }

static bool is_thin(const cpu_conv *conv) {
    return conv->outputs <= CPU_THIN_OUTPUTS && conv->inputs >= 2 * (int64_t)CPU_BLOCK &&
           conv->groups == 1 && conv->copies_planes && conv->kernel->source_count == 1 &&
           conv->arithmetic.sums == BRAZEN_FLOAT32 && cpu_has_fixed_weights(conv->kernel->anchor);
}

const cpu_conv_method cpu_conv_thin = {"thin", is_thin, prepare_thin, run_direct};
const cpu_conv_method cpu_conv_direct = {"direct", NULL, prepare_direct, run_direct};
const cpu_conv_method cpu_conv_depthwise = {"depthwise", is_depthwise, prepare_direct, run_direct};
