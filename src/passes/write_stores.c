// Stores an element in the buffers of its value.
#include "passes/index.h"
#include "passes/inline.h"
#include "passes/layout.h"
#include "passes/write.h"

// Only what we chose to narrow is checked for overflow; a model's own float16 may well be infinite.
void write_store(scheduler *scheduler, const buffer *target, const emitter_point *point,
                 int element) {
    if (!target) return;
    program_instruction store = emitter_store(&scheduler->emitter, target, point, element);
    if (target->type == BRAZEN_FLOAT16 && target->role == BUFFER_SCRATCH &&
        scheduler->options->precision && !number_is_8_bit_float(target->value->type))
        store.fault = inline_add_fault(scheduler, target->value);
    emitter_add(&scheduler->emitter, &store);
}

void write_store_row_major(scheduler *scheduler, const graph_value *value,
                           const emitter_point *point, int element) {
    write_store(scheduler, placement_of(scheduler, value)->plain, point, element);
    write_store(scheduler, placement_of(scheduler, value)->narrow, point, element);
}

void write_store_with_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                              int element) {
    emitter *emitter = &scheduler->emitter;
    const int zero = emitter_literal(emitter, planes->value->type, 0);
    element = emitter_choose(emitter, point.guard, element, zero);
    point.guard = PROGRAM_NONE;
    write_store(scheduler, planes, &point, element);
}

void write_store_and_clear_padding(scheduler *scheduler, const buffer *planes, emitter_point point,
                                   int element) {
    emitter *emitter = &scheduler->emitter;
    const graph_value *value = planes->value;
    const int64_t padding = layout_channel_padding(value);
    write_store(scheduler, planes, &point, element);
    if (padding == 0) return;
    const int among_last =
        index_shift(emitter, point.indices[1], padding - value->shape.extents[1]);
    point.guard = index_within(emitter, among_last, padding);
    point.indices[1] = index_shift(emitter, point.indices[1], padding);
    const program_instruction clear =
        emitter_store(emitter, planes, &point, emitter_literal(emitter, value->type, 0));
    emitter_add(emitter, &clear);
}
