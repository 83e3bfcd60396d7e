// The provider of one session.
#pragma once

#include "gpu.h"
#include "store.h"

// Where a provider runs.
typedef struct provider_place {
    gpu *gpu;            // null for the CPU
    const char *why_cpu; // the reason for which no GPU is offered
} provider_place;

brazen_status *provider_create(provider_place place, store_group *group,
                               const OrtSessionOptions *session, const OrtLogger *logger,
                               OrtEp **provider);
void provider_destroy(OrtEp *provider);
