// The values on the device that no run changes. All plans of an engine share them, by identity.
#pragma once

#include "backend/backend.h"
#include "model/model.h"

// Any thread may use it.
typedef struct weights_store weights_store;

// The store must be destroyed even if this fails.
brazen_status *weights_store_create(brazen_allocator allocator, const model *model, backend *device,
                                    backend *host, weights_store **store);
void weights_store_destroy(weights_store *store);

// What one plan has acquired. Ready for use as `{.store = store, .builder = builder}`.
typedef struct weights_claim {
    weights_store *store;
    graph_builder *builder;
    struct weights_entry **entries;
    size_t entry_count;
    hash_table counted; // the values in `bytes`
    size_t bytes;
} weights_claim;

backend_weights weights_claim_source(weights_claim *claim);
void weights_claim_release(weights_claim *claim);

// Computes such a value into host memory, and keeps nothing.
brazen_status *weights_compute(weights_store *store, graph_builder *builder, graph_value *value,
                               void *target);
