#include <string.h>

#include "passes/index.h"
#include "passes/inline.h"

void inline_credit_node(scheduler *scheduler, const graph_value *value) {
    kernel *kernel = scheduler->kernel;
    if (!value->node || !value->node[0]) return;
    for (size_t index = kernel->node_count; index-- > 0;)
        if (kernel->nodes[index] == value->node) return;
    const char **node = GRAPH_APPEND(scheduler->builder, kernel->nodes, kernel->node_count);
    if (node) *node = value->node;
}

static int inline_scalar(scheduler *scheduler, graph_value *value) {
    const bool is_fixed = value->origin == GRAPH_FROM_WEIGHTS && value->type != BRAZEN_STRING;
    program_instruction scalar =
        emitter_blank(is_fixed ? PROGRAM_LITERAL : PROGRAM_ARGUMENT, value->type);
    // Arguments stay apart even if equal, or a coincidence would change the kernel's source.
    if (!is_fixed) scalar.constant = value->id;
    const void *data = graph_read(scheduler->builder, value);
    const brazen_type type = number_compute_type(value->type);
    if (data && type == value->type) memcpy(&scalar.element, data, number_bytes(type));
    if (data && type != value->type) number_convert(type, &scalar.element, value->type, data, 1);
    return emitter_add(&scheduler->emitter, &scalar);
}

uint32_t inline_add_fault(scheduler *scheduler, const graph_value *value) {
    schedule *schedule = scheduler->schedule;
    const graph_value **fault =
        GRAPH_APPEND(scheduler->builder, schedule->faults, schedule->fault_count);
    if (fault) *fault = value;
    return (uint32_t)schedule->fault_count;
}

static int inline_requirement(scheduler *scheduler, const graph_value *value, int condition,
                              int result, int guard) {
    emitter *emitter = &scheduler->emitter;
    program_instruction check = emitter_blank(PROGRAM_APPLY, value->type);
    check.function = GRAPH_REQUIRE;
    check.fault = inline_add_fault(scheduler, value);
    check.operands[0] =
        emitter_choose(emitter, guard, condition, emitter_literal(emitter, BRAZEN_BOOL, 1));
    check.operands[1] = result;
    return emitter_add(emitter, &check);
}

// Narrowing a coordinate to 16 bits would move it by a good part of a pixel. Under a chosen
// precision, only stores narrow anything, as only they are checked for overflow.
static bool skips_narrowing(const scheduler *scheduler, const graph_value *value) {
    return value->function == GRAPH_CAST && number_is_16_bit_float(value->type) &&
           (placement_of(scheduler, value)->is_exact || scheduler->options->precision);
}

static int inline_map(scheduler *scheduler, const graph_value *value, const emitter_point *point) {
    int operands[3] = {PROGRAM_NONE, PROGRAM_NONE, PROGRAM_NONE};
    for (int input = 0; input < value->input_count; input++)
        operands[input] = inline_value(scheduler, value->inputs[input], point);
    if (value->function == GRAPH_REQUIRE)
        return inline_requirement(scheduler, value, operands[0], operands[1], point->guard);
    const brazen_type type = skips_narrowing(scheduler, value) ? BRAZEN_FLOAT32 : value->type;
    return emitter_apply(&scheduler->emitter, value->function, type, operands[0], operands[1],
                         operands[2]);
}

static int inline_pad(scheduler *scheduler, const graph_value *value, const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    graph_value *x = value->inputs[0];
    emitter_point inner = *point;
    int inside = PROGRAM_NONE;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t extent = x->shape.extents[axis];
        if (extent == value->shape.extents[axis]) continue;
        inner.indices[axis] = index_shift(emitter, point->indices[axis], -value->pad_before[axis]);
        inside = emitter_both(emitter, inside, index_within(emitter, inner.indices[axis], extent));
    }
    inner.guard = emitter_both(emitter, point->guard, inside);
    const int element = inline_value(scheduler, x, &inner);
    const int fill =
        inline_value(scheduler, value->inputs[1], &(emitter_point){.guard = point->guard});
    return emitter_choose(emitter, inside, element, fill);
}

