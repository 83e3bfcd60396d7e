// The tactics of kernels/conv_strip.cu: 3x3 convolutions whose weights fit in shared memory.
#include "cuda/conv.h"

enum { STRIP = 64, TEAMS = 2, THREADS = 128 * TEAMS, LEAST_RING = 2, MOST_RING = 4 };
enum { SOURCE_ALIGNMENT = 512, BARRIER_BYTES = 128, START_CYCLES = 4000 };

typedef struct strip_settings {
    int slice;  // output channels of a block
    int blocks; // on a multiprocessor
} strip_settings;

typedef struct strip_plan {
    conv_problem problem;
    int slice, blocks, ring;
    int64_t slices, strips, shares, shared_bytes;
} strip_plan;

static bool plan_strips(const cuda_tactic *tactic, const kernel *kernel, const cuda_limits *limits,
                        strip_plan *plan) {
    const conv_problem *problem = &plan->problem;
    if (!limits->has_wgmma || kernel->source_count == 0 ||
        !number_is_16_bit_float(kernel->operand_type) ||
        !conv_describe(kernel, limits, &plan->problem) || !conv_has_3_plain_taps(&problem->y) ||
        !conv_has_3_plain_taps(&problem->x))
        return false;
    const strip_settings *settings = tactic->settings;
    plan->slice = settings->slice;
    plan->blocks = settings->blocks;
    plan->shared_bytes = tensor_core_shared_budget(limits, plan->blocks);
    plan->slices = divide_up(problem->outputs, plan->slice);
    plan->strips = divide_up(problem->x.output, TEAMS * STRIP);
    plan->shares = (int64_t)limits->multiprocessors * plan->blocks / plan->slices;

    int64_t slot_bytes = 0;
    for (int source = 0; source < kernel->source_count; source++)
        slot_bytes += round_up(conv_source_channels(kernel->sources[source]) * 2 * (STRIP + 2),
                               SOURCE_ALIGNMENT);
    const int64_t fixed_bytes = problem->steps * 9 * plan->slice * CONV_STEP_BYTES + BARRIER_BYTES;
    plan->ring = (int)MIN((plan->shared_bytes - fixed_bytes) / (TEAMS * slot_bytes), MOST_RING);
    return plan->ring >= LEAST_RING && plan->shares > 0;
}

static double strip_estimate(const cuda_tactic *tactic, const kernel *kernel,
                             const cuda_limits *limits) {
    strip_plan plan;
    if (!plan_strips(tactic, kernel, limits, &plan)) return -1;
    const conv_problem *problem = &plan.problem;
    // A product takes the longer of its arithmetic and of reading both operands, and a little of
    // the other.
    const double arithmetic = 1.5 * plan.slice, reading = 16 + 0.75 * plan.slice;
    const double product = MAX(arithmetic, reading) + reading / (8 * plan.blocks);
    const int64_t rows = divide_up(problem->batch * plan.strips * problem->y.output, plan.shares);
    const double cycles = (double)((rows + 1) * plan.blocks * TEAMS * problem->steps * 3) * product;
    return cycles + START_CYCLES + tensor_core_memory_cycles(kernel, limits);
}

static void add_source_maps(cuda_launch *launch, const kernel *kernel,
                            const conv_problem *problem) {
    cuda_tensor_map maps[KERNEL_MAX_SOURCES];
    for (int source = 0; source < kernel->source_count; source++) {
        maps[source] = conv_source_map(kernel->sources[source], problem);
        maps[source].box[1] = STRIP + 2;
    }
    cuda_add_tensor_maps(launch, "sources", kernel->sources, maps, kernel->source_count);
}

static void strip_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    strip_plan plan;
    if (!plan_strips(tactic, kernel, launch->limits, &plan)) return;
    const int64_t rows = plan.problem.batch * plan.strips * plan.problem.y.output;
    launch->entry = "conv_strip";
    launch->threads = THREADS;
    launch->blocks = MIN(plan.shares, rows) * plan.slices;
    launch->shared_bytes = (uint32_t)plan.shared_bytes;
    cuda_define(launch, "RING", plan.ring);
    cuda_define(launch, "RESIDENT_BLOCKS", plan.blocks);
    add_source_maps(launch, kernel, &plan.problem);
    cuda_add_int(launch, "strips", plan.strips);
    cuda_add_int(launch, "rows", rows);
    conv_build_common(launch, kernel, &plan.problem, plan.slice);
}

#define STRIP_TACTIC(slice, blocks)                                                                \
    CUDA_TUNED_TACTIC("conv_strip_" #slice "x" #blocks, KERNEL_CONV, strip, slice, blocks)

const cuda_tactic cuda_conv_strip_tactics[] = {
    STRIP_TACTIC(16, 1),
    STRIP_TACTIC(16, 2),
    STRIP_TACTIC(32, 1),
    STRIP_TACTIC(32, 2),
    STRIP_TACTIC(48, 1),
    STRIP_TACTIC(64, 1),
    {0},
};
