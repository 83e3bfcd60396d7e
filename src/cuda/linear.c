// The tactics of kernels/linear.cu: matmuls with weights, on sm_90a.
#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { TEAM = 128, TEAM_ROWS = 64, LINE_BYTES = 128, BAND = 8, MOST_STAGES = 12 };
enum { BARRIER_BYTES = 16 * (MOST_STAGES + 1), EARLY_BYTES = 48 << 10, HEAVY_BODY = 4 };

typedef struct linear_settings {
    int teams;        // 2, or 1 so that the next kernel's block can wait beside it
    int slice;        // the columns of a tile
    bool takes_turns; // each team has tiles of its own, of twice TEAM_ROWS
    int across;       // the tiles of a cluster, which share their rows
    int splits;       // or its blocks, which share the depth of a tile
} linear_settings;

typedef struct linear_plan {
    const buffer *left;
    int64_t rows, columns, depth, row_stride, steps;
    int lanes, tile_rows, cluster;
    int stages, stage_bytes, inbox_bytes;
    int64_t jobs_down, jobs_across, jobs; // a job is what a cluster does at once
    int64_t clusters;                     // that run at once
} linear_plan;

// The elements of a line.
static int step_of(const kernel *kernel) {
    return LINE_BYTES / (int)number_bytes(kernel->operand_type);
}

// A thread's neighbouring columns, as in kernels/gemm_epilogue.cuh.
static int width_of(int lanes) { return MAX(lanes, 2); }

static bool describe_linear(const kernel *kernel, const cuda_limits *limits, linear_plan *plan) {
    const int64_t *extents = kernel->body.space.extents;
    if (!limits->has_wgmma || !tensor_core_runs(limits, kernel) || extents[0] != 1 ||
        kernel->anchor->inputs[1]->origin != GRAPH_FROM_WEIGHTS)
        return false;
    int64_t offset, strides[3];
    const buffer *left = program_as_strided_load(&kernel->operands[0], &offset, strides);
    const int64_t depth = kernel->operands[0].space.extents[2], unit = tensor_core_unit(kernel);
    if (!left || left->type != kernel->operand_type || offset != 0 || strides[2] != 1) return false;
    *plan = (linear_plan){left,
                          extents[1],
                          extents[2],
                          depth,
                          extents[1] == 1 ? round_up(depth, unit) : strides[1],
                          divide_up(depth, step_of(kernel))};
    return plan->row_stride >= depth && plan->row_stride % unit == 0 &&
           MAX(MAX(plan->rows, plan->columns), depth) < INT32_MAX / 16;
}

static bool plan_linear(const linear_settings *settings, const kernel *kernel,
                        const cuda_limits *limits, linear_plan *plan) {
    if (!describe_linear(kernel, limits, plan)) return false;
    const int slice = settings->slice, blocks = 2 / settings->teams;
    plan->lanes = tensor_core_lanes(&kernel->body, 2, slice);
    plan->tile_rows = TEAM_ROWS * settings->teams;
    plan->cluster = settings->across * settings->splits;
    plan->stage_bytes = (plan->tile_rows + slice) * LINE_BYTES;
    if (settings->splits > 1)
        plan->inbox_bytes = plan->tile_rows * (slice + 4) * (int)sizeof(float);
    const int64_t room =
        tensor_core_shared_budget(limits, blocks) - BARRIER_BYTES - plan->inbox_bytes;
    plan->stages = (int)MIN(room / plan->stage_bytes, MOST_STAGES);
    plan->jobs_down = divide_up(plan->rows, plan->tile_rows);
    plan->jobs_across = divide_up(plan->columns, (int64_t)slice * settings->across);
    plan->jobs = plan->jobs_down * plan->jobs_across;
    // A cluster lies within one group of multiprocessors, and those are sure to divide only by two.
    const int usable = plan->cluster * settings->teams > 4 ? limits->multiprocessors * 10 / 11
                                                           : limits->multiprocessors;
    plan->clusters = MAX(usable * blocks / plan->cluster, 1);
    if (settings->splits > 1 && (plan->steps < settings->splits || plan->lanes < 4)) return false;
    // Narrow calls are so many that only small tiles compile in good time.
    return plan->jobs < INT32_MAX / 16 && (slice << settings->takes_turns) <= 96 * plan->lanes;
}

