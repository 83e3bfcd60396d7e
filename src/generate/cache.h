// The keys and values of a batch, on the device. Steps append to them in place.
#pragma once

#include "engine/engine.h"
#include "generate/decoder.h"

// Ready for use with a `capacity` of 0, and each of the `parts` null.
typedef struct generate_cache {
    const generate_decoder *decoder;
    backend *device;
    brazen_context *context;
    int64_t batch;
    void **parts;     // as the decoder has them
    int64_t capacity; // in positions
} generate_cache;

// Keeps what it holds, or on failure nothing.
brazen_status *generate_cache_grow(generate_cache *cache, int64_t capacity);
void generate_cache_release(generate_cache *cache);

// Binds so many sequences, from `first` on, as both the past and the present.
brazen_status *generate_cache_bind(const generate_cache *cache, int64_t first, int64_t count);

// Copies the first positions of a part to the host.
brazen_status *generate_cache_read(const generate_cache *cache, size_t part, int64_t positions,
                                   void *target);
