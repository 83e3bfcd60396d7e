// The tactic of kernels/decode.cu.
#include "cuda/codegen.h"
#include "cuda/tensor_core.h"

enum { MOST_ROWS = 8, MOST_WARPS = 8, LEAST_WARPS = 2, MOST_SPLITS = 46 };
enum { LARGEST_HEAD = 384, MANY_KEYS = 128, MOST_STORED_SCORES = 1 << 28 };
enum { STEP = 32, UNIT_BYTES = 16, SPAN_BYTES = 32, LETTER_BYTES = 16 };
enum { SMALL_HEADS = 256 }; // a key and a value that take half of a thread's 128 registers
enum { AXIS_BATCH, AXIS_ROW, AXIS_COLUMN };

// Of a block's shared memory, if it holds elements of `bytes`.
static int64_t shared_bytes(int64_t key_size, int64_t value_size, int64_t bytes, int64_t warps) {
    const int64_t key_line = round_up(key_size, STEP) * bytes + UNIT_BYTES;
    const int64_t value_line = round_up(value_size, STEP) * bytes + UNIT_BYTES;
    return MOST_ROWS * key_line +
           (CUDA_FEW_FRESH_ROWS + warps * SPAN_BYTES / bytes) * (key_line + value_line);
}

static bool decode_fits(const cuda_limits *limits, int64_t keys, int64_t key_size,
                        int64_t value_size) {
    return keys <= CUDA_NARROW_INDEX_LIMIT && MAX(key_size, value_size) <= LARGEST_HEAD &&
           shared_bytes(key_size, value_size, sizeof(float), 1) <= limits->shared_bytes;
}

static bool is_decoding(int64_t queries, int64_t keys) {
    return queries <= CUDA_FEW_QUERIES && keys >= MANY_KEYS;
}

// Two matmuls run many queries faster, but their scores and weights may not fit in memory.
bool cuda_decodes(const cuda_limits *limits, const attention_outline *outline) {
    const bool is_vast = outline->batch * outline->queries * outline->keys > MOST_STORED_SCORES;
    return number_compute_type(outline->type) == BRAZEN_FLOAT32 &&
           (outline->reads_cache || is_vast || is_decoding(outline->queries, outline->keys)) &&
           decode_fits(limits, outline->keys, outline->key_size, outline->value_size);
}

// It runs any number of queries, but reads the keys anew for each few.
static double decode_estimate(const cuda_tactic *tactic, const kernel *kernel,
                              const cuda_limits *limits) {
    const int64_t *scores = kernel->scores.space.extents;
    if (!decode_fits(limits, scores[AXIS_COLUMN], kernel->operands[0].space.extents[AXIS_COLUMN],
                     kernel->body.space.extents[AXIS_COLUMN]))
        return -1;
    return is_decoding(scores[AXIS_ROW], scores[AXIS_COLUMN])
               ? 1
               : cuda_estimate_last_resort(tactic, kernel, limits);
}

// --- Operands ---

// The buffer that the keys (0) or the values (1) are, if it is row-major [batch, keys, size].
static const buffer *find_cache(const kernel *kernel, int which) {
    const program *operand = &kernel->operands[1 + which];
    const int keys = which ? AXIS_ROW : AXIS_COLUMN, along = which ? AXIS_COLUMN : AXIS_ROW;
    const int64_t *extents = operand->space.extents;
    int64_t offset, strides[GRAPH_MAX_RANK];
    const buffer *cache = program_as_strided_load(operand, &offset, strides);
    if (!cache || cache->role == BUFFER_WEIGHT || offset != 0) return NULL;
    const bool is_row_major =
        strides[along] == 1 && (extents[keys] == 1 || strides[keys] == extents[along]) &&
        (extents[AXIS_BATCH] == 1 || strides[AXIS_BATCH] == extents[keys] * extents[along]);
    return is_row_major && extents[along] * (int64_t)number_bytes(cache->type) % UNIT_BYTES == 0
               ? cache
               : NULL;
}

// Fresh keys are not checked for overflow, so they are only narrowed if their cache is.
static brazen_type staged_type(const kernel *kernel, const cuda_limits *limits) {
    const brazen_type type = kernel->operand_type;
    const bool narrows = number_is_16_bit_float(type) && tensor_core_takes(limits, type) &&
                         (!kernel_appends(kernel) || kernel->anchor->type == type);
    return narrows ? type : BRAZEN_FLOAT32;
}