static int count_functions(const program *body) {
    int count = 0;
    for (int index = 0; index < body->count; index++)
        count += body->instructions[index].opcode == PROGRAM_APPLY &&
                 body->instructions[index].depends & PROGRAM_ON_PRODUCT;
    return count;
}

// The figures are cycles, fitted to transformers on an H100. A line of the rows takes nearly twice
// as long to come as one of the weights, and a team on its own cannot keep its schedulers busy.
static double linear_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    enum { START = 1000, CLUSTER_START = 650, JOINING = 2700, STORE = 112 };
    const linear_settings *settings = tactic->settings;
    linear_plan plan;
    if (!plan_linear(settings, kernel, limits, &plan)) return -1;
    const double area = plan.tile_rows * settings->slice;
    const double loading = plan.tile_rows * (1.2 + 2.0 / settings->across) + 1.9 * settings->slice;
    const double products =
        (double)divide_up(plan.steps, settings->splits) * MAX(area / 31, loading);
    const double each =
        MAX(5 + 1.8 * count_functions(&kernel->body), (double)STORE / MAX(plan.lanes, 4));
    const double idleness = settings->takes_turns ? 1.45 : settings->teams == 1 ? 1.1 : 1;
    const double epilogue =
        area / TEAM / settings->splits * each * idleness + (settings->splits > 1 ? JOINING : 0);
    // Such a team has a neighbour, whose products hide most of its epilogue.
    const double hidden = idleness > 1 ? 0.75 * MIN(products, epilogue) : 0;
    const double turns = (double)divide_up(plan.jobs * (2 / settings->teams), plan.clusters);
    return turns * (products + epilogue) - (turns - 1) * hidden + START +
           (settings->across > 1 ? CLUSTER_START : 0) + tensor_core_memory_cycles(kernel, limits);
}

// [step, column, a line of the depth], so that a stage's weights lie together. The columns are in
// such an order that a thread's sums are those of `width` neighbours.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int width) {
    const int step = step_of(kernel), group = 4 * width;
    graph_value *weights = graph_pad_to_multiple(
        builder, graph_pad_to_multiple(builder, kernel->anchor->inputs[1], 1, step), 2, group);
    const int64_t *extents = weights->shape.extents;
    enum { STEPS, DEPTH, GROUPS, THREAD, PAIR, OF_PAIR };
    weights =
        graph_reshape(builder, weights,
                      GRAPH_SHAPE(extents[1] / step, step, extents[2] / group, 4, width / 2, 2));
    weights =
        graph_permute(builder, weights, GRAPH_AXES(STEPS, GROUPS, PAIR, THREAD, OF_PAIR, DEPTH));
    return tensor_core_cast(builder, kernel, weights);
}

static void add_operands(cuda_launch *launch, const linear_settings *settings,
                         const linear_plan *plan) {
    const int bytes = (int)number_bytes(plan->left->type), width = width_of(plan->lanes);
    const uint32_t step = (uint32_t)(LINE_BYTES / bytes);
    const uint64_t row_bytes = (uint64_t)(bytes * plan->row_stride),
                   columns = (uint64_t)round_up(plan->columns, INT64_C(4) * width);
    const cuda_tensor_map left = {
        .extents = {(uint64_t)plan->depth, (uint64_t)plan->rows, 1, 1, 1},
        .strides = {row_bytes, row_bytes, row_bytes, row_bytes},
        .box = {step, (uint32_t)(plan->tile_rows / settings->across), 1, 1, 1},
        .swizzle_bytes = LINE_BYTES,
        .element_bytes = bytes};
    const uint64_t step_bytes = columns * LINE_BYTES;
    const cuda_tensor_map right = {.extents = {step, columns, (uint64_t)plan->steps, 1, 1},
                                   .strides = {LINE_BYTES, step_bytes, step_bytes, step_bytes},
                                   .box = {step, (uint32_t)settings->slice, 1, 1, 1},
                                   .swizzle_bytes = LINE_BYTES,
                                   .element_bytes = bytes};
    cuda_add_tensor_maps(launch, "left", &plan->left, &left, 1);
    cuda_add_weights_map(launch, "right", (cuda_packing){pack_weights, width}, &right);
}

