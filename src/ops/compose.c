#include "ops/compose.h"

graph_value *op_reshape_around(graph_builder *builder, graph_value *x, int first, int end) {
    const graph_shape *shape = &x->shape;
    return graph_reshape(builder, x,
                         GRAPH_SHAPE(graph_shape_span(shape, 0, first),
                                     graph_shape_span(shape, first, end),
                                     graph_shape_span(shape, end, shape->rank)));
}

graph_value *op_insert_axes(graph_builder *builder, graph_value *x, uint32_t axes) {
    graph_shape shape = {.rank = x->shape.rank + __builtin_popcount(axes)};
    if (!op_check_axis_count(builder, (size_t)shape.rank)) return &builder->failed;
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.extents[axis] = axes >> axis & 1 ? 1 : x->shape.extents[source++];
    return graph_reshape(builder, x, shape);
}

graph_value *op_remove_axes(graph_builder *builder, graph_value *x, uint32_t axes) {
    graph_shape shape = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1)) shape.extents[shape.rank++] = x->shape.extents[axis];
    return graph_reshape(builder, x, shape);
}

static graph_shape op_line_shape(int64_t count, int axis, int rank) {
    graph_shape shape = {.rank = rank};
    for (int other = 0; other < rank; other++) shape.extents[other] = other == axis ? count : 1;
    return shape;
}

graph_value *op_along_axis(graph_builder *builder, graph_value *x, int axis, int rank) {
    return graph_reshape(builder, x, op_line_shape(graph_count(x), axis, rank));
}

graph_value *op_positions(graph_builder *builder, int64_t count, int axis, int rank) {
    return graph_coordinates(builder, op_line_shape(count, axis, rank), axis);
}

graph_value *op_repeat(graph_builder *builder, graph_value *x, int axis, int64_t times,
                       bool each_element) {
    if (times == 1) return x;
    graph_shape shape = x->shape;
    if (times < 0 || __builtin_mul_overflow(shape.extents[axis], times, &shape.extents[axis]))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "an axis cannot be repeated %" PRId64 " times; give a count from 0 up "
                          "whose result fits in memory",
                          times);
    if (x->shape.extents[axis] == 1) return graph_expand(builder, x, shape);
    const int copies = axis + each_element;
    x = x->shape.rank < GRAPH_MAX_RANK ? op_insert_axes(builder, x, 1u << copies)
                                       : op_reshape_around(builder, x, copies, copies);
    graph_shape spread = x->shape;
    spread.extents[shape.rank < GRAPH_MAX_RANK ? copies : 1] = times;
    return graph_reshape(builder, graph_expand(builder, x, spread), shape);
}

graph_value *op_as_scalar(graph_builder *builder, graph_value *x, const char *role) {
    if (graph_count(x) != 1)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "%s has the shape %s; give one number",
                          role, graph_shape_text(&x->shape).characters);
    return graph_reshape(builder, x, (graph_shape){0});
}

bool op_check_axis_count(graph_builder *builder, size_t count) {
    if (count <= GRAPH_MAX_RANK) return !graph_failed(builder);
    graph_fail(builder, BRAZEN_UNSUPPORTED,
               "it needs %zu axes; reshape the tensor so that %d are enough", count,
               GRAPH_MAX_RANK);
    return false;
}

graph_shape op_shape_of_list(graph_builder *builder, op_list extents) {
    graph_shape shape = {0};
    if (!op_check_axis_count(builder, extents.count)) return shape;
    for (; (size_t)shape.rank < extents.count; shape.rank++)
        shape.extents[shape.rank] = extents.items[shape.rank];
    return shape;
}

uint32_t op_axes_named(const op_node *node, op_list axes, int rank) {
    uint32_t bits = 0;
    for (size_t index = 0; index < axes.count; index++)
        bits |= 1u << op_axis(node, axes.items[index], rank);
    return bits;
}

