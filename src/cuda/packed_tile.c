// The tactics of kernels/packed_tile.cu: many rows times packed weights.
#include "cuda/codegen.h"
#include "cuda/lines.h"
#include "cuda/packed.h"

enum { STEP = FRAGMENTS_PIECE, LINE_BYTES = 2 * STEP, MOST_STAGES = 8, BAND = 8, LEAST_ROWS = 2 };

// Rough cycles: of a step's barrier and widening, and of a block's start and end.
enum { STEP_CYCLES = 160, BLOCK_CYCLES = 2500, BYTES_PER_CYCLE = 48 };

typedef struct tile_settings {
    bool wgmma;
    int rows, warps, tiles; // the tiles are each warp's
    int blocks;             // that can share a multiprocessor's registers
} tile_settings;

typedef struct tile_plan {
    packed_problem problem;
    lines_operand left;
    int64_t blocks, stages, stage_bytes;
    graph_shape down, grid;
} tile_plan;

static bool plan_tile(const tile_settings *settings, const kernel *kernel,
                      const cuda_limits *limits, tile_plan *plan) {
    *plan = (tile_plan){packed_describe(kernel), .blocks = settings->blocks};
    const packed_problem *problem = &plan->problem;
    if (settings->wgmma != limits->has_wgmma || !number_is_16_bit_float(kernel->operand_type) ||
        !tensor_core_takes(limits, kernel->operand_type) || problem->rows < LEAST_ROWS)
        return false;
    plan->left = lines_describe(kernel, 0);
    const int64_t tiles = (int64_t)settings->warps * settings->tiles;
    plan->stage_bytes = (int64_t)settings->rows * LINE_BYTES + tiles * packed_bytes(problem, STEP);
    while (tensor_core_shared_budget(limits, plan->blocks) <
           (settings->wgmma ? 4 : 2) * plan->stage_bytes)
        if (--plan->blocks == 0) return false;
    plan->stages =
        MIN(tensor_core_shared_budget(limits, plan->blocks) / plan->stage_bytes, MOST_STAGES);
    plan->down = GRAPH_SHAPE(problem->batch, divide_up(problem->rows, settings->rows));
    const int64_t down = graph_shape_count(&plan->down), bands = divide_up(down, BAND);
    plan->grid = GRAPH_SHAPE(bands, divide_up(problem->tiles, tiles), divide_up(down, bands));
    // Computing the rows takes registers that the largest tiles do not have.
    return plan->left.buffer || settings->rows * settings->tiles <= 64;
}

static double tile_estimate(const cuda_tactic *tactic, const kernel *kernel,
                            const cuda_limits *limits) {
    const tile_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_tile(settings, kernel, limits, &plan)) return -1;
    const int64_t turns = divide_up(graph_shape_count(&plan.grid), limits->multiprocessors);
    const double together = (double)MIN(turns, plan.blocks);
    const double area =
        (double)settings->rows * settings->warps * settings->tiles * FRAGMENTS_COLUMNS;
    const double arithmetic = area / 32 * (settings->wgmma ? 1.1 : 1.7);
    const double step =
        MAX(arithmetic, (double)plan.stage_bytes / BYTES_PER_CYCLE) + STEP_CYCLES / together;
    return (double)turns * ((double)divide_up(plan.problem.depth, STEP) * step +
                            (BLOCK_CYCLES + area / 6) / together);
}

static void tile_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const tile_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_tile(settings, kernel, launch->limits, &plan)) return;
    launch->entry = "packed_tile";
    launch->threads = (uint32_t)(32 * settings->warps);
    launch->blocks = (uint32_t)graph_shape_count(&plan.grid);
    launch->shared_bytes = (uint32_t)(plan.stages * plan.stage_bytes);
    packed_add_weights(launch, kernel, &plan.problem);
    cuda_define(launch, "CONV", false);
    cuda_define(launch, "ROWS", settings->rows);
    cuda_define(launch, "WARPS", settings->warps);
    cuda_define(launch, "TILES", settings->tiles);
    cuda_define(launch, "BLOCKS", plan.blocks);
    cuda_define(launch, "RING", plan.stages);
    cuda_add_space(launch, "grid", &plan.grid, UINT32_MAX);
    cuda_add_space(launch, "down", &plan.down, UINT32_MAX);
    cuda_add_int(launch, "band", plan.grid.extents[2]);
    cuda_add_int(launch, "tiles_down", graph_shape_count(&plan.down));
    lines_add(launch, kernel, &plan.left, 0);
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, cuda_lanes_dividing(plan.problem.columns, 2),
                                      .is_quick = true});
}

#define TILE_TACTIC(name, ...) CUDA_TUNED_TACTIC("packed_" name, KERNEL_PACKED, tile, __VA_ARGS__)

const cuda_tactic cuda_packed_tile_tactics[] = {
    TILE_TACTIC("mma_32x64", false, 32, 4, 1, 3),
    TILE_TACTIC("mma_64x128", false, 64, 4, 2, 2),
    TILE_TACTIC("mma_128x256", false, 128, 8, 2, 1),
    TILE_TACTIC("wgmma_32x64", true, 32, 4, 1, 3),
    TILE_TACTIC("wgmma_64x128", true, 64, 8, 1, 2),
    TILE_TACTIC("wgmma_128x128", true, 128, 4, 2, 2),
    TILE_TACTIC("wgmma_128x256", true, 128, 8, 2, 1),
    {0},
};
