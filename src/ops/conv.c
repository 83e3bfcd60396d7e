// Conv, and what other convolutions share with it.
#include "ops/conv.h"

#include "ops/families.h"
#include "ops/quantized.h"

graph_value *op_per_channel(graph_builder *builder, graph_value *numbers, const graph_value *x) {
    const int64_t count = graph_count(numbers);
    if (x->shape.rank < 2 || (count != 1 && count != x->shape.extents[1]))
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the weights are for %" PRId64 " channels, but the tensor is %s; "
                          "feed it %" PRId64 " channels on axis 1",
                          count, graph_shape_text(&x->shape).characters, count);
    return op_along_axis(builder, numbers, 1, x->shape.rank);
}

graph_value *op_add_bias(graph_builder *builder, graph_value *x, graph_value *bias) {
    return bias ? graph_add(builder, x, op_per_channel(builder, bias, x)) : x;
}

bool op_check_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                   bool transposed, int64_t *groups) {
    if (!op_check_rank(node, weights, "the weights", 3, 2 + OP_MOST_SLIDES)) return false;
    const int64_t *extents = weights->shape.extents;
    *groups = op_integer(node, "group", 1);
    if (*groups < 1 || *groups > INT32_MAX || extents[0] % *groups != 0) {
        graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                   "weights of %s do not split into %" PRId64 " groups; correct 'group'",
                   graph_shape_text(&weights->shape).characters, *groups);
        return false;
    }
    const int64_t channels = transposed ? extents[0] : extents[1] * *groups;
    if (x->shape.rank != weights->shape.rank || x->shape.extents[1] != channels)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "the input is %s, which does not fit the weights; "
                   "feed it %d axes, with %" PRId64 " channels on axis 1",
                   graph_shape_text(&x->shape).characters, weights->shape.rank, channels);
    return !graph_failed(node->builder);
}

bool op_read_conv(const op_node *node, const graph_value *x, const graph_value *weights,
                  op_sliding *sliding, int64_t *groups) {
    return op_check_conv(node, x, weights, false, groups) &&
           op_read_sliding(node, &x->shape, weights->shape.extents + 2, sliding) &&
           op_count_windows(node, sliding);
}

graph_value *op_weigh_columns(graph_builder *builder, graph_value *columns, graph_value *weights,
                              int64_t groups, graph_shape shape) {
    const int64_t depth = graph_shape_span(&weights->shape, 1, weights->shape.rank);
    const int64_t windows = graph_shape_span(&shape, 2, shape.rank);
    columns =
        graph_reshape(builder, columns, GRAPH_SHAPE(shape.extents[0], groups, depth, windows));
    weights =
        graph_reshape(builder, weights, GRAPH_SHAPE(groups, shape.extents[1] / groups, depth));
    return graph_reshape(builder, graph_matmul(builder, weights, columns), shape);
}

graph_value *op_conv_plainly(graph_builder *builder, graph_value *x, graph_value *weights,
                             const op_sliding *sliding, int64_t groups) {
    if (graph_failed(builder)) return x;
    const graph_shape shape =
        op_sliding_shape(sliding, x->shape.extents[0], weights->shape.extents[0]);
    if (sliding->rank > GRAPH_SPATIAL_AXES) {
        graph_value *columns = op_swap_window_axes(builder, op_unfold(builder, x, sliding, NULL));
        return op_weigh_columns(builder, columns, weights, groups, shape);
    }
    graph_conv_geometry geometry = {groups, .strides = {1, 1, 1}, .dilations = {1, 1, 1}};
    for (int axis = 0; axis < sliding->rank; axis++) {
        const op_slide *slide = &sliding->axes[axis];
        const int place = GRAPH_SPATIAL_AXES - sliding->rank + axis;
        geometry.strides[place] = slide->stride;
        geometry.dilations[place] = slide->dilation;
        geometry.pads[place] = slide->before;
    }
    return graph_conv(builder, x, weights, geometry, shape);
}

graph_value *op_interleave_phases(graph_builder *builder, graph_value *y, const op_sliding *sliding,
                                  int64_t outputs, bool phases_lead) {
    const int rank = sliding->rank, first_phase = phases_lead ? 1 : 2;
    graph_shape joined = GRAPH_SHAPE(y->shape.extents[0], outputs), split = joined;
    graph_axes order = GRAPH_AXES(0, phases_lead ? 1 + rank : 1);
    split.rank = 2 + 2 * rank;
    split.extents[order.order[1]] = outputs;
    for (int axis = 0; axis < rank; axis++) {
        split.extents[first_phase + axis] = sliding->axes[axis].stride;
        split.extents[2 + rank + axis] = y->shape.extents[2 + axis];
        joined.extents[joined.rank++] = y->shape.extents[2 + axis] * sliding->axes[axis].stride;
        order.order[order.count++] = 2 + rank + axis;
        order.order[order.count++] = first_phase + axis;
    }
    y = graph_permute(builder, graph_reshape(builder, y, split), order);
    return graph_reshape(builder, y, joined);
}

static graph_value *conv_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *weights = node->inputs[1];
    op_sliding sliding;
    int64_t groups;
    if (!op_read_conv(node, x, weights, &sliding, &groups)) return &builder->failed;
    graph_value *y = op_conv_of_codes(builder, x, weights, &sliding, groups);
    if (!y) y = op_conv_windows(builder, x, weights, &sliding, groups);
    return op_add_bias(builder, y, node->inputs[2]);
}

static graph_value *conv_fused_lower(graph_builder *builder, op_node *node) {
    graph_value *y = conv_lower(builder, node);
    if (node->inputs[3]) y = graph_add(builder, y, node->inputs[3]);
    const char *name = op_string(node, "activation", NULL);
    const op_activation *activation = name ? op_find_activation(builder, name) : NULL;
    if (!activation) return y;
    const model_attribute *given = op_attribute(node, "activation_params", MODEL_FLOATS);
    const size_t count = given ? given->count : 0;
    return activation->apply(builder, y, count > 0 ? given->floats[0] : activation->alpha,
                             count > 1 ? given->floats[1] : activation->beta);
}

const op_definition op_conv_family[] = {
    {"Conv", conv_lower, 2, 3},
    {"FusedConv", conv_fused_lower, 2, 4, .domain = OP_MICROSOFT},
    {0},
};
