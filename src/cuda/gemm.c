// The tactics of kernels/gemm.cu: matmuls, and convolutions over small pictures or many channels.
// No extent enters their source, so a network's layers share a few kernels.
#include "cuda/codegen.h"
#include "cuda/conv.h"
#include "cuda/lines.h"

enum { LINE_BYTES = 128, UNITS_OF_LINE = 8, LEAST_STAGES = 2, MOST_STAGES = 6 };
enum { LEAST_STEPS_OF_SPLIT = 8, MOST_SPLITS = 16 };

// Rough cycles: of a load from L2, of a step however small, and of a block's start and end.
enum { LOAD_LATENCY = 700, LEAST_STEP = 400, BLOCK_OVERHEAD = 2000, BYTES_PER_CYCLE = 48 };

typedef struct gemm_settings {
    bool wgmma;
    int rows, slice; // of a warp: fragments of 16 rows, and columns
    int warps_down, warps_across;
    int blocks; // that can share a multiprocessor's registers
} gemm_settings;

typedef struct gemm_plan {
    conv_problem conv;
    lines_operand left, right;
    bool has_weights, can_split;
    int64_t batch, rows, columns, depth;
    int unit, step; // the elements of 16 bytes, and of a line
    int64_t tile_rows, tile_columns, stages, blocks, steps_of_block;
    graph_shape grid; // batch, rows, columns, splits
} gemm_plan;

static bool describe_matmul(const kernel *kernel, gemm_plan *plan) {
    const int64_t *extents = kernel->body.space.extents;
    plan->batch = extents[0];
    plan->rows = extents[1];
    plan->columns = extents[2];
    plan->depth = kernel->operands[0].space.extents[2];
    // Weights that a batch shares are a view, which packing would repeat.
    plan->has_weights = kernel->anchor->inputs[1]->origin == GRAPH_FROM_WEIGHTS && plan->batch == 1;
    plan->left = lines_describe(kernel, 0);
    if (!plan->has_weights) plan->right = lines_describe(kernel, 1);
    return MAX(plan->rows, plan->columns) < INT32_MAX / 2 && plan->depth < INT32_MAX / 256;
}

static bool describe_conv(const kernel *kernel, const cuda_limits *limits, gemm_plan *plan) {
    const conv_problem *conv = &plan->conv;
    if (!conv_describe_windows(kernel, limits, &plan->conv)) return false;
    plan->batch = kernel->anchor->conv.groups / conv->bundle;
    plan->rows = conv->batch * conv->y.output * conv->x.output;
    plan->columns = conv->outputs / plan->batch;
    plan->depth = conv->y.taps * conv->x.taps * conv->inputs;
    plan->has_weights = true;
    return plan->depth < INT32_MAX / 256;
}

// As many as fill the GPU, if the workspace has room for their sums.
static int64_t count_splits(const gemm_plan *plan, const cuda_limits *limits, int64_t tiles) {
    const int64_t room = CUDA_WORKSPACE_BYTES / (int64_t)sizeof(float) - CUDA_WORKSPACE_COUNTERS;
    const int64_t useful =
        MIN(limits->multiprocessors / tiles, plan->depth / plan->step / LEAST_STEPS_OF_SPLIT);
    return MAX(MIN(MIN(useful, MOST_SPLITS), room / (tiles * plan->tile_rows * plan->tile_columns)),
               1);
}

