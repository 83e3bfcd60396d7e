// Normalizations. Their statistics are never held in a narrow float, where a square would overflow.
#include "ops/attention.h"
#include "ops/conv.h"
#include "ops/families.h"

typedef enum norm_kind { NORM_CENTRED, NORM_ROOT_MEAN_SQUARE } norm_kind;

typedef struct norm_statistics {
    graph_value *mean, *variance, *inverse_deviation; // the mean is null if x is not centred
} norm_statistics;

static graph_value *norm_inverse_root(graph_builder *builder, graph_value *variance,
                                      double epsilon) {
    graph_value *root = graph_unary(builder, GRAPH_SQRT, op_affine(builder, variance, 1, epsilon));
    return graph_divide(builder, graph_scalar(builder, root->type, 1), root);
}

// x with a variance of 1 over the axes, as a wide float.
static graph_value *norm_standardize(graph_builder *builder, graph_value *x, uint32_t axes,
                                     norm_kind kind, double epsilon, norm_statistics *statistics) {
    x = op_widen(builder, x);
    statistics->mean = kind == NORM_CENTRED ? op_mean(builder, x, axes) : NULL;
    if (statistics->mean) x = graph_subtract(builder, x, statistics->mean);
    statistics->variance = op_mean(builder, graph_multiply(builder, x, x), axes);
    statistics->inverse_deviation = norm_inverse_root(builder, statistics->variance, epsilon);
    return graph_multiply(builder, x, statistics->inverse_deviation);
}

// x * gain + bias in the type of x, whose shape they must broadcast to. The bias may be null.
static graph_value *norm_rescale(graph_builder *builder, graph_value *x, graph_value *gain,
                                 graph_value *bias) {
    gain = graph_expand(builder, graph_cast(builder, gain, x->type), x->shape);
    x = graph_multiply(builder, x, gain);
    if (!bias) return x;
    return graph_add(builder, x,
                     graph_expand(builder, graph_cast(builder, bias, x->type), x->shape));
}

graph_value *op_root_mean_square_norm(graph_builder *builder, graph_value *x, graph_value *gain,
                                      double epsilon) {
    graph_value *y = norm_standardize(builder, x, 1U << (x->shape.rank - 1), NORM_ROOT_MEAN_SQUARE,
                                      epsilon, &(norm_statistics){0});
    return graph_cast(builder, norm_rescale(builder, y, gain, NULL), x->type);
}

static double norm_epsilon(const op_node *node) { return op_float(node, "epsilon", 1e-5F); }

// --- Over the batch ---

// Before opset 9, a parameter may have a number for each element of an image.
static graph_value *norm_batch_parameter(const op_node *node, int input) {
    graph_value *x = node->inputs[0], *numbers = node->inputs[input];
    numbers = graph_cast(node->builder, numbers, number_compute_type(x->type));
    if (numbers->shape.rank > 1 || x->shape.rank < 2) return numbers;
    return op_per_channel(node->builder, numbers, x);
}

// Sets an output to the moving average of the input `input` and this batch's statistic.
static void norm_batch_update(op_node *node, size_t output, int input, graph_value *current) {
    graph_builder *builder = node->builder;
    if (!op_wants(node, output)) return;
    const double momentum = op_float(node, "momentum", 0.9F);
    graph_value *before = node->inputs[input];
    current = graph_reshape(builder, current, before->shape);
    graph_value *after = graph_add(
        builder, op_affine(builder, graph_cast(builder, before, current->type), momentum, 0),
        op_affine(builder, current, 1 - momentum, 0));
    op_set_output(node, output, graph_cast(builder, after, before->type));
    op_set_output(node, output + 2, graph_cast(builder, current, before->type));
}

