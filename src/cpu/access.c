// The steps that touch memory. For those that read, `first` converts from memory to lanes; for
// those that write, `second` converts from lanes to memory.
#include <string.h>

#include "cpu/value.h"

enum {
    LEAST_RUN = 8, // shorter ones are moved through a table of indices
    MOST_STREAMS = 3,
};

static const uint64_t zeros[CPU_BLOCK];

typedef struct leg {
    int extent, lane_stride;
    int64_t stride;
} leg;

// A linear walk through memory, innermost first, with the dimensions that continue each other
// merged. It has at least two legs.
typedef struct walk {
    int rank, count;
    int size; // of an element, once `find_runs` has chosen that
    leg legs[CPU_TILE_RANK + 1];
} walk;

static void plan_walk(const cpu_tile *tile, const int64_t *strides, cpu_form form, walk *walk) {
    leg *last = walk->legs;
    walk->count = form == CPU_UNIFORM ? CPU_BLOCK : 1;
    *last = (leg){walk->count, 1, form != CPU_UNIFORM};
    const int first = form == CPU_FULL ? 0 : form == CPU_REPEATED ? tile->block_start : tile->rank;
    for (int index = tile->rank - 1; index >= first; index--) {
        if (strides[index] != last->stride * last->extent) {
            last += last->extent > 1;
            *last = (leg){1, walk->count, strides[index]};
        }
        last->extent *= tile->extents[index];
        walk->count *= tile->extents[index];
    }
    if (last == walk->legs) *++last = (leg){1};
    walk->rank = (int)(last - walk->legs) + 1;
}

static bool is_dense(const walk *walk) {
    return walk->legs[1].extent == 1 && walk->legs[0].stride == 1;
}

static void swap_legs(walk *walk, int a, int b) {
    const leg first = walk->legs[a];
    walk->legs[a] = walk->legs[b];
    walk->legs[b] = first;
}

// Takes a short contiguous run as one wider element, if the other legs step by whole ones.
static void widen_elements(walk *walk) {
    leg *legs = walk->legs;
    const int run = legs[0].extent, size = run * walk->size;
    if (legs[0].stride != 1 || (size != 2 && size != 4 && size != 8)) return;
    for (int index = 1; index < walk->rank; index++)
        if (legs[index].stride % run) return;
    for (int index = 1; index < walk->rank; index++)
        legs[index - 1] =
            (leg){legs[index].extent, legs[index].lane_stride / run, legs[index].stride / run};
    legs[walk->rank - 1] = (leg){1};
    walk->size = size;
}

// Puts the legs first that make the best matrix to copy: a long one, and one that is contiguous in
// memory. Returns false if all are short.
static bool find_runs(walk *walk, ptrdiff_t size) {
    const leg *legs = walk->legs;
    walk->size = (int)size;
    if (legs[1].stride == 1 && cpu_is_weave(legs[1].extent, legs[0].extent, (size_t)size))
        return true;
    widen_elements(walk);
    if (legs[0].extent < LEAST_RUN && legs[1].extent > 1) {
        int longest = 0;
        for (int index = 1; index < walk->rank; index++)
            if (legs[index].extent > legs[longest].extent) longest = index;
        if (legs[longest].extent < CPU_BLOCK) return false;
        swap_legs(walk, 0, longest);
    }
    for (int index = 2; index < walk->rank; index++)
        if (legs[index].stride == 1) swap_legs(walk, 1, index);
    return true;
}

// A place on a walk, in memory and among the lanes.
typedef struct cursor {
    int64_t offset;
    ptrdiff_t lane;
    int positions[CPU_TILE_RANK];
} cursor;

// Takes a step on the legs from `first` on. Returns false at the end.
static bool advance(const walk *walk, int first, cursor *cursor) {
    for (int index = first; index < walk->rank; index++) {
        const leg *leg = &walk->legs[index];
        const bool wraps = ++cursor->positions[index] == leg->extent;
        const ptrdiff_t steps = wraps ? 1 - leg->extent : 1;
        cursor->offset += steps * leg->stride;
        cursor->lane += steps * leg->lane_stride;
        if (!wraps) return true;
        cursor->positions[index] = 0;
    }
    return false;
}

