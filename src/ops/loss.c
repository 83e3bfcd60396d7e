// Losses of a classifier's scores of [n, classes, more...] against labels of [n, more...].
#include "ops/families.h"
#include "ops/network.h"

typedef enum loss_reduction { LOSS_MEAN, LOSS_SUM, LOSS_NONE } loss_reduction;

static graph_value *loss_of_labels(const op_node *node, graph_value *log_likelihoods) {
    graph_builder *builder = node->builder;
    graph_value *labels = node->inputs[1], *class_weights = node->inputs[2];
    const graph_shape *shape = &log_likelihoods->shape;
    if (!op_check_rank(node, log_likelihoods, "the scores", 2, GRAPH_MAX_RANK)) return NULL;
    graph_shape label_shape = GRAPH_SHAPE(shape->extents[0]);
    for (int axis = 2; axis < shape->rank; axis++)
        label_shape.extents[label_shape.rank++] = shape->extents[axis];
    if (!op_check_shape(builder, labels, "the labels", label_shape) ||
        !op_check_shape(builder, class_weights, "the weights", GRAPH_SHAPE(shape->extents[1])))
        return NULL;

    labels = graph_cast(builder, labels, BRAZEN_INT64);
    graph_value *ignored = graph_integer(builder, op_integer(node, "ignore_index", INT64_MIN));
    graph_value *counts = op_not(builder, graph_binary(builder, GRAPH_EQUAL, labels, ignored));
    labels = op_checked_index(builder, op_where(builder, counts, labels, 0), shape->extents[1]);
    graph_value *indices[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        indices[axis] =
            axis == 1 ? labels : graph_coordinates(builder, label_shape, MAX(axis - 1, 0));

    graph_value *losses = op_widen(builder, graph_gather(builder, log_likelihoods, indices));
    graph_value *weights = class_weights
                               ? op_widen(builder, graph_take(builder, class_weights, 0, labels))
                               : graph_scalar(builder, losses->type, 1);
    losses = graph_unary(builder, GRAPH_NEGATE, graph_multiply(builder, losses, weights));
    losses = op_where(builder, counts, losses, 0);

    const loss_reduction reduction =
        (loss_reduction)OP_CHOICE(node, "reduction", "mean", "sum", "none");
    const uint32_t all = op_axis_bits(0, label_shape.rank);
    if (reduction != LOSS_NONE) losses = graph_reduce(builder, GRAPH_ADD, losses, all);
    if (reduction == LOSS_MEAN)
        losses = graph_divide(
            builder, losses,
            graph_reduce(builder, GRAPH_ADD, op_where(builder, counts, weights, 0), all));
    if (reduction != LOSS_NONE) losses = op_remove_axes(builder, losses, all);
    return graph_cast(builder, losses, node->inputs[0]->type);
}

static graph_value *loss_likelihood_lower(graph_builder *builder, op_node *node) {
    (void)builder;
    return loss_of_labels(node, node->inputs[0]);
}

static graph_value *loss_cross_entropy_lower(graph_builder *builder, op_node *node) {
    graph_value *scores = node->inputs[0];
    if (!op_check_rank(node, scores, "the scores", 2, GRAPH_MAX_RANK)) return NULL;
    graph_value *log_likelihoods = op_log_softmax(builder, op_widen(builder, scores), 1 << 1);
    op_set_output(node, 1, graph_cast(builder, log_likelihoods, scores->type));
    return loss_of_labels(node, log_likelihoods);
}

const op_definition op_loss_family[] = {
    {"NegativeLogLikelihoodLoss", loss_likelihood_lower, 2, 3, .since = 12},
    {"SoftmaxCrossEntropyLoss", loss_cross_entropy_lower, 2, 3, .since = 12},
    {0},
};
