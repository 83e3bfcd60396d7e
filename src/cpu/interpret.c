// Runs routines, and the steps that compute.
#include <string.h>

#include "cpu/value.h"

enum { BYTES_FETCHED_PER_LOOP = 3 << 10 };

static cpu_frame cpu_frame_open(cpu_worker *worker, const cpu_routine *routine) {
    cpu_frame frame = {worker, worker->level, routine};
    frame.values = cpu_spare(&frame, CPU_SPARE_COUNT);
    return frame;
}

cpu_frame cpu_frame_open_walk(cpu_worker *worker, const cpu_routine *routine) {
    cpu_frame frame = cpu_frame_open(worker, routine);
    frame.streams = routine->is_large;
    cpu_forecast_clear(&worker->forecast);
    return frame;
}

void cpu_frame_run(cpu_frame *frame, cpu_pass pass, const cpu_tile *tile) {
    const cpu_step *steps = frame->routine->steps;
    frame->tile = tile;
    for (int index = pass.first; index < pass.end; index++) {
        steps[index].action(frame, &steps[index], &frame->values[index]);
        if (frame->streams && (steps[index].loop || steps[index].formula.operations))
            cpu_forecast_fetch(&frame->worker->forecast, BYTES_FETCHED_PER_LOOP);
    }
}

void cpu_routine_sweep(const cpu_routine *routine, cpu_worker *worker, cpu_nest *nest, void *port) {
    cpu_frame frame = cpu_frame_open(worker, routine);
    frame.port = port;
    cpu_nest_fill(nest, CPU_LANES, CPU_TILE_RANK, NULL);
    const int64_t count = cpu_nest_tile_count(nest);
    for (int64_t index = 0; index < count; index++) {
        cpu_tile tile;
        cpu_nest_tile(nest, index, &tile);
        cpu_frame_run(&frame, routine->passes[0], &tile);
    }
}

static const cpu_value *with_data(cpu_frame *frame, const cpu_tile *tile, int step) {
    cpu_value *value = &frame->values[step];
    if (value->data) return value;
    int64_t *lanes = cpu_register(frame, &frame->routine->steps[step]);
    cpu_linear_expand(frame->level, tile, &value->linear, value->form, lanes);
    value->data = lanes;
    return value;
}

cpu_operand cpu_operand_of(cpu_frame *frame, int step) {
    const cpu_value *value = with_data(frame, frame->tile, step);
    return (cpu_operand){value->data, value->form == CPU_FULL ? CPU_BLOCK : 0};
}

// Fills in all CPU_OPERANDS of a loop, and returns the form of its result.
static cpu_form collect_operands(cpu_frame *frame, const int *steps, int count,
                                 cpu_operand *operands) {
    cpu_form form = CPU_UNIFORM;
    for (int index = 0; index < CPU_OPERANDS; index++) {
        const int step = steps[MIN(index, count - 1)];
        operands[index] = cpu_operand_of(frame, step);
        form = MAX(form, frame->values[step].form);
    }
    return form;
}

const void *cpu_all_lanes(cpu_frame *frame, const cpu_tile *tile, int step, cpu_temporary spare) {
    const cpu_value *value = with_data(frame, tile, step);
    if (value->form == CPU_FULL || tile->lanes <= CPU_BLOCK) return value->data;
    void *lanes = cpu_spare(frame, spare);
    frame->level->movers[frame->routine->steps[step].size]->copy(
        lanes, (cpu_strides){CPU_BLOCK, 1}, value->data, (cpu_strides){0, 1},
        (int)divide_up(tile->lanes, CPU_BLOCK), CPU_BLOCK);
    return lanes;
}

void cpu_do_literal(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    (void)frame;
    cpu_set_lanes(result, step->block, CPU_UNIFORM);
}

// `first` wraps the result of a type that is narrower than its lanes.
void cpu_do_apply(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    cpu_operand operands[CPU_OPERANDS];
    const cpu_form form = collect_operands(frame, step->operands, step->operand_count, operands);
    void *lanes = cpu_register(frame, step), *unwrapped = cpu_spare(frame, CPU_SPARE_RAW);
    const int blocks = cpu_blocks(frame, form);
    const bool wraps = cpu_converts(&step->first);
    step->loop(wraps ? unwrapped : lanes, operands, blocks);
    if (wraps) cpu_convert(&step->first, lanes, unwrapped, blocks * CPU_BLOCK);
    cpu_set_lanes(result, lanes, form);
}

static void copy_value(cpu_frame *frame, const cpu_step *step, int source, cpu_value *result) {
    void *lanes = cpu_register(frame, step);
    cpu_set_lanes(result, lanes, frame->values[source].form);
    memcpy(lanes, cpu_operand_of(frame, source).data,
           (size_t)cpu_blocks(frame, result->form) * CPU_BLOCK * (size_t)step->size);
}

void cpu_do_select(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const cpu_value *condition = &frame->values[step->operands[0]];
    if (condition->form == CPU_UNIFORM)
        copy_value(frame, step, step->operands[*(const uint8_t *)condition->data ? 1 : 2], result);
    else
        cpu_do_apply(frame, step, result);
}

// `first` leads to the bits of the result's type, and `second` from those to its lanes.
void cpu_do_convert(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const void *source = cpu_operand_of(frame, step->operands[0]).data;
    void *lanes = cpu_register(frame, step), *bits = cpu_spare(frame, CPU_SPARE_RAW);
    cpu_set_lanes(result, lanes, frame->values[step->operands[0]].form);
    const int count = cpu_blocks(frame, result->form) * CPU_BLOCK;
    const bool widens = cpu_converts(&step->second);
    cpu_convert(&step->first, widens ? bits : lanes, source, count);
    if (widens) cpu_convert(&step->second, lanes, bits, count);
}

void cpu_do_require(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const cpu_value *condition = &frame->values[step->operands[0]];
    const int count = condition->form == CPU_FULL ? frame->tile->lanes : CPU_BLOCK;
    uint32_t *fault = &frame->worker->fault;
    if (memchr(condition->data, 0, (size_t)count) && (!*fault || step->instruction->fault < *fault))
        *fault = step->instruction->fault;
    copy_value(frame, step, step->operands[1], result);
}
