// The tactic of kernels/packed_stream.cu. It runs any product with packed weights, a few rows at a
// time.
#include "cuda/codegen.h"
#include "cuda/packed.h"

enum { STEP = FRAGMENTS_DEPTH_STEP, MOST_WARPS = 16, MOST_TILES = 8, LINE_PADDING = 8, BLOCKS = 2 };
enum { MOST_ROWS = 16, MOST_PLAIN_ROWS = 4 };
enum { BYTES_ON_ORDER = 16 << 10, MOST_REPEATING_BLOCKS = 8 };

// Of a multiprocessor. Beyond its sums and its step of the rows a thread needs some, and more if it
// loads several rows between its products.
enum { REGISTERS = 65536, OTHER_REGISTERS = 32, CHUNKED_REGISTERS = 52 };

// Rough cycles: of a block's start and end, and of a warp's stage. A multiprocessor can draw this
// many times its share of the memory's speed.
enum { BLOCK_CYCLES = 1500, STAGE_CYCLES = 100, BYTES_PER_CYCLE = 12, MOST_SHARES = 2 };

typedef struct stream_plan {
    packed_problem problem;
    bool has_tensor_cores, scales_sums, in_fixed_point; // see kernels/packed_sums.cuh
    int64_t rows, tiles, warps;                         // of a block
    int64_t turns, chunk_turns, ring;
    graph_shape grid;
} stream_plan;

static double stream_cycles(const stream_plan *plan, const cuda_limits *limits) {
    const int64_t blocks = graph_shape_count(&plan->grid), stages = plan->turns * plan->tiles;
    const double busy = (double)MIN(blocks, limits->multiprocessors) / limits->multiprocessors;
    const double bytes =
        (double)(plan->tiles * packed_bytes(&plan->problem, plan->problem.padded_depth));
    const double memory = bytes / BYTES_PER_CYCLE * MAX(busy, 1.0 / MOST_SHARES);
    // Four warps run at once, and few of them leave latency bare.
    const double arithmetic = (double)(stages * (divide_up(plan->warps, 4) + 1)) * STAGE_CYCLES;
    const double input = (double)(plan->rows * plan->problem.depth) / 16;
    return (double)divide_up(blocks, limits->multiprocessors) *
           (memory + arithmetic + input + BLOCK_CYCLES);
}

static bool fits_registers(const stream_plan *plan) {
    const int64_t groups = divide_up(plan->rows, 8), threads = 32 * round_up(plan->warps, 4);
    const int64_t of_tile = plan->in_fixed_point     ? 2
                            : plan->has_tensor_cores ? 4 * groups
                                                     : 2 * plan->rows;
    return plan->tiles * of_tile + STEP / 8 * groups +
               (plan->rows > 1 ? CHUNKED_REGISTERS : OTHER_REGISTERS) <=
           REGISTERS / BLOCKS / threads / 8 * 8;
}

// Gives one row up to a third of the block's shared memory, or several rows room for one turn, and
// the rings the rest. In the end the warps' sums take the place of both.
static bool share_memory(stream_plan *plan, const cuda_limits *limits) {
    const int64_t budget = cuda_half_bytes(limits), element = plan->has_tensor_cores ? 2 : 4;
    const int64_t turn_bytes = plan->rows * plan->warps * STEP * element;
    const int64_t chunks =
        plan->rows > 1 ? plan->turns : divide_up(plan->turns, MAX(budget / 3 / turn_bytes, 1));
    plan->chunk_turns = divide_up(plan->turns, chunks);
    const int64_t inputs = plan->chunk_turns * turn_bytes;
    const int64_t lines =
        inputs + (plan->in_fixed_point ? inputs / 16 : plan->rows * LINE_PADDING * element);
    const int64_t stage = plan->warps * packed_bytes(&plan->problem, STEP);
    const int64_t sums = plan->warps * plan->rows * plan->tiles * FRAGMENTS_COLUMNS;
    plan->ring = MIN((budget - lines) / stage, plan->turns * plan->tiles);
    return plan->ring >= MIN(plan->turns * plan->tiles, 2) &&
           sums * (int64_t)sizeof(float) <= budget;
}

