// The tactic of kernels/attention.cu.
#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { WARPS = 4, QUERIES = 16 * WARPS, STEP = 16, LINE_PADDING = 16, LARGEST_HEAD = 256 };

// Large heads take fewer keys at a time, for the sake of registers and shared memory.
static int64_t keys_at_once(int64_t key_size, int64_t value_size) {
    return key_size + value_size <= 128 ? 64 : key_size + value_size <= 256 ? 32 : 16;
}

static int64_t shared_bytes(int64_t key_size, int64_t value_size) {
    const int64_t key_bytes = 2 * round_up(key_size, STEP) + LINE_PADDING;
    const int64_t value_bytes = 2 * round_up(value_size, STEP) + LINE_PADDING;
    return QUERIES * key_bytes + keys_at_once(key_size, value_size) * (key_bytes + value_bytes);
}

bool cuda_fuses_attention(const cuda_limits *limits, const attention_outline *outline) {
    const int64_t key_size = outline->key_size, value_size = outline->value_size;
    return tensor_core_takes(limits, outline->type) && MAX(key_size, value_size) <= LARGEST_HEAD &&
           shared_bytes(key_size, value_size) <= limits->shared_bytes;
}

static double attention_estimate(const cuda_tactic *tactic, const kernel *kernel,
                                 const cuda_limits *limits) {
    (void)tactic;
    const attention_outline outline = {kernel->operand_type,
                                       .key_size = kernel->operands[0].space.extents[2],
                                       .value_size = kernel->body.space.extents[2]};
    return cuda_fuses_attention(limits, &outline) && !kernel_appends(kernel) ? 2 : -1;
}

static void add_program(cuda_launch *launch, const char *name, const program *program, int axis,
                        int most_lanes) {
    const int lanes = cuda_lanes_dividing(program->space.extents[axis], most_lanes);
    cuda_generate(launch, program, (cuda_program_form){name, axis, lanes});
}

static void attention_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const int64_t *scores = kernel->scores.space.extents;
    const int64_t key_size = kernel->operands[0].space.extents[2],
                  value_size = kernel->body.space.extents[2];
    const int64_t tiles = divide_up(scores[1], QUERIES);
    launch->entry = "attention";
    launch->threads = 32 * WARPS;
    launch->blocks = (uint32_t)(scores[0] * tiles);
    launch->shared_bytes = (uint32_t)shared_bytes(key_size, value_size);
    launch->starts_early = true;
    tensor_core_define(launch, kernel);
    cuda_define(launch, "WARPS", WARPS);
    cuda_define(launch, "KEYS", keys_at_once(key_size, value_size));
    cuda_define(launch, "KEY_SIZE", round_up(key_size, STEP));
    cuda_define(launch, "VALUE_SIZE", round_up(value_size, STEP));
    cuda_define(launch, "ZEROES_NANS", kernel->anchor->attention.zeroes_nans);
    cuda_add_int(launch, "tiles", tiles);
    cuda_add_int(launch, "queries", scores[1]);
    cuda_add_int(launch, "keys", scores[2]);
    cuda_add_int(launch, "key_size", key_size);
    cuda_add_int(launch, "value_size", value_size);
    add_program(launch, "Query", &kernel->operands[0], 2, 8);
    add_program(launch, "Key", &kernel->operands[1], 1, 8);
    add_program(launch, "Mixed", &kernel->operands[2], 2, 8);
    add_program(launch, "Scores", &kernel->scores, 2, 1);
    add_program(launch, "Body", &kernel->body, 2, 2);
    cuda_define(launch, "HAS_RANGE", kernel_has_range(kernel));
    if (!kernel_has_range(kernel)) return;
    add_program(launch, "FirstKey", &kernel->first_key, 1, 1);
    add_program(launch, "EndKey", &kernel->end_key, 1, 1);
}

const cuda_tactic cuda_attention_tactics[] = {
    {"attention", KERNEL_ATTENTION, .estimate = attention_estimate, .build = attention_build},
    {0},
};
