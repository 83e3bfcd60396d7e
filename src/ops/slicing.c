// Operators that cut tensors apart, join them, or extend them at their edges.
#include "ops/compose.h"

// The axes that a list names, in its order; without one, the first `count`.
static graph_axes op_ordered_axes(const op_node *node, op_list listed, size_t count, int rank) {
    graph_axes axes = {0};
    op_axes_of_list(node, listed, rank);
    if (listed.items ? listed.count != count : count > (size_t)rank)
        graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                   "it has bounds for %zu axes, not %zu; give them for each axis that it works on",
                   count, listed.items ? listed.count : (size_t)rank);
    if (graph_failed(node->builder)) return axes;
    for (; (size_t)axes.count < count; axes.count++)
        axes.order[axes.count] =
            listed.items ? op_axis(node, listed.items[axes.count], rank) : axes.count;
    return axes;
}

static graph_value *op_slice_axis(graph_builder *builder, graph_value *x, int axis, int64_t start,
                                  int64_t end, int64_t step) {
    if (step == 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "a step is 0; give any other step");
    const int64_t extent = x->shape.extents[axis];
    start = op_clamp_position(start, extent);
    // Going backwards, the first element is the last at most, and the end may lie before them all.
    if (step < 0) start = MIN(start, extent - 1);
    end = step < 0 && end < -extent ? -1 : op_clamp_position(end, extent);
    const int64_t distance = end - start;
    if (distance == 0 || (distance < 0) != (step < 0))
        return graph_slice(builder, x, axis, 0, 0, 1);
    const int64_t count = (step > 0 ? distance - 1 : distance + 1) / step + 1;
    return graph_slice(builder, x, axis, start, count, count > 1 ? step : 1);
}

static graph_value *op_lower_slice(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list starts = op_integers(node, "starts", 1), ends = op_integers(node, "ends", 2);
    const op_list steps = op_integers(node, NULL, 4);
    if (ends.count != starts.count || (steps.items && steps.count != starts.count))
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its starts, ends and steps differ in number; give as many of each");
    const graph_axes axes =
        op_ordered_axes(node, op_integers(node, "axes", 3), starts.count, x->shape.rank);
    for (int index = 0; index < axes.count; index++)
        x = op_slice_axis(builder, x, axes.order[index], starts.items[index], ends.items[index],
                          steps.items ? steps.items[index] : 1);
    return x;
}

// Without sizes the parts are equal, but for the last ones, which take what is left.
static graph_value *op_lower_split(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int axis = op_axis(node, op_integer(node, "axis", 0), x->shape.rank);
    const op_list sizes = op_integers(node, "split", 1);
    const int64_t extent = x->shape.extents[axis], parts = (int64_t)node->output_count;
    bool fits = sizes.count ? sizes.count == node->output_count
                            : parts > 0 && (node->opset >= 18 || extent % parts == 0) &&
                                  op_integer(node, "num_outputs", parts) == parts;
    int64_t start = 0;
    for (size_t part = 0; fits && part < node->output_count; part++) {
        const int64_t size =
            sizes.count ? sizes.items[part] : MIN(divide_up(extent, parts), extent - start);
        fits = size >= 0 && size <= extent - start;
        if (fits) op_set_output(node, part, graph_slice(builder, x, axis, start, size, 1));
        start += size;
    }
    if (!fits || start != extent)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "an axis of %" PRId64 " does not split into these %" PRId64 " parts; "
                          "give a size for each output, so that they add up to it",
                          extent, parts);
    return NULL;
}

// As in ONNX Runtime, the other extents of an empty piece do not matter.
static graph_value *op_lower_concat(graph_builder *builder, op_node *node) {
    graph_value **pieces = graph_allocate(builder, node->input_count, sizeof(graph_value *));
    if (!pieces) return &builder->failed;
    bool any_elements = false;
    for (size_t index = 0; index < node->input_count; index++)
        any_elements |= graph_count(node->inputs[index]) > 0;
    size_t count = 0;
    for (size_t index = 0; index < node->input_count; index++) {
        graph_value *piece = node->inputs[index];
        if (!any_elements || graph_count(piece) > 0) pieces[count++] = piece;
    }
    const int64_t axis = op_required_integer(node, "axis", -GRAPH_MAX_RANK, GRAPH_MAX_RANK);
    return graph_concat(builder, pieces, count, op_axis(node, axis, pieces[0]->shape.rank));
}

typedef enum op_pad_mode { OP_PAD_CONSTANT, OP_PAD_REFLECT, OP_PAD_EDGE, OP_PAD_WRAP } op_pad_mode;

