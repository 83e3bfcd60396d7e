// The update steps of ONNX's training domain. Each takes a rate, a step count, and then several
// groups of as many tensors: the weights, their gradients, and one or two of running averages.
#include "ops/compose.h"

#define OP_TRAINING "ai.onnx.preview.training"

enum { OP_MOST_AVERAGES = 2 };

// One tensor's part of a step, which updates `x` and `averages` in place.
typedef struct op_update {
    graph_value *rate, *step, *is_first, *gradient;
    graph_value *x, *averages[OP_MOST_AVERAGES];
} op_update;

typedef void op_update_rule(graph_builder *builder, const op_node *node, op_update *update);

static graph_value *op_blend(graph_builder *builder, graph_value *old, double share,
                             graph_value *fresh) {
    return graph_add(builder, op_affine(builder, old, share, 0),
                     op_affine(builder, fresh, 1 - share, 0));
}

static void op_descend(graph_builder *builder, op_update *update, graph_value *direction) {
    update->x =
        graph_subtract(builder, update->x, graph_multiply(builder, update->rate, direction));
}

static graph_value *op_over_root(graph_builder *builder, const op_node *node, graph_value *x,
                                 graph_value *squares) {
    graph_value *root = graph_unary(builder, GRAPH_SQRT, squares);
    return graph_divide(builder, x, op_affine(builder, root, 1, op_float(node, "epsilon", 1e-6)));
}

static void op_adagrad(graph_builder *builder, const op_node *node, op_update *update) {
    graph_value *gradient = update->gradient, **squares = &update->averages[0];
    graph_value *decay = op_affine(builder, update->step, op_float(node, "decay_factor", 0), 1);
    update->rate = graph_divide(builder, update->rate, decay);
    *squares = graph_add(builder, *squares, graph_multiply(builder, gradient, gradient));
    op_descend(builder, update, op_over_root(builder, node, gradient, *squares));
}

static void op_momentum(graph_builder *builder, const op_node *node, op_update *update) {
    const double alpha = op_float(node, "alpha", 0);
    graph_value *gradient = update->gradient, **velocity = &update->averages[0];
    graph_value *push = op_affine(builder, gradient, op_float(node, "beta", 1), 0);
    push = graph_select(builder, update->is_first, gradient, push);
    *velocity = graph_add(builder, op_affine(builder, *velocity, alpha, 0), push);
    op_descend(builder, update,
               OP_CHOICE(node, "mode", "standard", "nesterov")
                   ? graph_add(builder, gradient, op_affine(builder, *velocity, alpha, 0))
                   : *velocity);
}

// 1 - share ^ step: the weight that a running average has gathered so far.
static graph_value *op_gathered(graph_builder *builder, double share, graph_value *step) {
    graph_value *base = graph_scalar(builder, step->type, share);
    return op_affine(builder, graph_binary(builder, GRAPH_POWER, base, step), -1, 1);
}

static void op_adam(graph_builder *builder, const op_node *node, op_update *update) {
    const double alpha = op_float(node, "alpha", 0.9), beta = op_float(node, "beta", 0.999);
    graph_value *gradient = update->gradient, **averages = update->averages;
    averages[0] = op_blend(builder, averages[0], alpha, gradient);
    averages[1] = op_blend(builder, averages[1], beta, graph_multiply(builder, gradient, gradient));
    graph_value *root = graph_unary(builder, GRAPH_SQRT, op_gathered(builder, beta, update->step));
    graph_value *correction =
        graph_divide(builder, root, op_gathered(builder, alpha, update->step));
    update->rate = graph_select(builder, update->is_first, update->rate,
                                graph_multiply(builder, update->rate, correction));
    op_descend(builder, update, op_over_root(builder, node, averages[0], averages[1]));
    update->x = op_affine(builder, update->x, 1 - op_float(node, "norm_coefficient_post", 0), 0);
}

static graph_value *op_optimize(graph_builder *builder, op_node *node, op_update_rule *rule,
                                size_t average_count) {
    const size_t groups = 2 + average_count, count = (node->input_count - 2) / groups;
    if (node->input_count != 2 + count * groups)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "inputs are missing; give it %zu for each tensor that it updates",
                          groups);
    for (size_t tensor = 0; tensor < count; tensor++) {
        graph_value **inputs = node->inputs + 2 + tensor;
        op_update update = {.x = inputs[0]};
        update.rate = graph_cast(builder, node->inputs[0], update.x->type);
        update.step = graph_cast(builder, node->inputs[1], update.x->type);
        update.is_first = graph_binary_scalar(builder, GRAPH_LESS_EQUAL, update.step, 0);
        update.gradient =
            graph_add(builder, inputs[count],
                      op_affine(builder, update.x, op_float(node, "norm_coefficient", 0), 0));
        for (size_t index = 0; index < average_count; index++)
            update.averages[index] = inputs[(2 + index) * count];
        rule(builder, node, &update);
        op_set_output(node, tensor, update.x);
        for (size_t index = 0; index < average_count; index++)
            op_set_output(node, (1 + index) * count + tensor, update.averages[index]);
    }
    return NULL;
}

static graph_value *op_lower_adagrad(graph_builder *builder, op_node *node) {
    return op_optimize(builder, node, op_adagrad, 1);
}

static graph_value *op_lower_adam(graph_builder *builder, op_node *node) {
    return op_optimize(builder, node, op_adam, 2);
}

static graph_value *op_lower_momentum(graph_builder *builder, op_node *node) {
    return op_optimize(builder, node, op_momentum, 1);
}

const op_definition op_optimizer_family[] = {
    {"Adagrad", op_lower_adagrad, 5, OP_MANY, .domain = OP_TRAINING},
    {"Adam", op_lower_adam, 6, OP_MANY, .domain = OP_TRAINING},
    {"Momentum", op_lower_momentum, 5, OP_MANY, .domain = OP_TRAINING},
    {0},
};