static graph_value *norm_batch_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *y;
    graph_value *gain = norm_batch_parameter(node, 1), *bias = norm_batch_parameter(node, 2);
    if (node->opset < 14 ? op_wants(node, 1) : op_integer(node, "training_mode", 0) != 0) {
        norm_statistics statistics;
        y = norm_standardize(builder, x, op_axis_bits(0, x->shape.rank) & ~(1U << 1), NORM_CENTRED,
                             norm_epsilon(node), &statistics);
        norm_batch_update(node, 1, 3, statistics.mean);
        norm_batch_update(node, 2, 4, statistics.variance);
    } else {
        y = op_widen(builder, x);
        gain = graph_multiply(
            builder, gain,
            norm_inverse_root(builder, norm_batch_parameter(node, 4), norm_epsilon(node)));
        bias = graph_subtract(builder, bias,
                              graph_multiply(builder, norm_batch_parameter(node, 3), gain));
    }
    return graph_cast(builder, norm_rescale(builder, y, gain, bias), x->type);
}

// --- Over each image ---

static graph_value *norm_instance_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return NULL;
    norm_statistics statistics;
    graph_value *y = norm_standardize(builder, x, op_axis_bits(2, x->shape.rank), NORM_CENTRED,
                                      norm_epsilon(node), &statistics);
    y = norm_rescale(builder, y, op_per_channel(builder, node->inputs[1], x),
                     op_per_channel(builder, node->inputs[2], x));
    return graph_cast(builder, y, x->type);
}

// A gain or bias for [n, groups, channels of a group, pixels]. Opset 18 has one for each group.
static graph_value *norm_group_parameter(graph_builder *builder, graph_value *numbers,
                                         int64_t groups, int64_t channels) {
    const int64_t count = graph_count(numbers);
    if (count != groups && count != channels)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the input has %" PRId64 " channels; feed it the %" PRId64
                          " that the weights are for",
                          channels, count);
    return graph_reshape(builder, numbers, GRAPH_SHAPE(groups, count / groups, 1));
}

// Normalizes [n, c, spatial...] to a wide float.
static graph_value *norm_by_groups(const op_node *node, graph_value *x, const char *attribute) {
    graph_builder *builder = node->builder;
    const int64_t groups = op_required_integer(node, attribute, 1, INT32_MAX);
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK)) return x;
    const int64_t channels = x->shape.extents[1];
    if (channels % groups != 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "%" PRId64 " channels do not fill whole groups; "
                          "feed it a multiple of %" PRId64,
                          channels, groups);
    graph_value *y = graph_reshape(builder, x,
                                   GRAPH_SHAPE(x->shape.extents[0], groups, channels / groups,
                                               graph_shape_span(&x->shape, 2, x->shape.rank)));
    norm_statistics statistics;
    y = norm_standardize(builder, y, op_axis_bits(2, 4), NORM_CENTRED, norm_epsilon(node),
                         &statistics);
    y = norm_rescale(builder, y, norm_group_parameter(builder, node->inputs[1], groups, channels),
                     norm_group_parameter(builder, node->inputs[2], groups, channels));
    return graph_reshape(builder, y, x->shape);
}

static graph_value *norm_group_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    return graph_cast(builder, norm_by_groups(node, x, "num_groups"), x->type);
}

// GroupNorm, and SkipGroupNorm, which first adds a tensor and a bias.
static graph_value *norm_fused_group_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    if (!op_check_rank(node, x, "the input", 4, 4)) return NULL;
    const bool channels_last = op_integer(node, "channels_last", 1) != 0;
    const graph_axes same = GRAPH_AXES(0, 1, 2, 3);
    const graph_axes inwards = channels_last ? GRAPH_AXES(0, 3, 1, 2) : same;
    const graph_axes outwards = channels_last ? GRAPH_AXES(0, 2, 3, 1) : same;
    x = graph_permute(builder, x, inwards);
    if (node->input_count > 3) {
        graph_value *skip = node->inputs[3];
        skip = skip->shape.rank == 2 ? op_insert_axes(builder, skip, op_axis_bits(2, 4))
                                     : graph_permute(builder, skip, inwards);
        x = op_add_bias(builder, graph_add(builder, x, skip), node->inputs[4]);
        op_set_output(node, 1, graph_permute(builder, x, outwards));
    }
    graph_value *y = norm_by_groups(node, x, "groups");
    if (op_integer(node, "activation", 0)) y = op_swish(builder, y, 1);
    return graph_permute(builder, graph_cast(builder, y, x->type), outwards);
}

// --- Over the last axes ---

