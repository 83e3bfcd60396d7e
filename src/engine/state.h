// What an engine consists of. Only its weights, its pins and its cache change once it is created.
#pragma once

#include "collective/team.h"
#include "engine/engine.h"
#include "engine/options.h"
#include "engine/pins.h"
#include "engine/weights.h"
#include "ops/lower.h"

struct brazen_engine {
    arena arena;
    const char *label; // or null
    model *model;
    const op_model *prepared;
    ports inputs, outputs;
    profiles profiles;
    brazen_type precision, output_type;
    bool unfused;
    options_architectures architectures;
    text lasting_options; // as an engine file keeps them
    cache cache;
    backend_options backend_options;
    thread_pool *threads;
    backend *device, *host; // the same for a CPU engine
    double backend_seconds;
    module_place place; // zeroed, unless the model runs on ranks
    team *team;         // likewise
    weights_store *weights;
    pins *pins;
    const char *device_id, *model_version, *format, *stored_architectures;
};

// Starts a failure's message with the engine's label.
brazen_status *engine_label(const brazen_engine *engine, brazen_status *status);