static bool loads_after_products(const program *program) {
    for (int index = 0; index < program->count; index++) {
        const buffer *buffer = program->instructions[index].buffer;
        if (buffer && buffer->follows_product) return true;
    }
    return false;
}

// The old keys of a cache that it appends to are as early as they can be.
static bool can_read_early(const kernel *kernel) {
    if (loads_after_products(&kernel->first_key) || loads_after_products(&kernel->end_key) ||
        loads_after_products(&kernel->fill))
        return false;
    return kernel_appends(kernel) || (!loads_after_products(&kernel->operands[1]) &&
                                      !loads_after_products(&kernel->operands[2]));
}

static void add_program(cuda_launch *launch, const char *name, const program *program, int axis,
                        int most_lanes, cuda_timing timing) {
    const int lanes = cuda_lanes_dividing(program->space.extents[axis], most_lanes);
    const uint32_t head_axis = most_lanes > 1 ? 1U << axis : 0;
    cuda_generate(launch, program,
                  (cuda_program_form){name, axis, lanes, head_axis, .timing = timing});
}

static void add_caches(cuda_launch *launch, const kernel *kernel, brazen_type staged,
                       cuda_timing timing) {
    static const char *const names[] = {"key_cache", "value_cache"};
    const buffer *caches[] = {find_cache(kernel, 0), find_cache(kernel, 1)};
    const bool copies =
        caches[0] && caches[1] && caches[0]->type == staged && caches[1]->type == staged;
    cuda_define(launch, "COPIES", copies);
    for (int which = 0; copies && which < KERNEL_CACHES; which++) {
        cuda_add_buffer(launch, names[which], caches[which]);
        if (timing == CUDA_ALL_EARLY) cuda_read_early(launch, caches[which]);
    }
    if (copies) return;
    add_program(launch, "Key", &kernel->operands[1], AXIS_ROW, 4, timing);
    add_program(launch, "Mixed", &kernel->operands[2], AXIS_COLUMN, 4, timing);
}

static void add_programs(cuda_launch *launch, const kernel *kernel, brazen_type staged) {
    const bool is_early = can_read_early(kernel);
    const cuda_timing all = is_early ? CUDA_ALL_EARLY : CUDA_LATE;
    const cuda_timing steady = is_early ? CUDA_STEADY_EARLY : CUDA_LATE;
    cuda_define(launch, "READS_EARLY", is_early);
    cuda_define(launch, "HAS_RANGE", kernel_has_range(kernel));
    cuda_define(launch, "FRESH", kernel->fresh[0].space.extents[AXIS_ROW]);
    add_caches(launch, kernel, staged, all);
    add_program(launch, "Query", &kernel->operands[0], AXIS_COLUMN, 4, steady);
    add_program(launch, "Scores", &kernel->scores, AXIS_COLUMN, 1, CUDA_LATE);
    add_program(launch, "Body", &kernel->body, AXIS_COLUMN, 1, CUDA_LATE);
    if (kernel_has_range(kernel)) {
        add_program(launch, "FirstKey", &kernel->first_key, AXIS_ROW, 1, all);
        add_program(launch, "EndKey", &kernel->end_key, AXIS_ROW, 1, all);
    }
    if (!kernel_appends(kernel)) return;
    add_program(launch, "Fill", &kernel->fill, AXIS_BATCH, 1, all);
    add_program(launch, "FreshKey", &kernel->fresh[0], AXIS_COLUMN, 4, steady);
    add_program(launch, "FreshValue", &kernel->fresh[1], AXIS_COLUMN, 4, steady);
}

// --- The grid ---

typedef struct decode_plan {
    brazen_type staged;
    int64_t key_size, value_size;
    int64_t rows, tiles, teams, warps, splits;
    int64_t shared_bytes, letter_bytes; // of each block
} decode_plan;

