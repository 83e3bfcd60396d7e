// The backend for NVIDIA GPUs.
#pragma once

#include "backend/backend.h"

// Fails with the cause and the remedy if there is no driver, no such GPU, or too old a one.
brazen_status *cuda_backend_create(const backend_options *options, backend **backend);

typedef struct cuda_description {
    char name[sizeof((backend *)0)->name];
    int architecture, multiprocessors;
} cuda_description;

// Fails as `cuda_backend_create` does, but creates no context.
brazen_status *cuda_describe(int ordinal, cuda_description *description);

// How many GPUs there are; 0 without a driver.
int cuda_device_count(void);

// A backend for a GPU that need not be there. Only `destroy` and `plan_create` work, which compiles
// a schedule's kernels into the cache and gives a null plan. The architecture must pass the check.
brazen_status *cuda_absent_create(const backend_options *options, int architecture,
                                  backend **backend);
brazen_status *cuda_check_architecture(int architecture, arena *scratch);