uint32_t op_axes_of_list(const op_node *node, op_list axes, int rank) {
    uint32_t bits = 0;
    for (size_t index = 0; index < axes.count; index++) {
        const int axis = op_axis(node, axes.items[index], rank);
        if (bits >> axis & 1)
            graph_fail(node->builder, BRAZEN_INVALID_MODEL, "axis %d is repeated; name it once",
                       axis);
        bits |= 1u << axis;
    }
    return bits;
}

brazen_type op_type_attribute(const op_node *node, const char *name, brazen_type fallback) {
    const int64_t code = op_integer(node, name, fallback);
    if (code > 0 && code < INT8_MAX && number_format_of((brazen_type)code)->class != NUMBER_INVALID)
        return (brazen_type)code;
    graph_fail(node->builder, BRAZEN_UNSUPPORTED,
               "attribute '%s' is %" PRId64 "; set it to an element type other than complex", name,
               code);
    return BRAZEN_FLOAT32;
}

graph_value *op_zero(graph_builder *builder, brazen_type type) {
    if (type != BRAZEN_STRING) return graph_scalar(builder, type, 0);
    return graph_constant(builder, type, (graph_shape){0}, (const char *[]){""},
                          GRAPH_FROM_WEIGHTS);
}

graph_value *op_widen(graph_builder *builder, graph_value *x) {
    return graph_cast(builder, x, number_compute_type(x->type));
}

graph_value *op_affine(graph_builder *builder, graph_value *x, double factor, double offset) {
    if (factor != 1) x = graph_binary_scalar(builder, GRAPH_MULTIPLY, x, factor);
    return offset != 0 ? graph_binary_scalar(builder, GRAPH_ADD, x, offset) : x;
}

graph_value *op_not(graph_builder *builder, graph_value *condition) {
    return graph_binary(builder, GRAPH_XOR, condition, graph_scalar(builder, BRAZEN_BOOL, 1));
}

graph_value *op_clamp(graph_builder *builder, graph_value *x, graph_value *low, graph_value *high) {
    if (low) x = graph_binary(builder, GRAPH_MAXIMUM, x, low);
    return high ? graph_binary(builder, GRAPH_MINIMUM, x, high) : x;
}

graph_value *op_saturate(graph_builder *builder, graph_value *x, brazen_type type) {
    x = op_widen(builder, x);
    // A float32 cannot hold the bounds of such integers.
    if (number_is_float(x->type) && !number_is_float(type) && number_bytes(type) == 4)
        x = graph_cast(builder, x, BRAZEN_INT64);
    const double low = number_lowest(type), high = number_highest(type);
    x = op_clamp(builder, x,
                 low > number_lowest(x->type) ? graph_scalar(builder, x->type, low) : NULL,
                 high < number_highest(x->type) ? graph_scalar(builder, x->type, high) : NULL);
    return graph_cast(builder, x, type);
}

graph_value *op_wrap_index(graph_builder *builder, graph_value *index, int64_t extent) {
    const number_class class = number_format_of(index->type)->class;
    if (class != NUMBER_SIGNED && class != NUMBER_UNSIGNED)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "its indices are %s; cast them to int64",
                          number_name(index->type));
    index = graph_cast(builder, index, BRAZEN_INT64);
    return graph_select(builder, graph_binary_scalar(builder, GRAPH_LESS, index, 0),
                        graph_add(builder, index, op_extent(builder, extent)), index);
}

graph_value *op_within(graph_builder *builder, graph_value *index, int64_t extent) {
    graph_value *from = graph_binary(builder, GRAPH_LESS_EQUAL, graph_integer(builder, 0), index);
    return graph_binary(builder, GRAPH_AND, from,
                        graph_binary(builder, GRAPH_LESS, index, op_extent(builder, extent)));
}

graph_value *op_checked_index(graph_builder *builder, graph_value *index, int64_t extent) {
    static const char complaint[] =
        "an index is out of range; keep it within [-n, n - 1] on an axis of n";
    // What reads an empty tensor folds away, and would take the check with it.
    if (extent == 0 && graph_count(index) > 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT, "%s", complaint);
    index = op_wrap_index(builder, index, extent);
    return graph_require(builder, op_within(builder, index, extent), index, complaint);
}
