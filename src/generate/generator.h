// What a generator consists of.
#pragma once

#include "generate/stepper.h"

typedef struct generate_sequence {
    int32_t *tokens;
    size_t room;
    int64_t length;
    int64_t cached; // the tokens whose keys and values the cache holds
    int64_t fresh;  // where the latest addition starts
    int64_t random; // the key of its next draw
    bool has_ended;
} generate_sequence;

struct brazen_generator {
    arena arena;
    const brazen_language_model *model;
    generate_sequence *sequences;
    int64_t batch, max_length, chunk;
    stepper stepper;
    bool is_long;      // the cache was made with the long tables of rope
    bool is_evaluated; // the latest step is the one for the sequences as they stand

    int64_t *feed; // on the host, for any step
    bool *seen;    // likewise; null without a penalty

    brazen_tensor logits; // whose data are null until they are first asked for or set
    int64_t logits_shape[3];
    bool has_given_logits;
    sampler_alone sampler; // for those
    int64_t *chosen;       // by it

    arena results; // of the latest call that gave any
};

int64_t generator_longest(const brazen_generator *generator);

// Whether the sequences need the long tables of rope once the longest has so many tokens.
bool generator_is_long(const brazen_generator *generator, int64_t length);

// Makes the latest step the one for the sequences as they stand. It may still be running.
brazen_status *generator_evaluate(brazen_generator *generator);

// Passes a status on. After a failure the cache is in doubt, so the next step makes it anew.
brazen_status *generator_check(brazen_generator *generator, brazen_status *status);

// As `generator_check`, but after an overflow of float16 it evaluates again, in float32.
brazen_status *generator_recover(brazen_generator *generator, brazen_status *status);

// Writes the host's feed with each sequence's last token, and its seen tokens.
void generator_feed_last_tokens(brazen_generator *generator);

// Runs the tokens of one sequence from `start` on, at most a chunk, and leaves the outputs of all
// their positions with the context.
brazen_status *generator_run_positions(brazen_generator *generator, int64_t index, int64_t start,
                                       int64_t count);

// Runs the latest addition again, and reports the kernels of its last step.
brazen_status *generator_profile(brazen_generator *generator, arena *arena, context_report *report);
