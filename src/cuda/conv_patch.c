// The tactics of kernels/conv_patch.cu: convolutions of any size on sm_90a, also of small pictures.
// No extent enters their source, so a network's layers share a few kernels.
#include "cuda/codegen.h"
#include "cuda/conv.h"

enum { PATCH = 8, TEAM = 128, WARP = 32, SWIZZLE_ROWS = 8, MOST_STRIDE = 8, MOST_BOX_EXTENT = 256 };
enum { LEAST_STAGES = 2, AMPLE_STAGES = 4, MOST_STAGES = 16, BARRIER_BYTES = 16 * MOST_STAGES };
enum { MOST_CHUNK = 8, MOST_PRODUCTS = 36, MOST_TAPS = 49, WORKING_REGISTERS = 36 };

// Rough cycles: of a load from L2, and of a kernel's start and end.
enum { LOAD_LATENCY = 700, START_CYCLES = 2000, BYTES_PER_CYCLE = 44 };

typedef struct patch_settings {
    int slice;        // output channels of a block
    int down, across; // its patches
    int rows;         // those of a team
    int blocks;       // on a multiprocessor
} patch_settings;

typedef struct patch_axis {
    int64_t phases, halo; // boxes, and the pixels of each
} patch_axis;

typedef struct patch_plan {
    conv_problem problem;
    patch_axis y, x;
    int64_t blocks, ring_bytes, plane_steps, chunk, chunks, most_stages, stages;
    int64_t pixel_bytes, filter_bytes; // of one step
    graph_shape tiles;
    int64_t slices, shares;
} patch_plan;

static bool plan_axis(const conv_axis *axis, int patches, patch_axis *plan) {
    const int64_t reach = (axis->taps - 1) * axis->dilation;
    *plan = (patch_axis){MIN(axis->stride, reach + 1), PATCH * patches + reach / axis->stride};
    return axis->stride <= MOST_STRIDE && plan->halo * axis->stride <= MOST_BOX_EXTENT;
}

// Room enough for what the body loads by channel alone.
static int64_t steady_bytes(const program *body, int slice) {
    return (int64_t)MAX(cuda_count_loads(body), 1) * slice * (int64_t)sizeof(double);
}

// Whether a chunk of so many steps is one box, whichever source it lies in.
static bool is_one_box(const kernel *kernel, const patch_plan *plan) {
    const int64_t step = plan->problem.step;
    for (int index = 0; index < kernel->source_count; index++) {
        const buffer *source = kernel->sources[index];
        const int64_t spare = source->plane - plan->plane_steps * step;
        if (conv_source_channels(source) % (plan->chunk * step) || spare < 0 ||
            (spare > 0 && plan->chunk > plan->plane_steps))
            return false;
    }
    return true;
}

// Takes as many steps at once as leave ample stages, and as many stages as fit.
static bool fit_ring(const kernel *kernel, patch_plan *plan) {
    const int64_t taps = plan->problem.y.taps * plan->problem.x.taps;
    for (plan->chunk = MIN(MOST_CHUNK, divide_up(MOST_PRODUCTS, taps));; plan->chunk--) {
        plan->plane_steps = cuda_lanes_dividing(
            plan->chunk, (int)divide_up(kernel->sources[0]->plane, plan->problem.step));
        const int64_t box = plan->y.halo * plan->x.halo * plan->chunk * CONV_STEP_BYTES;
        const int64_t stage =
            plan->y.phases * plan->x.phases *
                round_up(box, plan->plane_steps * SWIZZLE_ROWS * CONV_STEP_BYTES) +
            plan->chunk * plan->filter_bytes;
        plan->most_stages = MIN(plan->ring_bytes / stage, MOST_STAGES);
        if (plan->chunk == 1 || (is_one_box(kernel, plan) && plan->most_stages >= AMPLE_STAGES))
            break;
    }
    // Weights stay where they are if each stage always gets the same chunk.
    plan->chunks = plan->problem.steps / plan->chunk;
    plan->stages = plan->most_stages;
    if (plan->chunks <= plan->stages) plan->stages -= plan->stages % plan->chunks;
    return plan->most_stages >= LEAST_STAGES && is_one_box(kernel, plan);
}

