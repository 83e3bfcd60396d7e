// The tactics of kernels/attention.cu and kernels/attention_hopper.cu: attention of many queries.
#include "cuda/attention_operands.h"
#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { LARGEST_HEAD = 256, STEP = 16, PANEL = 32, LINE_PADDING = 16, BARRIER_BYTES = 128 };
enum { TEAM = 128, TEAM_QUERIES = 64, MOST_RING = 4 };
enum { REGISTERS = 65536, MOST_REGISTERS = 256, SPARE_REGISTERS = 32 };
enum { RANGE_REGISTERS = 10, ROUNDING_REGISTERS = 24 }; // what `mma.sync` needs besides

enum { QUERY, KEY, VALUE };

// Rough cycles: of a block's start and end, and of a round besides its arithmetic.
enum { BLOCK_CYCLES = 4000, ROUND_CYCLES = 500 };

typedef struct attention_settings {
    bool wgmma;
    int queries, keys; // of a block, and of a round
} attention_settings;

typedef struct attention_plan {
    attention_lines lines[KERNEL_ATTENTION_OPERANDS];
    int64_t key_size, value_size; // padded
    int element_bytes;
    int keys, threads, ring;
    int blocks; // that can share a multiprocessor
    double scale;
    bool has_plain_scores, has_range;
    int score_loads;
} attention_plan;

bool cuda_fuses_attention(const cuda_limits *limits, const attention_outline *outline) {
    const bool is_taken = outline->allows_tf32 ? tensor_core_has_tf32(limits)
                                               : tensor_core_takes(limits, outline->type) &&
                                                     number_is_16_bit_float(outline->type);
    return is_taken && MAX(outline->key_size, outline->value_size) <= LARGEST_HEAD;
}

// --- Planning ---

static bool has_one_round(const attention_plan *plan) {
    return plan->lines[KEY].count <= plan->keys;
}

static int64_t shared_bytes(const attention_settings *settings, const attention_plan *plan) {
    const int padding = settings->wgmma ? 0 : LINE_PADDING;
    const int64_t key = plan->element_bytes * plan->key_size + padding;
    const int64_t value = plan->element_bytes * plan->value_size + padding;
    return settings->queries * key + (key + value) * plan->keys * plan->ring +
           (settings->wgmma ? BARRIER_BYTES : 0);
}

// A thread's: its sums, scores, weights and masks, and some for all else.
static int64_t count_registers(const attention_settings *settings, const attention_plan *plan) {
    const int64_t fragments = 2 * settings->queries / plan->threads;
    const int64_t scores = settings->wgmma ? plan->keys * 3 / 4 : plan->keys / 2;
    const int64_t sums = has_one_round(plan)
                             ? MAX(plan->value_size / 2 + plan->keys / 4, plan->keys / 2)
                             : plan->value_size / 2 + scores;
    const int64_t loads = MIN(plan->score_loads, 2) * MIN(plan->keys / 4, 16);
    const int64_t ranges = plan->has_range && !settings->wgmma ? RANGE_REGISTERS : 0;
    const int64_t rounding = plan->element_bytes == sizeof(float) ? ROUNDING_REGISTERS : 0;
    return fragments * (sums + ranges + 8) + loads + rounding + SPARE_REGISTERS;
}

static bool fits(const attention_settings *settings, const attention_plan *plan,
                 const cuda_limits *limits) {
    return shared_bytes(settings, plan) <= tensor_core_shared_budget(limits, plan->blocks) &&
           count_registers(settings, plan) <=
               MIN(REGISTERS / plan->threads / plan->blocks / 8 * 8, MOST_REGISTERS);
}

