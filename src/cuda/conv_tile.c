// The tactics of kernels/conv_tile.cu: convolutions of any size, stride and channel count.
#include "cuda/codegen.h"
#include "cuda/conv.h"

enum { WARP_PIXELS = 16, LEAST_STAGES = 2, MOST_STAGES = 4 };
enum { LOAD_LATENCY = 700, START_CYCLES = 2500 };

typedef struct tile_settings {
    bool wgmma;
    int slice;            // output channels of a block
    int rows;             // of a warp
    int warps_y, warps_x; // of a block
    int blocks;           // that can share a multiprocessor's registers
} tile_settings;

typedef struct tile_plan {
    conv_problem problem;
    int64_t taps, chunk, stages, resident_blocks;
    int64_t tiles_y, tiles_x, tiles, slices, shares;
    int64_t pixel_bytes, filter_bytes; // of one step
} tile_plan;

static int64_t halo_extent(const conv_axis *axis, int64_t outputs, int64_t fold) {
    // A 16-byte unit of a folded input holds half a step's taps, so the last taps need none.
    const int64_t last_tap = fold == 1 ? axis->taps - 1 : round_up(axis->taps, fold) - fold / 2;
    return (outputs - 1) * axis->stride + last_tap * axis->dilation + 1;
}

// Takes as many steps at once as it can, up to about a 3x3 step's worth, and as many stages.
static bool fit_shared_memory(tile_plan *plan, int64_t budget) {
    const int64_t step_bytes = plan->pixel_bytes + plan->filter_bytes;
    for (plan->chunk = MAX(4 / plan->taps, 1); plan->chunk > 0; plan->chunk--) {
        plan->stages = MIN(budget / (plan->chunk * step_bytes), MOST_STAGES);
        if (plan->problem.steps % plan->chunk || plan->stages < LEAST_STAGES + (plan->chunk > 1))
            continue;
        // Weights stay where they are if each stage always gets the same chunk.
        const int64_t chunks = plan->problem.steps / plan->chunk;
        if (chunks <= plan->stages)
            plan->stages = chunks == 1 ? LEAST_STAGES : plan->stages / chunks * chunks;
        return true;
    }
    return false;
}

static bool plan_tiles(const tile_settings *settings, const kernel *kernel,
                       const cuda_limits *limits, tile_plan *plan) {
    const conv_problem *problem = &plan->problem;
    if (settings->wgmma != limits->has_wgmma || conv_is_depthwise(kernel->anchor) ||
        !conv_describe_any(kernel, limits, settings->slice, &plan->problem) ||
        !conv_fills_steps(kernel, problem))
        return false;
    const int64_t height = (int64_t)settings->rows * settings->warps_y;
    const int64_t width = (int64_t)WARP_PIXELS * settings->warps_x;
    const double pixels = (double)halo_extent(&problem->y, height, 1) *
                          (double)halo_extent(&problem->x, width, problem->fold);
    if (pixels * CONV_STEP > limits->shared_bytes) return false;
    plan->taps = problem->y.taps * divide_up(problem->x.taps, problem->fold);
    plan->pixel_bytes =
        round_up((int64_t)pixels * CONV_STEP_BYTES / (problem->fold == 1 ? 1 : 2), 128);
    plan->filter_bytes = plan->taps * settings->slice * CONV_STEP_BYTES;

    plan->resident_blocks = settings->blocks;
    while (!fit_shared_memory(plan, tensor_core_shared_budget(limits, plan->resident_blocks)))
        if (--plan->resident_blocks == 0) return false;
    plan->tiles_y = divide_up(problem->y.output, height);
    plan->tiles_x = divide_up(problem->x.output, width);
    plan->tiles = problem->batch * problem->z.output * plan->tiles_y * plan->tiles_x;
    plan->slices = divide_up(problem->outputs, settings->slice);
    const int64_t room = limits->multiprocessors * plan->resident_blocks;
    plan->shares = MIN(MAX(room / plan->slices, 1), plan->tiles);
    return true;
}

static double tile_estimate(const cuda_tactic *tactic, const kernel *kernel,
                            const cuda_limits *limits) {
    const tile_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_tiles(settings, kernel, limits, &plan)) return -1;
    const int warps = settings->warps_y * settings->warps_x;
    const double arithmetic = (double)plan.taps * warps * settings->rows * settings->slice / 8 *
                              (settings->wgmma ? 1.2 : 1.6);
    const double loading = (double)(plan.pixel_bytes + plan.filter_bytes) / 64;
    const int64_t neighbours = divide_up(plan.shares * plan.slices, limits->multiprocessors);
    // With fewer than two warps to a scheduler, nothing runs while one waits.
    const double idleness = neighbours * warps < 8 ? 1.3 : 1;
    const int64_t steps = divide_up(plan.tiles, plan.shares) * neighbours * plan.problem.steps;
    const double waiting =
        (double)LOAD_LATENCY / (double)((plan.stages - 1) * plan.chunk * neighbours);
    return (double)steps * MAX((arithmetic + loading) * idleness, waiting) + START_CYCLES +
           tensor_core_memory_cycles(kernel, limits);
}