static bool plan_patches(const patch_settings *settings, const kernel *kernel,
                         const cuda_limits *limits, patch_plan *plan) {
    const conv_problem *problem = &plan->problem;
    if (!limits->has_wgmma || kernel->source_count == 0 ||
        !conv_describe(kernel, limits, &plan->problem) || !conv_fills_steps(kernel, problem) ||
        problem->y.taps * problem->x.taps > MOST_TAPS ||
        !plan_axis(&problem->y, settings->down, &plan->y) ||
        !plan_axis(&problem->x, settings->across, &plan->x))
        return false;
    plan->pixel_bytes =
        plan->y.phases * plan->y.halo * plan->x.phases * plan->x.halo * CONV_STEP_BYTES;
    plan->filter_bytes = problem->y.taps * problem->x.taps * settings->slice * CONV_STEP_BYTES;
    for (plan->blocks = settings->blocks;; plan->blocks--) {
        if (plan->blocks == 0) return false;
        plan->ring_bytes = tensor_core_shared_budget(limits, plan->blocks) - BARRIER_BYTES -
                           steady_bytes(&kernel->body, settings->slice);
        if (fit_ring(kernel, plan)) break;
    }
    plan->tiles =
        GRAPH_SHAPE(problem->batch, divide_up(problem->y.output, (int64_t)PATCH * settings->down),
                    divide_up(problem->x.output, (int64_t)PATCH * settings->across));
    plan->slices = divide_up(problem->outputs, settings->slice);
    plan->shares = MIN(MAX(limits->multiprocessors * plan->blocks / plan->slices, 1),
                       graph_shape_count(&plan->tiles));
    return true;
}

static double patch_estimate(const cuda_tactic *tactic, const kernel *kernel,
                             const cuda_limits *limits) {
    const patch_settings *settings = tactic->settings;
    patch_plan plan;
    if (!plan_patches(settings, kernel, limits, &plan)) return -1;
    const conv_problem *problem = &plan.problem;
    const int patches = settings->down * settings->across;
    const int64_t neighbours = divide_up(plan.shares * plan.slices, limits->multiprocessors);
    const int64_t turns = divide_up(graph_shape_count(&plan.tiles), plan.shares);
    // A product takes the longer of its arithmetic and of reading both operands.
    const double arithmetic = (double)(problem->y.taps * problem->x.taps * patches) *
                              MAX(0.55 * settings->slice, 22 + 0.22 * settings->slice);
    const double reloads = plan.stages % plan.chunks ? 1 : 1 / (double)turns;
    const double loading =
        ((double)plan.pixel_bytes + (double)plan.filter_bytes * reloads) / BYTES_PER_CYCLE;
    const double waiting = LOAD_LATENCY / (double)((plan.stages - 1) * plan.chunk * neighbours);
    const double step = MAX(MAX(arithmetic, loading), waiting);
    const double epilogue = (300 + 4.0 * settings->slice * patches) / (double)neighbours;
    return (double)(turns * neighbours) * ((double)problem->steps * step + epilogue) +
           START_CYCLES + tensor_core_memory_cycles(kernel, limits);
}

static void define_axis(cuda_launch *launch, const char *name, const conv_axis *axis, int patches,
                        const patch_axis *plan) {
    cuda_define_list(launch, name,
                     (const int64_t[]){axis->taps, axis->stride, axis->dilation, patches,
                                       plan->phases, plan->halo},
                     6);
}

static void add_sources(cuda_launch *launch, const kernel *kernel, const patch_plan *plan) {
    const conv_problem *problem = &plan->problem;
    cuda_tensor_map maps[KERNEL_MAX_SOURCES];
    for (int source = 0; source < kernel->source_count; source++) {
        cuda_tensor_map *map = &maps[source];
        *map = conv_source_map(kernel->sources[source], problem);
        map->box[0] = (uint32_t)(plan->plane_steps * problem->step);
        map->box[1] = (uint32_t)(plan->x.halo * problem->x.stride);
        map->box[2] = (uint32_t)(plan->y.halo * problem->y.stride);
        map->box[3] = (uint32_t)(plan->chunk / plan->plane_steps);
        map->skips[1] = (uint32_t)problem->x.stride - 1;
        map->skips[2] = (uint32_t)problem->y.stride - 1;
        map->swizzle_bytes = (int)plan->plane_steps * CONV_STEP_BYTES;
    }
    cuda_add_tensor_maps(launch, "sources", kernel->sources, maps, kernel->source_count);
    conv_add_source_table(launch, kernel);
}

