// Writes partitions as EPContext nodes, and their side file. ONNX Runtime writes the model.
#pragma once

#include "compatibility.h"
#include "settings.h"

// The sessions that share weights: they add to the side file of the first, until one ends the
// group. Ready for use when zeroed.
typedef struct store_group {
    os_mutex mutex;
    arena arena;
    const char *path; // or null
} store_group;

// A session's.
typedef struct store {
    const settings *settings; // whose arena it uses
    store_group *group;
    const char *path;                      // of the side file, once that is written
    uint64_t weight_bytes, embedded_bytes; // of the partitions that were admitted, and embedded
    compatibility compatibility;
} store;

// Refuses, before any time is spent on it, a partition that could not be embedded.
brazen_status *store_admit(store *store, const model *model);

// `model_path` is "" for a model that was given as bytes.
brazen_status *store_partitions(store *store, const char *model_path, brazen_engine *const *engines,
                                const ort_node *fused, size_t count, OrtNode **nodes);
