#include "passes/index.h"

#include <string.h>

// A sum that would have more terms than SUM_FLAT_TERMS nests instead. That leaves it room for one
// more term for each axis, and one for the place in a plane.
enum { SUM_FLAT_TERMS = 16, SUM_MAX_TERMS = SUM_FLAT_TERMS + GRAPH_MAX_RANK + 1 };

// Its terms are in the order of their instructions, and none has a factor of 0.
typedef struct sum {
    program_term terms[SUM_MAX_TERMS];
    int count;
    int64_t constant;
} sum;

typedef struct range {
    int64_t least, most;
} range;

static void sum_add_term(sum *sum, int index, int64_t factor) {
    int place = 0;
    while (place < sum->count && sum->terms[place].index < index) place++;
    program_term *term = &sum->terms[place];
    if (place == sum->count || term->index != index) {
        memmove(term + 1, term, (size_t)(sum->count++ - place) * sizeof *term);
        *term = (program_term){index, 0};
    }
    term->factor += factor;
    if (term->factor == 0) memmove(term, term + 1, (size_t)(--sum->count - place) * sizeof *term);
}

static void sum_add(const emitter *emitter, sum *sum, int index, int64_t factor) {
    const program_instruction *added = &emitter->instructions[index];
    if (added->opcode != PROGRAM_SUM || sum->count + added->term_count > SUM_FLAT_TERMS) {
        sum_add_term(sum, index, factor);
        return;
    }
    sum->constant += added->constant * factor;
    for (int term = 0; term < added->term_count; term++)
        sum_add_term(sum, added->terms[term].index, added->terms[term].factor * factor);
}

static sum sum_of(const emitter *emitter, int index) {
    sum sum;
    sum.count = 0;
    sum.constant = 0;
    sum_add(emitter, &sum, index, 1);
    return sum;
}

static range sum_range(const emitter *emitter, const sum *sum) {
    range range = {sum->constant, sum->constant};
    for (const program_term *term = sum->terms; term < sum->terms + sum->count; term++) {
        const program_instruction *atom = &emitter->instructions[term->index];
        range.least += term->factor * (term->factor > 0 ? atom->least : atom->most);
        range.most += term->factor * (term->factor > 0 ? atom->most : atom->least);
    }
    return range;
}

// k * d * (x / d) + k * (x % d) -> k * x
static bool sum_rejoin_parts(const emitter *emitter, sum *sum) {
    for (int low = 0; low < sum->count; low++) {
        const program_term modulus = sum->terms[low];
        const program_instruction *part = &emitter->instructions[modulus.index];
        if (part->opcode != PROGRAM_MODULUS) continue;
        for (int high = 0; high < sum->count; high++) {
            const program_term quotient = sum->terms[high];
            const program_instruction *other = &emitter->instructions[quotient.index];
            if (other->opcode != PROGRAM_QUOTIENT || other->operands[0] != part->operands[0] ||
                other->constant != part->constant ||
                quotient.factor != modulus.factor * part->constant)
                continue;
            sum_add_term(sum, modulus.index, -modulus.factor);
            sum_add_term(sum, quotient.index, -quotient.factor);
            sum_add(emitter, sum, part->operands[0], modulus.factor);
            return true;
        }
    }
    return false;
}

static int sum_emit(emitter *emitter, sum *sum) {
    while (sum_rejoin_parts(emitter, sum)) {
    }
    if (sum->count == 1 && sum->terms[0].factor == 1 && sum->constant == 0)
        return sum->terms[0].index;
    const range range = sum_range(emitter, sum);
    program_instruction instruction = emitter_blank(PROGRAM_SUM, BRAZEN_INT64);
    instruction.terms = sum->terms;
    instruction.term_count = sum->count;
    instruction.constant = sum->constant;
    instruction.least = range.least;
    instruction.most = range.most;
    return emitter_add(emitter, &instruction);
}