// Those of a thread that may hold the body's loads.
static int64_t spare_registers(const patch_settings *settings, int64_t blocks) {
    const int64_t teams = settings->down * settings->across / settings->rows;
    const int64_t registers = teams * blocks > 2 ? 96 : 168;
    return MIN(registers - settings->slice * settings->rows / 2 - WORKING_REGISTERS, 32);
}

static void patch_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const patch_settings *settings = tactic->settings;
    patch_plan plan;
    if (!plan_patches(settings, kernel, launch->limits, &plan)) return;
    launch->entry = "conv_patch";
    launch->threads = (uint32_t)(settings->down * settings->across / settings->rows * TEAM + WARP);
    launch->blocks = plan.shares * plan.slices;
    launch->shared_bytes = (uint32_t)tensor_core_shared_budget(launch->limits, plan.blocks);
    cuda_define(launch, "SLICE", settings->slice);
    cuda_define(launch, "ROWS", settings->rows);
    cuda_define(launch, "RESIDENT_BLOCKS", plan.blocks);
    cuda_define(launch, "SPARE_REGISTERS", spare_registers(settings, plan.blocks));
    cuda_define(launch, "CHUNK", plan.chunk);
    cuda_define(launch, "PLANE_STEPS", plan.plane_steps);
    cuda_define(launch, "OVERLAPS", plan.most_stages > LEAST_STAGES);
    cuda_define(launch, "BARRIERS_AT", plan.ring_bytes);
    cuda_define(launch, "STEADY_AT", plan.ring_bytes + BARRIER_BYTES);
    define_axis(launch, "AXIS_Y", &plan.problem.y, settings->down, &plan.y);
    define_axis(launch, "AXIS_X", &plan.problem.x, settings->across, &plan.x);
    add_sources(launch, kernel, &plan);
    cuda_add_space(launch, "tiles", &plan.tiles, UINT32_MAX);
    cuda_add_divisor(launch, "slices", plan.slices);
    cuda_add_int(launch, "tile_count", graph_shape_count(&plan.tiles));
    cuda_add_int(launch, "shares", plan.shares);
    cuda_add_int(launch, "chunks", plan.chunks);
    cuda_add_int(launch, "stages", plan.stages);
    cuda_add_int(launch, "keeps_weights", plan.stages % plan.chunks == 0);
    cuda_add_int(launch, "outputs", plan.problem.outputs);
    conv_add_geometry(launch, kernel, &plan.problem);
    cuda_add_weights(launch, "weights", tensor_core_right_type(kernel),
                     (cuda_packing){conv_pack_weights, settings->slice});
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", KERNEL_CHANNEL, conv_lanes(settings->slice),
                                      .is_quick = true, .timing = CUDA_LANE_WEIGHTS_EARLY});
}

#define PATCH_TACTIC(slice, down, across, rows, blocks)                                            \
    CUDA_TUNED_TACTIC("conv_patch_" #slice "_" #down "x" #across, KERNEL_CONV, patch, slice, down, \
                      across, rows, blocks)

// Slice, patches down and across, those of a team, blocks.
const cuda_tactic cuda_conv_patch_tactics[] = {
    PATCH_TACTIC(16, 1, 1, 1, 2),
    PATCH_TACTIC(32, 1, 1, 1, 2),
    PATCH_TACTIC(32, 1, 2, 1, 2),
    PATCH_TACTIC(64, 1, 1, 1, 2),
    PATCH_TACTIC(64, 1, 2, 1, 2),
    PATCH_TACTIC(64, 2, 2, 2, 1),
    PATCH_TACTIC(96, 1, 2, 2, 2),
    PATCH_TACTIC(128, 1, 1, 1, 2),
    PATCH_TACTIC(128, 1, 2, 1, 1),
    PATCH_TACTIC(128, 2, 2, 2, 1),
    {0},
};