static void define_axis(cuda_launch *launch, const char *name, const conv_axis *axis, int warps,
                        int64_t outputs, int64_t fold) {
    cuda_define_list(launch, name,
                     (const int64_t[]){divide_up(axis->taps, fold), axis->stride, axis->dilation,
                                       warps, halo_extent(axis, outputs * warps, fold)},
                     5);
}

static void add_input(cuda_launch *launch, const kernel *kernel) {
    const program *input = &kernel->operands[0];
    cuda_add_int(launch, "input_depth", input->space.extents[KERNEL_DEPTH]);
    cuda_add_int(launch, "input_height", input->space.extents[KERNEL_HEIGHT]);
    cuda_add_int(launch, "input_width", input->space.extents[KERNEL_WIDTH]);
    if (kernel->source_count > 0) {
        cuda_add_buffers(launch, "sources", kernel->sources, kernel->source_count);
        return;
    }
    cuda_define(launch, "INPUTS", input->space.extents[KERNEL_CHANNEL]);
    cuda_generate(launch, input,
                  (cuda_program_form){"Input", KERNEL_CHANNEL, 1, 1U << KERNEL_CHANNEL});
}

static void tile_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const tile_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_tiles(settings, kernel, launch->limits, &plan)) return;
    const conv_problem *problem = &plan.problem;
    launch->entry = "conv_tile";
    launch->threads = (uint32_t)(32 * settings->warps_y * settings->warps_x);
    launch->blocks = plan.shares * plan.slices;
    launch->shared_bytes =
        (uint32_t)tensor_core_shared_budget(launch->limits, plan.resident_blocks);
    cuda_define(launch, "ROWS", settings->rows);
    cuda_define(launch, "RESIDENT_BLOCKS", plan.resident_blocks);
    cuda_define(launch, "CHUNK", plan.chunk);
    cuda_define(launch, "RING", plan.stages);
    cuda_define(launch, "FOLD", problem->fold);
    cuda_define(launch, "PIXEL_BYTES", plan.pixel_bytes);
    define_axis(launch, "AXIS_Y", &problem->y, settings->warps_y, settings->rows, 1);
    define_axis(launch, "AXIS_X", &problem->x, settings->warps_x, WARP_PIXELS, problem->fold);
    cuda_define_list(
        launch, "AXIS_Z",
        (const int64_t[]){problem->z.taps, problem->z.stride, problem->z.dilation, problem->z.pad},
        4);
    cuda_add_int(launch, "tile_count", plan.tiles);
    cuda_add_space(launch, "tiles",
                   &GRAPH_SHAPE(problem->batch * problem->z.output, plan.tiles_y, plan.tiles_x),
                   UINT32_MAX);
    add_input(launch, kernel);
    conv_build_common(launch, kernel, problem, settings->slice);
}

#define TILE_TACTIC(family, wgmma, slice, rows, down, across, blocks)                              \
    CUDA_TUNED_TACTIC("conv_" family "_" #slice "_" #rows "x" #down "x" #across, KERNEL_CONV,      \
                      tile, wgmma, slice, rows, down, across, blocks)
#define MMA_TACTIC(...) TILE_TACTIC("mma", false, __VA_ARGS__)
#define WGMMA_TACTIC(...) TILE_TACTIC("wgmma", true, __VA_ARGS__)

// Slice, rows, warps down and across, blocks.
const cuda_tactic cuda_conv_tile_tactics[] = {
    MMA_TACTIC(16, 1, 4, 1, 4),
    MMA_TACTIC(16, 4, 4, 1, 3),
    MMA_TACTIC(32, 4, 4, 1, 2),
    MMA_TACTIC(48, 4, 4, 2, 1),
    MMA_TACTIC(64, 2, 4, 1, 2),
    MMA_TACTIC(64, 4, 4, 2, 1),
    WGMMA_TACTIC(16, 4, 4, 1, 3),
    WGMMA_TACTIC(32, 1, 4, 1, 4),
    WGMMA_TACTIC(32, 4, 4, 1, 3),
    WGMMA_TACTIC(48, 2, 2, 2, 4),
    WGMMA_TACTIC(64, 2, 2, 2, 4),
    WGMMA_TACTIC(128, 2, 4, 2, 1),
    {0},
};
