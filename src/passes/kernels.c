// Writes a kernel for each anchor and for each other stored value, in an order that can run.
#include <stdlib.h>

#include "passes/index.h"
#include "passes/placement.h"

// Returns false if there is no memory for it.
static bool begin_kernel(scheduler *scheduler, kernel_kind kind, graph_value *anchor) {
    schedule *schedule = scheduler->schedule;
    scheduler->kernel = GRAPH_APPEND(scheduler->builder, schedule->kernels, schedule->kernel_count);
    if (graph_failed(scheduler->builder)) return false;
    *scheduler->kernel = (kernel){.kind = kind,
                                  .position = (int)schedule->kernel_count - 1,
                                  .earlier_faults = (uint32_t)schedule->fault_count,
                                  .anchor = anchor};
    return true;
}

static emitter_point begin_program(scheduler *scheduler, graph_shape space, uint32_t reduced_axes) {
    scheduler->program_count++;
    return emitter_begin(&scheduler->emitter, space, reduced_axes);
}

static void finish_map(scheduler *scheduler) {
    scheduler->kernel->body = emitter_finish(&scheduler->emitter, true);
}

// Only what we chose to narrow is checked for overflow; a model's own float16 may well be infinite.
static void store(scheduler *scheduler, const buffer *target, const emitter_point *point,
                  int element) {
    if (!target) return;
    program_instruction store = emitter_store(&scheduler->emitter, target, point, element);
    if (target->type == BRAZEN_FLOAT16 && target->role == BUFFER_SCRATCH &&
        scheduler->options->precision && !number_is_8_bit_float(target->value->type))
        store.fault = inline_add_fault(scheduler, target->value);
    emitter_add(&scheduler->emitter, &store);
}

static void store_row_major(scheduler *scheduler, const graph_value *value,
                            const emitter_point *point, int element) {
    store(scheduler, placement_of(scheduler, value)->plain, point, element);
    store(scheduler, placement_of(scheduler, value)->narrow, point, element);
}

// The point's guard fails only in the padding of the planes, which gets zeros.
static void store_with_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                               int element) {
    emitter *emitter = &scheduler->emitter;
    const int zero = emitter_literal(emitter, planes->value->type, 0);
    element = emitter_choose(emitter, point.guard, element, zero);
    point.guard = PROGRAM_NONE;
    store(scheduler, planes, &point, element);
}

// For a kernel that never comes to the padding: each of the last channels clears one of it.
static void store_and_clear_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                                    int element) {
    emitter *emitter = &scheduler->emitter;
    const graph_value *value = planes->value;
    const int64_t padding = layout_channel_padding(value);
    store(scheduler, planes, &point, element);
    if (padding == 0) return;
    const int among_last =
        index_shift(emitter, point.indices[1], padding - value->shape.extents[1]);
    point.guard = index_within(emitter, among_last, padding);
    point.indices[1] = index_shift(emitter, point.indices[1], padding);
    const program_instruction clear =
        emitter_store(emitter, planes, &point, emitter_literal(emitter, value->type, 0));
    emitter_add(emitter, &clear);
}

// --- Map kernels ---

static void write_copy(scheduler *scheduler, graph_value *value, const buffer *target) {
    if (!begin_kernel(scheduler, KERNEL_MAP, value)) return;
    const emitter_point point = begin_program(scheduler, value->shape, 0);
    store(scheduler, target, &point, inline_value(scheduler, value, &point));
    finish_map(scheduler);
}

static void write_row_major(scheduler *scheduler, graph_value *value) {
    if (!begin_kernel(scheduler, KERNEL_MAP, value)) return;
    const emitter_point point = begin_program(scheduler, value->shape, 0);
    store_row_major(scheduler, value, &point, inline_computation(scheduler, value, &point));
    finish_map(scheduler);
}

// Runs over [n, c / plane, spatial..., plane], the order of the planes in memory. It fills them
// from the value's row-major buffer if `is_copy`, and else fills that too, if there is one.
static void write_planes(scheduler *scheduler, graph_value *value, bool is_copy) {
    emitter *emitter = &scheduler->emitter;
    placement *placement = placement_of(scheduler, value);
    const buffer *planes = placement->planes;
    if (!begin_kernel(scheduler, KERNEL_MAP, value)) return;
    graph_shape space = value->shape;
    space.extents[1] = divide_up(space.extents[1], planes->plane);
    space.extents[space.rank++] = planes->plane;
    emitter_point point = begin_program(scheduler, space, 0);
    point.indices[1] =
        index_add_scaled(emitter, point.indices[space.rank - 1], point.indices[1], planes->plane);
    point.guard = index_within(emitter, point.indices[1], value->shape.extents[1]);

    const int element = (is_copy ? inline_value : inline_computation)(scheduler, value, &point);
    store_with_padding(scheduler, planes, point, element);
    if (!is_copy) store_row_major(scheduler, value, &point, element);
    finish_map(scheduler);
}

