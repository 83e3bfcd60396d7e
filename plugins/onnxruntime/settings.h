// A session's options: the provider's own, and ONNX Runtime's for EPContext models.
#pragma once

#include "ort.h"

typedef struct settings {
    arena *arena;
    model_property *engine; // for `brazen_options_set`, in order
    size_t engine_count;
    const char *device; // as the option names it, or null
    uint64_t device_id;
    uint64_t stream;
    const char *cache_folder; // TensorRT's, which counts only if it is switched on
    bool uses_cache;

    bool writes_context, embeds_context, shares_context, ends_sharing;
    const char *context_path, *node_prefix; // or null
} settings;

// `settings` has its arena, and is otherwise zeroed.
brazen_status *settings_read(const OrtSessionOptions *session, settings *settings);

// Profiles name the inputs of the whole model. Those in `elsewhere` belong to other partitions.
brazen_status *settings_apply(const settings *settings, const hash_table *elsewhere,
                              brazen_options *options);
