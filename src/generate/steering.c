// Steers the sampler's nodes, and runs them by themselves.
#include "engine/engine.h"
#include "engine/options.h"
#include "generate/sampler.h"
#include "model/edit.h"

sampler_settings sampler_settings_for(const generate_search *search, int64_t vocabulary) {
    sampler_settings settings = {
        .choices = {[STEP_PENALIZES] = search->repetition_penalty != 1},
        .knobs = {[STEP_TEMPERATURE] = (float)search->temperature,
                  [STEP_TOP_P] = (float)search->top_p,
                  [STEP_PENALTY] = (float)search->repetition_penalty,
                  [STEP_MIN_LENGTH] = (float)search->min_length},
    };
    if (!generate_search_samples(search)) return settings;
    const int64_t k = (int64_t)search->top_k < vocabulary ? (int64_t)search->top_k : 0;
    // The blocks, and the logits in k of them, are about equally many.
    int64_t block = 1;
    while (k > 0 && 2 * k * block * block < vocabulary) block *= 2;
    settings.choices[STEP_SAMPLES] = true;
    settings.choices[STEP_CUTS_TAIL] = (float)search->top_p > 0 && (float)search->top_p < 1;
    settings.choices[STEP_TOP_K] = k;
    settings.choices[STEP_BLOCK] = block;
    return settings;
}

brazen_status *sampler_bind(brazen_context *context, const sampler_settings *settings,
                            int64_t batch, int64_t vocabulary, sampler_tensors at) {
    const int64_t seen_width = settings->choices[STEP_PENALIZES] ? vocabulary : 0;
    const int64_t feed_shape[] = {batch, STEP_NARROW_FEED}, seen_shape[] = {batch, seen_width};
    const int64_t knob_shape[] = {STEP_KNOB_COUNT}, chosen_shape[] = {batch, STEP_TURNS};
    const brazen_tensor feed = {at.feed, at.memory, BRAZEN_INT64, 2, feed_shape};
    const brazen_tensor seen = {at.seen, at.memory, BRAZEN_BOOL, 2, seen_shape};
    const brazen_tensor knobs = {at.knobs, at.memory, BRAZEN_FLOAT32, 1, knob_shape};
    const brazen_tensor chosen = {at.chosen, at.memory, BRAZEN_INT64, 2, chosen_shape};
    const brazen_tensor choices = {NULL, BRAZEN_HOST, BRAZEN_BOOL, STEP_CHOICE_COUNT,
                                   settings->choices};
    STATUS_TRY(brazen_context_bind_input(context, STEP_FEED, &feed, 1));
    STATUS_TRY(brazen_context_bind_input(context, STEP_SEEN, &seen, 1));
    STATUS_TRY(brazen_context_bind_input(context, STEP_KNOBS, &knobs, 1));
    STATUS_TRY(brazen_context_bind_input(context, STEP_CHOICES, &choices, 1));
    STATUS_TRY(brazen_context_bind_output(context, STEP_NEXT_FEED, &feed));
    STATUS_TRY(brazen_context_bind_output(context, STEP_CHOSEN, &chosen));
    return brazen_context_bind_output(context, STEP_NEXT_SEEN, &seen);
}

// --- By itself ---

static const char given_logits[] = "logits";

static brazen_status *make_model(model *model, const generate_vocabulary *vocabulary) {
    model_editor editor = {model};
    model_add_input(&editor, (brazen_port){given_logits, BRAZEN_FLOAT32, .rank = -1});
    STATUS_TRY_MEMORY(!editor.failed);
    return sampler_add(model, given_logits, vocabulary);
}

static brazen_status *open_engine(sampler_alone *alone, const generate_vocabulary *vocabulary) {
    const brazen_options options = {
        .arena = {.allocator = alone->allocator}, .device = {OPTIONS_DEVICE_CPU}, .threads = 1};
    model *model;
    STATUS_TRY(model_create(alone->allocator, &model));
    brazen_status *status = make_model(model, vocabulary);
    if (!status) return engine_create(model, NULL, &options, &alone->engine);
    model_destroy(model);
    return status;
}

brazen_status *sampler_run_alone(sampler_alone *alone, const generate_vocabulary *vocabulary,
                                 const sampler_settings *settings, const brazen_tensor *logits,
                                 sampler_tensors at) {
    if (!alone->engine) STATUS_TRY(open_engine(alone, vocabulary));
    if (!alone->context) STATUS_TRY(brazen_context_create(alone->engine, NULL, &alone->context));
    STATUS_TRY(brazen_context_bind_input(alone->context, given_logits, logits, 1));
    STATUS_TRY(sampler_bind(alone->context, settings, logits->shape[0], vocabulary->size, at));
    return brazen_context_run(alone->context);
}

void sampler_release(sampler_alone *alone) {
    brazen_context_destroy(alone->context);
    brazen_engine_destroy(alone->engine);
}
