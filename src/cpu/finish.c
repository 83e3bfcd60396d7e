#include "cpu/finish.h"

#include <math.h>

const buffer *cpu_only_store(const program *body) {
    const buffer *stored = NULL;
    for (int position = 0; position < body->count; position++) {
        if (body->instructions[position].opcode != PROGRAM_STORE) continue;
        if (stored) return NULL;
        stored = body->instructions[position].buffer;
    }
    return stored;
}

// The weight that a value repeats, if that has an element for each place on `axis`, or only one
// where `axis` is -1. Else null.
static graph_value *repeated_weight(graph_value *value, int axis) {
    const int64_t count = axis < 0 ? 1 : value->shape.extents[axis];
    const bool is_view = value->primitive == GRAPH_VIEW;
    for (int at = 0; at < value->shape.rank; at++)
        if (value->shape.extents[at] > 1 && (is_view ? value->view.steps[at] : 1) != (at == axis))
            return NULL;
    graph_value *weight = is_view ? value->inputs[0] : value;
    return weight->origin == GRAPH_FROM_WEIGHTS && graph_count(weight) == count ? weight : NULL;
}

// If `*value` is `function` of another value and such a weight, steps to that value and returns the
// weight.
static graph_value *peel(graph_value **value, graph_function function, int axis) {
    if ((*value)->primitive != GRAPH_MAP || (*value)->function != function) return NULL;
    for (int side = 0; side < 2; side++) {
        graph_value *weight = repeated_weight((*value)->inputs[side], axis);
        if (!weight) continue;
        *value = (*value)->inputs[1 - side];
        return weight;
    }
    return NULL;
}

// Steps over a reshape that keeps a matmul's columns.
static graph_value *unreshaped(const kernel *kernel, graph_value *value) {
    const graph_shape *shape = &value->shape;
    const bool keeps_columns = kernel->anchor->primitive == GRAPH_MATMUL && shape->rank > 0 &&
                               shape->extents[shape->rank - 1] == kernel->anchor->shape.extents[2];
    return value->primitive == GRAPH_RESHAPE && keeps_columns ? value->inputs[0] : value;
}

static float read_limit(graph_builder *builder, graph_value *limit, float otherwise) {
    const double *value = limit ? graph_read_doubles(builder, limit) : NULL;
    return value ? (float)*value : otherwise;
}

static brazen_status *acquire_bias(cpu_planner *planner, graph_value *bias, cpu_finish *finish) {
    graph_builder *builder = planner->weights.builder;
    const int64_t count = graph_count(bias);
    bias = graph_cast(builder, graph_reshape(builder, bias, GRAPH_SHAPE(count)), BRAZEN_FLOAT32);
    bias = graph_pad(builder, bias, 0, 0, round_up(count, CPU_BLOCK) - count, NULL);
    return cpu_planner_acquire(planner, bias, &finish->bias);
}

brazen_status *cpu_finish_match(cpu_planner *planner, const kernel *kernel, cpu_finish *finish,
                                const buffer **target) {
    graph_builder *builder = planner->weights.builder;
    const buffer *stored = cpu_only_store(&kernel->body);
    *target = NULL;
    // A product of weights is part of a recipe, which must not ask for further ones.
    if (!stored || stored->type != BRAZEN_FLOAT32 || kernel->anchor->origin == GRAPH_FROM_WEIGHTS)
        return NULL;
    graph_value *value = unreshaped(kernel, stored->value);
    const float most = read_limit(builder, peel(&value, GRAPH_MINIMUM, -1), INFINITY);
    const float least = read_limit(builder, peel(&value, GRAPH_MAXIMUM, -1), -INFINITY);
    graph_value *bias =
        peel(&value, GRAPH_ADD,
             kernel->anchor->primitive == GRAPH_CONV ? KERNEL_CHANNEL : value->shape.rank - 1);
    value = unreshaped(kernel, value);
    STATUS_TRY(graph_take_status(builder));
    const bool keeps_padding = least <= 0 && most >= 0;
    if (value->id != kernel->anchor->id || !keeps_padding) return NULL;
    *finish = (cpu_finish){true, least, most};
    *target = stored;
    return bias ? acquire_bias(planner, bias, finish) : NULL;
}