static void write_pieces(scheduler *scheduler, graph_value *concat) {
    emitter *emitter = &scheduler->emitter;
    int64_t start = 0;
    for (int index = 0; index < concat->input_count; index++) {
        graph_value *piece = concat->inputs[index];
        if (!begin_kernel(scheduler, KERNEL_MAP, concat)) return;
        emitter_point point = begin_program(scheduler, piece->shape, 0);
        const int element = inline_value(scheduler, piece, &point);
        point.indices[concat->axis] = index_shift(emitter, point.indices[concat->axis], start);
        store_row_major(scheduler, concat, &point, element);
        inline_credit_node(scheduler, concat);
        finish_map(scheduler);
        start += piece->shape.extents[concat->axis];
    }
}

static void write_stored_value(scheduler *scheduler, graph_value *value) {
    const placement *placement = placement_of(scheduler, value);
    bool is_ready = placement->is_known || value->primitive == GRAPH_INPUT ||
                    placement->anchor != PLACEMENT_NONE;
    if (!is_ready && layout_is_stored_by_pieces(value)) {
        write_pieces(scheduler, value);
        is_ready = true;
    }
    if (placement->planes)
        write_planes(scheduler, value, is_ready);
    else if (!is_ready)
        write_row_major(scheduler, value);
}

static void write_scatter(scheduler *scheduler, graph_value *scatter) {
    const placement *placement = placement_of(scheduler, scatter);
    write_copy(scheduler, scatter->inputs[0], placement->plain);
    if (placement->is_appended || !begin_kernel(scheduler, KERNEL_MAP, scatter)) return;
    const emitter_point point = begin_program(scheduler, scatter->inputs[1]->shape, 0);
    inline_update(scheduler, scatter, &point);
    finish_map(scheduler);
}

// --- Kernels with members ---

static void record_member(scheduler *scheduler, graph_value *value, emitter_point point,
                          int element) {
    placement *member = placement_of(scheduler, value);
    member->program = scheduler->program_count;
    member->point = point;
    member->instruction = element;
    inline_credit_node(scheduler, value);
    store_row_major(scheduler, value, &point, element);
    if (!member->planes || member->has_own_kernel) return;
    if (layout_is_conv_result(scheduler, value))
        store_with_padding(scheduler, member->planes, point, element);
    else
        store_and_clear_padding(scheduler, member->planes, point, element);
}

static void write_reduction(scheduler *scheduler, graph_value *value, emitter_point point) {
    program_instruction reduction = emitter_blank(PROGRAM_REDUCE, value->type);
    reduction.function = value->function;
    reduction.operands[0] = inline_value(scheduler, value->inputs[0], &point);
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->reduced_axes >> axis & 1) point.indices[axis] = EMITTER_ZERO;
    record_member(scheduler, value, point, emitter_add(&scheduler->emitter, &reduction));
}

// `whole` is the point in the kernel's own space.
static void write_member(scheduler *scheduler, graph_value *value, const emitter_point *whole) {
    if (value->primitive == GRAPH_REDUCE) {
        write_reduction(scheduler, value, *whole);
        return;
    }
    const placement *member = placement_of(scheduler, value);
    graph_value *const *input = value->inputs;
    while (placement_of(scheduler, *input)->anchor != member->anchor) input++;
    const placement *source = placement_of(scheduler, *input);
    emitter_point point = source->point;
    if (value->primitive == GRAPH_MAP) {
        record_member(scheduler, value, point, inline_computation(scheduler, value, &point));
        return;
    }
    if (member->frame == FRAME_REDUCED_INPUT)
        point = *whole;
    else if (value->primitive == GRAPH_ROTATE)
        point = rotation_move(&scheduler->emitter, point, value, false);
    else if (value->primitive == GRAPH_VIEW)
        point = index_after_view(&scheduler->emitter, &point, value);
    else
        point = index_reshape(&scheduler->emitter, &point, &(*input)->shape, &value->shape);
    record_member(scheduler, value, point, source->instruction);
}