static bool plan_gemm(const gemm_settings *settings, const kernel *kernel,
                      const cuda_limits *limits, gemm_plan *plan) {
    if (settings->wgmma != limits->has_wgmma || !tensor_core_runs(limits, kernel)) return false;
    *plan = (gemm_plan){.tile_rows = (int64_t)16 * settings->rows * settings->warps_down,
                        .tile_columns = (int64_t)settings->slice * settings->warps_across,
                        .unit = tensor_core_unit(kernel),
                        .step = UNITS_OF_LINE * tensor_core_unit(kernel),
                        .blocks = settings->blocks};
    if (!(kernel->kind == KERNEL_CONV ? describe_conv(kernel, limits, plan)
                                      : describe_matmul(kernel, plan)))
        return false;
    const int64_t stage_bytes = (plan->tile_rows + plan->tile_columns) * LINE_BYTES;
    while (tensor_core_shared_budget(limits, plan->blocks) < LEAST_STAGES * stage_bytes)
        if (--plan->blocks == 0) return false;
    plan->stages = MIN(tensor_core_shared_budget(limits, plan->blocks) / stage_bytes, MOST_STAGES);

    plan->grid = GRAPH_SHAPE(plan->batch, divide_up(plan->rows, plan->tile_rows),
                             divide_up(plan->columns, plan->tile_columns), 1);
    const int64_t tiles = graph_shape_count(&plan->grid),
                  steps = divide_up(plan->depth, plan->step);
    plan->can_split =
        !tensor_core_sums_narrow(limits, kernel) && plan->tile_rows * plan->tile_columns <= 64 * 64;
    plan->steps_of_block =
        divide_up(steps, plan->can_split ? count_splits(plan, limits, tiles) : 1);
    plan->grid.extents[3] = divide_up(steps, plan->steps_of_block);
    // Computing an operand takes registers that the largest tiles do not have.
    const bool computes = kernel->kind == KERNEL_MATMUL &&
                          !(plan->left.buffer && (plan->has_weights || plan->right.buffer));
    return tiles < INT32_MAX && !(computes && settings->rows * settings->slice > 64);
}

static double gemm_estimate(const cuda_tactic *tactic, const kernel *kernel,
                            const cuda_limits *limits) {
    const gemm_settings *settings = tactic->settings;
    gemm_plan plan;
    if (!plan_gemm(settings, kernel, limits, &plan)) return -1;
    const int64_t turns = divide_up(graph_shape_count(&plan.grid), limits->multiprocessors);
    const double together = (double)MIN(turns, plan.blocks),
                 area = (double)(plan.tile_rows * plan.tile_columns);
    // A warp loads its own fragments, and a larger share of the tile uses each more often.
    const double fragments = 1.0 / settings->rows + 16.0 / settings->slice;
    const double arithmetic = area / 32 * (limits->has_wgmma ? 1.2 : 1 + fragments);
    const double loading =
        (double)(plan.tile_rows + plan.tile_columns) * LINE_BYTES / BYTES_PER_CYCLE;
    const double waiting = MAX(LOAD_LATENCY / (double)(plan.stages - 1), LEAST_STEP) / together;
    const double step = MAX(MAX(arithmetic, loading), waiting) + MIN(arithmetic, loading) / 4;
    const double ends = (BLOCK_OVERHEAD * (plan.grid.extents[3] > 1 ? 2 : 1) + area / 8) / together;
    return (double)turns * ((double)plan.steps_of_block * step + ends) +
           tensor_core_memory_cycles(kernel, limits);
}

// --- Building ---

// [columns, depth], with the depth padded to whole units. It serves every tactic.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int unused) {
    (void)unused;
    graph_value *weights =
        kernel->kind == KERNEL_CONV
            ? conv_window_weights(builder, kernel)
            : graph_pad_to_multiple(
                  builder, graph_permute(builder, kernel->anchor->inputs[1], GRAPH_AXES(0, 2, 1)),
                  2, tensor_core_unit(kernel));
    return tensor_core_cast(builder, kernel, weights);
}

