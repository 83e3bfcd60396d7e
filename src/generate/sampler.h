// The nodes that choose the next tokens, and the values that steer them.
#pragma once

#include "generate/step.h"

// Adds the nodes, and the inputs and outputs of a step. They read the last position of `logits`.
brazen_status *sampler_add(model *model, const char *logits, const generate_vocabulary *vocabulary);

typedef struct sampler_settings {
    int64_t choices[STEP_CHOICE_COUNT]; // those of the decoder are 0
    float knobs[STEP_KNOB_COUNT];
} sampler_settings;

sampler_settings sampler_settings_for(const generate_search *search, int64_t vocabulary);

// Where the inputs and the chosen tokens lie. The next feed and the next seen tokens overwrite
// theirs.
typedef struct sampler_tensors {
    void *feed, *seen, *knobs, *chosen;
    brazen_memory memory;
} sampler_tensors;

// Binds those inputs and outputs, for a feed of one token a sequence.
brazen_status *sampler_bind(brazen_context *context, const sampler_settings *settings,
                            int64_t batch, int64_t vocabulary, sampler_tensors at);

// The nodes without a decoder, for logits that a caller sets. They run on the CPU, where those are.
// Ready for use as `{.allocator = allocator}`.
typedef struct sampler_alone {
    brazen_allocator allocator;
    brazen_engine *engine;
    brazen_context *context;
} sampler_alone;

brazen_status *sampler_run_alone(sampler_alone *alone, const generate_vocabulary *vocabulary,
                                 const sampler_settings *settings, const brazen_tensor *logits,
                                 sampler_tensors at);
void sampler_release(sampler_alone *alone);