static graph_value *next_member(const scheduler *scheduler, const graph_value *value) {
    const int next = placement_of(scheduler, value)->next_member;
    return next == PLACEMENT_NONE ? NULL : scheduler->values[next];
}

// Runs over a reduction's input with the channels last, if that derives from planes. They may have
// been merged with the axes after them, as for a group norm.
static emitter_point begin_rows_program(scheduler *scheduler, const graph_value *reduction) {
    const graph_value *x = reduction->inputs[0];
    const int64_t grain = placement_of(scheduler, x)->grain;
    graph_shape space = x->shape;
    const int axis = grain_axis(&space, grain), last = space.rank;
    const int64_t stride = graph_shape_span(&space, axis + 1, last), pixels = grain / stride;
    if (grain <= 1 || last == GRAPH_MAX_RANK || grain % stride || space.extents[axis] % pixels)
        return begin_program(scheduler, space, reduction->reduced_axes);
    space.extents[space.rank++] = space.extents[axis] / pixels;
    space.extents[axis] = pixels;
    const uint32_t reduced_axes = reduction->reduced_axes;
    emitter_point point =
        begin_program(scheduler, space, reduced_axes | (reduced_axes >> axis & 1) << last);
    point.indices[axis] =
        index_add_scaled(&scheduler->emitter, point.indices[axis], point.indices[last], pixels);
    return point;
}

static void write_rows(scheduler *scheduler, graph_value *anchor) {
    if (!begin_kernel(scheduler, KERNEL_ROWS, anchor)) return;
    const emitter_point point = begin_rows_program(scheduler, anchor);
    graph_value *prelude = placement_of(scheduler, anchor)->prelude;
    if (prelude)
        record_member(scheduler, prelude, point, inline_computation(scheduler, prelude, &point));
    for (graph_value *value = anchor; value; value = next_member(scheduler, value))
        write_member(scheduler, value, &point);
    finish_map(scheduler);
}

// A convolution's spaces have three spatial axes, whatever the rank of its values.
static emitter_point begin_product_program(scheduler *scheduler, graph_shape shape) {
    if (scheduler->kernel->kind != KERNEL_CONV) return begin_program(scheduler, shape, 0);
    const int missing = KERNEL_CONV_AXES - shape.rank;
    graph_shape space = GRAPH_SHAPE(shape.extents[0], shape.extents[1], 1, 1, 1);
    for (int axis = 2; axis < shape.rank; axis++)
        space.extents[axis + missing] = shape.extents[axis];
    emitter_point point = begin_program(scheduler, space, 0);
    for (int axis = 2; axis < shape.rank; axis++)
        point.indices[axis] = point.indices[axis + missing];
    return point;
}

static int load_planes(scheduler *scheduler, graph_value *value, const emitter_point *point) {
    return emitter_load(&scheduler->emitter, placement_of(scheduler, value)->planes, point);
}

static bool is_loaded_narrow(const emitter *emitter, int value) {
    const program_instruction *source = &emitter->instructions[value];
    if (source->opcode == PROGRAM_APPLY && source->function == GRAPH_CAST)
        return is_loaded_narrow(emitter, source->operands[0]);
    return source->opcode == PROGRAM_LOAD && source->buffer->type == BRAZEN_FLOAT16;
}

static void write_operand(scheduler *scheduler, int index) {
    kernel *kernel = scheduler->kernel;
    graph_value *operand = kernel->anchor->inputs[index], *sources[KERNEL_MAX_SOURCES];
    const bool is_prologue = index == 0 && prologue_is_taken(scheduler, kernel->anchor);
    const emitter_point point = is_prologue ? begin_program(scheduler, operand->shape, 1U << 2)
                                            : begin_product_program(scheduler, operand->shape);
    scheduler->operand_point = point;
    const bool is_image = kernel->kind == KERNEL_CONV && index == 0;
    const int count = is_image ? layout_sources(scheduler, kernel->anchor, sources) : 0;
    for (int source = 0; source < count; source++)
        kernel->sources[kernel->source_count++] = placement_of(scheduler, sources[source])->planes;

    scheduler->reads_narrow =
        kernel->kind != KERNEL_CONV && !is_prologue && number_is_16_bit_float(kernel->operand_type);
    program_instruction result = emitter_blank(PROGRAM_RESULT, operand->type);
    result.operands[0] = count ? inline_concat(scheduler, sources, count, 1, &point, load_planes)
                               : inline_value(scheduler, operand, &point);
    scheduler->reads_narrow = false;

    if (kernel->operand_type == BRAZEN_FLOAT16 && scheduler->options->precision && count == 0 &&
        !graph_multiplies_codes(kernel->anchor) && operand->origin != GRAPH_FROM_WEIGHTS &&
        !is_loaded_narrow(&scheduler->emitter, result.operands[0]))
        result.fault = inline_add_fault(scheduler, kernel->anchor);
    emitter_add(&scheduler->emitter, &result);
    kernel->operands[index] = emitter_finish(&scheduler->emitter, false);
}