// Half a multiprocessor is left to the kernels before and after, which overlap with this one.
static void size_blocks(decode_plan *plan, const cuda_limits *limits) {
    const int64_t bytes = (int64_t)number_bytes(plan->staged);
    plan->warps = plan->key_size + plan->value_size <= SMALL_HEADS ? MOST_WARPS : MOST_WARPS / 2;
    for (;; plan->warps /= 2) {
        plan->shared_bytes = shared_bytes(plan->key_size, plan->value_size, bytes, plan->warps);
        const int64_t budget = tensor_core_shared_budget(limits, plan->warps > LEAST_WARPS ? 2 : 1);
        if (plan->shared_bytes <= budget || plan->warps == 1) break;
    }
    plan->letter_bytes = plan->rows * round_up(plan->value_size, STEP) / 2 * LETTER_BYTES;
}

// Into as many blocks as can run at once, and as a full cache would keep busy.
static void split_keys(decode_plan *plan, const cuda_limits *limits, int64_t keys) {
    const int64_t block_keys = plan->warps * SPAN_BYTES / (int64_t)number_bytes(plan->staged);
    const int64_t places = limits->multiprocessors * (plan->warps < MOST_WARPS ? 2 : 1);
    const int64_t room = MIN(places, CUDA_MAILBOX_BYTES / plan->letter_bytes) / plan->teams;
    plan->splits = MAX(MIN(MIN(room, MOST_SPLITS), divide_up(keys, block_keys) + 1), 1);
}

static decode_plan plan_decoding(const kernel *kernel, const cuda_limits *limits) {
    const int64_t *scores = kernel->scores.space.extents;
    decode_plan plan = {staged_type(kernel, limits), kernel->operands[0].space.extents[AXIS_COLUMN],
                        kernel->body.space.extents[AXIS_COLUMN],
                        .rows = MIN(scores[AXIS_ROW], MOST_ROWS),
                        .tiles = divide_up(scores[AXIS_ROW], MOST_ROWS)};
    plan.teams = scores[AXIS_BATCH] * plan.tiles;
    size_blocks(&plan, limits);
    split_keys(&plan, limits, scores[AXIS_COLUMN]);
    return plan;
}

static void decode_build(const cuda_tactic *tactic, const kernel *kernel, cuda_launch *launch) {
    (void)tactic;
    const cuda_limits *limits = launch->limits;
    const int64_t *scores = kernel->scores.space.extents;
    const decode_plan plan = plan_decoding(kernel, limits);
    launch->entry = "decode";
    launch->threads = (uint32_t)(32 * plan.warps);
    launch->blocks = MAX(plan.teams * plan.splits, limits->multiprocessors);
    launch->shared_bytes = (uint32_t)plan.shared_bytes;
    launch->starts_early = true;
    launch->takes_half =
        launch->shared_bytes <= (uint32_t)cuda_half_bytes(limits) && plan.warps == MOST_WARPS;
    if (limits->is_turing) cuda_define(launch, "TURING", 1);
    cuda_define_text(launch, "STAGED", cuda_type_name(plan.staged));
    cuda_define(launch, "ON_TENSOR_CORES", plan.staged != BRAZEN_FLOAT32);
    cuda_define(launch, "WARPS", plan.warps);
    cuda_define(launch, "ROWS", plan.rows);
    cuda_define(launch, "KEY_SIZE", plan.key_size);
    cuda_define(launch, "VALUE_SIZE", plan.value_size);
    cuda_define(launch, "ZEROES_NANS", kernel->anchor->attention.zeroes_nans);
    cuda_define(launch, "KEEPS_TRUE_NANS", kernel->anchor->attention.keeps_true_nans);
    cuda_define(launch, "MAILBOX_WORD", CUDA_WORKSPACE_BYTES / sizeof(uint32_t));
    cuda_add_workspace(launch, "workspace");
    cuda_add_divisor(launch, "splits", plan.splits);
    cuda_add_divisor(launch, "tiles", plan.tiles);
    cuda_add_int(launch, "batches", scores[AXIS_BATCH]);
    cuda_add_int(launch, "queries", scores[AXIS_ROW]);
    cuda_add_int(launch, "keys", scores[AXIS_COLUMN]);
    add_programs(launch, kernel, plan.staged);
}

const cuda_tactic cuda_decode_tactics[] = {
    {"decode", KERNEL_ATTENTION, .estimate = decode_estimate, .build = decode_build},
    {0},
};
