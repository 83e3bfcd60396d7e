// The steps that read memory. Their `first` converts from there to lanes.
#include "cpu/access.h"

static const uint64_t zeros[CPU_BLOCK];

// The next tile is likely as far on as this one is from the last, whose place the value remembers.
static void fetch_next_blocks(const cpu_tile *tile, int64_t base, cpu_value *value) {
    const cpu_stripes *stripes = &value->stripes;
    const int64_t ahead = (base - value->last_base) * (int64_t)sizeof(float);
    value->last_base = base;
    for (int64_t row = 0; row < tile->rows; row++)
        for (int64_t block = 0; block < tile->row_blocks; block++)
            cpu_prefetch(stripes->data, ahead + row * stripes->row_step + block * stripes->step);
}

// For formulas: refers to blocks where they lie, if that memory `lasts` for the tile, or fills one
// for each row that repeats a number.
static bool read_stripes(cpu_frame *frame, const char *start, bool lasts, const cpu_linear *index,
                         void *lanes, cpu_value *result) {
    const cpu_tile *tile = frame->tile;
    cpu_stripes stripes;
    if (lasts && cpu_find_stripes(tile, index->strides, 1, start, sizeof(float), &stripes)) {
        cpu_set_stripes(result, stripes);
        if (frame->streams && stripes.step > CPU_BLOCK * (ptrdiff_t)sizeof(float))
            fetch_next_blocks(tile, index->base, result);
        return true;
    }
    if (!cpu_find_stripes(tile, index->strides, 0, start, sizeof(float), &stripes) || stripes.step)
        return false;
    const cpu_strides from = {stripes.row_step / (ptrdiff_t)sizeof(float), 0};
    frame->level->movers[sizeof(float)]->copy(lanes, (cpu_strides){CPU_BLOCK, 1}, start, from,
                                              tile->rows, CPU_BLOCK);
    cpu_set_stripes(result, (cpu_stripes){lanes, .row_step = CPU_BLOCK * sizeof(float)});
    return true;
}

// Reads into `lanes`, or refers to the memory itself if it is laid out as lanes are, and they do
// not pass its element `end`.
static void read_linear(cpu_frame *frame, const cpu_step *step, const char *memory, int64_t end,
                        const cpu_linear *index, void *lanes, cpu_value *result) {
    const bool converts = cpu_converts(&step->first);
    const ptrdiff_t size = converts ? (ptrdiff_t)number_bytes(step->first.from) : step->size;
    const char *start = memory + index->base * size;
    cpu_set_lanes(result, lanes, cpu_linear_form(frame->tile, index->strides));
    cpu_walk walk;
    cpu_walk_plan(frame->tile, index->strides, result->form, &walk);
    cpu_walk_forecast(frame, step, index->base, &walk);
    const bool may_stripe = step->may_stripe && !converts && lanes == cpu_register(frame, step);
    if (may_stripe && result->form == CPU_FULL &&
        read_stripes(frame, start, end > 0, index, lanes, result))
        return;
    const bool is_as_lanes = !converts && ((uintptr_t)start & (uintptr_t)(size - 1)) == 0;
    if (cpu_walk_is_dense(&walk)) {
        if (is_as_lanes && index->base + round_up(walk.count, CPU_BLOCK) <= end)
            result->data = start;
        else
            cpu_convert(&step->first, lanes, start, walk.count);
        return;
    }
    void *raw = converts ? cpu_spare(frame, CPU_SPARE_RAW) : lanes;
    if (!cpu_walk_move(frame->level, &walk, size, (char *)start, raw, false))
        frame->level->movers[size]->gather(raw, memory, cpu_expanded(frame, index, result->form),
                                           NULL, walk.count);
    if (converts) cpu_convert(&step->first, lanes, raw, walk.count);
}

void cpu_gather(cpu_frame *frame, const cpu_step *step, const void *memory, const int64_t *indices,
                const uint8_t *mask, void *lanes, int count) {
    const bool converts = cpu_converts(&step->first);
    void *raw = converts ? cpu_spare(frame, CPU_SPARE_RAW) : lanes;
    frame->level->movers[number_bytes(step->first.from)]->gather(raw, memory, indices, mask, count);
    if (converts) cpu_convert(&step->first, lanes, raw, count);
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
    const cpu_coverage coverage = cpu_coverage_of(frame, step->operands[1]);
    const cpu_linear *index = cpu_as_linear(frame, step->operands[0]);
    void *lanes = cpu_register(frame, step);
    if (coverage == CPU_COVERS_NONE) {
        cpu_set_lanes(result, zeros, CPU_UNIFORM);
    } else if (index && coverage == CPU_COVERS_ALL) {
        read_linear(frame, step, memory, buffer->count, index, lanes, result);
    } else if (index && cpu_linear_is_within(frame->tile, index, buffer->count)) {
        read_and_clear(frame, step, memory, index, result);
    } else {
        cpu_form form = frame->values[step->operands[0]].form;
        if (coverage == CPU_COVERS_SOME) form = MAX(form, frame->values[step->operands[1]].form);
        cpu_set_lanes(result, lanes, form);
        if (form == CPU_FULL)
            cpu_gather(frame, step, memory,
                       cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_INDICES),
                       cpu_mask_of(frame, step), lanes, frame->tile->lanes);
        else
            cpu_gather(frame, step, memory, cpu_operand_of(frame, step->operands[0]).data,
                       coverage == CPU_COVERS_SOME ? frame->values[step->operands[1]].data : NULL,
                       lanes, CPU_BLOCK);
    }
}

// A block beyond the end of a port may be read.
void cpu_do_product(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const cpu_linear index = cpu_port_index(frame->tile);
    read_linear(frame, step, frame->port, INT64_MAX, &index, cpu_register(frame, step), result);
}

// Gives each point the value of its row. The port's strides lead to the row's lane.
void cpu_do_spread(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const void *rows = cpu_all_lanes(frame, frame->rows, step->operands[0], CPU_SPARE_LANES);
    const cpu_linear index = cpu_port_index(frame->tile);
    read_linear(frame, step, rows, 0, &index, cpu_register(frame, step), result);
}