// Moves between memory and lanes, a matrix of the first two legs at a time.
static void move_runs(const cpu_frame *frame, const walk *walk, char *memory, char *lanes,
                      bool writes) {
    const ptrdiff_t size = walk->size;
    const cpu_movers *movers = frame->level->movers[size];
    const leg columns = walk->legs[0], rows = walk->legs[1];
    const cpu_strides outside = {rows.stride, columns.stride};
    const cpu_strides inside = {rows.lane_stride, columns.lane_stride};
    cursor cursor = {0};
    do {
        char *far = memory + cursor.offset * size, *near = lanes + cursor.lane * size;
        if (writes)
            movers->copy(far, outside, near, inside, rows.extent, columns.extent);
        else
            movers->copy(near, inside, far, outside, rows.extent, columns.extent);
    } while (advance(walk, 2, &cursor));
}

static const int64_t *expanded(const cpu_frame *frame, const cpu_linear *index, cpu_form form) {
    int64_t *indices = cpu_spare(frame, CPU_SPARE_INDICES);
    cpu_linear_expand(frame->level, frame->tile, index, form, indices);
    return indices;
}

// After a dense access, the next tile's likely follows. A forecast that has fallen behind is
// dropped.
static void forecast_sequel(const cpu_frame *frame, const cpu_step *step, int64_t base,
                            const walk *walk) {
    if (!frame->streams || !is_dense(walk)) return;
    const buffer *buffer = step->instruction->buffer;
    if (!buffer || base + 2 * (int64_t)walk->count > buffer->count) return;
    cpu_forecast *forecast = &frame->worker->forecast;
    const int due = forecast->count - forecast->next;
    if (due == 0 || due > MOST_STREAMS || forecast->count == CPU_FORECAST_RUNS)
        cpu_forecast_clear(forecast);
    const size_t size = number_bytes(buffer->type);
    cpu_forecast_add(forecast,
                     (const char *)frame->worker->addresses[buffer->index] +
                         (size_t)(base + walk->count) * size,
                     (size_t)walk->count * size);
}

// The next tile is likely as far on as this one is from the last, whose place the value remembers.
static void fetch_next_blocks(const char *memory, ptrdiff_t size, int64_t base, leg blocks,
                              cpu_value *value) {
    const int64_t next = 2 * base - value->last_base;
    value->last_base = base;
    for (int64_t block = 0; block < blocks.extent; block++)
        cpu_prefetch(memory, (next + block * blocks.stride) * size);
}

// --- Reading ---

// Reads into `lanes`, or refers to the memory itself if it is laid out as lanes are, and they do
// not pass its element `end`.
static void read_linear(cpu_frame *frame, const cpu_step *step, const char *memory, int64_t end,
                        const cpu_linear *index, void *lanes, cpu_value *result) {
    const bool converts = cpu_converts(&step->first);
    const ptrdiff_t size = converts ? (ptrdiff_t)number_bytes(step->first.from) : step->size;
    const char *start = memory + index->base * size;
    cpu_set_lanes(result, lanes, cpu_linear_form(frame->tile, index->strides));
    walk walk;
    plan_walk(frame->tile, index->strides, result->form, &walk);
    forecast_sequel(frame, step, index->base, &walk);
    const bool is_as_lanes = !converts && ((uintptr_t)start & (uintptr_t)(size - 1)) == 0;
    if (is_as_lanes && step->may_stride && walk.rank == 2 && walk.legs[0].stride == 1 &&
        walk.legs[0].extent == CPU_BLOCK) {
        result->data = start;
        result->step = walk.legs[1].stride;
        if (frame->streams) fetch_next_blocks(memory, size, index->base, walk.legs[1], result);
        return;
    }
    if (is_dense(&walk)) {
        if (is_as_lanes && index->base + round_up(walk.count, CPU_BLOCK) <= end)
            result->data = start;
        else
            cpu_convert(&step->first, lanes, start, walk.count);
        return;
    }
    void *raw = converts ? cpu_spare(frame, CPU_SPARE_RAW) : lanes;
    if (find_runs(&walk, size))
        move_runs(frame, &walk, (char *)start, raw, false);
    else
        frame->level->movers[size]->gather(raw, memory, expanded(frame, index, result->form), NULL,
                                           walk.count);
    if (converts) cpu_convert(&step->first, lanes, raw, walk.count);
}