static program finish_result(scheduler *scheduler, brazen_type type, int value) {
    program_instruction result = emitter_blank(PROGRAM_RESULT, type);
    result.operands[0] = value;
    emitter_add(&scheduler->emitter, &result);
    return emitter_finish(&scheduler->emitter, false);
}

static void write_packed_weights(scheduler *scheduler, graph_value *weights) {
    scheduler->kernel->operands[1].space = weights->shape;
    if (graph_stored_matrices(weights) == weights) return;
    const emitter_point point =
        begin_program(scheduler, GRAPH_SHAPE(weights->shape.extents[0], 1, 1), 0);
    scheduler->kernel->operands[KERNEL_CHOICE] =
        finish_result(scheduler, BRAZEN_INT64, inline_value(scheduler, weights->inputs[1], &point));
}

static void write_scores(scheduler *scheduler, const graph_attention *attention) {
    kernel *kernel = scheduler->kernel;
    const graph_shape shape = attention->product->shape;
    emitter_point point = begin_program(scheduler, shape, 0);
    kernel->scores = finish_result(scheduler, attention->scores->type,
                                   attention_inline_scores(scheduler, attention, &point));
    for (int is_end = 0; attention->range_count > 0 && is_end < 2; is_end++) {
        point = begin_program(scheduler, GRAPH_SHAPE(shape.extents[0], shape.extents[1]), 0);
        *(is_end ? &kernel->end_key : &kernel->first_key) = finish_result(
            scheduler, BRAZEN_INT32, attention_inline_bound(scheduler, attention, is_end, &point));
    }
}

static void write_appends(scheduler *scheduler, const graph_value *attention) {
    kernel *kernel = scheduler->kernel;
    graph_value *appends[KERNEL_CACHES];
    if (!attention_find_appends(scheduler, attention, appends)) return;
    for (int cache = 0; cache < KERNEL_CACHES; cache++) {
        const emitter_point point =
            begin_program(scheduler, attention_fresh_space(appends[cache]), 0);
        kernel->fresh[cache] =
            finish_result(scheduler, appends[cache]->type,
                          attention_inline_fresh(scheduler, appends[cache], &point));
    }
    const emitter_point batch =
        begin_program(scheduler, GRAPH_SHAPE(attention->shape.extents[0]), 0);
    kernel->fill = finish_result(scheduler, BRAZEN_INT32,
                                 attention_inline_fill(scheduler, appends[0], &batch));
}

static void write_product(scheduler *scheduler, graph_value *anchor) {
    emitter *emitter = &scheduler->emitter;
    const kernel_kind kind = anchor->primitive == GRAPH_CONV       ? KERNEL_CONV
                             : layout_is_packed(scheduler, anchor) ? KERNEL_PACKED
                             : anchor->primitive == GRAPH_MATMUL   ? KERNEL_MATMUL
                                                                   : KERNEL_ATTENTION;
    if (!begin_kernel(scheduler, kind, anchor)) return;
    scheduler->kernel->operand_type = layout_rounding_type(scheduler, anchor);
    scheduler->kernel->allows_tf32 = layout_allows_tf32(scheduler, anchor);
    write_operand(scheduler, 0);
    if (kind == KERNEL_PACKED)
        write_packed_weights(scheduler, anchor->inputs[1]);
    else
        write_operand(scheduler, 1);
    if (kind == KERNEL_ATTENTION) {
        write_operand(scheduler, 2);
        write_scores(scheduler, &anchor->attention);
        write_appends(scheduler, anchor);
    }

    graph_shape space = anchor->shape;
    if (kind == KERNEL_CONV && layout_reads_planes(scheduler, anchor))
        space.extents[1] = round_up(space.extents[1], KERNEL_PLANE_STEP);
    emitter_point point = begin_product_program(scheduler, space);
    point.guard = index_within(emitter, point.indices[1], anchor->shape.extents[1]);
    program_instruction product = emitter_blank(PROGRAM_PRODUCT, anchor->type);
    if (scheduler->options->target->sums_narrow && kind != KERNEL_ATTENTION &&
        kind != KERNEL_PACKED && scheduler->kernel->operand_type == BRAZEN_FLOAT16 &&
        !graph_multiplies_codes(anchor))
        product.fault = inline_add_fault(scheduler, anchor);
    record_member(scheduler, anchor, point, emitter_add(emitter, &product));
    for (graph_value *value = anchor; (value = next_member(scheduler, value));)
        write_member(scheduler, value, &point);
    scheduler->kernel->body = emitter_finish(emitter, false);
}

