// Times tactics on scratch memory.
#pragma once

#include "cuda/device.h"

// Gives each trial's seconds. `*seconds` stays null, with a note in the log, if the trials need
// more memory than there is or a compiler that is missing. The GPU's context must be current.
brazen_status *cuda_time_trials(cuda_device *device, const schedule *schedule,
                                backend_weights weights, const cuda_choice *trials, size_t count,
                                arena *scratch, const double **seconds);