int index_constant(emitter *emitter, int64_t constant) {
    return index_shift(emitter, EMITTER_ZERO, constant);
}

int index_add_scaled(emitter *emitter, int base, int index, int64_t factor) {
    if (index == EMITTER_ZERO || factor == 0) return base;
    if (base == EMITTER_ZERO && factor == 1) return index;
    sum sum = sum_of(emitter, base);
    sum_add(emitter, &sum, index, factor);
    return sum_emit(emitter, &sum);
}

int index_shift(emitter *emitter, int index, int64_t constant) {
    if (constant == 0) return index;
    sum sum = sum_of(emitter, index);
    sum.constant += constant;
    return sum_emit(emitter, &sum);
}

static int index_atom(emitter *emitter, program_opcode opcode, int operand, int64_t constant,
                      range range) {
    if (range.least == range.most) return index_constant(emitter, range.least);
    program_instruction instruction = emitter_blank(opcode, BRAZEN_INT64);
    instruction.operands[0] = operand;
    instruction.constant = constant;
    instruction.least = range.least;
    instruction.most = range.most;
    return emitter_add(emitter, &instruction);
}

// Writes `whole` as unit * high + low. Returns whether low lies in [0, unit).
static bool sum_split(const emitter *emitter, const sum *whole, int64_t unit, sum *high, sum *low) {
    high->count = low->count = 0;
    for (const program_term *term = whole->terms; term < whole->terms + whole->count; term++) {
        if (term->factor % unit == 0)
            sum_add_term(high, term->index, term->factor / unit);
        else
            sum_add_term(low, term->index, term->factor);
    }
    low->constant = whole->constant;
    const range range = sum_range(emitter, low);
    high->constant = (range.least - (range.least % unit + unit) % unit) / unit;
    low->constant -= high->constant * unit;
    return range.most - high->constant * unit < unit;
}

index_parts index_divide(emitter *emitter, int index, int64_t divisor) {
    if (divisor == 1) return (index_parts){index, EMITTER_ZERO};
    const sum whole = sum_of(emitter, index);
    sum high, low;
    if (sum_split(emitter, &whole, divisor, &high, &low))
        return (index_parts){sum_emit(emitter, &high), sum_emit(emitter, &low)};

    // What lies below a factor of the divisor takes no part in the division.
    for (int term = 0; term < whole.count; term++) {
        const int64_t unit = greatest_common_divisor(divisor, whole.terms[term].factor);
        sum units, rest;
        if (unit == 1 || unit == divisor || !sum_split(emitter, &whole, unit, &units, &rest))
            continue;
        const index_parts parts = index_divide(emitter, sum_emit(emitter, &units), divisor / unit);
        const int below = sum_emit(emitter, &rest);
        return (index_parts){parts.quotient, index_add_scaled(emitter, below, parts.modulus, unit)};
    }

    const range span = sum_range(emitter, &low); // never negative, by the choice of its constant
    const int rest = sum_emit(emitter, &low);
    const int carry = index_atom(emitter, PROGRAM_QUOTIENT, rest, divisor,
                                 (range){span.least / divisor, span.most / divisor});
    const int modulus =
        index_atom(emitter, PROGRAM_MODULUS, rest, divisor, (range){0, divisor - 1});
    return (index_parts){index_add_scaled(emitter, sum_emit(emitter, &high), carry, 1), modulus};
}

bool index_is(const emitter *emitter, int instruction) {
    return emitter->instructions[instruction].opcode <= PROGRAM_CONFINE;
}

static bool index_lies_within(const emitter *emitter, int integer, int64_t limit) {
    const program_instruction *instruction = &emitter->instructions[integer];
    return index_is(emitter, integer) && instruction->least >= 0 && instruction->most < limit;
}

