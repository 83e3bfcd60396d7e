// Index arithmetic: in closed form where a tile allows it, else lane by lane.
#include <string.h>

#include "cpu/value.h"

cpu_form cpu_linear_form(const cpu_tile *tile, const int64_t *strides) {
    for (int index = 0; index < tile->rank; index++)
        if (strides[index]) return index >= tile->block_start ? CPU_REPEATED : CPU_FULL;
    return CPU_UNIFORM;
}

const cpu_linear *cpu_as_linear(cpu_frame *frame, int step) {
    cpu_value *value = &frame->values[step];
    if (value->is_linear) return &value->linear;
    if (value->form != CPU_UNIFORM) return NULL;
    value->linear = (cpu_linear){*(const int64_t *)value->data};
    value->is_linear = true;
    return &value->linear;
}

typedef struct range {
    int64_t least, most;
} range;

// An index that overflows has the widest range.
static range range_of(const cpu_tile *tile, const cpu_linear *index) {
    range range = {index->base, index->base};
    for (int dimension = 0; dimension < tile->rank; dimension++) {
        const int64_t reach = index->strides[dimension] * (tile->extents[dimension] - 1);
        range.least += MIN(reach, 0);
        range.most += MAX(reach, 0);
    }
    return range.least <= range.most ? range : (struct range){INT64_MIN, INT64_MAX};
}

bool cpu_linear_is_within(const cpu_tile *tile, const cpu_linear *index, int64_t end) {
    const range range = range_of(tile, index);
    return range.least >= 0 && range.most < end;
}

void cpu_linear_expand(const cpu_level *level, const cpu_tile *tile, const cpu_linear *index,
                       cpu_form form, int64_t *lanes) {
    for (int lane = 0; lane < CPU_BLOCK; lane++) lanes[lane] = index->base;
    if (form == CPU_UNIFORM) return;
    // Doubles what it has, so that nearly all lanes are written by long loops.
    int inner = 1;
    for (int at = tile->rank - 1; at >= (form == CPU_FULL ? 0 : tile->block_start); at--) {
        const int extent = tile->extents[at];
        for (int done = 1; done < extent; done *= 2)
            level->shift_indices(lanes + (ptrdiff_t)done * inner, lanes, index->strides[at] * done,
                                 MIN(done, extent - done) * inner);
        inner *= extent;
    }
}

static void set_linear(const cpu_frame *frame, cpu_value *value) {
    value->data = NULL;
    value->is_striped = false;
    value->form = cpu_linear_form(frame->tile, value->linear.strides);
    value->is_linear = true;
}

void cpu_do_coordinate(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const cpu_tile *tile = frame->tile;
    const int axis = step->instruction->axis;
    result->linear.base = tile->origin[axis];
    for (int index = 0; index < tile->rank; index++)
        result->linear.strides[index] = tile->axes[index] == axis ? tile->steps[index] : 0;
    set_linear(frame, result);
}

void cpu_do_sum(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const program_term *terms = step->instruction->terms;
    cpu_linear *sum = &result->linear;
    *sum = (cpu_linear){step->instruction->constant};
    cpu_form form = CPU_UNIFORM; // of the terms that are not linear
    for (int term = 0; term < step->operand_count; term++) {
        const cpu_linear *linear = cpu_as_linear(frame, step->operands[term]);
        if (!linear) {
            form = MAX(form, frame->values[step->operands[term]].form);
            continue;
        }
        const int64_t factor = terms[term].factor;
        sum->base += factor * linear->base;
        for (int index = 0; index < frame->tile->rank; index++)
            sum->strides[index] += factor * linear->strides[index];
    }
    set_linear(frame, result);
    if (form == CPU_UNIFORM) return;

    int64_t *lanes = cpu_register(frame, step);
    cpu_set_lanes(result, lanes, MAX(form, result->form));
    cpu_linear_expand(frame->level, frame->tile, sum, result->form, lanes);
    for (int term = 0; term < step->operand_count; term++)
        if (!frame->values[step->operands[term]].is_linear)
            frame->level->add_indices(lanes, cpu_operand_of(frame, step->operands[term]),
                                      terms[term].factor, cpu_blocks(frame, result->form));
}

