// A recipe is a value that no run changes: an expression over weights and shapes. It is computed
// on the CPU, whatever device will read it.
#pragma once

#include "backend/backend.h"
#include "model/model.h"

typedef struct recipe_kitchen {
    brazen_allocator allocator;
    backend *host, *device; // the same for a CPU engine
    backend_stream *host_stream, *device_stream;
    const model *model; // whose files the weights lie in
} recipe_kitchen;

// The value whose elements these are, reshapes aside.
graph_value *recipe_source(graph_value *value);

// Writes a value to `target` in the device's memory, staging only a few megabytes at a time.
brazen_status *recipe_deliver(const recipe_kitchen *kitchen, graph_builder *builder,
                              graph_value *value, void *target);
