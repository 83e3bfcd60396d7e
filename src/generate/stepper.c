#include "generate/stepper.h"

#include "base/number.h"

enum { LEAST_CAPACITY = 256 };

static size_t feed_bytes(int64_t count) {
    return (size_t)count * STEP_NARROW_FEED * sizeof(int64_t);
}

static size_t logit_count(const stepper *stepper) {
    return (size_t)(stepper->cache.batch * stepper->model->config.vocabulary.size);
}

static brazen_status *upload(stepper *stepper, void *target, const void *source, size_t size) {
    return stepper->device->functions->copy(context_stream(stepper->context), target,
                                            stepper->device->memory, source, BRAZEN_HOST, size);
}

static brazen_status *allocate(stepper *stepper) {
    backend *device = stepper->device;
    const size_t logits = logit_count(stepper);
    const struct {
        void **memory;
        size_t size;
    } buffers[] = {
        {&stepper->feed, feed_bytes(stepper->cache.batch)},
        {&stepper->seen, stepper->settings.choices[STEP_PENALIZES] ? logits : 1},
        {&stepper->knobs, sizeof stepper->settings.knobs},
        {&stepper->logits, logits * number_bytes(stepper->model->decoder.logits.type)},
    };
    for (size_t index = 0; index < ARRAY_COUNT(buffers); index++)
        STATUS_TRY(device->functions->allocate(device, buffers[index].size, buffers[index].memory));
    const size_t chosen_size = (size_t)stepper->cache.batch * STEP_TURNS * sizeof(int64_t);
    STATUS_TRY(device->functions->allocate_pinned(device, chosen_size, &stepper->chosen));
    return upload(stepper, stepper->knobs, stepper->settings.knobs, sizeof stepper->settings.knobs);
}

brazen_status *stepper_create(brazen_language_model *model, const generate_search *search,
                              arena *arena, stepper *stepper) {
    *stepper = (struct stepper){
        .model = model,
        .device = engine_backend(model->engine),
        .settings = sampler_settings_for(search, model->config.vocabulary.size),
    };
    STATUS_TRY(generate_model_take_context(model, &stepper->context));
    stepper->cache = (generate_cache){&model->decoder, stepper->device, stepper->context,
                                      (int64_t)search->batch_size,
                                      ARENA_NEW(arena, void *, model->decoder.part_count)};
    STATUS_TRY_MEMORY(stepper->cache.parts);
    return allocate(stepper);
}

void stepper_destroy(stepper *stepper) {
    if (!stepper->context) return;
    backend *device = stepper->device;
    brazen_status_destroy(brazen_context_wait(stepper->context));
    generate_cache_release(&stepper->cache);
    void *const buffers[] = {stepper->feed, stepper->seen, stepper->knobs, stepper->logits};
    for (size_t index = 0; index < ARRAY_COUNT(buffers); index++)
        if (buffers[index]) device->functions->release(device, buffers[index]);
    if (stepper->chosen) device->functions->release_pinned(device, stepper->chosen);
    generate_model_return_context(stepper->model, stepper->context);
}

brazen_status *stepper_reserve(stepper *stepper, int64_t positions, int64_t most) {
    if (positions <= stepper->cache.capacity) return NULL;
    int64_t capacity = LEAST_CAPACITY;
    while (capacity < positions) capacity *= 2;
    stepper->is_bound_for_decoding = false;
    return generate_cache_grow(&stepper->cache,
                               MIN(capacity, round_up(MAX(most, positions), LEAST_CAPACITY)));
}

brazen_status *stepper_set_seen(stepper *stepper, const bool *seen) {
    return upload(stepper, stepper->seen, seen, logit_count(stepper));
}

// --- Steps ---

// A step over part of the batch uses the start of each buffer, as only its cache is of use.
static brazen_status *bind(stepper *stepper, const stepper_input *input) {
    const brazen_language_model *model = stepper->model;
    brazen_context *context = stepper->context;
    const brazen_memory memory = stepper->device->memory;
    const int64_t count = input->count, vocabulary = model->config.vocabulary.size;
    stepper->settings.choices[STEP_IS_LONG] = input->is_long;
    stepper->settings.choices[STEP_PICKS] = input->width > 1 && !input->keeps_positions;
    const sampler_tensors own = {stepper->feed, stepper->seen, stepper->knobs, stepper->chosen,
                                 memory};
    STATUS_TRY(sampler_bind(context, &stepper->settings, count, vocabulary, own));

    const brazen_tensor wide_feed = {(void *)input->feed, BRAZEN_HOST, BRAZEN_INT64, 2,
                                     (int64_t[]){count, STEP_TOKENS + input->width}};
    if (input->width > 1) STATUS_TRY(brazen_context_bind_input(context, STEP_FEED, &wide_feed, 1));
    const brazen_port *port = &model->decoder.logits;
    const brazen_tensor logits = {stepper->logits, memory, port->type, 3,
                                  (int64_t[]){count, 1, vocabulary}};
    STATUS_TRY(
        brazen_context_bind_output(context, port->name, input->keeps_positions ? NULL : &logits));
    return generate_cache_bind(&stepper->cache, input->first, count);
}

brazen_status *stepper_run(stepper *stepper, const stepper_input *input) {
    stepper->is_bound_for_decoding = false;
    if (input->width == 1)
        STATUS_TRY(upload(stepper, stepper->feed, input->feed, feed_bytes(input->count)));
    STATUS_TRY(bind(stepper, input));
    STATUS_TRY(stepper->profile
                   ? context_profile(stepper->context, stepper->profile_arena, stepper->profile)
                   : brazen_context_enqueue(stepper->context));
    return brazen_context_wait(stepper->context);
}

static brazen_status *run_ahead(stepper *stepper) {
    const stepper_input input = {0, stepper->cache.batch, 1,
                                 .is_long = stepper->settings.choices[STEP_IS_LONG]};
    if (!stepper->is_bound_for_decoding) STATUS_TRY(bind(stepper, &input));
    stepper->is_bound_for_decoding = true;
    STATUS_TRY(brazen_context_enqueue(stepper->context));
    return context_trail(stepper->context);
}

brazen_status *stepper_collect(stepper *stepper, bool runs_ahead) {
    return runs_ahead ? run_ahead(stepper) : brazen_context_wait(stepper->context);
}

brazen_status *stepper_read_logits(stepper *stepper, arena *scratch, float *logits) {
    const brazen_type type = stepper->model->decoder.logits.type;
    const size_t count = logit_count(stepper);
    void *staging = arena_allocate(scratch, count, number_bytes(type));
    STATUS_TRY_MEMORY(staging);
    STATUS_TRY(stepper->device->functions->copy(
        context_stream(stepper->context), staging, BRAZEN_HOST, stepper->logits,
        stepper->device->memory, count * number_bytes(type)));
    STATUS_TRY(brazen_context_wait(stepper->context));
    number_convert(BRAZEN_FLOAT32, logits, type, staging, count);
    return NULL;
}