int index_within(emitter *emitter, int integer, int64_t limit) {
    if (index_lies_within(emitter, integer, limit)) return PROGRAM_NONE;
    program_instruction instruction = emitter_blank(PROGRAM_WITHIN, BRAZEN_BOOL);
    instruction.operands[0] = integer;
    instruction.constant = limit;
    return emitter_add(emitter, &instruction);
}

int index_confine(emitter *emitter, int integer, int64_t limit) {
    if (index_lies_within(emitter, integer, limit)) return integer;
    return index_atom(emitter, PROGRAM_CONFINE, integer, limit, (range){0, limit - 1});
}

// Takes the axes in the smallest groups that hold the same elements on both sides, last first.
emitter_point index_reshape(emitter *emitter, const emitter_point *point, const graph_shape *from,
                            const graph_shape *to) {
    emitter_point result = {.guard = point->guard};
    int source = from->rank, target = to->rank;
    while (target > 0) {
        const int end = target;
        int64_t taken = 1, given = to->extents[--target];
        int flat = EMITTER_ZERO;
        while (taken != given) {
            if (taken > given) {
                given *= to->extents[--target];
                continue;
            }
            const int64_t extent = from->extents[--source];
            if (extent > 1) flat = index_add_scaled(emitter, flat, point->indices[source], taken);
            taken *= extent;
        }
        for (int axis = end - 1; axis > target; axis--) {
            const index_parts parts = index_divide(emitter, flat, to->extents[axis]);
            result.indices[axis] = parts.modulus;
            flat = parts.quotient;
        }
        result.indices[target] = flat;
    }
    return result;
}

emitter_point index_through_view(emitter *emitter, const emitter_point *point,
                                 const graph_value *view) {
    emitter_point result = {.guard = point->guard};
    for (int axis = 0; axis < view->inputs[0]->shape.rank; axis++)
        result.indices[axis] = index_constant(emitter, view->view.starts[axis]);
    for (int axis = 0; axis < view->shape.rank; axis++) {
        if (view->view.sources[axis] < 0 || view->shape.extents[axis] == 1) continue;
        int *index = &result.indices[view->view.sources[axis]];
        *index = index_add_scaled(emitter, *index, point->indices[axis], view->view.steps[axis]);
    }
    return result;
}

static emitter_point index_after_crop(emitter *emitter, emitter_point point,
                                      const graph_value *crop) {
    for (int axis = 0; axis < crop->shape.rank; axis++) {
        const int64_t extent = crop->shape.extents[axis];
        if (extent == crop->inputs[0]->shape.extents[axis]) continue;
        point.indices[axis] = index_shift(emitter, point.indices[axis], -crop->view.starts[axis]);
        point.guard =
            emitter_both(emitter, point.guard, index_within(emitter, point.indices[axis], extent));
    }
    return point;
}

emitter_point index_after_view(emitter *emitter, const emitter_point *point,
                               const graph_value *view) {
    if (!graph_is_rearrangement(view)) return index_after_crop(emitter, *point, view);
    emitter_point result = {.guard = point->guard};
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.extents[axis] > 1)
            result.indices[axis] = point->indices[view->view.sources[axis]];
    return result;
}

int index_in_buffer(emitter *emitter, const emitter_point *point, const buffer *buffer) {
    const graph_shape *shape = &buffer->value->shape;
    sum offset = sum_of(emitter, EMITTER_ZERO);
    int64_t stride = MAX(buffer->plane, 1);
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int index = point->indices[axis];
        int64_t extent = shape->extents[axis];
        if (axis == 1 && buffer->plane) {
            const index_parts parts = index_divide(emitter, index, buffer->plane);
            sum_add(emitter, &offset, parts.modulus, 1);
            index = parts.quotient;
            extent = divide_up(extent, buffer->plane);
        }
        if (extent > 1) sum_add(emitter, &offset, index, stride);
        stride *= axis == shape->rank - 1 ? extent + buffer->gap : extent;
    }
    return sum_emit(emitter, &offset);
}