static void gather(cpu_frame *frame, const cpu_step *step, const void *memory,
                   const int64_t *indices, const uint8_t *mask, void *lanes, int count) {
    const bool converts = cpu_converts(&step->first);
    void *raw = converts ? cpu_spare(frame, CPU_SPARE_RAW) : lanes;
    frame->level->movers[number_bytes(step->first.from)]->gather(raw, memory, indices, mask, count);
    if (converts) cpu_convert(&step->first, lanes, raw, count);
}

typedef enum coverage { COVERS_NONE, COVERS_SOME, COVERS_ALL } coverage;

static coverage coverage_of(const cpu_frame *frame, int guard) {
    if (guard == PROGRAM_NONE) return COVERS_ALL;
    const cpu_value *value = &frame->values[guard];
    if (value->form != CPU_UNIFORM) return COVERS_SOME;
    return *(const uint8_t *)value->data ? COVERS_ALL : COVERS_NONE;
}

// Null if the guard of an access lets every lane through.
static const uint8_t *mask_of(cpu_frame *frame, const cpu_step *step) {
    if (coverage_of(frame, step->operands[1]) == COVERS_ALL) return NULL;
    return cpu_all_lanes(frame, frame->tile, step->operands[1], CPU_SPARE_MASK);
}

// `loop` selects. Reading all lanes and clearing some is much faster than testing each.
static void read_and_clear(cpu_frame *frame, const cpu_step *step, const void *memory,
                           const cpu_linear *index, cpu_value *result) {
    read_linear(frame, step, memory, step->instruction->buffer->count, index,
                cpu_spare(frame, CPU_SPARE_LANES), result);
    const cpu_operand read = {result->data, result->form == CPU_FULL ? CPU_BLOCK : 0};
    const cpu_operand guard = cpu_operand_of(frame, step->operands[1]), zero = {zeros, 0};
    void *lanes = cpu_register(frame, step);
    cpu_set_lanes(result, lanes, MAX(result->form, frame->values[step->operands[1]].form));
    step->loop(lanes, (cpu_operand[]){guard, read, zero, zero}, cpu_blocks(frame, result->form));
}

void cpu_do_load(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const buffer *buffer = step->instruction->buffer;
    const void *memory = frame->worker->addresses[buffer->index];
    const coverage coverage = coverage_of(frame, step->operands[1]);
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    void *lanes = cpu_register(frame, step);
    if (coverage == COVERS_NONE) {
        cpu_set_lanes(result, zeros, CPU_UNIFORM);
    } else if (index && coverage == COVERS_ALL) {
        read_linear(frame, step, memory, buffer->count, index, lanes, result);
    } else if (index && cpu_linear_is_within(frame->tile, index, buffer->count)) {
        read_and_clear(frame, step, memory, index, result);
    } else {
        cpu_form form = frame->values[step->operands[0]].form;
        if (coverage == COVERS_SOME) form = MAX(form, frame->values[step->operands[1]].form);
        cpu_set_lanes(result, lanes, form);
        if (form == CPU_FULL)
            gather(frame, step, memory,
                   cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_INDICES),
                   mask_of(frame, step), lanes, frame->tile->lanes);
        else
            gather(frame, step, memory, cpu_operand_of(frame, step->operands[0]).data,
                   coverage == COVERS_SOME ? frame->values[step->operands[1]].data : NULL, lanes,
                   CPU_BLOCK);
    }
}

static cpu_linear port_index(const cpu_tile *tile) {
    cpu_linear index = {tile->port_offset};
    for (int at = 0; at < tile->rank; at++) index.strides[at] = tile->port_strides[at];
    return index;
}

