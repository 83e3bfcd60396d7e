// Static quantization: runs the steps that plan.h declares, in their order.
#include "quantize/plan.h"
#include "quantize/probe.h"

bool quantize_receives_converted(const quantize_plan *plan, const quantize_value *value,
                                 const model_node *node) {
    const quantize_override *override = &plan->overrides[value->index];
    if (!override->converted.type) return false;
    for (size_t index = 0; index < override->receiver_count; index++)
        if (strcmp(override->receivers[index], model_node_label(node)) == 0) return true;
    return !override->receivers;
}

quantize_grid *quantize_grid_read(const quantize_plan *plan, const quantize_value *value,
                                  const model_node *node) {
    if (!value) return NULL;
    const quantize_tensor *tensor = quantize_tensor_of(plan, value);
    return quantize_receives_converted(plan, value, node) ? tensor->converted : tensor->grid;
}

static void warn_of_idle_overrides(const quantize_plan *plan) {
    for (size_t index = 0; index < plan->scope->value_count; index++) {
        const quantize_value *value = plan->scope->values[index];
        if (plan->overrides[value->index].rules && !quantize_tensor_of(plan, value)->role)
            status_log(plan->job->options->logger, BRAZEN_WARNING,
                       "'%s' has an override, and no chosen node quantizes it; choose one that "
                       "reads it, or leave the override out",
                       value->name);
    }
}

brazen_status *quantize_static(quantize_job *job) {
    const quantize_survey *survey = &job->survey;
    arena *arena = &survey->model->arena;
    const quantize_plan plan = {job,
                                &job->settings,
                                survey->scopes[0],
                                ARENA_NEW(arena, quantize_tensor, survey->value_count),
                                ARENA_NEW(arena, quantize_override, survey->value_count),
                                ARENA_NEW(arena, quantize_step, survey->model->graph.node_count)};
    STATUS_TRY_MEMORY(plan.tensors && plan.overrides && plan.steps);
    STATUS_TRY(quantize_find_types(job));
    STATUS_TRY(quantize_read_overrides(job->settings.overrides, survey, plan.overrides));
    quantize_mark_tensors(&plan);
    warn_of_idle_overrides(&plan);
    STATUS_TRY(quantize_fit_tensors(&plan));
    return quantize_write_pairs(&plan);
}