static graph_value *norm_layer_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *gain = node->inputs[1];
    const norm_kind kind = (norm_kind)node->definition->variant;
    const int rank = x->shape.rank, first = op_axis(node, op_integer(node, "axis", -1), rank);
    const brazen_type stash_type = op_type_attribute(node, "stash_type", BRAZEN_FLOAT32);
    graph_value *y = stash_type == BRAZEN_FLOAT64 ? graph_cast(builder, x, stash_type) : x;
    norm_statistics statistics;
    y = norm_standardize(builder, y, op_axis_bits(first, rank), kind, norm_epsilon(node),
                         &statistics);
    size_t output = 1;
    if (statistics.mean)
        op_set_output(node, output++, graph_cast(builder, statistics.mean, stash_type));
    op_set_output(node, output, graph_cast(builder, statistics.inverse_deviation, stash_type));
    y = norm_rescale(builder, y, gain, kind == NORM_CENTRED ? node->inputs[2] : NULL);
    return graph_cast(builder, y, gain->type);
}

// Normalizes a sum over its last axis, with the smaller epsilon of ONNX Runtime's operators.
static graph_value *norm_sum(const op_node *node, graph_value *sum, norm_kind kind,
                             graph_value *gain, graph_value *bias, norm_statistics *statistics) {
    const uint32_t last_axis = 1U << op_axis(node, -1, sum->shape.rank);
    graph_value *y = norm_standardize(node->builder, sum, last_axis, kind,
                                      op_float(node, "epsilon", 1e-12F), statistics);
    return graph_cast(node->builder, norm_rescale(node->builder, y, gain, bias), sum->type);
}

static graph_value *norm_skip_lower(graph_builder *builder, op_node *node) {
    const norm_kind kind = (norm_kind)node->definition->variant;
    graph_value *const *inputs = node->inputs;
    graph_value *sum = graph_add(builder, inputs[0], inputs[1]);
    graph_value *offset = inputs[kind == NORM_CENTRED ? 4 : 3];
    if (offset) sum = graph_add(builder, sum, offset);
    norm_statistics statistics;
    graph_value *y =
        norm_sum(node, sum, kind, inputs[2], kind == NORM_CENTRED ? inputs[3] : NULL, &statistics);
    graph_value *inverse = statistics.inverse_deviation;
    op_set_output(node, 1,
                  statistics.mean ? statistics.mean
                                  : op_zeros(builder, inverse->type, inverse->shape));
    op_set_output(node, 2, inverse);
    op_set_output(node, 3, sum);
    return y;
}

static graph_value *norm_embed(const op_node *node, graph_value *table, graph_value *indices) {
    if (!op_check_rank(node, table, "an embedding table", 2, 2)) return table;
    return graph_take(node->builder, table, 0,
                      op_checked_index(node->builder, indices, table->shape.extents[0]));
}

static graph_value *norm_embed_lower(graph_builder *builder, op_node *node) {
    graph_value *const *inputs = node->inputs;
    graph_value *words = inputs[0], *segments = inputs[1], *mask = inputs[7], *places = inputs[8];
    if (!inputs[2] || !inputs[3] || !inputs[5])
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it lacks a word table, a position table or a gain; give it all three");
    if (!op_check_rank(node, words, "input_ids", 2, 2) ||
        !op_check_shape(builder, mask, "the mask", words->shape))
        return NULL;
    if (!places) places = op_positions(builder, words->shape.extents[1], 1, 2);
    graph_value *sum =
        graph_add(builder, norm_embed(node, inputs[2], words), norm_embed(node, inputs[3], places));
    if (segments && inputs[4]) sum = graph_add(builder, sum, norm_embed(node, inputs[4], segments));

    graph_value *is_token = mask ? graph_binary_scalar(builder, GRAPH_EQUAL, mask, 1)
                                 : op_zeros(builder, BRAZEN_BOOL, words->shape);
    graph_value *lengths =
        graph_reduce(builder, GRAPH_ADD, graph_cast(builder, is_token, BRAZEN_INT32), 1 << 1);
    op_set_output(node, 1, op_remove_axes(builder, lengths, 1 << 1));
    op_set_output(node, 2, sum);
    norm_statistics statistics;
    return norm_sum(node, sum, NORM_CENTRED, inputs[5], inputs[6], &statistics);
}

// --- Without weights ---

