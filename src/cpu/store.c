// The steps that write memory. Their `second` converts from lanes to there.
#include <string.h>

#include "cpu/access.h"

// All lanes of what a step writes: its last operand, or else the result of its formula.
static const void *written_lanes(cpu_frame *frame, const cpu_step *step) {
    if (!step->formula.operations)
        return cpu_all_lanes(frame, frame->tile, step->operands[step->operand_count - 1],
                             CPU_SPARE_LANES);
    void *lanes = cpu_spare(frame, CPU_SPARE_LANES);
    cpu_evaluate(
        frame, step,
        cpu_dense_stripes(lanes, (int)number_bytes(step->second.from), frame->tile->row_blocks));
    return lanes;
}

// Has a formula write straight to memory, if its blocks lie whole there.
static bool write_stripes(cpu_frame *frame, const cpu_step *step, char *start,
                          const cpu_linear *index, const cpu_walk *walk) {
    if (!step->formula.operations || cpu_converts(&step->second)) return false;
    const int size = (int)number_bytes(step->second.to);
    cpu_stripes stripes = cpu_dense_stripes(start, size, frame->tile->row_blocks);
    const bool is_dense = cpu_walk_is_dense(walk) && walk->count % CPU_BLOCK == 0;
    if (!is_dense && !cpu_find_stripes(frame->tile, index->strides, 1, start, size, &stripes))
        return false;
    cpu_walk_forecast(frame, step, index->base, walk);
    cpu_evaluate(frame, step, stripes);
    return true;
}

static const void *as_stored(cpu_frame *frame, const cpu_step *step, const void *lanes, int count) {
    if (!cpu_converts(&step->second)) return lanes;
    void *raw = cpu_spare(frame, CPU_SPARE_RAW);
    cpu_convert(&step->second, raw, lanes, count);
    return raw;
}

static void write_linear(cpu_frame *frame, const cpu_step *step, char *memory,
                         const cpu_linear *index) {
    const ptrdiff_t size = (ptrdiff_t)number_bytes(step->second.to);
    char *start = memory + index->base * size;
    cpu_walk walk;
    cpu_walk_plan(frame->tile, index->strides, CPU_FULL, &walk);
    if (write_stripes(frame, step, start, index, &walk)) return;
    const void *lanes = written_lanes(frame, step);
    if (cpu_walk_is_dense(&walk)) {
        cpu_convert(&step->second, start, lanes, walk.count);
        return;
    }
    const void *raw = as_stored(frame, step, lanes, walk.count);
    if (!cpu_walk_move(frame->level, &walk, size, start, (char *)raw, true))
        frame->level->movers[size]->scatter(memory, raw, cpu_expanded(frame, index, CPU_FULL), NULL,
                                            walk.count);
}

static void scatter(cpu_frame *frame, const cpu_step *step, void *memory, const int64_t *indices,
                    const uint8_t *mask, const void *lanes, int count) {
    frame->level->movers[number_bytes(step->second.to)]->scatter(
        memory, as_stored(frame, step, lanes, count), indices, mask, count);
}

void cpu_do_store(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const cpu_coverage coverage = cpu_coverage_of(frame, step->operands[1]);
    if (coverage == CPU_COVERS_NONE) return;
    void *memory = frame->worker->addresses[step->instruction->buffer->index];
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    if (index && coverage == CPU_COVERS_ALL)
        write_linear(frame, step, memory, index);
    else
        scatter(frame, step, memory,
                cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_INDICES),
                cpu_mask_of(frame, step), written_lanes(frame, step), frame->tile->lanes);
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
    write_linear(frame, step, (char *)window->data, &index);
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
    const uint8_t *mask = cpu_mask_of(frame, step);
    const char *updates = cpu_all_lanes(frame, tile, step->operands[2], CPU_SPARE_LANES);
    if (add_in_turn(step, memory, indices, mask, updates, tile->lanes)) return;
    void *old = cpu_spare(frame, CPU_SPARE_OLD), *new = cpu_spare(frame, CPU_SPARE_NEW);
    void *combined = cpu_register(frame, step);
    const cpu_operand a = {old, CPU_BLOCK}, b = {new, CPU_BLOCK};
    for (int first = 0, end = 1; first < tile->lanes; first = end++) {
        while (end < tile->lanes && indices[end] > indices[end - 1]) end++;
        const int count = end - first;
        const uint8_t *run_mask = mask ? mask + first : NULL;
        cpu_gather(frame, step, memory, indices + first, run_mask, old, count);
        memcpy(new, updates + (ptrdiff_t)first * step->size, (size_t)count * (size_t)step->size);
        step->loop(combined, (cpu_operand[]){a, b, b, b}, (int)divide_up(count, CPU_BLOCK));
        scatter(frame, step, memory, indices + first, run_mask, combined, count);
    }
}

void cpu_do_result(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)result;
    const cpu_linear index = cpu_port_index(frame->tile);
    write_linear(frame, step, frame->port, &index);
}
