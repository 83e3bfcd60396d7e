// Chooses each kernel's tactic. Estimates rank them; where several come close on a heavy kernel,
// they are timed on scratch memory, once for each bucket of sizes, and the winner is remembered.
#pragma once

#include "base/os.h"
#include "cuda/tactic.h"

// Ready for use as `{.arena = {.allocator = allocator}}`.
typedef struct cuda_tuner {
    os_mutex lock;
    arena arena;
    hash_table winners;
} cuda_tuner;

typedef struct cuda_choice {
    const kernel *kernel;
    const cuda_tactic *tactic;
} cuda_choice;

struct cuda_device;

// Fills a choice for each kernel of the schedule. The GPU's context must be current.
brazen_status *cuda_tune(struct cuda_device *device, const schedule *schedule,
                         backend_weights weights, arena *scratch, cuda_choice *choices);
