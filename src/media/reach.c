#include "media/reach.h"

#include <string.h>

#include "graph/evaluate.h"

enum { MOST_INDICES = 1 << 22 }; // that are worth evaluating

reach_box reach_whole(const graph_value *value) {
    reach_box box = {true};
    for (int axis = 0; axis < value->shape.rank; axis++)
        box.most[axis] = value->shape.extents[axis] - 1;
    return box;
}

static void take_axis(reach_box *box, int axis, const reach_box *from, int from_axis) {
    box->least[axis] = from->least[from_axis];
    box->most[axis] = from->most[from_axis];
}

static void shift_axis(reach_box *box, int axis, int64_t amount) {
    box->least[axis] += amount;
    box->most[axis] += amount;
}

static reach_box through_view(const graph_value *value, const reach_box *box) {
    reach_box source = {true};
    for (int axis = 0; axis < value->inputs[0]->shape.rank; axis++)
        shift_axis(&source, axis, value->view.starts[axis]);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        const int from = value->view.sources[axis];
        if (from < 0) continue;
        const int64_t first = value->view.steps[axis] * box->least[axis];
        const int64_t last = value->view.steps[axis] * box->most[axis];
        source.least[from] += MIN(first, last);
        source.most[from] += MAX(first, last);
    }
    return source;
}

// Takes the axes in the smallest groups that hold the same elements on both sides, last first.
static reach_box through_reshape(const graph_value *value, const reach_box *box) {
    const graph_shape *from = &value->shape, *to = &value->inputs[0]->shape;
    reach_box source = {true};
    for (int own = from->rank, other = to->rank; other > 0;) {
        const int end = other;
        int64_t taken = 1, given = to->extents[--other], least = 0, most = 0;
        while (taken != given) {
            if (taken > given) {
                given *= to->extents[--other];
                continue;
            }
            least += taken * box->least[--own];
            most += taken * box->most[own];
            taken *= from->extents[own];
        }
        for (int axis = end - 1; axis >= other; axis--) {
            const int64_t extent = to->extents[axis];
            const bool wraps = least / extent != most / extent;
            source.least[axis] = wraps ? 0 : least % extent;
            source.most[axis] = wraps ? extent - 1 : most % extent;
            least /= extent;
            most /= extent;
        }
    }
    return source;
}

static reach_box through_conv(const graph_value *value, const reach_box *box) {
    const graph_conv_geometry *conv = &value->conv;
    reach_box source = reach_whole(value->inputs[0]);
    take_axis(&source, 0, box, 0);
    for (int axis = 2; axis < value->shape.rank; axis++) {
        const int spatial = axis + GRAPH_SPATIAL_AXES - value->shape.rank;
        const int64_t span = (value->inputs[1]->shape.extents[axis] - 1) * conv->dilations[spatial];
        source.least[axis] = box->least[axis] * conv->strides[spatial] - conv->pads[spatial];
        source.most[axis] = box->most[axis] * conv->strides[spatial] - conv->pads[spatial] + span;
    }
    return source;
}

// Narrows an axis to the values that a part of an index has, unless only a run can tell them.
static void bound_by_index(graph_builder *builder, graph_value *index, reach_box part,
                           reach_box *source, int axis) {
    for (; index->primitive == GRAPH_VIEW; index = index->inputs[0])
        part = through_view(index, &part);
    if (index->origin == GRAPH_FROM_RUN || graph_count(index) > MOST_INDICES) return;
    const char *elements = graph_read(builder, index);
    if (!elements) return;
    graph_shape size = index->shape;
    for (int place = 0; place < size.rank; place++)
        size.extents[place] = part.most[place] - part.least[place] + 1;
    int64_t offset[GRAPH_MAX_RANK] = {0}, point[GRAPH_MAX_RANK], element;
    source->least[axis] = INT64_MAX;
    source->most[axis] = INT64_MIN;
    do {
        for (int place = 0; place < size.rank; place++)
            point[place] = part.least[place] + offset[place];
        memcpy(&element, elements + graph_position(&index->shape, point) * sizeof element,
               sizeof element);
        source->least[axis] = MIN(source->least[axis], element);
        source->most[axis] = MAX(source->most[axis], element);
    } while (graph_next_point(&size, offset));
}

// The part of an input that a part of a value reads. It may reach outside that input.
static reach_box part_read(graph_builder *builder, const graph_value *value, int input,
                           reach_box box) {
    reach_box whole = reach_whole(value->inputs[input]);
    const int last = value->shape.rank - 1;
    switch (value->primitive) {
    case GRAPH_MAP: return box;
    case GRAPH_VIEW: return through_view(value, &box);
    case GRAPH_RESHAPE: return through_reshape(value, &box);
    case GRAPH_CONV: return input == 0 ? through_conv(value, &box) : whole;
    case GRAPH_PAD:
        for (int axis = 0; axis <= last; axis++) shift_axis(&box, axis, -value->pad_before[axis]);
        return input == 0 ? box : whole;
    case GRAPH_CONCAT:
        for (int piece = 0; piece < input; piece++)
            shift_axis(&box, value->axis, -value->inputs[piece]->shape.extents[value->axis]);
        return box;
    case GRAPH_GATHER:
        if (input > 0) return box;
        for (int axis = 0; axis < value->input_count - 1; axis++)
            bound_by_index(builder, value->inputs[1 + axis], box, &whole, axis);
        return whole;
    case GRAPH_REDUCE:
        for (int axis = 0; axis <= last; axis++)
            if (value->reduced_axes >> axis & 1) take_axis(&box, axis, &whole, axis);
        return box;
    case GRAPH_SCAN:
    case GRAPH_SORT:
    case GRAPH_MATMUL: take_axis(&box, last - input, &whole, last - input); return box;
    default: return whole;
    }
}

static void include(reach_box *box, reach_box part, const graph_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++) {
        part.least[axis] = MAX(part.least[axis], 0);
        part.most[axis] = MIN(part.most[axis], shape->extents[axis] - 1);
        if (part.least[axis] > part.most[axis]) return;
    }
    for (int axis = 0; box->is_reached && axis < shape->rank; axis++) {
        part.least[axis] = MIN(part.least[axis], box->least[axis]);
        part.most[axis] = MAX(part.most[axis], box->most[axis]);
    }
    *box = part;
}

const reach_box *reach_trace(graph_builder *builder, const graph_value *result, reach_box patch) {
    reach_box *boxes = graph_allocate(builder, (size_t)result->id + 1, sizeof *boxes);
    if (!boxes) return NULL;
    include(&boxes[result->id], patch, &result->shape);
    for (int id = result->id; id >= 0; id--) {
        const graph_value *value = builder->values[id];
        for (int input = 0; boxes[id].is_reached && input < value->input_count; input++) {
            const graph_value *source = value->inputs[input];
            if (source->origin == GRAPH_FROM_RUN)
                include(&boxes[source->id], part_read(builder, value, input, boxes[id]),
                        &source->shape);
        }
    }
    return boxes;
}