int inline_concat(scheduler *scheduler, graph_value *const *pieces, int count, int axis,
                  const emitter_point *point, inline_reader *read) {
    emitter *emitter = &scheduler->emitter;
    int result = PROGRAM_NONE;
    int64_t start = 0;
    for (int piece = 0; piece < count; start += pieces[piece++]->shape.extents[axis]) {
        const int64_t extent = pieces[piece]->shape.extents[axis];
        emitter_point inner = *point;
        inner.indices[axis] = index_shift(emitter, point->indices[axis], -start);
        const program_instruction *index = &emitter->instructions[inner.indices[axis]];
        if (index->most < 0 || index->least >= extent) continue;
        const int inside = index_within(emitter, inner.indices[axis], extent);
        inner.guard = emitter_both(emitter, point->guard, inside);
        const int element = read(scheduler, pieces[piece], &inner);
        result =
            result == PROGRAM_NONE ? element : emitter_choose(emitter, inside, element, result);
    }
    return result == PROGRAM_NONE ? emitter_literal(emitter, pieces[0]->type, 0) : result;
}

// Emits the point in x that the `indices` of a gather or scatter name. Its guard says only
// whether that is inside x.
static emitter_point inline_indices(scheduler *scheduler, const graph_value *x,
                                    graph_value *const *indices, const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    emitter_point target = {.guard = PROGRAM_NONE};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t extent = x->shape.extents[axis];
        const int index = inline_value(scheduler, indices[axis], point);
        target.guard = emitter_both(emitter, target.guard, index_within(emitter, index, extent));
        target.indices[axis] =
            index_is(emitter, index) ? index : index_confine(emitter, index, extent);
    }
    return target;
}

int inline_update(scheduler *scheduler, graph_value *scatter, const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    const int update = inline_value(scheduler, scatter->inputs[1], point);
    const emitter_point target = inline_indices(scheduler, scatter, scatter->inputs + 2, point);
    program_instruction combination =
        emitter_store(emitter, placement_of(scheduler, scatter)->plain, &target, update);
    combination.function = scatter->function;
    emitter_add(emitter, &combination);
    inline_credit_node(scheduler, scatter);
    return update;
}

static int inline_gather(scheduler *scheduler, const graph_value *value,
                         const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    emitter_point source = inline_indices(scheduler, value->inputs[0], value->inputs + 1, point);
    const int inside = source.guard;
    source.guard = emitter_both(emitter, point->guard, inside);
    const int element = inline_value(scheduler, value->inputs[0], &source);
    return emitter_choose(emitter, inside, element, emitter_literal(emitter, value->type, 0));
}

static int inline_primitive(scheduler *scheduler, graph_value *value, const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    emitter_point inner;
    switch (value->primitive) {
    case GRAPH_RESHAPE:
        inner = index_reshape(emitter, point, &value->shape, &value->inputs[0]->shape);
        return inline_value(scheduler, value->inputs[0], &inner);
    case GRAPH_VIEW:
        inner = index_through_view(emitter, point, value);
        return inline_value(scheduler, value->inputs[0], &inner);
    case GRAPH_ROTATE:
        inner = rotation_move(emitter, *point, value, true);
        return inline_value(scheduler, value->inputs[0], &inner);
    case GRAPH_PAD: return inline_pad(scheduler, value, point);
    case GRAPH_CONCAT:
        return inline_concat(scheduler, value->inputs, value->input_count, value->axis, point,
                             inline_value);
    case GRAPH_GATHER: return inline_gather(scheduler, value, point);
    case GRAPH_MAP: return inline_map(scheduler, value, point);
    case GRAPH_REDUCE: return prologue_inline_reduction(scheduler, value);
    default: return point->indices[0]; // an iota: the other primitives are always stored
    }
}

int inline_computation(scheduler *scheduler, graph_value *value, const emitter_point *point) {
    const int instruction = inline_primitive(scheduler, value, point);
    if (value->origin == GRAPH_FROM_RUN) inline_credit_node(scheduler, value);
    return instruction;
}

static bool same_point(const emitter_point *a, const emitter_point *b, int rank) {
    return a->guard == b->guard && memcmp(a->indices, b->indices, (size_t)rank * sizeof(int)) == 0;
}

int inline_value(scheduler *scheduler, graph_value *value, const emitter_point *point) {
    placement *placement = placement_of(scheduler, value);
    if (placement->program == scheduler->program_count &&
        same_point(&placement->point, point, value->shape.rank))
        return placement->instruction;
    const buffer *stored = placement->plain ? placement->plain : placement->planes;
    if (scheduler->reads_narrow && placement->narrow) stored = placement->narrow;
    int instruction;
    if (placement->is_known && placement->is_small && graph_count(value) == 1)
        instruction = inline_scalar(scheduler, value);
    else if (stored)
        instruction = emitter_load(&scheduler->emitter, stored, point);
    else
        instruction = inline_computation(scheduler, value, point);
    placement->program = scheduler->program_count;
    placement->point = *point;
    return placement->instruction = instruction;
}