// A block beyond the end of a port may be read.
void cpu_do_product(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const cpu_linear index = port_index(frame->tile);
    read_linear(frame, step, frame->port, INT64_MAX, &index, cpu_register(frame, step), result);
}

// Gives each point the value of its row. The port's strides lead to the row's lane.
void cpu_do_spread(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const void *rows = cpu_all_lanes(frame, frame->rows, step->operands[0], CPU_SPARE_LANES);
    const cpu_linear index = port_index(frame->tile);
    read_linear(frame, step, rows, 0, &index, cpu_register(frame, step), result);
}

// --- Writing ---

static const void *as_stored(cpu_frame *frame, const cpu_step *step, const void *lanes, int count) {
    if (!cpu_converts(&step->second)) return lanes;
    void *raw = cpu_spare(frame, CPU_SPARE_RAW);
    cpu_convert(&step->second, raw, lanes, count);
    return raw;
}

static void write_linear(cpu_frame *frame, const cpu_step *step, char *memory,
                         const cpu_linear *index, const void *lanes) {
    const ptrdiff_t size = (ptrdiff_t)number_bytes(step->second.to);
    walk walk;
    plan_walk(frame->tile, index->strides, CPU_FULL, &walk);
    if (is_dense(&walk)) {
        cpu_convert(&step->second, memory + index->base * size, lanes, walk.count);
        return;
    }
    const void *raw = as_stored(frame, step, lanes, walk.count);
    if (find_runs(&walk, size))
        move_runs(frame, &walk, memory + index->base * size, (char *)raw, true);
    else
        frame->level->movers[size]->scatter(memory, raw, expanded(frame, index, CPU_FULL), NULL,
                                            walk.count);
}

static void scatter(cpu_frame *frame, const cpu_step *step, void *memory, const int64_t *indices,
                    const uint8_t *mask, const void *lanes, int count) {
    frame->level->movers[number_bytes(step->second.to)]->scatter(
        memory, as_stored(frame, step, lanes, count), indices, mask, count);
}

static void store(cpu_frame *frame, const cpu_step *step, const void *lanes) {
    const coverage coverage = coverage_of(frame, step->operands[1]);
    if (coverage == COVERS_NONE) return;
    void *memory = frame->worker->addresses[step->instruction->buffer->index];
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    if (index && coverage == COVERS_ALL)
        write_linear(frame, step, memory, index, lanes);
    else
        scatter(frame, step, memory,
                cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_INDICES),
                mask_of(frame, step), lanes, frame->tile->lanes);
}

void cpu_do_store(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    store(frame, step, cpu_all_lanes(frame, frame->tile, step->operands[2], CPU_SPARE_LANES));
}

// The tile is of a convolution's result, and steps through the channels by planes or within one.
void cpu_do_hand(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const cpu_window *window = frame->worker->window;
    const cpu_tile *tile = frame->tile;
    const int64_t *origin = tile->origin, channel = origin[KERNEL_CHANNEL];
    cpu_linear index = {channel % CPU_BLOCK + cpu_window_offset(window, channel / CPU_BLOCK,
                                                                origin[KERNEL_HEIGHT],
                                                                origin[KERNEL_WIDTH])};
    for (int at = 0; at < tile->rank; at++) {
        const int64_t along = tile->steps[at];
        index.strides[at] = tile->axes[at] == KERNEL_WIDTH    ? along * CPU_BLOCK
                            : tile->axes[at] == KERNEL_HEIGHT ? along * window->columns * CPU_BLOCK
                            : along < CPU_BLOCK               ? along
                                                : along * window->rows * window->columns;
    }
    write_linear(frame, step, (char *)window->data, &index,
                 cpu_all_lanes(frame, tile, step->operands[2], CPU_SPARE_LANES));
}

