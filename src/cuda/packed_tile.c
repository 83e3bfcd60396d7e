// The tactics of kernels/packed_tile.cu and packed_ring.cu: many rows times packed weights.
#include "cuda/codegen.h"
#include "cuda/lines.h"
#include "cuda/packed.h"

enum { STEP = FRAGMENTS_PIECE, LINE_BYTES = 2 * STEP, MOST_STAGES = 8, BAND = 8, LEAST_ROWS = 2 };

// Rough cycles: of a step's barrier and widening, and of a block's start and end.
enum { STEP_CYCLES = 160, BLOCK_CYCLES = 2500, BYTES_PER_CYCLE = 48 };

enum { RING_THREADS = 384, RING_ALIGNMENT = 1024, RING_BARRIER_BYTES = 256, RING_TILE_CYCLES = 25 };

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

// All but the blocks and the stages.
static bool plan_parts(const tile_settings *settings, const kernel *kernel,
                       const cuda_limits *limits, tile_plan *plan) {
    *plan = (tile_plan){packed_describe(kernel), .blocks = settings->blocks};
    const packed_problem *problem = &plan->problem;
    if (settings->wgmma != limits->has_wgmma || !number_is_16_bit_float(kernel->operand_type) ||
        !tensor_core_takes(limits, kernel->operand_type) || problem->rows < LEAST_ROWS)
        return false;
    plan->left = lines_describe(kernel, 0);
    const int64_t tiles = (int64_t)settings->warps * settings->tiles;
    plan->stage_bytes = (int64_t)settings->rows * LINE_BYTES + tiles * packed_bytes(problem, STEP);
    plan->down = GRAPH_SHAPE(problem->batch, divide_up(problem->rows, settings->rows));
    const int64_t down = graph_shape_count(&plan->down), bands = divide_up(down, BAND);
    plan->grid = GRAPH_SHAPE(bands, divide_up(problem->tiles, tiles), divide_up(down, bands));
    return true;
}

static double area_of(const tile_settings *settings) {
    return (double)settings->rows * settings->warps * settings->tiles * FRAGMENTS_COLUMNS;
}

// What kernels/packed_tile.cuh expects.
static void add_parts(cuda_launch *launch, const tile_settings *settings, const kernel *kernel,
                      const tile_plan *plan) {
    packed_add_weights(launch, kernel, &plan->problem);
    cuda_define(launch, "CONV", false);
    cuda_define(launch, "ROWS", settings->rows);
    cuda_define(launch, "WARPS", settings->warps);
    cuda_define(launch, "TILES", settings->tiles);
    cuda_define(launch, "RING", plan->stages);
    cuda_add_space(launch, "grid", &plan->grid, UINT32_MAX);
    cuda_add_space(launch, "down", &plan->down, UINT32_MAX);
    cuda_add_int(launch, "band", plan->grid.extents[2]);
    cuda_add_int(launch, "tiles_down", graph_shape_count(&plan->down));
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, cuda_lanes_dividing(plan->problem.columns, 2),
                                      .is_quick = true});
}

// --- A block for each part ---

static bool plan_tile(const tile_settings *settings, const kernel *kernel,
                      const cuda_limits *limits, tile_plan *plan) {
    if (!plan_parts(settings, kernel, limits, plan)) return false;
    while (tensor_core_shared_budget(limits, plan->blocks) <
           (settings->wgmma ? 4 : 2) * plan->stage_bytes)
        if (--plan->blocks == 0) return false;
    plan->stages =
        MIN(tensor_core_shared_budget(limits, plan->blocks) / plan->stage_bytes, MOST_STAGES);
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
    const double area = area_of(settings);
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
    launch->blocks = graph_shape_count(&plan.grid);
    launch->shared_bytes = (uint32_t)(plan.stages * plan.stage_bytes);
    add_parts(launch, settings, kernel, &plan);
    cuda_define(launch, "BLOCKS", plan.blocks);
    lines_add(launch, kernel, &plan.left, 0);
}

// --- A block for each multiprocessor, fed by the copy engine ---

