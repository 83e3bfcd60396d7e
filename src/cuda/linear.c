// The tactics of kernels/linear.cu: matmuls of many rows with weights, on sm_90a.
#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { TILE_ROWS = 128, LINE_BYTES = 128, BODY_LANES = 8, GROUP = 32, THREADS = 384 };
enum { BARRIER_BYTES = 256, START_CYCLES = 2500, BYTES_PER_CYCLE = 56 };

typedef struct linear_settings {
    int slice;        // the columns of a tile
    bool takes_turns; // each team has tiles of its own
} linear_settings;

typedef struct linear_plan {
    const buffer *left;
    int64_t rows, columns, depth, row_stride, tiles_down, tiles, steps;
} linear_plan;

// The elements of a line.
static int step_of(const kernel *kernel) {
    return LINE_BYTES / (int)number_bytes(kernel->operand_type);
}

static bool plan_linear(const linear_settings *settings, const kernel *kernel,
                        const cuda_limits *limits, linear_plan *plan) {
    const int64_t *extents = kernel->body.space.extents;
    if (!limits->has_wgmma || !tensor_core_runs(limits, kernel) || extents[0] != 1 ||
        kernel->anchor->inputs[1]->origin != GRAPH_FROM_WEIGHTS)
        return false;
    int64_t offset, strides[3];
    const buffer *left = program_as_strided_load(&kernel->operands[0], &offset, strides);
    if (!left || left->type != kernel->operand_type || offset != 0 || strides[2] != 1) return false;
    *plan = (linear_plan){left,       extents[1],
                          extents[2], kernel->operands[0].space.extents[2],
                          strides[1], .tiles_down = divide_up(extents[1], TILE_ROWS)};
    plan->tiles = plan->tiles_down * divide_up(plan->columns, settings->slice);
    plan->steps = divide_up(plan->depth, step_of(kernel));
    return plan->row_stride >= plan->depth && plan->row_stride % tensor_core_unit(kernel) == 0 &&
           plan->columns % BODY_LANES == 0 &&
           MAX(MAX(plan->rows, plan->columns), MAX(plan->depth, plan->tiles)) < INT32_MAX / 2;
}

static double linear_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    const linear_settings *settings = tactic->settings;
    linear_plan plan;
    if (!plan_linear(settings, kernel, limits, &plan)) return -1;
    const double arithmetic = TILE_ROWS * settings->slice / 32.0;
    const double loading = (double)(TILE_ROWS + settings->slice) * LINE_BYTES / BYTES_PER_CYCLE;
    const double products = (double)plan.steps * MAX(arithmetic, loading);
    const double epilogue = (8.0 + 0.4 * kernel->body.count) * settings->slice;
    const double turns = (double)divide_up(plan.tiles, limits->multiprocessors);
    const double cycles = settings->takes_turns ? turns * MAX(products, epilogue) + 2 * epilogue
                                                : turns * (products + epilogue);
    return cycles + START_CYCLES + tensor_core_memory_cycles(kernel, limits);
}

// [step, column, a line of the depth], so that a stage's weights lie together. Within each 32
// columns the order is such that a thread's sums are those of 8 neighbours.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int unused) {
    (void)unused;
    const int step = step_of(kernel);
    graph_value *weights = tensor_core_pad(
        builder, tensor_core_pad(builder, kernel->anchor->inputs[1], 1, step), 2, GROUP);
    const int64_t *extents = weights->shape.extents;
    enum { STEPS, DEPTH, GROUPS, THREAD, PAIR, OF_PAIR };
    weights = graph_reshape(builder, weights,
                            GRAPH_SHAPE(extents[1] / step, step, extents[2] / GROUP, 4, 4, 2));
    weights =
        graph_permute(builder, weights, GRAPH_AXES(STEPS, GROUPS, PAIR, THREAD, OF_PAIR, DEPTH));
    return tensor_core_cast(builder, kernel, weights);
}

static void add_operands(cuda_launch *launch, const linear_plan *plan, int slice) {
    const int bytes = (int)number_bytes(plan->left->type);
    const uint32_t step = (uint32_t)(LINE_BYTES / bytes);
    const uint64_t row_bytes = (uint64_t)(bytes * plan->row_stride),
                   columns = (uint64_t)round_up(plan->columns, GROUP);
    const cuda_tensor_map left = {.extents = {(uint64_t)plan->depth, (uint64_t)plan->rows, 1, 1, 1},
                                  .strides = {row_bytes, row_bytes, row_bytes, row_bytes},
                                  .box = {step, TILE_ROWS, 1, 1, 1},
                                  .swizzle_bytes = LINE_BYTES,
                                  .element_bytes = bytes};
    const uint64_t step_bytes = columns * LINE_BYTES;
    const cuda_tensor_map right = {.extents = {step, columns, (uint64_t)plan->steps, 1, 1},
                                   .strides = {LINE_BYTES, step_bytes, step_bytes, step_bytes},
                                   .box = {step, (uint32_t)slice, 1, 1, 1},
                                   .swizzle_bytes = LINE_BYTES,
                                   .element_bytes = bytes};
    cuda_add_tensor_maps(launch, "left", &plan->left, &left, 1);
    cuda_add_weights_map(launch, "right", (cuda_packing){pack_weights}, &right);
}

static void linear_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const linear_settings *settings = tactic->settings;
    const cuda_limits *limits = launch->limits;
    linear_plan plan;
    if (!plan_linear(settings, kernel, limits, &plan)) return;
    const int stage_bytes = (TILE_ROWS + settings->slice) * LINE_BYTES;
    const int stages = (limits->shared_bytes - BARRIER_BYTES) / stage_bytes;
    launch->entry = "linear";
    launch->threads = THREADS;
    launch->blocks = (uint32_t)MIN(plan.tiles, limits->multiprocessors);
    launch->shared_bytes = (uint32_t)(stages * stage_bytes + BARRIER_BYTES);
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "CONV", false);
    cuda_define(launch, "ROWS", settings->takes_turns ? 2 : 1);
    cuda_define(launch, "SLICE", settings->slice);
    cuda_define(launch, "RING", stages);
    add_operands(launch, &plan, settings->slice);
    cuda_add_int(launch, "rows", plan.rows);
    cuda_add_int(launch, "columns", plan.columns);
    cuda_add_int(launch, "steps", plan.steps);
    cuda_add_int(launch, "tile_count", plan.tiles);
    cuda_add_divisor(launch, "tiles_down", plan.tiles_down);
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, BODY_LANES, .is_quick = true});
}

#define LINEAR_TACTIC(name, ...)                                                                   \
    CUDA_TUNED_TACTIC("linear_" name, KERNEL_MATMUL, linear, __VA_ARGS__)

const cuda_tactic cuda_linear_tactics[] = {
    LINEAR_TACTIC("96", 96, false),
    LINEAR_TACTIC("192", 192, false),
    LINEAR_TACTIC("256", 256, false),
    LINEAR_TACTIC("64_turns", 64, true),
    LINEAR_TACTIC("96_turns", 96, true),
    LINEAR_TACTIC("128_turns", 128, true),
    {0},
};