static void define_settings(cuda_launch *launch, const linear_settings *settings,
                            const linear_plan *plan) {
    const int early = MAX(EARLY_BYTES / (settings->slice * LINE_BYTES), 1);
    cuda_define(launch, "CONV", false);
    cuda_define(launch, "TEAMS", settings->teams);
    cuda_define(launch, "ROWS", 1 + settings->takes_turns);
    cuda_define(launch, "SLICE", settings->slice);
    cuda_define(launch, "TAKE_TURNS", settings->takes_turns);
    cuda_define(launch, "ACROSS", settings->across);
    cuda_define(launch, "SPLITS", settings->splits);
    cuda_define(launch, "BAND", BAND);
    cuda_define(launch, "RING", plan->stages);
    cuda_define(launch, "EARLY_STAGES",
                settings->teams == 1 ? plan->stages : MIN(early, plan->stages));
}

static void linear_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const linear_settings *settings = tactic->settings;
    linear_plan plan;
    if (!plan_linear(settings, kernel, launch->limits, &plan)) return;
    const bool is_split = settings->splits > 1;
    launch->entry = "linear";
    launch->threads = (uint32_t)(TEAM * (settings->teams + 1));
    launch->blocks = plan.cluster * (is_split ? plan.jobs : MIN(plan.jobs, plan.clusters));
    launch->shared_bytes =
        (uint32_t)(plan.stages * plan.stage_bytes + BARRIER_BYTES + plan.inbox_bytes);
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    add_operands(launch, settings, &plan);
    define_settings(launch, settings, &plan);
    cuda_define(launch, "INTERLEAVES", !is_split && count_functions(&kernel->body) >= HEAVY_BODY);
    cuda_add_int(launch, "rows", plan.rows);
    cuda_add_int(launch, "columns", plan.columns);
    cuda_add_int(launch, "steps", plan.steps);
    cuda_add_int(launch, "jobs", plan.jobs);
    cuda_add_int(launch, "jobs_down", plan.jobs_down);
    cuda_add_divisor(launch, "jobs_of_band", BAND * plan.jobs_across);
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, plan.lanes, .is_quick = true});
}

#define LINEAR_TACTIC(name, ...)                                                                   \
    CUDA_TUNED_TACTIC("linear_" name, KERNEL_MATMUL, linear, __VA_ARGS__)

const cuda_tactic cuda_linear_tactics[] = {
    LINEAR_TACTIC("64x32", 1, 32, false, 1, 1),
    LINEAR_TACTIC("64x64", 1, 64, false, 1, 1),
    LINEAR_TACTIC("64x96", 1, 96, false, 1, 1),
    LINEAR_TACTIC("64x48_split", 1, 48, false, 1, 4),
    LINEAR_TACTIC("128x96_by2", 2, 96, false, 2, 1),
    LINEAR_TACTIC("128x96_by4", 2, 96, false, 4, 1),
    LINEAR_TACTIC("128x160_by2", 2, 160, false, 2, 1),
    LINEAR_TACTIC("128x192", 2, 192, false, 1, 1),
    LINEAR_TACTIC("128x256", 2, 256, false, 1, 1),
    LINEAR_TACTIC("128x128_turns_by2", 2, 128, true, 2, 1),
    LINEAR_TACTIC("128x160_turns_by2", 2, 160, true, 2, 1),
    {0},
};
