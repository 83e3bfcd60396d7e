// The steps that touch memory. For those that read, `first` converts from memory to lanes; for
// those that write, `second` converts from lanes to memory.
#include <string.h>

#include "cpu/value.h"

// Shorter runs than this are moved through a table of indices.
enum { LEAST_RUN = 8 };

static const uint64_t zeros[CPU_BLOCK];

// A linear walk through memory, innermost first, with the dimensions that continue each other
// merged. It has at least two.
typedef struct walk {
    int rank, count;
    int extents[CPU_TILE_RANK + 1];
    int64_t strides[CPU_TILE_RANK + 1];
} walk;

static void plan_walk(const cpu_tile *tile, const int64_t *strides, cpu_form form, walk *walk) {
    int last = 0;
    walk->count = walk->extents[0] = form == CPU_UNIFORM ? CPU_BLOCK : 1;
    walk->strides[0] = form != CPU_UNIFORM;
    const int first = form == CPU_FULL ? 0 : form == CPU_REPEATED ? tile->block_start : tile->rank;
    for (int index = tile->rank - 1; index >= first; index--) {
        if (strides[index] != walk->strides[last] * walk->extents[last]) {
            last += walk->extents[last] > 1;
            walk->extents[last] = 1;
            walk->strides[last] = strides[index];
        }
        walk->extents[last] *= tile->extents[index];
        walk->count *= tile->extents[index];
    }
    walk->rank = MAX(last + 1, 2);
    if (last > 0) return;
    walk->extents[1] = 1;
    walk->strides[1] = 0;
}

static bool is_dense(const walk *walk) { return walk->extents[1] == 1 && walk->strides[0] == 1; }

static bool has_runs(const walk *walk) {
    return walk->extents[0] >= LEAST_RUN || walk->extents[1] == 1;
}

// Moves between memory and lanes, a matrix of the two innermost dimensions at a time.
static void move_runs(const cpu_frame *frame, const walk *walk, char *memory, char *lanes,
                      ptrdiff_t size, bool writes) {
    const cpu_movers *movers = frame->level->movers[size];
    const int columns = walk->extents[0], rows = walk->extents[1];
    const cpu_strides outside = {walk->strides[1], walk->strides[0]}, inside = {columns, 1};
    int positions[CPU_TILE_RANK] = {0};
    int64_t offset = 0;
    for (ptrdiff_t done = 0; done < walk->count; done += (ptrdiff_t)rows * columns) {
        if (writes)
            movers->copy(memory + offset * size, outside, lanes + done * size, inside, rows,
                         columns);
        else
            movers->copy(lanes + done * size, inside, memory + offset * size, outside, rows,
                         columns);
        for (int index = 2; index < walk->rank; index++) {
            offset += walk->strides[index];
            if (++positions[index] < walk->extents[index]) break;
            offset -= walk->strides[index] * walk->extents[index];
            positions[index] = 0;
        }
    }
}

static const int64_t *expanded(const cpu_frame *frame, const cpu_linear *index, cpu_form form) {
    int64_t *indices = cpu_spare(frame, CPU_SPARE_INDICES);
    cpu_linear_expand(frame->level, frame->tile, index, form, indices);
    return indices;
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
    if (is_dense(&walk)) {
        if (!converts && ((uintptr_t)start & (uintptr_t)(size - 1)) == 0 &&
            index->base + round_up(walk.count, CPU_BLOCK) <= end)
            result->data = start;
        else
            cpu_convert(&step->first, lanes, start, walk.count);
        return;
    }
    void *raw = converts ? cpu_spare(frame, CPU_SPARE_RAW) : lanes;
    if (has_runs(&walk))
        move_runs(frame, &walk, (char *)start, raw, size, false);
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
    if (has_runs(&walk))
        move_runs(frame, &walk, memory + index->base * size, (char *)raw, size, true);
    else
        frame->level->movers[size]->scatter(memory, raw, expanded(frame, index, CPU_FULL), NULL,
                                            walk.count);
}

static void scatter(cpu_frame *frame, const cpu_step *step, void *memory, const int64_t *indices,
                    const uint8_t *mask, const void *lanes, int count) {
    frame->level->movers[number_bytes(step->second.to)]->scatter(
        memory, as_stored(frame, step, lanes, count), indices, mask, count);
}

void cpu_do_store(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const coverage coverage = coverage_of(frame, step->operands[1]);
    if (coverage == COVERS_NONE) return;
    void *memory = frame->worker->addresses[step->instruction->buffer->index];
    const void *lanes = cpu_all_lanes(frame, frame->tile, step->operands[2], CPU_SPARE_LANES);
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    if (index && coverage == COVERS_ALL)
        write_linear(frame, step, memory, index, lanes);
    else
        scatter(frame, step, memory,
                cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_INDICES),
                mask_of(frame, step), lanes, frame->tile->lanes);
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
