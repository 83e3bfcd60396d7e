// The tactic of kernels/packed_stream.cu. It runs any product with packed weights, a few rows at a
// time.
#include <stdlib.h>

#include "base/os.h"
#include "cuda/codegen.h"
#include "cuda/packed.h"

enum { STEP = FRAGMENTS_DEPTH_STEP, MOST_WARPS = 16, LINE_PADDING = 8, BLOCKS = 2 };
enum { MOST_ROWS = 16, MOST_PLAIN_ROWS = 4 };
enum { STATIC_BYTES = 256, BYTES_ON_ORDER = 32 << 10 };

// Rough cycles: of a block's start and end, and of a warp's step. A multiprocessor can draw this
// many times its share of the memory's speed.
enum { BLOCK_CYCLES = 1500, STEP_CYCLES = 160, BYTES_PER_CYCLE = 12, MOST_SHARES = 2 };

typedef struct stream_plan {
    packed_problem problem;
    bool has_tensor_cores;
    int64_t rows, tiles, parts; // of a block
    int64_t steps, chunk_steps, ring, line_bytes;
    graph_shape grid;
    double cycles;
} stream_plan;

static int knob(const char *name, int fallback) {
    const char *value = os_variable(name);
    return value ? atoi(value) : fallback;
}

static double stream_cycles(const stream_plan *plan, const cuda_limits *limits) {
    const int64_t blocks = graph_shape_count(&plan->grid);
    const int64_t turns = divide_up(blocks, limits->multiprocessors);
    const double bytes =
        (double)(plan->tiles * packed_bytes(&plan->problem, plan->problem.padded_depth));
    const double sharing =
        (double)MAX(MIN(blocks, limits->multiprocessors), 1) / limits->multiprocessors;
    const double memory = bytes / BYTES_PER_CYCLE * MAX(sharing, 1.0 / MOST_SHARES);
    const double arithmetic = (double)(plan->steps * divide_up(plan->tiles * plan->parts, 4)) *
                              STEP_CYCLES * (double)(16 + plan->rows) / 16;
    const double input = (double)(plan->rows * plan->problem.depth) / 16;
    return (double)turns * (memory + arithmetic + input + BLOCK_CYCLES);
}

// Gives the rows up to a third of the block's shared memory, and the rings the rest.
static bool share_memory(stream_plan *plan, const cuda_limits *limits) {
    const int64_t budget = tensor_core_shared_budget(limits, BLOCKS) - STATIC_BYTES;
    const int64_t element = plan->has_tensor_cores ? 2 : 4;
    const int64_t step_bytes = plan->rows * plan->parts * STEP * element;
    const int64_t chunks = divide_up(plan->steps, MAX(budget / 3 / step_bytes, 1));
    plan->chunk_steps = divide_up(plan->steps, chunks);
    plan->line_bytes = plan->chunk_steps * step_bytes + plan->rows * LINE_PADDING * element;
    const int64_t stage = plan->tiles * plan->parts * packed_bytes(&plan->problem, STEP);
    plan->ring = MIN((budget - plan->line_bytes) / stage, plan->steps);
    return plan->ring >= MIN(plan->steps, 2);
}

// Tries each way of sharing a block's warps between the columns and the depth.
static stream_plan plan_stream(const kernel *kernel, const cuda_limits *limits) {
    stream_plan plan = {packed_describe(kernel), .rows = 1}, best = {.cycles = -1};
    const packed_problem *problem = &plan.problem;
    plan.has_tensor_cores = number_is_16_bit_float(kernel->operand_type) &&
                            tensor_core_takes(limits, kernel->operand_type);
    if (problem->rows > 1)
        plan.rows = !plan.has_tensor_cores ? MOST_PLAIN_ROWS : problem->rows > 8 ? MOST_ROWS : 8;
    const int64_t units = problem->padded_depth / STEP;
    for (plan.tiles = 1; plan.tiles <= MOST_WARPS; plan.tiles++)
        for (plan.parts = 1; plan.parts <= MIN(knob("K_WARPS", MOST_WARPS) / plan.tiles, units);
             plan.parts++) {
            plan.steps = divide_up(units, plan.parts);
            plan.grid = GRAPH_SHAPE(problem->batch, divide_up(problem->tiles, plan.tiles),
                                    divide_up(problem->rows, plan.rows));
            // Of two that are as fast, the one with more warps hides more latency.
            plan.cycles = stream_cycles(&plan, limits) + (double)plan.steps * STEP_CYCLES / 2;
            if (share_memory(&plan, limits) && (best.cycles < 0 || plan.cycles < best.cycles))
                best = plan;
        }
    return best;
}

static double stream_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    // It is never timed, since its speed shows only between its neighbours.
    return kernel->anchor->shape.extents[1] <= MOST_ROWS
               ? 1
               : cuda_estimate_last_resort(tactic, kernel, limits);
}

static void stream_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const cuda_limits *limits = launch->limits;
    const stream_plan plan = plan_stream(kernel, limits);
    const int64_t warps = plan.tiles * plan.parts, blocks = graph_shape_count(&plan.grid);
    const int64_t stage = warps * packed_bytes(&plan.problem, STEP);
    const bool overlaps = limits->architecture >= 90;
    launch->entry = "packed_stream";
    launch->threads = (uint32_t)(32 * warps);
    launch->blocks =
        (uint32_t)(overlaps && knob("K_HOLD", 1) ? MAX(blocks, limits->multiprocessors) : blocks);
    launch->shared_bytes =
        (uint32_t)MAX(plan.line_bytes + plan.ring * stage,
                      warps * plan.rows * FRAGMENTS_COLUMNS * (int64_t)sizeof(float));
    if (knob("K_PAD", 0))
        launch->shared_bytes = (uint32_t)tensor_core_shared_budget(limits, BLOCKS) - STATIC_BYTES;
    packed_add_weights(launch, kernel, &plan.problem);
    cuda_define(launch, "TENSOR_CORES", plan.has_tensor_cores);
    cuda_define(launch, "BLOCKS", BLOCKS);
    cuda_define(launch, "ROWS", plan.rows);
    cuda_define(launch, "TILES", plan.tiles);
    cuda_define(launch, "PARTS", plan.parts);
    cuda_define(launch, "CHUNK_STEPS", plan.chunk_steps);
    cuda_define(launch, "RING", plan.ring);
    cuda_define(launch, "IN_FLIGHT",
                overlaps
                    ? MAX((knob("K_ORDER", BYTES_ON_ORDER >> 10) * 1024 + stage / 2) / stage, 1)
                    : plan.ring);
    const int release = knob("K_RELEASE", 0);
    cuda_define(launch, "RELEASE_STEP",
                release == 0   ? plan.steps - 1
                : release == 1 ? 0
                : release == 2 ? -1
                               : plan.ring - 1);
    cuda_add_int(launch, "busy_blocks", blocks);
    cuda_add_space(launch, "grid", &plan.grid, UINT32_MAX);
    cuda_generate(launch, &kernel->operands[0],
                  (cuda_program_form){"Left", 2, cuda_lanes_dividing(plan.problem.depth, 8),
                                      .keeps_weights_steady = true});
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, .is_quick = plan.has_tensor_cores,
                                      .keeps_weights_steady = true});
}

const cuda_tactic cuda_packed_stream_tactics[] = {
    {"packed_stream", KERNEL_PACKED, true, stream_estimate, stream_build},
    {0},
};