// Where each element of a padded axis comes from. `before` and `after` are not negative.
static graph_value *op_pad_sources(graph_builder *builder, op_pad_mode mode, int64_t extent,
                                   int64_t before, int64_t after) {
    graph_value *position = op_positions(builder, before + extent + after, 0, 1);
    graph_value *last = op_extent(builder, extent - 1);
    if (mode == OP_PAD_WRAP) {
        position = graph_add(builder, position, op_extent(builder, extent - before % extent));
        return graph_binary(builder, GRAPH_REMAINDER, position, op_extent(builder, extent));
    }
    position = graph_subtract(builder, position, op_extent(builder, before));
    if (mode == OP_PAD_EDGE || extent == 1)
        return op_clamp(builder, position, graph_integer(builder, 0), last);
    position = graph_unary(builder, GRAPH_ABS, position);
    if (MAX(before, after) >= extent) // it is reflected more than once
        position = graph_binary(builder, GRAPH_REMAINDER, position, graph_add(builder, last, last));
    return graph_subtract(builder, last,
                          graph_unary(builder, GRAPH_ABS, graph_subtract(builder, last, position)));
}

static graph_value *op_pad_axis(graph_builder *builder, graph_value *x, op_pad_mode mode, int axis,
                                int64_t before, int64_t after, graph_value *fill) {
    const int64_t limit = INT64_C(1) << 48;
    if (before == 0 && after == 0) return x;
    if (MAX(before, after) > limit || MIN(before, after) < -limit ||
        before + x->shape.extents[axis] + after < 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "an axis of %" PRId64 " cannot be padded by %" PRId64 " and %" PRId64
                          "; give smaller pads",
                          x->shape.extents[axis], before, after);
    if (mode == OP_PAD_CONSTANT || MAX(before, after) <= 0)
        return graph_pad(builder, x, axis, before, after, fill);
    const int64_t extent = x->shape.extents[axis] + MIN(before, 0) + MIN(after, 0);
    if (extent <= 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "axis %d has no elements to pad with; use the mode 'constant'", axis);
    x = graph_slice(builder, x, axis, MAX(-before, 0), extent, 1);
    return graph_take(builder, x, axis,
                      op_pad_sources(builder, mode, extent, MAX(before, 0), MAX(after, 0)));
}

static graph_value *op_pad_fill(graph_builder *builder, const op_node *node) {
    const brazen_type type = node->inputs[0]->type;
    graph_value *given = node->inputs[2];
    if (given && graph_count(given) > 0) return op_as_scalar(builder, given, "constant_value");
    const double value = op_float(node, "value", 0);
    return value == 0 ? op_zero(builder, type) : graph_scalar(builder, type, value);
}

static graph_value *op_lower_pad(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *fill = op_pad_fill(builder, node);
    const op_pad_mode mode = OP_CHOICE(node, "mode", "constant", "reflect", "edge", "wrap");
    const op_list pads = op_integers(node, "pads", 1), listed = op_integers(node, NULL, 3);
    const size_t count = listed.items ? listed.count : (size_t)x->shape.rank;
    if (pads.count != 2 * count)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it has %zu pads; give two for each of its %zu axes", pads.count, count);
    const graph_axes axes = op_ordered_axes(node, listed, count, x->shape.rank);
    for (int index = 0; index < axes.count; index++)
        x = op_pad_axis(builder, x, mode, axes.order[index], pads.items[index],
                        pads.items[count + (size_t)index], fill);
    return x;
}

static graph_value *op_lower_center_crop_pad(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list sizes = op_integers(node, NULL, 1);
    const graph_axes axes =
        op_ordered_axes(node, op_integers(node, "axes", -1), sizes.count, x->shape.rank);
    for (int index = 0; index < axes.count; index++) {
        const int axis = axes.order[index];
        const int64_t growth = sizes.items[index] - x->shape.extents[axis];
        x = op_pad_axis(builder, x, OP_PAD_CONSTANT, axis, growth / 2, growth - growth / 2,
                        op_zero(builder, x->type));
    }
    return x;
}

// `border` is left, top, right and bottom; `scale`, if given, is the height and width to keep.
static graph_value *op_lower_crop(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_list border = op_integers(node, "border", -1), scale = op_integers(node, "scale", -1);
    if (!op_check_rank(node, x, "the input", 4, 4)) return &builder->failed;
    if (border.count != 4 || (scale.count != 0 && scale.count != 2))
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its attributes are incomplete; give 4 borders, and 2 scales or none");
    for (int axis = 2; axis < 4; axis++) {
        const int64_t start = border.items[3 - axis];
        const int64_t count = scale.count ? scale.items[axis - 2]
                                          : x->shape.extents[axis] - start - border.items[5 - axis];
        x = graph_slice(builder, x, axis, start, count, 1);
    }
    return x;
}

const op_definition op_slicing_family[] = {
    {"CenterCropPad", op_lower_center_crop_pad, 2, 2, .since = 18},
    {"Concat", op_lower_concat, 1, OP_MANY, .since = 4},
    {"Crop", op_lower_crop, 1, 1},
    {"DynamicSlice", op_lower_slice, 3, 5},
    {"Pad", op_lower_pad, 1, 4, .since = 2},
    {"Slice", op_lower_slice, 1, 5},
    {"Split", op_lower_split, 1, 2, .since = 2},
    {0},
};
