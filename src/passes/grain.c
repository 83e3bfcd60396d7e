#include "passes/grain.h"
#include "passes/layout.h"

static int64_t stride_of(const graph_shape *shape, int axis) {
    return graph_shape_span(shape, axis + 1, shape->rank);
}

int grain_axis(const graph_shape *shape, int64_t grain) {
    int axis = shape->rank - 1;
    for (int64_t span = 1; grain > 0 && axis >= 0; axis--)
        if (grain < (span *= shape->extents[axis])) return axis;
    return PLACEMENT_NONE;
}

int64_t grain_of_channels(const graph_value *value) { return stride_of(&value->shape, 1); }

// The same steps along `axis` of one value, along `other` of another.
static int64_t carry(int64_t grain, const graph_value *from, int axis, const graph_value *to,
                     int other) {
    if (axis < 0 || other < 0 || other >= to->shape.rank) return 0;
    const int64_t steps = grain / stride_of(&from->shape, axis);
    return steps < to->shape.extents[other] ? steps * stride_of(&to->shape, other) : 0;
}

static bool keeps_order(const graph_value *value) {
    return value->primitive == GRAPH_MAP || value->primitive == GRAPH_RESHAPE;
}

int64_t grain_into_input(const graph_value *value, const graph_value *input, int64_t grain) {
    if (keeps_order(value)) return grain;
    const int axis = grain_axis(&value->shape, grain);
    const bool is_moved = value->primitive == GRAPH_VIEW && axis >= 0;
    return carry(grain, value, axis, input, is_moved ? value->view.sources[axis] : axis);
}

static int64_t grain_from_input(const graph_value *value, const graph_value *input, int64_t grain) {
    if (keeps_order(value)) return grain;
    const int axis = grain_axis(&input->shape, grain);
    if (value->primitive != GRAPH_VIEW) return carry(grain, input, axis, value, axis);
    for (int other = 0; other < value->shape.rank; other++)
        if (value->view.sources[other] == axis && value->view.steps[other] == 1)
            return carry(grain, input, axis, value, other);
    return 0;
}

// A member's follows that of its kernel, if that has one.
static int64_t inherited_grain(const scheduler *scheduler, const graph_value *value) {
    const int anchor = placement_of(scheduler, value)->anchor;
    int64_t widest = 0;
    for (int index = 0; index < value->input_count; index++) {
        const placement *input = placement_of(scheduler, value->inputs[index]);
        if (!input->grain) continue;
        const int64_t grain = grain_from_input(value, value->inputs[index], input->grain);
        if (grain && anchor != PLACEMENT_NONE && input->anchor == anchor) return grain;
        widest = MAX(widest, grain);
    }
    return widest;
}

void grain_find(const scheduler *scheduler, const graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    if (!scheduler->options->target->is_memory_bound || placement->plain)
        placement->grain = 0;
    else if (placement->planes ||
             (value->primitive == GRAPH_CONV && layout_prefers_planes(scheduler, value)))
        placement->grain = grain_of_channels(value);
    else
        placement->grain = value->primitive > GRAPH_REDUCE ? 0 : inherited_grain(scheduler, value);
}