static void add_operands(cuda_launch *launch, const kernel *kernel, const gemm_plan *plan) {
    cuda_define(launch, "CONV", kernel->kind == KERNEL_CONV);
    if (kernel->kind == KERNEL_CONV)
        conv_add_windows(launch, kernel, &plan->conv);
    else
        lines_add(launch, kernel, &plan->left, 0);
    cuda_define(launch, "RIGHT_IS_FIXED", plan->has_weights);
    if (!plan->has_weights) {
        lines_add(launch, kernel, &plan->right, 1);
        return;
    }
    const int64_t line = round_up(plan->depth, plan->unit),
                  layout[3] = {0, plan->columns * line, line};
    cuda_define(launch, "RIGHT_IS_COPIED", true);
    cuda_add_weights(launch, "right", tensor_core_right_type(kernel), (cuda_packing){pack_weights});
    cuda_add_field(launch, "int64_t", "right_layout[3]", layout, sizeof layout);
}

static void gemm_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const gemm_settings *settings = tactic->settings;
    gemm_plan plan;
    if (!plan_gemm(settings, kernel, launch->limits, &plan)) return;
    const int64_t splits = plan.grid.extents[3];
    launch->entry = "gemm";
    launch->threads = (uint32_t)(32 * settings->warps_down * settings->warps_across);
    launch->blocks = graph_shape_count(&plan.grid);
    launch->shared_bytes =
        (uint32_t)(plan.stages * (plan.tile_rows + plan.tile_columns) * LINE_BYTES);
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "ROWS", settings->rows);
    cuda_define(launch, "SLICE", settings->slice);
    cuda_define(launch, "WARPS_DOWN", settings->warps_down);
    cuda_define(launch, "WARPS_ACROSS", settings->warps_across);
    cuda_define(launch, "BLOCKS", plan.blocks);
    cuda_define(launch, "RING", plan.stages);
    cuda_define(launch, "SPLIT", plan.can_split);
    cuda_add_int(launch, "rows", plan.rows);
    cuda_add_int(launch, "columns", plan.columns);
    cuda_add_int(launch, "depth", plan.depth);
    cuda_add_int(launch, "steps_of_block", plan.steps_of_block);
    cuda_add_space(launch, "grid", &plan.grid, UINT32_MAX);
    if (plan.can_split) {
        cuda_define(launch, "COUNTERS", CUDA_WORKSPACE_COUNTERS);
        cuda_add_int(launch, "splits", splits);
        cuda_add_workspace(launch, "workspace");
        launch->uses_workspace = splits > 1;
    }
    add_operands(launch, kernel, &plan);
    const int axis = kernel->kind == KERNEL_CONV ? KERNEL_CHANNEL : 2;
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", axis,
                                      tensor_core_lanes(&kernel->body, axis, settings->slice),
                                      .is_quick = true});
}

#define GEMM_TACTICS(name, ...)                                                                    \
    CUDA_TUNED_TACTIC("matmul_" name, KERNEL_MATMUL, gemm, __VA_ARGS__),                           \
        CUDA_TUNED_TACTIC("conv_gemm_" name, KERNEL_CONV, gemm, __VA_ARGS__)

const cuda_tactic cuda_gemm_tactics[] = {
    GEMM_TACTICS("mma_32x64", false, 1, 32, 2, 2, 2),
    GEMM_TACTICS("mma_128x64", false, 2, 32, 4, 2, 2),
    GEMM_TACTICS("mma_128x96", false, 2, 48, 4, 2, 1),
    GEMM_TACTICS("mma_128x128", false, 4, 32, 2, 4, 1),
    // It leaves no registers for a convolution's windows.
    CUDA_TUNED_TACTIC("matmul_mma_128x256", KERNEL_MATMUL, gemm, false, 4, 64, 2, 4, 1),
    GEMM_TACTICS("wgmma_64x32", true, 1, 32, 4, 1, 3),
    GEMM_TACTICS("wgmma_64x64", true, 1, 64, 4, 1, 2),
    GEMM_TACTICS("wgmma_128x64", true, 1, 64, 8, 1, 2),
    GEMM_TACTICS("wgmma_128x128", true, 1, 128, 8, 1, 2),
    {0},
};
