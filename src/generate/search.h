// How a generator chooses tokens: the `search` of genai_config.json, and a caller's settings.
#pragma once

#include <float.h>

#include "json/document.h"

enum { GENERATE_LARGEST_BATCH = 4096 };

// Each is a number, as in JSON.
typedef struct generate_search {
    double batch_size, max_length, min_length, chunk_size;
    double do_sample, temperature, top_k, top_p, repetition_penalty, random_seed;
    double num_beams, num_return_sequences, no_repeat_ngram_size, diversity_penalty;
    double without_effect; // takes what matters only to a beam search or to another runtime
} generate_search;

// Values are checked only with the settings, which may replace them.
generate_search generate_search_read(json_object *members);

// `settings` may be null. A `max_length` of 0 becomes the model's `context`.
brazen_status *generate_search_apply(generate_search *search, const char *const *settings,
                                     int64_t context);

static inline bool generate_search_samples(const generate_search *search) {
    return search->do_sample != 0 && search->top_k != 1 && search->temperature >= FLT_MIN;
}