// As many blocks as fit, and then as deep a ring.
static bool share_multiprocessor(const attention_settings *settings, const cuda_limits *limits,
                                 attention_plan *plan) {
    plan->ring = settings->wgmma && !has_one_round(plan) ? 2 : 1;
    plan->blocks = 1;
    while (!settings->wgmma && settings->queries == TEAM_QUERIES && !fits(settings, plan, limits))
        plan->keys /= 2;
    if (!fits(settings, plan, limits)) return false;
    do plan->blocks++;
    while (fits(settings, plan, limits));
    plan->blocks--;
    const int most = has_one_round(plan) ? 1 : settings->wgmma ? MOST_RING : 2;
    do plan->ring++;
    while (plan->ring <= most && fits(settings, plan, limits));
    plan->ring--;
    return true;
}

static bool plan_attention(const attention_settings *settings, const kernel *kernel,
                           const cuda_limits *limits, attention_plan *plan) {
    const attention_outline outline = {kernel->operand_type, kernel->allows_tf32,
                                       .key_size = kernel->operands[QUERY].space.extents[2],
                                       .value_size = kernel->body.space.extents[2]};
    if (kernel_appends(kernel) || !cuda_fuses_attention(limits, &outline)) return false;
    const int step = settings->wgmma ? PANEL : STEP;
    *plan = (attention_plan){.key_size = round_up(outline.key_size, step),
                             .value_size = round_up(outline.value_size, step),
                             .element_bytes = (int)number_bytes(kernel->operand_type),
                             .has_range = kernel_has_range(kernel),
                             .keys = settings->keys,
                             .threads = settings->wgmma ? 2 * settings->queries : TEAM};
    for (int index = QUERY; index <= VALUE; index++)
        plan->lines[index] = attention_describe_lines(&kernel->operands[index],
                                                      index == KEY ? 1 : 2, kernel->operand_type);
    if (settings->wgmma && !(limits->has_wgmma && !kernel->allows_tf32 && plan->lines[KEY].stride &&
                             plan->lines[VALUE].stride))
        return false;
    double factor = 1;
    plan->has_plain_scores =
        attention_unscaled_result(&kernel->scores, &factor)->opcode == PROGRAM_PRODUCT;
    plan->scale =
        plan->lines[QUERY].factor * plan->lines[KEY].factor * (plan->has_plain_scores ? factor : 1);
    plan->score_loads = cuda_count_loads(&kernel->scores);
    return share_multiprocessor(settings, limits, plan);
}

static double attention_estimate(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits) {
    const attention_settings *settings = tactic->settings;
    attention_plan plan;
    if (!plan_attention(settings, kernel, limits, &plan)) return -1;
    const int64_t *extents = kernel->scores.space.extents;
    const double turns = (double)divide_up(extents[0] * divide_up(extents[1], settings->queries),
                                           limits->multiprocessors);
    const double together = MIN(turns, plan.blocks);
    const double bytes = (double)(plan.element_bytes * (plan.key_size + plan.value_size));
    const double products = bytes / (settings->wgmma ? 3400 : 2200), softmax = 1.0 / 16;
    const double round = plan.keys * (settings->queries * (products + softmax) + bytes / 128);
    return turns * ((double)divide_up(extents[2], plan.keys) * (round + ROUND_CYCLES / together) +
                    BLOCK_CYCLES / together);
}

// --- Building ---

static void add_operands(cuda_launch *launch, const attention_settings *settings,
                         const attention_plan *plan) {
    static const char *const names[] = {"Query", "Key", "Mixed"};
    for (int index = QUERY; index <= VALUE; index++) {
        const int64_t size = index == VALUE ? plan->value_size : plan->key_size;
        if (settings->wgmma && index != QUERY)
            attention_add_mapped_lines(launch, names[index], &plan->lines[index],
                                       size % (2 * (int64_t)PANEL) ? PANEL : 2 * PANEL, plan->keys);
        else
            attention_add_lines(launch, names[index], &plan->lines[index]);
    }
    const float scales[] = {(float)plan->scale, (float)plan->lines[VALUE].factor};
    cuda_add_field(launch, "float", "scale", &scales[0], sizeof(float));
    cuda_add_field(launch, "float", "value_scale", &scales[1], sizeof(float));
}