typedef tile_settings ring_settings;

static bool plan_ring(const ring_settings *settings, const kernel *kernel,
                      const cuda_limits *limits, tile_plan *plan) {
    if (!plan_parts(settings, kernel, limits, plan)) return false;
    plan->stage_bytes = round_up(plan->stage_bytes, RING_ALIGNMENT);
    plan->stages = (limits->shared_bytes - RING_BARRIER_BYTES) / plan->stage_bytes;
    plan->stages = MIN(plan->stages, RING_BARRIER_BYTES / 16);
    const int64_t *layout = plan->left.layout;
    return plan->left.buffer && layout[0] == 0 && layout[2] >= plan->problem.depth &&
           (layout[1] > 0 || plan->problem.batch == 1);
}

static double ring_estimate(const cuda_tactic *tactic, const kernel *kernel,
                            const cuda_limits *limits) {
    const ring_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_ring(settings, kernel, limits, &plan)) return -1;
    const int64_t turns = divide_up(graph_shape_count(&plan.grid), limits->multiprocessors);
    const double area = area_of(settings);
    const double step = MAX(area / 32, (double)plan.stage_bytes / BYTES_PER_CYCLE) +
                        RING_TILE_CYCLES * (settings->tiles + 1);
    return (double)turns * ((double)divide_up(plan.problem.depth, STEP) * step + area / 6) +
           BLOCK_CYCLES;
}

static void ring_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const ring_settings *settings = tactic->settings;
    tile_plan plan;
    if (!plan_ring(settings, kernel, launch->limits, &plan)) return;
    const packed_problem *problem = &plan.problem;
    launch->entry = "packed_ring";
    launch->threads = RING_THREADS;
    launch->blocks = MIN(graph_shape_count(&plan.grid), launch->limits->multiprocessors);
    launch->shared_bytes = (uint32_t)(plan.stages * plan.stage_bytes + RING_BARRIER_BYTES);
    const uint64_t row = 2 * (uint64_t)plan.left.layout[2];
    const uint64_t batch = problem->batch > 1 ? 2 * (uint64_t)plan.left.layout[1] : row;
    const cuda_tensor_map left = {.extents = {(uint64_t)problem->depth, (uint64_t)problem->rows,
                                              (uint64_t)problem->batch, 1, 1},
                                  .strides = {row, batch, batch, batch},
                                  .box = {STEP, (uint32_t)settings->rows, 1, 1, 1},
                                  .swizzle_bytes = LINE_BYTES};
    cuda_add_tensor_maps(launch, "left", &plan.left.buffer, &left, 1);
    packed_add_weight_maps(launch, problem, settings->warps * settings->tiles);
    add_parts(launch, settings, kernel, &plan);
    cuda_add_int(launch, "part_count", graph_shape_count(&plan.grid));
}

#define RING_TACTIC(name, rows, tiles)                                                             \
    CUDA_TUNED_TACTIC("packed_ring_" name, KERNEL_PACKED, ring, true, rows, 8, tiles, 1)
#define TILE_TACTIC(name, ...) CUDA_TUNED_TACTIC("packed_" name, KERNEL_PACKED, tile, __VA_ARGS__)

const cuda_tactic cuda_packed_tile_tactics[] = {
    TILE_TACTIC("mma_32x64", false, 32, 4, 1, 3),
    TILE_TACTIC("mma_64x128", false, 64, 4, 2, 2),
    TILE_TACTIC("mma_128x256", false, 128, 8, 2, 1),
    TILE_TACTIC("wgmma_32x64", true, 32, 4, 1, 3),
    TILE_TACTIC("wgmma_64x128", true, 64, 8, 1, 2),
    TILE_TACTIC("wgmma_128x128", true, 128, 4, 2, 2),
    TILE_TACTIC("wgmma_128x256", true, 128, 8, 2, 1),
    RING_TACTIC("64x128", 64, 1),
    RING_TACTIC("128x128", 128, 1),
    RING_TACTIC("128x256", 128, 2),
    RING_TACTIC("256x128", 256, 1),
    {0},
};
