// A task is a tile of queries. Where those are few, their keys are split over several tasks, whose
// shares a second round joins. Only the shapes decide that, so threads change no value.
#include "cpu/attention.h"

enum { BLOCK_SCORES = 8192, MOST_BLOCK_KEYS = 128, LARGEST_HEAD = 1024 };
enum { ENOUGH_TASKS = 64, MOST_SPLITS = 16, SPLIT_KEYS = 512, FEW_QUERIES = 2 * CPU_DOT_QUERIES };

// Tiny attention is quicker in kernels that take all the heads at once.
bool cpu_fuses_attention(const schedule_target *target, const attention_outline *outline) {
    enum { LEAST_SCORES = 1024 };
    (void)target;
    return number_compute_type(outline->type) == BRAZEN_FLOAT32 && outline->keys <= INT32_MAX &&
           MAX(outline->key_size, outline->value_size) <= LARGEST_HEAD &&
           (outline->reads_cache || outline->queries * outline->keys >= LEAST_SCORES);
}

static void run_whole(const void *self, cpu_worker *worker, int64_t task) {
    const attention_tile tile = attention_tile_at(self, worker, task);
    attention_share *share = (attention_share *)worker->scratch;
    attention_tile_gather(&tile, 0, share);
    attention_tile_store(&tile, share);
}

static attention_share *share_of(const attention_tile *tile, int64_t index, int64_t split) {
    const cpu_attention *attention = tile->attention;
    return (attention_share *)(tile->worker->shared + (size_t)(index * attention->splits + split) *
                                                          attention->share_bytes);
}

static void run_split(const void *self, cpu_worker *worker, int64_t task) {
    const cpu_attention *attention = self;
    const int64_t index = task / attention->splits, split = task % attention->splits;
    const attention_tile tile = attention_tile_at(attention, worker, index);
    attention_tile_gather(&tile, split, share_of(&tile, index, split));
}

static void run_join(const void *self, cpu_worker *worker, int64_t task) {
    const attention_tile tile = attention_tile_at(self, worker, task);
    for (int64_t split = 1; split < tile.attention->splits; split++)
        attention_tile_join(&tile, share_of(&tile, task, 0), share_of(&tile, task, split));
    attention_tile_store(&tile, share_of(&tile, task, 0));
}

// --- Planning ---

static brazen_status *prepare_routine(cpu_planner *planner, const program *program,
                                      brazen_type port_type, cpu_routine *routine) {
    if (program->count == 0) return NULL;
    return cpu_routine_create(planner, program, (cpu_routine_options){port_type}, routine);
}

// Lines that are read in place must be whole multiples of `multiple`.
static brazen_status *prepare_lines(cpu_planner *planner, const program *operand, int key_axis,
                                    int64_t multiple, attention_lines *lines) {
    lines->key_axis = key_axis;
    lines->along_axis = ATTENTION_ROW + ATTENTION_COLUMN - key_axis;
    lines->size = operand->space.extents[lines->along_axis];
    lines->stride = round_up(lines->size, multiple);
    int64_t strides[GRAPH_MAX_RANK];
    const buffer *source = program_as_strided_load(operand, &lines->offset, strides);
    if (source && source->type == BRAZEN_FLOAT32 && source->role != BUFFER_WEIGHT &&
        strides[lines->along_axis] == 1 && lines->size == lines->stride) {
        lines->source = source;
        lines->stride = strides[key_axis];
        lines->batch_stride = strides[ATTENTION_BATCH];
    }
    STATUS_TRY_MEMORY(lines->offsets = cpu_offsets(planner->arena, MOST_BLOCK_KEYS, lines->stride));
    return lines->source ? NULL
                         : prepare_routine(planner, operand, BRAZEN_FLOAT32, &lines->routine);
}

static bool changes_product(const program *scores) {
    for (int index = 0; index < scores->count; index++) {
        const program_instruction *step = &scores->instructions[index];
        const bool widens = step->opcode == PROGRAM_APPLY && step->function == GRAPH_CAST &&
                            step->type == BRAZEN_FLOAT32;
        if (step->opcode != PROGRAM_PRODUCT && step->opcode != PROGRAM_RESULT && !widens)
            return true;
    }
    return false;
}

