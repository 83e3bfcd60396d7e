// What an engine consists of. Only its store of weights changes once it is created.
#pragma once

#include "engine/engine.h"
#include "engine/ports.h"
#include "engine/weights.h"
#include "ops/lower.h"

struct brazen_engine {
    arena arena;
    const char *label; // or null
    model *model;
    const op_model *prepared;
    ports inputs, outputs;
    brazen_type io_type;
    schedule_options scheduling;
    thread_pool *threads;
    backend *device, *host; // the same for a CPU engine
    double backend_seconds;
    weights_store *weights;
    const char *device_id, *model_version;
};

// Starts a failure's message with the engine's label.
brazen_status *engine_label(const brazen_engine *engine, brazen_status *status);
