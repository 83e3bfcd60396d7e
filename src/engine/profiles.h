// A profile is a range of shapes for each input. A run's inputs must all lie in one profile.
#pragma once

#include "engine/ports.h"

typedef enum profiles_bound {
    PROFILES_MIN,
    PROFILES_OPT,
    PROFILES_MAX,
    PROFILES_BOUNDS
} profiles_bound;

typedef struct profiles {
    brazen_range *ranges; // by profile, then by input
    size_t count, input_count;
} profiles;

// `specs` are by bound, and may be null.
brazen_status *profiles_create(const char *const *specs, const ports *inputs, arena *arena,
                               profiles *profiles);

// Null past the last profile or input.
const brazen_range *profiles_range(const profiles *profiles, size_t profile, size_t input);

graph_shape profiles_shape(const brazen_range *range, profiles_bound bound);

// `bindings` are by input.
brazen_status *profiles_check(const profiles *profiles, const ports *inputs,
                              const ports_binding *bindings);