// Tries each number of tiles and of warps. Several rows are faster with fewer warps, each of which
// then has the registers to overlap its stages.
static stream_plan plan_stream(const kernel *kernel, const cuda_limits *limits) {
    const brazen_type type = kernel->operand_type;
    stream_plan plan = {packed_describe(kernel), .rows = 1}, best = plan;
    const packed_problem *problem = &plan.problem;
    plan.has_tensor_cores = number_is_16_bit_float(type) && tensor_core_takes(limits, type);
    if (problem->rows > 1)
        plan.rows = !plan.has_tensor_cores ? MOST_PLAIN_ROWS : problem->rows > 8 ? MOST_ROWS : 8;
    const bool multiplies_codes = plan.has_tensor_cores && problem->format.bits &&
                                  !problem->format.levels && problem->block >= 32;
    plan.in_fixed_point = multiplies_codes && plan.rows == 1;
    plan.scales_sums = multiplies_codes && plan.rows == 8 && type == BRAZEN_FLOAT16;
    const int64_t steps = problem->padded_depth / STEP;
    for (plan.tiles = 1; plan.tiles <= MOST_TILES; plan.tiles++)
        for (plan.warps = 1; plan.warps <= MIN(plan.rows > 1 ? MOST_WARPS / 2 : MOST_WARPS, steps);
             plan.warps++) {
            plan.turns = divide_up(steps, plan.warps);
            plan.grid = GRAPH_SHAPE(problem->batch, divide_up(problem->tiles, plan.tiles),
                                    divide_up(problem->rows, plan.rows));
            if (fits_registers(&plan) && share_memory(&plan, limits) &&
                (!best.warps || stream_cycles(&plan, limits) < stream_cycles(&best, limits)))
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

// A multiprocessor without a block would get two of the next kernel's, and finish last by far. So
// spare blocks hold those places until the kernel ahead ends. A few hold them to the end, by
// repeating the others' work; more would take too much of the memory's speed.
static int64_t count_spare_blocks(const stream_plan *plan, const cuda_limits *limits) {
    const int64_t blocks = graph_shape_count(&plan->grid);
    return blocks == plan->grid.extents[1] ? MAX(limits->multiprocessors - blocks, 0) : 0;
}

static void stream_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const cuda_limits *limits = launch->limits;
    stream_plan plan = plan_stream(kernel, limits);
    const int64_t stage = plan.warps * packed_bytes(&plan.problem, STEP);
    const bool overlaps = limits->architecture >= 90;
    const int64_t spares = overlaps ? count_spare_blocks(&plan, limits) : 0;
    plan.grid.extents[1] += spares;
    launch->entry = "packed_stream";
    launch->threads = (uint32_t)(32 * plan.warps);
    launch->blocks = graph_shape_count(&plan.grid);
    launch->shared_bytes = (uint32_t)cuda_half_bytes(limits);
    launch->takes_half = true;
    packed_add_weights(launch, kernel, &plan.problem);
    cuda_define(launch, "TENSOR_CORES", plan.has_tensor_cores);
    cuda_define(launch, "SCALES_SUMS", plan.scales_sums);
    cuda_define(launch, "IN_FIXED_POINT", plan.in_fixed_point);
    cuda_define(launch, "SPARES_WAIT", spares > (plan.rows == 1 ? MOST_REPEATING_BLOCKS : 0));
    cuda_define(launch, "BLOCKS", BLOCKS);
    cuda_define(launch, "ROWS", plan.rows);
    cuda_define(launch, "TILES", plan.tiles);
    cuda_define(launch, "WARPS", plan.warps);
    cuda_define(launch, "CHUNK_TURNS", plan.chunk_turns);
    cuda_define(launch, "RING", plan.ring);
    cuda_define(launch, "IN_FLIGHT",
                overlaps ? MAX((BYTES_ON_ORDER + stage / 2) / stage, 1) : plan.ring);

    cuda_add_space(launch, "grid", &plan.grid, UINT32_MAX);
    cuda_generate(launch, &kernel->operands[0],
                  (cuda_program_form){"Left", 2, cuda_lanes_dividing(plan.problem.depth, 8),
                                      .timing = CUDA_WEIGHTS_EARLY});
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, .is_quick = plan.has_tensor_cores,
                                      .timing = CUDA_WEIGHTS_EARLY});
}

const cuda_tactic cuda_packed_stream_tactics[] = {
    {"packed_stream", KERNEL_PACKED, true, stream_estimate, stream_build},
    {0},
};