// A store whose value `loop` computes from the operands after the guard: straight into memory, if
// that has long runs of whole blocks.
void cpu_do_apply_and_store(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    cpu_operand operands[CPU_OPERANDS];
    cpu_collect_operands(frame, step->operands + 2, step->operand_count - 2, operands);
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    walk walk;
    if (index) plan_walk(frame->tile, index->strides, CPU_FULL, &walk);
    if (!index || coverage_of(frame, step->operands[1]) != COVERS_ALL || walk.legs[0].stride != 1 ||
        walk.legs[0].extent % CPU_BLOCK || walk.legs[0].extent < 4 * CPU_BLOCK) {
        void *lanes = cpu_spare(frame, CPU_SPARE_LANES);
        step->loop(lanes, operands, cpu_blocks(frame, CPU_FULL));
        store(frame, step, lanes);
        return;
    }
    char *memory = frame->worker->addresses[step->instruction->buffer->index];
    forecast_sequel(frame, step, index->base, &walk);
    const int blocks = walk.legs[0].extent / CPU_BLOCK;
    ptrdiff_t run_bytes[CPU_OPERANDS];
    for (int at = 0; at < CPU_OPERANDS; at++) {
        const int source = step->operands[MIN(at + 2, step->operand_count - 1)];
        run_bytes[at] = operands[at].step * blocks * frame->routine->steps[source].size;
    }
    cursor cursor = {index->base};
    do {
        step->loop(memory + cursor.offset * step->size, operands, blocks);
        for (int at = 0; at < CPU_OPERANDS; at++)
            operands[at].data = (const char *)operands[at].data + run_bytes[at];
    } while (advance(&walk, 1, &cursor));
}

// Sums often collide, as a histogram's do, and then go fastest a lane at a time. False if the store
// is no sum of float32 or int32.
static bool add_in_turn(const cpu_step *step, void *memory, const int64_t *indices,
                        const uint8_t *mask, const void *updates, int count) {
    const brazen_type type = step->second.to;
    const bool is_plain =
        (type == BRAZEN_FLOAT32 || type == BRAZEN_INT32) && step->size == sizeof(float);
    if (step->instruction->function != GRAPH_ADD || !is_plain) return false;
    for (int lane = 0; lane < count; lane++) {
        if (mask && !mask[lane]) continue;
        if (type == BRAZEN_FLOAT32)
            ((float *)memory)[indices[lane]] += ((const float *)updates)[lane];
        else
            ((int32_t *)memory)[indices[lane]] += ((const int32_t *)updates)[lane];
    }
    return true;
}

// A store that combines with what is there, by `loop`. Lanes whose indices rise cannot collide, so
// each such run is done at once.
void cpu_do_update(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const cpu_tile *tile = frame->tile;
    void *memory = frame->worker->addresses[step->instruction->buffer->index];
    const int64_t *indices = cpu_all_lanes(frame, tile, step->operands[0], CPU_SPARE_INDICES);
    const uint8_t *mask = mask_of(frame, step);
    const char *updates = cpu_all_lanes(frame, tile, step->operands[2], CPU_SPARE_LANES);
    if (add_in_turn(step, memory, indices, mask, updates, tile->lanes)) return;
    void *old = cpu_spare(frame, CPU_SPARE_OLD), *new = cpu_spare(frame, CPU_SPARE_NEW);
    void *combined = cpu_register(frame, step);
    const cpu_operand a = {old, CPU_BLOCK}, b = {new, CPU_BLOCK};
    for (int first = 0, end = 1; first < tile->lanes; first = end++) {
        while (end < tile->lanes && indices[end] > indices[end - 1]) end++;
        const int count = end - first;
        const uint8_t *run_mask = mask ? mask + first : NULL;
        gather(frame, step, memory, indices + first, run_mask, old, count);
        memcpy(new, updates + (ptrdiff_t)first * step->size, (size_t)count * (size_t)step->size);
        step->loop(combined, (cpu_operand[]){a, b, b, b}, (int)divide_up(count, CPU_BLOCK));
        scatter(frame, step, memory, indices + first, run_mask, combined, count);
    }
}

void cpu_do_result(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const cpu_linear index = port_index(frame->tile);
    write_linear(frame, step, frame->port, &index,
                 cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_LANES));
}
