// 3x3 convolutions by Winograd's F(4x4, 3x3): a cell of 16 pixels takes 36 products for each pair
// of channels instead of 144. The cells of a tile are transformed, multiplied point by point as 36
// matmuls, and transformed back, all within the second cache. An infinity or a NaN in the input
// spoils each whole cell that sees it.
#include "cpu/conv.h"

enum {
    TAPS = 3,
    POINTS = WINOGRAD_SPAN * WINOGRAD_SPAN,
    TILE_CELLS = 24, // every microkernel's height divides it
    MOST_CELLS_ACROSS = 8,
    PIECE_PANELS = CPU_MOST_PANELS,
    LEAST_CELLS = 16, // or reading the weights, which are four times as large, takes what it saves
    LEAST_INPUTS = 8,
};

struct cpu_winograd {
    // Both are [point, cell, channel]: the inputs, and the products of a piece of the outputs.
    size_t inputs_offset, products_offset;
    ptrdiff_t input_point_stride, product_point_stride;
    const ptrdiff_t *rows;
    ptrdiff_t depths[];
};

static int64_t cells_in(int64_t pixels) { return divide_up(pixels, WINOGRAD_CELL); }

static bool accepts(const cpu_conv *conv) {
    const cpu_conv_axis *axes = conv->axes;
    for (int axis = CONV_HEIGHT; axis <= CONV_WIDTH; axis++)
        if (axes[axis].taps != TAPS || axes[axis].stride != 1 || axes[axis].dilation != 1 ||
            axes[axis].output < WINOGRAD_CELL)
            return false;
    return conv->copies_planes && conv->arithmetic.sums == BRAZEN_FLOAT32 && conv->groups == 1 &&
           axes[CONV_DEPTH].taps == 1 && conv->inputs >= LEAST_INPUTS &&
           cpu_has_fixed_weights(conv->kernel->anchor) &&
           cells_in(axes[CONV_HEIGHT].output) * cells_in(axes[CONV_WIDTH].output) >= LEAST_CELLS;
}

// What a tap contributes to a point: its power of the point, over the point's Lagrange denominator.
static double tap_weight(int point, int tap) {
    const double p = WINOGRAD_NEAR, q = WINOGRAD_FAR, points[] = {0, p, -p, q, -q};
    if (point == WINOGRAD_SPAN - 1) return tap == TAPS - 1; // infinity
    double weight = 1;
    for (int power = 0; power < tap; power++) weight *= points[point];
    for (int other = 0; other < WINOGRAD_SPAN - 1; other++)
        if (other != point) weight /= points[point] - points[other];
    return weight;
}

// The taps are packed first, so that the product lies as the panels of the points do.
static brazen_status *pack_weights(cpu_planner *planner, cpu_conv *conv) {
    float matrix[POINTS][TAPS * TAPS];
    const int64_t taps = ARRAY_COUNT(matrix[0]);
    for (int point = 0; point < POINTS; point++)
        for (int tap = 0; tap < taps; tap++)
            matrix[point][tap] = (float)(tap_weight(point / WINOGRAD_SPAN, tap / TAPS) *
                                         tap_weight(point % WINOGRAD_SPAN, tap % TAPS));
    graph_builder *builder = planner->weights.builder;
    graph_value *weights = graph_cast(builder, conv->kernel->anchor->inputs[1], BRAZEN_FLOAT32);
    weights = graph_reshape(builder, weights, GRAPH_SHAPE(conv->outputs, conv->inputs, taps));
    weights = cpu_panels_arrange(builder, graph_permute(builder, weights, GRAPH_AXES(2, 1, 0)), 1);
    weights = graph_reshape(builder, weights, GRAPH_SHAPE(taps, graph_count(weights) / taps));
    graph_value *transform = graph_constant(builder, BRAZEN_FLOAT32, GRAPH_SHAPE(POINTS, taps),
                                            matrix, GRAPH_FROM_WEIGHTS);
    conv->panels =
        cpu_panels_describe(conv->arithmetic, &GRAPH_SHAPE(POINTS, conv->inputs, conv->outputs));
    return cpu_planner_acquire(planner, graph_matmul(builder, transform, weights),
                               &conv->panels.packed);
}

static void choose_tile(cpu_conv_axis *axes) {
    const int64_t across = cells_in(axes[CONV_WIDTH].output);
    const int64_t width = across > 2 * (int64_t)MOST_CELLS_ACROSS
                              ? MOST_CELLS_ACROSS
                              : cpu_even_part(across, MOST_CELLS_ACROSS);
    axes[CONV_DEPTH].tile = 1;
    axes[CONV_HEIGHT].tile =
        MIN(TILE_CELLS / width, cells_in(axes[CONV_HEIGHT].output)) * WINOGRAD_CELL;
    axes[CONV_WIDTH].tile = width * WINOGRAD_CELL;
}

