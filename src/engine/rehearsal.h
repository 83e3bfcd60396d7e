// A rehearsal plans the model for one bound of a profile, so that its kernels reach the caches.
// It runs only what planning needs the values of, on inputs of zeros.
#pragma once

#include "backend/backend.h"
#include "engine/profiles.h"

enum { REHEARSAL_MOST_CUTS = 256 }; // on such inputs, a loop may never end

typedef struct rehearsal {
    brazen_engine *engine;
    size_t profile; // without profiles, the inputs have the shapes that the model declares
    profiles_bound bound;
    backend *const *absent; // GPUs that compile the kernels too
    size_t absent_count;
    // Hears how many of those have all their kernels, and may cancel.
    brazen_status *(*report)(void *self, size_t absent_done);
    void *self;
} rehearsal;

// False for a min or a max that only repeats the opt shapes.
bool rehearsal_is_needed(const profiles *profiles, size_t profile, profiles_bound bound);

// A failure that runs with other inputs need not meet is only a warning.
brazen_status *rehearsal_run(const rehearsal *rehearsal);

// Plans the bound inputs, in a context that never runs. `*read_values` says whether that depended
// on more than their shapes.
brazen_status *context_rehearse(brazen_context *context, const rehearsal *rehearsal,
                                bool *read_values);
