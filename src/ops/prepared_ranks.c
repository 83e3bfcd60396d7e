// Whether a prepared model works across ranks, and a hash of how, on which they must all agree.
#include "ops/prepared.h"

static hash op_hash_specs(hash specs, const op_step *step) {
    specs = hash_string(specs, step->definition->name);
    for (size_t index = 0; index < step->attribute_count; index++) {
        const model_attribute *list = &step->attributes[index];
        for (size_t item = 0; list->kind == MODEL_STRINGS && item < list->count; item++)
            specs = hash_string(specs, list->strings[item]);
    }
    return specs;
}

static void op_hash_body(const op_body *body, hash *specs) {
    for (const op_step *step = body->steps; step < body->steps + body->step_count; step++) {
        if (step->definition->needs_ranks) *specs = op_hash_specs(*specs, step);
        for (size_t index = 0; index < step->body_count; index++)
            op_hash_body(step->bodies[index], specs);
    }
}

bool op_model_needs_ranks(const op_model *prepared, hash *specs) {
    *specs = (hash){0};
    op_hash_body(&prepared->main, specs);
    return !hash_equal(*specs, (hash){0});
}
