// Which outputs are bound to the very memory of an input. Plans may write those in place, so the
// answer is part of their key.
#pragma once

#include "engine/run.h"

enum { SHARING_NONE = -1 };

typedef struct sharing {
    run_home *outputs; // by port; the caller sets them before an update
    int *inputs;       // by port of the outputs: a slot, or SHARING_NONE
    bool *overlaps;    // likewise: whether an input or another output lies in any of its memory
    size_t output_count, shared_count;
    run_home *seen;          // the inputs and the outputs that this was worked out for
    const run_home **sorted; // those that take memory, in its order
    size_t seen_count, seen_capacity, sorted_capacity;
} sharing;

brazen_status *sharing_create(arena *arena, size_t output_count, sharing *sharing);

// The inputs are the run's first `input_count` slots. It takes little time if no tensor has moved.
brazen_status *sharing_update(sharing *sharing, const run *run, size_t input_count, bool *changed);