static brazen_status *prepare(cpu_planner *planner, cpu_conv *conv, cpu_round *packing) {
    (void)packing;
    choose_tile(conv->axes);
    cpu_winograd *winograd = conv->winograd = arena_allocate(
        planner->arena, 1, sizeof *winograd + (size_t)conv->inputs * sizeof *winograd->depths);
    STATUS_TRY_MEMORY(winograd);
    const int64_t channels = conv->patch_layers * CPU_BLOCK;
    STATUS_TRY_MEMORY(winograd->rows = cpu_offsets(planner->arena, TILE_CELLS, channels));
    for (int64_t channel = 0; channel < conv->inputs; channel++)
        winograd->depths[channel] = cpu_patch_channel_offset(conv, CPU_BLOCK, channel);

    // An odd number of cache lines keeps the points of a cell in different sets.
    const int64_t panels = MIN(divide_up(conv->outputs, CPU_BLOCK), PIECE_PANELS);
    winograd->input_point_stride = TILE_CELLS * channels + CPU_BLOCK;
    winograd->product_point_stride = (TILE_CELLS * panels + 1) * CPU_BLOCK;
    size_t *bytes = &conv->scratch_bytes;
    winograd->inputs_offset =
        cpu_reserve(bytes, POINTS * winograd->input_point_stride, sizeof(float));
    winograd->products_offset =
        cpu_reserve(bytes, POINTS * winograd->product_point_stride, sizeof(float));
    conv->sums_offset = cpu_reserve(bytes, TILE_CELLS * WINOGRAD_CELL * WINOGRAD_CELL + 1,
                                    CPU_BLOCK * sizeof(float));
    return pack_weights(planner, conv);
}

// `extents` are the task's, in whole cells.
static void transform_inputs(const cpu_conv_task *task, const int64_t *extents, float *inputs) {
    const cpu_conv *conv = task->conv;
    const ptrdiff_t row_stride = task->layout->strides[CONV_HEIGHT];
    for (int64_t plane = 0; plane < conv->patch_layers; plane++) {
        const float *pixels = (const float *)task->patch + plane * task->layout->channel_stride;
        const ptrdiff_t *row = conv->winograd->rows;
        for (int64_t y = 0; y < extents[CONV_HEIGHT]; y += WINOGRAD_CELL)
            for (int64_t x = 0; x < extents[CONV_WIDTH]; x += WINOGRAD_CELL)
                task->worker->level->winograd_input(
                    inputs + *row++ + plane * CPU_BLOCK, conv->winograd->input_point_stride,
                    pixels + y * row_stride + x * CPU_BLOCK, row_stride);
    }
}

static void transform_outputs(const cpu_conv_task *task, const int64_t *extents,
                              const float *products, float *sums) {
    const ptrdiff_t row_stride = extents[CONV_WIDTH] * CPU_BLOCK;
    for (int64_t y = 0; y < extents[CONV_HEIGHT]; y += WINOGRAD_CELL)
        for (int64_t x = 0; x < extents[CONV_WIDTH]; x += WINOGRAD_CELL, products += CPU_BLOCK)
            task->worker->level->winograd_output(sums + y * row_stride + x * CPU_BLOCK, row_stride,
                                                 products,
                                                 task->conv->winograd->product_point_stride);
}

static void run(cpu_conv_task *task) {
    const cpu_conv *conv = task->conv;
    const cpu_winograd *winograd = conv->winograd;
    const int64_t down = cells_in(task->extents[CONV_HEIGHT]);
    const int64_t across = cells_in(task->extents[CONV_WIDTH]);
    const int64_t extents[] = {1, down * WINOGRAD_CELL, across * WINOGRAD_CELL};
    float *inputs = (float *)(task->worker->scratch + winograd->inputs_offset);
    float *products = (float *)(task->worker->scratch + winograd->products_offset);
    float *sums = (float *)(task->worker->scratch + conv->sums_offset);
    cpu_patch_fetch(task, extents);
    transform_inputs(task, extents, inputs);

    cpu_product product = {.rows = winograd->rows,
                           .depths = winograd->depths,
                           .c_row_stride = CPU_BLOCK,
                           .c_panel_stride = (ptrdiff_t)TILE_CELLS * CPU_BLOCK,
                           .row_count = down * across,
                           .forecast = &task->worker->forecast};
    cpu_forecast_spread(product.forecast, POINTS * product.row_count * conv->inputs *
                                              (task->end_panel - task->first_panel));
    for (int64_t first = task->first_panel; first < task->end_panel; first += PIECE_PANELS) {
        product.panel_count = MIN(PIECE_PANELS, task->end_panel - first);
        for (int point = 0; point < POINTS; point++) {
            product.a = inputs + point * winograd->input_point_stride;
            product.c = products + point * winograd->product_point_stride;
            cpu_panels_select(&conv->panels, task->worker, point, first, &product);
            cpu_multiply(task->worker->level, BRAZEN_FLOAT32, &product);
        }
        for (int64_t panel = 0; panel < product.panel_count; panel++) {
            transform_outputs(task, extents, products + panel * product.c_panel_stride, sums);
            cpu_epilogue_run(task, first + panel, 1, sums, extents);
        }
    }
}

const cpu_conv_method cpu_conv_winograd = {"winograd", accepts, prepare, run};