static void write_bare(scheduler *scheduler, kernel_kind kind, graph_value *anchor) {
    if (!begin_kernel(scheduler, kind, anchor)) return;
    kernel *kernel = scheduler->kernel;
    kernel->sources[kernel->source_count++] = placement_of(scheduler, anchor->inputs[0])->plain;
    kernel->result = placement_of(scheduler, anchor)->plain;
    inline_credit_node(scheduler, anchor);
}

static void write_collective(scheduler *scheduler, graph_value *anchor) {
    schedule *schedule = scheduler->schedule;
    const int64_t facts[] = {anchor->exchange, anchor->type, graph_count(anchor)};
    schedule->collectives = hash_bytes(schedule->collectives, facts, sizeof facts);
    schedule->collective_count++;
    write_bare(scheduler, KERNEL_COLLECTIVE, anchor);
}

static void write_anchor(scheduler *scheduler, graph_value *anchor) {
    switch (anchor->primitive) {
    case GRAPH_REDUCE: write_rows(scheduler, anchor); break;
    case GRAPH_SCATTER: write_scatter(scheduler, anchor); break;
    case GRAPH_SCAN: write_bare(scheduler, KERNEL_SCAN, anchor); break;
    case GRAPH_SORT: write_bare(scheduler, KERNEL_SORT, anchor); break;
    case GRAPH_COLLECTIVE: write_collective(scheduler, anchor); break;
    default: write_product(scheduler, anchor); break;
    }
}

// --- The order ---

// An anchor's position is its own order. A stored value goes before the first kernel that reads it.
typedef struct job {
    int position;
    bool is_anchor;
    graph_value *value;
} job;

static int compare_jobs(const void *left, const void *right) {
    const job *a = left, *b = right;
    if (a->position != b->position) return a->position < b->position ? -1 : 1;
    return a->is_anchor != b->is_anchor ? a->is_anchor - b->is_anchor
                                        : a->value->order - b->value->order;
}

// An output that is an input, a constant or another output needs a copy.
static void write_repeated_outputs(scheduler *scheduler) {
    for (int slot = 0; slot < (int)scheduler->output_count; slot++) {
        graph_value *value = scheduler->outputs[slot];
        const buffer *plain = placement_of(scheduler, value)->plain;
        if (!plain || (plain->role == BUFFER_OUTPUT && plain->slot == slot)) continue;
        buffer *copy = layout_add_buffer(scheduler, value, BUFFER_OUTPUT, LAYOUT_PLAIN);
        if (copy) copy->slot = slot;
        write_copy(scheduler, value, copy);
    }
}

void kernel_pass(scheduler *scheduler) {
    job *jobs = scheduler_allocate(scheduler, 2 * scheduler->value_count, sizeof *jobs);
    if (!jobs || !emitter_init(&scheduler->emitter, scheduler->builder, &scheduler->scratch))
        return;
    size_t count = 0;
    for (size_t index = 0; index < scheduler->value_count; index++) {
        graph_value *value = scheduler->values[index];
        const placement *placement = placement_of(scheduler, value);
        grain_find(scheduler, value);
        if (placement->anchor == value->order) jobs[count++] = (job){value->order, true, value};
        if (placement->has_own_kernel)
            jobs[count++] = (job){placement->readers.position, false, value};
    }
    qsort(jobs, count, sizeof *jobs, compare_jobs);
    for (const job *job = jobs; job < jobs + count; job++)
        (job->is_anchor ? write_anchor : write_stored_value)(scheduler, job->value);
    write_repeated_outputs(scheduler);
}