static brazen_status *prepare_programs(cpu_planner *planner, cpu_attention *attention) {
    const kernel *kernel = attention->kernel;
    STATUS_TRY(
        prepare_lines(planner, &kernel->operands[1], ATTENTION_COLUMN, 1, &attention->key_lines));
    STATUS_TRY(prepare_lines(planner, &kernel->operands[2], ATTENTION_ROW, CPU_BLOCK,
                             &attention->value_lines));
    STATUS_TRY(prepare_routine(planner, &kernel->operands[0], BRAZEN_FLOAT32, &attention->query));
    STATUS_TRY(prepare_routine(planner, &kernel->scores, BRAZEN_FLOAT32, &attention->scores));
    STATUS_TRY(prepare_routine(planner, &kernel->first_key, BRAZEN_INT32, &attention->first_key));
    STATUS_TRY(prepare_routine(planner, &kernel->end_key, BRAZEN_INT32, &attention->end_key));
    attention->maps_scores = changes_product(&kernel->scores);
    return prepare_routine(planner, &kernel->body, BRAZEN_FLOAT32, &attention->body);
}

// The queries of a tile, in whole blocks. Narrower ones may share out more evenly among threads,
// but would change the values if they changed how the keys are cut.
static int64_t choose_width(const cpu_attention *attention, int64_t batches, int threads) {
    enum { OVERHEAD = CPU_BLOCK / 4 }; // of a tile, in queries
    int64_t best = round_up(cpu_even_part(attention->queries, ATTENTION_MOST_QUERIES), CPU_BLOCK);
    if (threads == 1 || kernel_has_range(attention->kernel) || attention->keys / SPLIT_KEYS > 1)
        return best;
    for (int64_t width = best, least = INT64_MAX; width > 0; width -= CPU_BLOCK) {
        const int64_t turns = divide_up(batches * divide_up(attention->queries, width), threads);
        if (turns * (width + OVERHEAD) >= least) continue;
        least = turns * (width + OVERHEAD);
        best = width;
    }
    return best;
}

static void divide_work(cpu_attention *attention, int64_t batches, int threads) {
    attention->width = choose_width(attention, batches, threads);
    attention->tile_queries = MIN(attention->width, attention->queries);
    attention->tiles = divide_up(attention->queries, attention->tile_queries);
    attention->columns = round_up(attention->value_lines.size, CPU_BLOCK);
    attention->block_keys = MIN(BLOCK_SCORES / attention->width, MOST_BLOCK_KEYS);
    attention->uses_dots =
        attention->queries <= FEW_QUERIES && attention->key_lines.size % CPU_BLOCK == 0;
    const int64_t wanted = MIN(ENOUGH_TASKS / (batches * attention->tiles), MOST_SPLITS);
    attention->splits = MAX(MIN(wanted, attention->keys / SPLIT_KEYS), 1);
}

static void reserve_memory(cpu_planner *planner, cpu_attention *attention, int64_t tasks) {
    const int64_t key_size = attention->key_lines.size;
    size_t bytes = sizeof(attention_share);
    cpu_reserve(&bytes, attention->tile_queries * attention->columns, sizeof(float));
    attention->share_bytes = bytes;
    attention->queries_offset = cpu_reserve(&bytes, attention->width * key_size, sizeof(float));
    attention->scores_offset = cpu_reserve(&bytes, BLOCK_SCORES + CPU_BLOCK, sizeof(float));
    attention->lines_offset = cpu_reserve(
        &bytes, attention->block_keys * MAX(key_size, attention->columns), sizeof(float));
    planner->needs.scratch_bytes = MAX(planner->needs.scratch_bytes, bytes);
    if (attention->splits > 1)
        planner->needs.shared_bytes =
            MAX(planner->needs.shared_bytes,
                (size_t)(tasks * attention->splits) * attention->share_bytes);
}

brazen_status *cpu_prepare_attention(cpu_planner *planner, const kernel *kernel,
                                     cpu_kernel *result) {
    cpu_attention *attention = ARENA_NEW(planner->arena, cpu_attention, 1);
    STATUS_TRY_MEMORY(attention);
    const int64_t *extents = kernel->scores.space.extents;
    *attention = (cpu_attention){kernel, extents[ATTENTION_ROW], extents[ATTENTION_COLUMN]};
    STATUS_TRY(prepare_programs(planner, attention));
    divide_work(attention, extents[ATTENTION_BATCH], planner->thread_count);
    const int64_t tasks = extents[ATTENTION_BATCH] * attention->tiles;
    reserve_memory(planner, attention, tasks);
    attention->counting =
        cpu_offsets(planner->arena, MAX(attention->key_lines.size, attention->width), 1);
    attention->score_offsets = cpu_offsets(planner->arena, attention->block_keys, attention->width);
    STATUS_TRY_MEMORY(attention->counting && attention->score_offsets);

    result->tactic = "attention";
    result->work = (cpu_round){attention->splits > 1 ? run_join : run_whole, attention, tasks};
    if (attention->splits > 1)
        result->prelude = (cpu_round){run_split, attention, tasks * attention->splits};
    return NULL;
}
