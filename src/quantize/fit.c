// Gives each marked tensor its grid: a weight from its values, and an activation from calibration.
#include "quantize/calibrate.h"
#include "quantize/plan.h"

static const double bias_margin = 1.0001; // keeps the largest bias off the end of int32

static arena *arena_of(const quantize_plan *plan) { return &plan->job->survey.model->arena; }

static const quantize_override *override_of(const quantize_plan *plan,
                                            const quantize_value *value) {
    return &plan->overrides[value->index];
}

// What the value's override asks of a channel.
static quantize_rule wish_of(const quantize_plan *plan, const quantize_value *value,
                             size_t channel) {
    const quantize_override *override = override_of(plan, value);
    return override->rules ? override->rules[channel] : (quantize_rule){0};
}

static quantize_rule rule_for_activations(const quantize_settings *settings) {
    const bool is_symmetric = quantize_is_on(settings->symmetric_activations, false);
    return (quantize_rule){(brazen_type)settings->activation_type,
                           is_symmetric ? QUANTIZE_ON : QUANTIZE_OFF, QUANTIZE_OFF};
}

static brazen_status *complete_rule(const quantize_value *value, quantize_rule usual,
                                    quantize_rule *rule) {
    if (!rule->type) rule->type = usual.type;
    STATUS_TRY(quantize_at_override(quantize_check_rule(rule, value->type), value));
    *rule = quantize_rule_over(*rule, usual);
    return NULL;
}

// --- Weights ---

static brazen_status *choose_axis(const quantize_plan *plan, const quantize_value *value,
                                  int *axis) {
    const quantize_override *override = override_of(plan, value);
    const int usual = quantize_tensor_of(plan, value)->axis;
    *axis = override->rules               ? override->axis
            : plan->settings->per_channel ? usual
                                          : QUANTIZE_NO_AXIS;
    if (override->count <= 1) return NULL;
    if (*axis == QUANTIZE_NO_AXIS) *axis = value->rank == 1 ? 0 : usual;
    if (*axis == QUANTIZE_NO_AXIS)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "its reader has no axis of channels; give the first one an 'axis'");
    if (value->weight.extents[*axis] == (int64_t) override->count) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it has %zu channels, and axis %d has %" PRId64
                         "; give one dictionary for each",
                         override->count, *axis, value->weight.extents[*axis]);
}

// As in ONNX Runtime, channels are symmetric unless an override says otherwise.
static brazen_status *fit_weight(const quantize_plan *plan, const quantize_value *value) {
    const quantize_settings *settings = plan->settings;
    quantize_tensor *tensor = quantize_tensor_of(plan, value);
    int axis;
    STATUS_TRY(quantize_at_override(choose_axis(plan, value, &axis), value));
    const brazen_type wished = wish_of(plan, value, 0).type;
    quantize_rule usual =
        quantize_rule_for_weights(settings, wished ? wished : (brazen_type)settings->weight_type);
    if (tensor->role == QUANTIZE_ACTIVATION)
        usual = quantize_rule_over((quantize_rule){.reduced = usual.reduced},
                                   rule_for_activations(settings));
    if (axis != QUANTIZE_NO_AXIS) usual.symmetric = QUANTIZE_ON;

    const size_t count = MAX(override_of(plan, value)->count, 1);
    quantize_rule *rules = ARENA_NEW(arena_of(plan), quantize_rule, count);
    STATUS_TRY_MEMORY(rules);
    for (size_t channel = 0; channel < count; channel++) {
        rules[channel] = wish_of(plan, value, channel);
        STATUS_TRY(complete_rule(value, usual, &rules[channel]));
    }
    tensor->grid =
        quantize_grid_create(arena_of(plan), rules->type, value->type, &value->weight, axis);
    STATUS_TRY_MEMORY(tensor->grid);
    return quantize_grid_fit_weight(tensor->grid, &value->weight, rules, count, settings,
                                    arena_of(plan));
}

