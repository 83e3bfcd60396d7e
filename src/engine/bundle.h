// The side file of context models: engines, and weights that they share, each known by its hash.
// docs/onnxruntime.md describes it.
#pragma once

#include "base/hash.h"
#include "engine/engine.h"

enum { BUNDLE_VERSION = 1 };

// The location that an engine's external data give for the bundle that holds it.
#define BUNDLE_LOCATION "brazen:bundle"

// As a context node names its engine: a hash in hexadecimal.
typedef struct bundle_key {
    char digits[33];
} bundle_key;

brazen_status *bundle_find_engine(os_mapping bundle, const char *key, os_mapping *engine);

// Checks the shared weights. An engine checks what lies inside it.
brazen_status *bundle_check_weights(os_mapping bundle);

typedef struct bundle_request {
    const char *path;
    bool extends;        // the file's present contents stay
    bool shares_weights; // with those contents, and with engines that are added later
    brazen_engine *const *engines;
    bundle_key *keys; // receives one for each engine
    size_t engine_count;
} bundle_request;

// The path holds the whole new file, or what it held before.
brazen_status *bundle_write(const bundle_request *request, brazen_allocator allocator);