// Most divisors are planes and other powers of two. Any result will do for a negative dividend.
static int64_t quotient_of(int64_t dividend, int64_t divisor) {
    if (divisor & (divisor - 1)) return dividend / divisor;
    return dividend >> __builtin_ctzll((uint64_t)divisor);
}

// Divides the base and each stride. That is the whole answer if the remainders never carry.
static bool divide_linear(const cpu_tile *tile, const cpu_linear *dividend, int64_t divisor,
                          cpu_linear *quotient, cpu_linear *remainder) {
    quotient->base = quotient_of(dividend->base, divisor);
    remainder->base = dividend->base - quotient->base * divisor;
    for (int index = 0; index < tile->rank; index++) {
        const int64_t stride = dividend->strides[index];
        quotient->strides[index] = stride < 0 ? stride / divisor : quotient_of(stride, divisor);
        remainder->strides[index] = stride - quotient->strides[index] * divisor;
    }
    return cpu_linear_is_within(tile, remainder, divisor);
}

// Starts a result of the same form as the step's one operand. Returns how many lanes that has.
static int begin_lanes(cpu_frame *frame, const cpu_step *step, cpu_value *result,
                       const int64_t **operand) {
    *operand = cpu_operand_of(frame, step->operands[0]).data;
    cpu_set_lanes(result, cpu_register(frame, step), frame->values[step->operands[0]].form);
    return cpu_blocks(frame, result->form) * CPU_BLOCK;
}

void cpu_do_divide(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const bool wants_quotient = step->instruction->opcode == PROGRAM_QUOTIENT;
    const int64_t divisor = step->instruction->constant;
    const cpu_linear *linear = cpu_as_linear(frame, step->operands[0]);
    cpu_linear other;
    if (linear &&
        divide_linear(frame->tile, linear, divisor, wants_quotient ? &result->linear : &other,
                      wants_quotient ? &other : &result->linear)) {
        set_linear(frame, result);
        return;
    }
    const int64_t *dividends = NULL;
    const int count = begin_lanes(frame, step, result, &dividends);
    int64_t *lanes = cpu_register(frame, step);
    for (int lane = 0; lane < count; lane++) {
        const int64_t quotient = quotient_of(dividends[lane], divisor);
        lanes[lane] = wants_quotient ? quotient : dividends[lane] - quotient * divisor;
    }
}

void cpu_do_confine(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const int64_t end = step->instruction->constant;
    const cpu_linear *linear = cpu_as_linear(frame, step->operands[0]);
    if (linear && cpu_linear_is_within(frame->tile, linear, end)) {
        result->linear = *linear;
        set_linear(frame, result);
        return;
    }
    const int64_t *indices = NULL;
    const int count = begin_lanes(frame, step, result, &indices);
    frame->level->confine_indices(cpu_register(frame, step), indices, end, count);
}

void cpu_do_within(cpu_frame *frame, const cpu_step *step, cpu_value *result) {
    const int64_t end = step->instruction->constant;
    uint8_t *lanes = cpu_register(frame, step);
    const cpu_linear *linear = cpu_as_linear(frame, step->operands[0]);
    if (linear) {
        const range range = range_of(frame->tile, linear);
        const bool all = range.least >= 0 && range.most < end;
        if (all || range.most < 0 || range.least >= end) {
            memset(lanes, all, CPU_BLOCK);
            cpu_set_lanes(result, lanes, CPU_UNIFORM);
            return;
        }
    }
    const int64_t *indices = NULL;
    const int count = begin_lanes(frame, step, result, &indices);
    frame->level->test_indices(lanes, indices, end, count);
}