// A bias is stored in the product of two scales. Where that is too fine for int32, as it is for a
// channel whose weights have all but vanished, the weights' scale grows.
static void widen_for_bias(const quantize_plan *plan, const model_node *node,
                           const model_tensor *bias) {
    const quantize_value *weight = quantize_input(plan->scope, node, 1);
    const quantize_grid *input =
        quantize_grid_read(plan, quantize_input(plan->scope, node, 0), node);
    quantize_grid *grid = quantize_grid_read(plan, weight, node);
    if (!input || !grid || !weight->weight.type || wish_of(plan, weight, 0).scale != 0) return;
    if (grid->type != BRAZEN_INT8 && grid->type != BRAZEN_INT16) return;
    if (grid->count > 1 && grid->count != bias->count) return;
    for (int64_t index = 0; index < bias->count; index++) {
        const int64_t channel = index % grid->count;
        const double number = model_element(bias, index);
        const float least = quantize_round_to(grid->scale_type, bias_margin * fabs(number) /
                                                                    INT32_MAX / input->scales[0]);
        if (grid->zero_points[channel] == 0 && isfinite(least))
            grid->scales[channel] = MAX(grid->scales[channel], least);
    }
}

// --- Activations ---

// The value whose range it takes: nothing outside that survives the Relu or Clip that follows.
static const quantize_value *ranged_by(const quantize_plan *plan, const quantize_value *value) {
    while (quantize_tensor_of(plan, value)->activated)
        value = quantize_tensor_of(plan, value)->activated;
    return value;
}

// The types of those that calibration must measure.
static void choose_measured(const quantize_plan *plan, brazen_type *types) {
    for (size_t index = 0; index < plan->scope->value_count; index++) {
        const quantize_value *value = plan->scope->values[index], *source = ranged_by(plan, value);
        const quantize_tensor *tensor = quantize_tensor_of(plan, value);
        const quantize_value *lender = tensor->lender;
        if (!tensor->role || value->weight.type || quantize_tensor_of(plan, source)->is_fraction)
            continue;
        if (lender && !override_of(plan, value)->rules && !lender->weight.type) continue;
        types[source->index] =
            quantize_rule_over(wish_of(plan, value, 0), rule_for_activations(plan->settings)).type;
    }
}

static brazen_status *fit_range(const quantize_plan *plan, const quantize_value *value,
                                quantize_rule rule, quantize_range range, quantize_grid **grid) {
    STATUS_TRY(complete_rule(value, rule_for_activations(plan->settings), &rule));
    *grid = quantize_grid_create(arena_of(plan), rule.type, value->type, NULL, QUANTIZE_NO_AXIS);
    STATUS_TRY_MEMORY(*grid);
    quantize_grid_fit(*grid, 0, &rule, range, plan->settings);
    return NULL;
}

// The lender's grid, unless it has channels or the value's override asks for another.
static quantize_grid *borrow_grid(const quantize_plan *plan, const quantize_value *value) {
    const quantize_value *lender = quantize_tensor_of(plan, value)->lender;
    quantize_grid *grid = quantize_grid_read(plan, lender, value->producer);
    if (!grid || grid->axis != QUANTIZE_NO_AXIS) return NULL;
    const quantize_rule wish = wish_of(plan, value, 0);
    const quantize_rule lent =
        quantize_rule_over(quantize_receives_converted(plan, lender, value->producer)
                               ? override_of(plan, lender)->converted
                               : wish_of(plan, lender, 0),
                           rule_for_activations(plan->settings));
    const bool differs = quantize_rule_has_numbers(&wish) ||
                         (wish.type && wish.type != grid->type) ||
                         (wish.symmetric && wish.symmetric != lent.symmetric) ||
                         (wish.reduced && wish.reduced != lent.reduced);
    return differs ? NULL : grid;
}