static graph_value *norm_local_response_lower(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int64_t size = op_required_integer(node, "size", 1, INT32_MAX);
    if (!op_check_rank(node, x, "the input", 2, GRAPH_MAX_RANK - 1)) return NULL;
    const uint32_t window_axis = 1U << x->shape.rank;
    graph_value *near = graph_pad(builder, x, 1, (size - 1) / 2, size / 2, NULL);
    near = op_widen(builder, graph_window(builder, near, 1, x->shape.extents[1], 1, size, 1));
    near = graph_reduce(builder, GRAPH_ADD, graph_multiply(builder, near, near), window_axis);
    near = op_affine(builder, op_remove_axes(builder, near, window_axis),
                     op_float(node, "alpha", 1e-4F) / (double)size, op_float(node, "bias", 1));
    near = graph_binary_scalar(builder, GRAPH_POWER, near, -op_float(node, "beta", 0.75));
    return graph_cast(builder, graph_multiply(builder, op_widen(builder, x), near), x->type);
}

static graph_value *norm_unit_length_lower(graph_builder *builder, op_node *node) {
    graph_value *x = op_widen(builder, node->inputs[0]);
    const int axis = op_axis(node, op_integer(node, "axis", -1), x->shape.rank);
    graph_value *length = op_norm(builder, x, op_integer(node, "p", 2), 1U << axis);
    x = graph_select(builder, graph_binary_scalar(builder, GRAPH_EQUAL, length, 0), length,
                     graph_divide(builder, x, length));
    return graph_cast(builder, x, node->inputs[0]->type);
}

static graph_value *norm_mean_variance_lower(graph_builder *builder, op_node *node) {
    graph_value *x = op_widen(builder, node->inputs[0]);
    op_list listed = op_integers(node, "axes", -1);
    static const int64_t all_but_channels[] = {0, 2, 3};
    if (!listed.items) listed = (op_list){all_but_channels, ARRAY_COUNT(all_but_channels)};
    uint32_t axes = op_axes_of_list(node, listed, x->shape.rank);
    // This attribute and the next are from before opset 9.
    if (op_integer(node, "across_channels", 0)) axes |= 1 << 1;
    x = graph_subtract(builder, x, op_mean(builder, x, axes));
    if (op_integer(node, "normalize_variance", 1)) {
        graph_value *variance = op_mean(builder, graph_multiply(builder, x, x), axes);
        x = graph_divide(builder, x,
                         op_affine(builder, graph_unary(builder, GRAPH_SQRT, variance), 1, 1e-9));
    }
    return graph_cast(builder, x, node->inputs[0]->type);
}

// ONNX Runtime's optimiser puts the layer norms in ONNX's domain, whatever the opset.
const op_definition op_normalization_family[] = {
    {"BatchNormalization", norm_batch_lower, 5, 5},
    {"InstanceNormalization", norm_instance_lower, 3, 3},
    {"GroupNormalization", norm_group_lower, 3, 3, .since = 18},
    {"LayerNormalization", norm_layer_lower, 2, 3},
    {"SimplifiedLayerNormalization", norm_layer_lower, 2, 2, .variant = NORM_ROOT_MEAN_SQUARE},
    {"RMSNormalization", norm_layer_lower, 2, 2, .since = 23, .variant = NORM_ROOT_MEAN_SQUARE},
    {"LRN", norm_local_response_lower, 1, 1},
    {"LpNormalization", norm_unit_length_lower, 1, 1},
    {"MeanVarianceNormalization", norm_mean_variance_lower, 1, 1},
    {"GroupNorm", norm_fused_group_lower, 3, 3, .domain = OP_MICROSOFT},
    {"SkipGroupNorm", norm_fused_group_lower, 4, 5, .domain = OP_MICROSOFT},
    {"SkipLayerNormalization", norm_skip_lower, 3, 5, .domain = OP_MICROSOFT},
    {"SkipSimplifiedLayerNormalization", norm_skip_lower, 3, 4, .variant = NORM_ROOT_MEAN_SQUARE,
     .domain = OP_MICROSOFT},
    {"EmbedLayerNormalization", norm_embed_lower, 1, 9, .domain = OP_MICROSOFT},
    {0},
};
