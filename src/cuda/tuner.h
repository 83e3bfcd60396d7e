// Chooses each kernel's tactic. Estimates rank them; where several come close on a heavy kernel,
// they are timed on scratch memory, once for each bucket of sizes, and the winner is remembered.
// An engine file names the tactic of each kernel that it was built for, and that comes first.
#pragma once

#include "cuda/tactic.h"

typedef struct cuda_choice {
    const kernel *kernel;
    const cuda_tactic *tactic;
    bool is_trial;
} cuda_choice;

struct cuda_device;

// Fills a choice for each kernel of the schedule. The GPU's context must be current.
brazen_status *cuda_tune(struct cuda_device *device, const schedule *schedule,
                         backend_weights weights, arena *scratch, cuda_choice *choices);

// Notes a choice for the engine file that is being built, if one is.
void cuda_record_choice(const struct cuda_device *device, cuda_choice choice);
