// The tactic of kernels/conv_chain.cu, and which convolutions are worth chaining.
#include <string.h>

#include "cuda/codegen.h"
#include "cuda/conv.h"

enum { STRIP = 64, TEAM = 128, RING = 3, MOST_LINKS = 3, SLOT_ALIGNMENT = 512, BARRIER_BYTES = 64 };

// The channels whose three open rows a thread's registers hold, by the number of links.
static const int64_t most_outputs[MOST_LINKS + 1] = {[2] = 64, [3] = 48};

// A smaller picture stays in L2 from one kernel to the next.
enum { LEAST_PICTURE_BYTES = 24 << 20 };

typedef struct chain_plan {
    int count;
    const kernel *links[MOST_LINKS];
    int64_t channels[MOST_LINKS + 1]; // that each link reads, and that the last one makes
    conv_problem problem;
} chain_plan;

static bool keeps_extent(const conv_axis *axis) {
    return conv_has_3_plain_taps(axis) && axis->pad == 1 && axis->input == axis->output;
}

static bool add_link(chain_plan *plan, const kernel *link, const cuda_limits *limits) {
    if (link->producer && !add_link(plan, link->producer, limits)) return false;
    if (plan->count == MOST_LINKS || link->source_count != 1 ||
        !number_is_16_bit_float(link->operand_type) ||
        !conv_describe(link, limits, &plan->problem) || !keeps_extent(&plan->problem.y) ||
        !keeps_extent(&plan->problem.x))
        return false;
    plan->channels[plan->count] = conv_source_channels(link->sources[0]);
    plan->links[plan->count++] = link;
    plan->channels[plan->count] = plan->problem.outputs;
    return link->operand_type == plan->links[0]->operand_type;
}

static bool plan_chain(const kernel *chain, const cuda_limits *limits, chain_plan *plan) {
    plan->count = 0;
    if (!limits->has_wgmma || !add_link(plan, chain, limits)) return false;
    int64_t bytes = BARRIER_BYTES;
    for (int link = 0; link < plan->count; link++) {
        const int64_t inputs = plan->channels[link], outputs = plan->channels[link + 1];
        // A team's epilogue must hide behind the others' products.
        const bool dwarfs_last = outputs > 3 * plan->channels[plan->count];
        if (outputs > most_outputs[plan->count] || dwarfs_last) return false;
        bytes +=
            inputs * outputs * 9 * 2 + RING * round_up(inputs * 2 * (STRIP + 2), SLOT_ALIGNMENT);
    }
    return bytes <= limits->shared_bytes;
}

bool cuda_conv_chains(const cuda_limits *limits, const kernel *producer, const kernel *next) {
    kernel chain = *next;
    chain.producer = producer;
    chain_plan plan;
    const bool is_worth_it = limits->favoured_tactic
                                 ? strcmp(limits->favoured_tactic, "conv_chain") == 0
                                 : buffer_bytes(next->sources[0]) >= LEAST_PICTURE_BYTES;
    return is_worth_it && plan_chain(&chain, limits, &plan);
}

// `back` counts the links after the one whose weights these are.
static graph_value *pack_weights(graph_builder *builder, const kernel *kernel, int back) {
    for (; back > 0; back--) kernel = kernel->producer;
    return conv_pack_weights(builder, kernel, (int)kernel->body.space.extents[KERNEL_CHANNEL]);
}

static void chain_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    static const struct {
        const char *body, *weights;
    } names[MOST_LINKS] = {
        {"Body", "weights_0"}, {"Earlier", "weights_1"}, {"Earliest", "weights_2"}};
    (void)tactic;
    chain_plan plan;
    if (!plan_chain(kernel, launch->limits, &plan)) return;
    const conv_problem *problem = &plan.problem;
    const int64_t strips = divide_up(problem->x.output, STRIP + 2 - 2 * plan.count);
    const int64_t rows = problem->batch * strips * problem->y.output;
    launch->entry = "conv_chain";
    launch->threads = (uint32_t)(plan.count * TEAM);
    launch->blocks = MIN(launch->limits->multiprocessors, rows);
    launch->shared_bytes = (uint32_t)launch->limits->shared_bytes;
    cuda_define(launch, "LINKS", plan.count);
    cuda_define(launch, "IS_VOLUME", false);
    cuda_define_list(launch, "CHANNELS_BETWEEN", plan.channels, plan.count + 1);
    cuda_tensor_map map = conv_source_map(plan.links[0]->sources[0], problem);
    map.box[1] = STRIP + 2;
    cuda_add_tensor_maps(launch, "source", plan.links[0]->sources, &map, 1);
    cuda_add_int(launch, "strips", strips);
    cuda_add_int(launch, "rows", rows);
    conv_add_geometry(launch, kernel, problem);
    for (int link = 0; link < plan.count; link++) {
        const int back = plan.count - 1 - link;
        cuda_add_weights(launch, names[back].weights, kernel->operand_type,
                         (cuda_packing){pack_weights, back});
        cuda_generate(
            launch, &plan.links[link]->body,
            (cuda_program_form){names[back].body, KERNEL_CHANNEL,
                                conv_lanes((int)plan.channels[link + 1]), 1U << KERNEL_CHANNEL,
                                .is_quick = true,
                                .hands_on = back ? plan.links[link + 1]->sources[0] : NULL});
    }
}

const cuda_tactic cuda_conv_chain_tactics[] = {
    {"conv_chain", KERNEL_CHAIN, true, cuda_estimate_last_resort, chain_build},
    {0},
};
