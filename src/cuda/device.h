// One GPU, and its streams: what the files of the CUDA backend share.
#pragma once

#include "cuda/cublas.h"
#include "cuda/launch.h"
#include "cuda/modules.h"
#include "cuda/tuner.h"

typedef struct cuda_device {
    backend backend;
    backend_options options;
    cuda_limits limits;
    cuda_driver driver;
    int handle;
    driver_context *context; // the primary one, which other libraries in the process share
    size_t free_at_first;
    cuda_modules modules;
    cublas_library cublas;
    os_mutex cublas_lock;
} cuda_device;

typedef struct cuda_stream {
    cuda_device *device;
    driver_stream *handle;
    bool owned;
    // One word of pinned host memory, so that reading it after a wait costs no copy.
    uint32_t *fault;
    void *fault_on_device;
    void *workspace; // see `cuda_add_workspace`
    driver_event *last_lap, *last_mark;
} cuda_stream;

// A device that is not open yet. With its limits filled in, schedules can be made for its target.
void cuda_device_init(cuda_device *device, const backend_options *options);

// Completes a device whose limits are known. `driver` is null for one that is not there.
void cuda_device_settle(cuda_device *device, const cuda_driver *driver);

// What tactics may use of a GPU, given the best family that the user allows.
cuda_limits cuda_limits_for(int architecture, int multiprocessors, int shared_bytes,
                            backend_family family);

// Every entry to the backend makes the GPU's context current, and restores the caller's.
// `cuda_leave` passes its status on.
brazen_status *cuda_enter(const cuda_device *device);
brazen_status *cuda_leave(const cuda_device *device, brazen_status *status);

// The same for what cannot report a failure: false means that the driver has shut down.
bool cuda_try_enter(const cuda_device *device);

// 0 if the driver does not say.
size_t cuda_free_bytes(const cuda_device *device);

// Entries of `backend_functions`.
brazen_status *cuda_allocate(backend *backend, size_t size, void **memory);
void cuda_release(backend *backend, void *memory);
brazen_status *cuda_allocate_pinned(backend *backend, size_t size, void **memory);
void cuda_release_pinned(backend *backend, void *memory);
size_t cuda_memory_used(backend *backend);
size_t cuda_memory_free(backend *backend);
brazen_status *cuda_stream_create(backend *backend, void *native, backend_stream **stream);
void cuda_stream_destroy(backend_stream *stream);
brazen_status *cuda_copy(backend_stream *stream, void *target, brazen_memory target_memory,
                         const void *source, brazen_memory source_memory, size_t size);
brazen_status *cuda_wait(backend_stream *stream, uint32_t *fault);
brazen_status *cuda_lap(backend_stream *stream, double *seconds);
brazen_status *cuda_trail(backend_stream *stream, bool *has_fault);

// Records a new event in the stream. The caller destroys it, if it is not null, also on failure.
brazen_status *cuda_stream_mark(const cuda_stream *stream, driver_event **event);
brazen_status *cuda_seconds_between(const cuda_driver *driver, driver_event *start,
                                    driver_event *end, double *seconds);
