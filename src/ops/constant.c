// Tensors made from attributes and from shapes.
#include <math.h>

#include "ops/compose.h"

static graph_value *op_lower_constant(graph_builder *builder, op_node *node) {
    graph_value *value =
        node->attribute_count == 1 ? op_attribute_value(builder, node->attributes) : NULL;
    if (value) return value;
    return graph_fail(builder, BRAZEN_INVALID_MODEL,
                      "it has no single value; give it one of the 'value' attributes");
}

static graph_value *op_lower_constant_of_shape(graph_builder *builder, op_node *node) {
    const model_attribute *value = op_attribute(node, "value", MODEL_TENSOR);
    graph_value *fill = value ? op_as_scalar(builder, op_tensor(builder, value->tensor), "value")
                              : graph_scalar(builder, BRAZEN_FLOAT32, 0);
    return graph_expand(builder, fill, op_shape_of_list(builder, op_integers(node, NULL, 0)));
}

// In uint64, where the distance between any two int64 fits. -1 if there is no such count.
static int64_t op_count_integer_range(graph_builder *builder, graph_value *const *bounds) {
    const int64_t *start = graph_read_integers(builder, bounds[0]);
    const int64_t *limit = graph_read_integers(builder, bounds[1]);
    const int64_t *step = graph_read_integers(builder, bounds[2]);
    if (graph_failed(builder) || *step == 0) return -1;
    if (*step > 0 ? *limit <= *start : *limit >= *start) return 0;
    const uint64_t distance = (uint64_t)(*step > 0 ? *limit - *start : *start - *limit);
    const uint64_t steps = (distance - 1) / (uint64_t)(*step > 0 ? *step : -*step);
    return steps < INT64_MAX ? (int64_t)steps + 1 : -1;
}

// The distance is rounded to the type and the quotient is not, as in ONNX Runtime.
static int64_t op_count_float_range(graph_builder *builder, graph_value *const *bounds) {
    const double *start = graph_read_doubles(builder, bounds[0]);
    const double *limit = graph_read_doubles(builder, bounds[1]);
    const double *step = graph_read_doubles(builder, bounds[2]);
    if (graph_failed(builder) || *step == 0) return -1;
    const double distance = *limit - *start;
    const double count =
        ceil((bounds[0]->type == BRAZEN_FLOAT64 ? distance : (float)distance) / *step);
    return count <= 0 ? 0 : count < 0x1p62 ? (int64_t)count : -1;
}

static graph_value *op_lower_range(graph_builder *builder, op_node *node) {
    const brazen_type type = node->inputs[0]->type;
    graph_value *bounds[] = {
        op_as_scalar(builder, node->inputs[0], "start"),
        op_as_scalar(builder, node->inputs[1], "limit"),
        node->inputs[2] ? op_as_scalar(builder, node->inputs[2], "delta")
                        : graph_scalar(builder, type, 1),
    };
    const int64_t count = number_is_float(type) ? op_count_float_range(builder, bounds)
                                                : op_count_integer_range(builder, bounds);
    if (count < 0)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "the range has no end; give it finite bounds and a delta other than 0");
    graph_value *steps =
        graph_cast(builder, op_positions(builder, count, 0, 1), number_compute_type(type));
    graph_value *offsets = graph_multiply(builder, steps, op_widen(builder, bounds[2]));
    return graph_cast(builder, graph_add(builder, offsets, op_widen(builder, bounds[0])), type);
}

// Each element's column minus its row, for the last two axes of x.
static graph_value *op_diagonals(graph_builder *builder, const graph_value *x) {
    const int64_t *extents = x->shape.extents + x->shape.rank - 2;
    return graph_subtract(builder, op_positions(builder, extents[1], 1, 2),
                          op_positions(builder, extents[0], 0, 2));
}

static graph_value *op_lower_eye_like(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 2, 2)) return &builder->failed;
    graph_value *chosen = graph_binary(builder, GRAPH_EQUAL, op_diagonals(builder, x),
                                       graph_integer(builder, op_integer(node, "k", 0)));
    return graph_cast(builder, chosen, op_type_attribute(node, "dtype", x->type));
}

static graph_value *op_lower_trilu(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *k = node->inputs[1];
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return &builder->failed;
    k = k ? op_as_scalar(builder, k, "k") : graph_integer(builder, 0);
    graph_value *diagonals = op_diagonals(builder, x);
    graph_value *kept = op_integer(node, "upper", 1)
                            ? graph_binary(builder, GRAPH_LESS_EQUAL, k, diagonals)
                            : graph_binary(builder, GRAPH_LESS_EQUAL, diagonals, k);
    return graph_select(builder, kept, x, op_zero(builder, x->type));
}

// The shape of a weight is known as early as the weight, so what derives from both stays a weight.
static graph_value *op_lower_shape(graph_builder *builder, op_node *node) {
    const graph_shape *shape = &node->inputs[0]->shape;
    const int64_t start = op_clamp_position(op_integer(node, "start", 0), shape->rank);
    const int64_t end = op_clamp_position(op_integer(node, "end", shape->rank), shape->rank);
    return graph_constant(builder, BRAZEN_INT64, GRAPH_SHAPE(MAX(end - start, 0)),
                          shape->extents + start, builder->extent_origin);
}

static graph_value *op_lower_size(graph_builder *builder, op_node *node) {
    return op_extent(builder, graph_count(node->inputs[0]));
}

const op_definition op_constant_family[] = {
    {"Constant", op_lower_constant, 0, 0},
    {"ConstantOfShape", op_lower_constant_of_shape, 1, 1, .since = 9},
    {"EyeLike", op_lower_eye_like, 1, 1, .since = 9},
    {"Range", op_lower_range, 3, 3, .since = 11},
    {"Shape", op_lower_shape, 1, 1},
    {"Size", op_lower_size, 1, 1},
    {"Trilu", op_lower_trilu, 1, 2, .since = 14},
    {"Range", op_lower_range, 2, 3, .domain = OP_MICROSOFT},
    {"Trilu", op_lower_trilu, 1, 2, .domain = OP_MICROSOFT},
    {0},
};
