// Runs the steps of one generator, and owns their memory. It knows nothing of sequences.
#pragma once

#include "generate/cache.h"
#include "generate/model.h"
#include "generate/sampler.h"

typedef struct stepper {
    brazen_language_model *model;
    backend *device;
    brazen_context *context;
    generate_cache cache;
    sampler_settings settings;
    // On the device. A step reads the feed and the seen tokens, and writes them for the next.
    void *feed, *seen, *knobs, *logits;
    void *chosen; // pinned: kernels write it, and the host reads it
    bool is_bound_for_decoding;
    context_report *profile; // receives the kernels of each step that `stepper_run` runs; or null
    arena *profile_arena;
} stepper;

// It must be destroyed even if this fails.
brazen_status *stepper_create(brazen_language_model *model, const generate_search *search,
                              arena *arena, stepper *stepper);
void stepper_destroy(stepper *stepper);

// A step over some of the batch. Several sequences take one token each.
typedef struct stepper_input {
    int64_t first, count; // of the sequences
    int64_t width;        // the tokens of each, with padding
    const int64_t *feed;  // on the host
    bool is_long;
    bool keeps_positions; // leaves the outputs of all positions with the context
} stepper_input;

// Has the cache hold at least so many positions. It doubles, but not far beyond `most`.
brazen_status *stepper_reserve(stepper *stepper, int64_t positions, int64_t most);

// The tokens that the penalty is for, as [batch, vocabulary].
brazen_status *stepper_set_seen(stepper *stepper, const bool *seen);

// Runs a step, and waits for it.
brazen_status *stepper_run(stepper *stepper, const stepper_input *input);

// Whether the device works while the host goes on.
static inline bool stepper_can_run_ahead(const stepper *stepper) {
    return stepper->device->functions->trail != NULL;
}

// Waits until `chosen` has the tokens of the latest step, which was over the whole batch. With
// `runs_ahead` it first queues the step that takes those tokens, which becomes the latest.
brazen_status *stepper_collect(stepper *stepper, bool runs_ahead);

// Gives the latest step's logits.
brazen_status *stepper_read_logits(stepper *stepper, arena *scratch, float *logits);
