// What our own front ends may do with engines and contexts, beyond the public API.
#pragma once

#include "backend/backend.h"
#include "collective/world.h"
#include "model/write.h"

// Reads a model as `brazen_engine_open` would, so that it can be looked at or rewritten.
brazen_status *engine_read_model(const char *path, const brazen_options *options, model **model);

// Takes the model over, even if it fails. `label` starts the messages about it, and may be null.
brazen_status *engine_create(model *model, const char *label, const brazen_options *options,
                             brazen_engine **engine);

typedef struct engine_destination {
    const char *path; // or null, for the sink
    os_sink sink;
    // It may keep large tensors out of the file, whose readers must then be lent their locations.
    model_placer outside;
} engine_destination;

// What `brazen_engine_save` and `brazen_engine_write` do.
brazen_status *engine_save(brazen_engine *engine, const engine_destination *destination,
                           const brazen_progress *progress);

backend *engine_backend(const brazen_engine *engine);
// The time that creating the backends took, which on a GPU is mostly its context.
double engine_backend_seconds(const brazen_engine *engine);
backend_stream *context_stream(const brazen_context *context);

// With the other ranks that run the engine's model, if there are any: `world_meet`, and a meeting
// after which all have the bytes of rank 0.
brazen_status *engine_meet(const brazen_engine *engine, world_meeting meeting,
                           brazen_status *failure);
brazen_status *engine_follow(const brazen_engine *engine, const char *occasion, void *bytes,
                             size_t size);

// Whether the last failure was an overflow of float16, after which the context uses float32.
bool context_has_overflowed(const brazen_context *context);

// Waits for what had been enqueued at the previous call, and leaves the GPU the work since.
brazen_status *context_trail(brazen_context *context);

// Finds memory for an unbound output once a run knows its type and shape, by setting the tensor's
// `data` and `memory`. Null `data` leave the output with the context.
typedef struct context_placer {
    brazen_status *(*place)(void *self, size_t output, brazen_tensor *tensor);
    void *self;
} context_placer;

void context_set_placer(brazen_context *context, context_placer placer);

typedef struct context_kernel_report {
    const kernel *kernel;
    backend_kernel_report report;
} context_kernel_report;

typedef struct context_report {
    context_kernel_report *kernels;
    size_t kernel_count;
    size_t scratch_bytes, live_bytes, weight_bytes;
} context_report;

// Runs the bound inputs once, kernel by kernel. The report is valid until the next run.
brazen_status *context_profile(brazen_context *context, arena *arena, context_report *report);