static brazen_status *fit_activation(const quantize_plan *plan, const quantize_value *value,
                                     const quantize_range *ranges) {
    quantize_tensor *tensor = quantize_tensor_of(plan, value);
    const quantize_value *source = ranged_by(plan, value);
    const quantize_range range = quantize_tensor_of(plan, source)->is_fraction
                                     ? (quantize_range){0, 1}
                                     : ranges[source->index];
    tensor->grid = borrow_grid(plan, value);
    if (!tensor->grid)
        STATUS_TRY(fit_range(plan, value, wish_of(plan, value, 0), range, &tensor->grid));
    const quantize_rule converted = override_of(plan, value)->converted;
    if (!converted.type) return NULL;
    const char *fault = NULL;
    if (converted.type == tensor->grid->type)
        fault = "'convert' has the type that the tensor has already; give it another 'quant_type'";
    if (plan->settings->dedicates_pairs && tensor->readers > 1)
        fault = "'convert' cannot go with dedicated pairs; leave out one of the two";
    if (fault)
        return quantize_at_override(status_create(BRAZEN_INVALID_ARGUMENT, "%s", fault), value);
    return fit_range(plan, value, converted, range, &tensor->converted);
}

// Whether quantizing a Relu's or a Clip's result clips at least as much as the node does. Its input
// then needs no grid, unless an override asks for one that differs.
static bool can_merge(const quantize_plan *plan, const quantize_value *input) {
    const quantize_tensor *before = quantize_tensor_of(plan, input);
    if (!before->activated || !input->producer || plan->settings->keeps_activations) return false;
    const quantize_tensor *after = quantize_tensor_of(plan, before->activated);
    const quantize_grid *grid = after->grid;
    if (!grid || before->converted || after->converted) return false;
    if (quantize_is_on(plan->settings->symmetric_activations, false)) return false;
    if (override_of(plan, input)->rules &&
        (before->grid->type != grid->type || before->grid->scales[0] != grid->scales[0] ||
         before->grid->zero_points[0] != grid->zero_points[0]))
        return false;
    const model_node *node = before->activated->producer;
    const double floor =
        quantize_attribute(node, "min", quantize_node_is(node, "Relu") ? 0 : -INFINITY);
    const double ceiling = quantize_attribute(node, "max", INFINITY), slack = grid->scales[0] / 2;
    const quantize_range span = quantize_grid_span(grid);
    return span.low + slack >= quantize_number_input(plan->scope, node, 1, floor) &&
           span.high - slack <= quantize_number_input(plan->scope, node, 2, ceiling);
}

// --- All of them ---

// Weights come first, as their overrides' faults need no calibration to show.
brazen_status *quantize_fit_tensors(const quantize_plan *plan) {
    const quantize_scope *scope = plan->scope;
    brazen_type *types = ARENA_NEW(arena_of(plan), brazen_type, plan->job->survey.value_count);
    quantize_range *ranges =
        ARENA_NEW(arena_of(plan), quantize_range, plan->job->survey.value_count);
    STATUS_TRY_MEMORY(types && ranges);
    quantize_value **const end = scope->values + scope->value_count;
    for (quantize_value **value = scope->values; value < end; value++)
        if (quantize_tensor_of(plan, *value)->role && (*value)->weight.type)
            STATUS_TRY(fit_weight(plan, *value));
    choose_measured(plan, types);
    STATUS_TRY(quantize_calibrate(plan->job, types, ranges));
    for (quantize_value **value = scope->values; value < end; value++)
        if (quantize_tensor_of(plan, *value)->role && !(*value)->weight.type)
            STATUS_TRY(fit_activation(plan, *value, ranges));
    for (quantize_value **value = scope->values; value < end; value++)
        quantize_tensor_of(plan, *value)->is_merged = can_merge(plan, *value);
    for (size_t index = 0; index < scope->graph->node_count; index++)
        if (plan->steps[index].bias && plan->settings->widens_for_biases)
            widen_for_bias(plan, &scope->graph->nodes[index], &plan->steps[index].bias->weight);
    return NULL;
}