// The copy engine leaves the keys in their order, in which a thread has two neighbours.
static void add_scores(cuda_launch *launch, const attention_settings *settings,
                       const kernel *kernel, const attention_plan *plan) {
    const int lanes = cuda_lanes_dividing(plan->lines[KEY].count, settings->wgmma ? 2 : 4);
    cuda_define(launch, "PLAIN_SCORES", plan->has_plain_scores);
    cuda_define(launch, "ADJACENT", plan->has_plain_scores ? 2 : MAX(lanes, 2));
    cuda_define(launch, "ZEROES_NANS", kernel->anchor->attention.zeroes_nans);
    cuda_define(launch, "KEEPS_TRUE_NANS", kernel->anchor->attention.keeps_true_nans);
    cuda_define(launch, "RANGED", kernel_has_range(kernel));
    if (!plan->has_plain_scores)
        cuda_generate(launch, &kernel->scores,
                      (cuda_program_form){"Scores", 2, lanes, .is_quick = true});
    if (!kernel_has_range(kernel)) return;
    cuda_generate(launch, &kernel->first_key, (cuda_program_form){"FirstKey", 1, 1});
    cuda_generate(launch, &kernel->end_key, (cuda_program_form){"EndKey", 1, 1});
}

static void attention_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    const attention_settings *settings = tactic->settings;
    attention_plan plan;
    if (!plan_attention(settings, kernel, launch->limits, &plan)) return;
    const int64_t batch = kernel->body.space.extents[0], size = plan.lines[VALUE].size;
    const int64_t tiles = divide_up(plan.lines[QUERY].count, settings->queries);
    launch->entry = settings->wgmma ? "attention_hopper" : "attention";
    launch->threads = (uint32_t)plan.threads;
    launch->blocks = batch * tiles;
    launch->shared_bytes = (uint32_t)shared_bytes(settings, &plan);
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "THREADS", plan.threads);
    cuda_define(launch, "BLOCKS", plan.blocks);
    cuda_define(launch, "QUERIES", settings->queries);
    cuda_define(launch, "KEYS", plan.keys);
    cuda_define(launch, "RING", plan.ring);
    cuda_define(launch, "KEY_SIZE", plan.key_size);
    cuda_define(launch, "VALUE_SIZE", plan.value_size);
    cuda_define(launch, "WHOLE_GROUPS", size / STEP);
    cuda_define(launch, "ONE_ROUND", has_one_round(&plan));
    add_operands(launch, settings, &plan);
    add_scores(launch, settings, kernel, &plan);
    cuda_add_space(launch, "grid",
                   kernel_has_range(kernel) ? &GRAPH_SHAPE(tiles, batch)
                                            : &GRAPH_SHAPE(batch, tiles),
                   UINT32_MAX);
    cuda_add_int(launch, "queries", plan.lines[QUERY].count);
    cuda_add_int(launch, "keys", plan.lines[KEY].count);
    cuda_add_int(launch, "key_size", plan.lines[KEY].size);
    cuda_add_int(launch, "value_size", size);
    cuda_generate(launch, &kernel->body,
                  (cuda_program_form){"Body", 2, cuda_lanes_dividing(size, 4), .is_quick = true});
}

#define ATTENTION_TACTIC(name, ...)                                                                \
    CUDA_TUNED_TACTIC("attention_" name, KERNEL_ATTENTION, attention, __VA_ARGS__)

// The first runs any attention: it takes fewer keys at a time where the heads are large.
const cuda_tactic cuda_attention_tactics[] = {
    ATTENTION_TACTIC("mma_64x64", false, 64, 64),
    ATTENTION_TACTIC("mma_128x64", false, 128, 64),
    ATTENTION_TACTIC("wgmma_64x64", true, 64, 64),
    ATTENTION_TACTIC("wgmma_64x112", true, 64, 112),
    ATTENTION_TACTIC("wgmma_64x128", true, 64, 128),
    ATTENTION_TACTIC("wgmma_128x64", true, 128, 64),
    ATTENTION_TACTIC("wgmma_128x128", true, 128, 128),
    {0},
};
