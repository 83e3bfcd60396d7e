// The step that reduces. Its result has a lane for each row. Rows that span several tiles keep
// their totals in a second register, in a type that may be wider: `first` converts to it, and
// `second` back.
#include <string.h>

#include "cpu/value.h"

static void *totals_of(const cpu_frame *frame, const cpu_step *step) {
    return (char *)cpu_register(frame, step) + CPU_REGISTER_BYTES;
}

static size_t bytes_of(const cpu_step *step, int rows) {
    return (size_t)round_up(rows, CPU_BLOCK) * number_bytes(step->first.to);
}

static void add_to_totals(const cpu_frame *frame, const cpu_step *step, const void *terms,
                          bool is_first) {
    const int rows = frame->rows->lanes;
    void *totals = totals_of(frame, step), *earlier = cpu_spare(frame, CPU_SPARE_OLD);
    if (is_first) {
        memcpy(totals, terms, bytes_of(step, rows));
        return;
    }
    memcpy(earlier, totals, bytes_of(step, rows));
    const cpu_operand a = {earlier, CPU_BLOCK}, b = {terms, CPU_BLOCK};
    step->loop(totals, (cpu_operand[]){a, b, b, b}, (int)divide_up(rows, CPU_BLOCK));
}

static void conclude(const cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    void *lanes = cpu_register(frame, step);
    cpu_convert(&step->second, lanes, totals_of(frame, step), frame->rows->lanes);
    cpu_set_lanes(result, lanes, CPU_FULL);
}

void cpu_do_reduce(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const void *terms = cpu_all_lanes(frame, frame->tile, step->operands[0], CPU_SPARE_LANES);
    const int rows = frame->rows->lanes, length = frame->tile->lanes / rows;
    const bool outermost = frame->routine->rows_outermost;
    void *lanes = cpu_register(frame, step), *wide = cpu_spare(frame, CPU_SPARE_NEW);
    step->fold(lanes, terms, outermost ? rows : length, outermost ? length : rows);
    cpu_set_lanes(result, lanes, CPU_FULL);
    if (frame->is_first && frame->is_last && !cpu_converts(&step->second)) return;
    cpu_convert(&step->first, wide, lanes, (int)round_up(rows, CPU_BLOCK));
    add_to_totals(frame, step, wide, frame->is_first);
    if (frame->is_last) conclude(frame, step, result);
}

size_t cpu_totals_bytes(const cpu_routine *routine, cpu_pass pass, int rows) {
    size_t bytes = 0;
    for (const cpu_step *step = routine->steps + pass.first; step < routine->steps + pass.end;
         step++)
        if (step->action == cpu_do_reduce) cpu_reserve(&bytes, 1, bytes_of(step, rows));
    return bytes;
}

void cpu_totals_save(const cpu_frame *frame, cpu_pass pass, char *saved) {
    size_t bytes = 0;
    for (int index = pass.first; index < pass.end; index++) {
        const cpu_step *step = &frame->routine->steps[index];
        if (step->action != cpu_do_reduce) continue;
        const size_t size = bytes_of(step, frame->rows->lanes);
        memcpy(saved + cpu_reserve(&bytes, 1, size), totals_of(frame, step), size);
    }
}

void cpu_totals_join(cpu_frame *frame, cpu_pass pass, const char *saved, size_t stride,
                     int64_t count) {
    size_t bytes = 0;
    for (int index = pass.first; index < pass.end; index++) {
        const cpu_step *step = &frame->routine->steps[index];
        if (step->action != cpu_do_reduce) continue;
        const char *terms = saved + cpu_reserve(&bytes, 1, bytes_of(step, frame->rows->lanes));
        for (int64_t part = 0; part < count; part++, terms += stride)
            add_to_totals(frame, step, terms, part == 0);
        conclude(frame, step, &frame->values[index]);
    }
}
