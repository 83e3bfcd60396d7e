// Streams: copies, waits and timing.
#include "cuda/device.h"

static brazen_status *stream_open(cuda_stream *stream) {
    const cuda_driver *driver = &stream->device->driver;
    if (!stream->handle) {
        // A blocking stream follows the default one, where other libraries put their work.
        DRIVER_TRY(driver, cuStreamCreate, &stream->handle, 0);
        stream->owned = true;
    }
    void *fault = NULL;
    DRIVER_TRY(driver, cuMemHostAlloc, &fault, sizeof *stream->fault,
               DRIVER_MEMHOSTALLOC_DEVICEMAP);
    stream->fault = fault;
    *stream->fault = 0;
    DRIVER_TRY(driver, cuMemHostGetDevicePointer, &stream->fault_on_device, fault, 0);
    const size_t bytes = (size_t)CUDA_WORKSPACE_BYTES + CUDA_MAILBOX_BYTES;
    STATUS_TRY(cuda_allocate(&stream->device->backend, bytes, &stream->workspace));
    return DRIVER_CALL(driver, cuMemsetD8Async, stream->workspace, 0, bytes, stream->handle);
}

brazen_status *cuda_stream_create(backend *backend, void *native, backend_stream **result) {
    cuda_device *device = (cuda_device *)backend;
    cuda_stream *stream = memory_allocate(device->options.allocator, sizeof *stream);
    STATUS_TRY_MEMORY(stream);
    *stream = (cuda_stream){.device = device, .handle = native};
    brazen_status *status = cuda_enter(device);
    if (!status) status = cuda_leave(device, stream_open(stream));
    if (status)
        cuda_stream_destroy((backend_stream *)stream);
    else
        *result = (backend_stream *)stream;
    return status;
}

// It does not touch a caller's stream, which may be gone by now. Freeing the workspace waits for
// the kernels that could still write the fault word.
void cuda_stream_destroy(backend_stream *opaque) {
    cuda_stream *stream = (cuda_stream *)opaque;
    if (!stream) return;
    const cuda_device *device = stream->device;
    if (cuda_try_enter(device)) {
        if (stream->workspace) device->driver.cuMemFree(stream->workspace);
        if (stream->fault) device->driver.cuMemFreeHost(stream->fault);
        if (stream->last_lap) device->driver.cuEventDestroy(stream->last_lap);
        if (stream->last_mark) device->driver.cuEventDestroy(stream->last_mark);
        if (stream->owned) device->driver.cuStreamDestroy(stream->handle);
        cuda_leave(device, NULL);
    }
    memory_free(device->options.allocator, stream);
}

brazen_status *cuda_copy(backend_stream *opaque, void *target, brazen_memory target_memory,
                         const void *source, brazen_memory source_memory, size_t size) {
    if (size == 0) return NULL;
    const cuda_stream *stream = (cuda_stream *)opaque;
    const cuda_driver *driver = &stream->device->driver;
    driver_result (*const copies[2][2])(void *, const void *, size_t, driver_stream *) = {
        {driver->cuMemcpyAsync, driver->cuMemcpyHtoDAsync},
        {driver->cuMemcpyDtoHAsync, driver->cuMemcpyDtoDAsync},
    };
    STATUS_TRY(cuda_enter(stream->device));
    const driver_result result = copies[source_memory == BRAZEN_CUDA][target_memory == BRAZEN_CUDA](
        target, source, size, stream->handle);
    return cuda_leave(stream->device, cuda_driver_status(driver, result, "a copy"));
}

brazen_status *cuda_wait(backend_stream *opaque, uint32_t *fault) {
    const cuda_stream *stream = (cuda_stream *)opaque;
    STATUS_TRY(cuda_enter(stream->device));
    brazen_status *status =
        DRIVER_CALL(&stream->device->driver, cuStreamSynchronize, stream->handle);
    *fault = *stream->fault;
    *stream->fault = 0;
    return cuda_leave(stream->device, status);
}

brazen_status *cuda_stream_mark(const cuda_stream *stream, driver_event **event) {
    DRIVER_TRY(&stream->device->driver, cuEventCreate, event, 0);
    return DRIVER_CALL(&stream->device->driver, cuEventRecord, *event, stream->handle);
}

brazen_status *cuda_seconds_between(const cuda_driver *driver, driver_event *start,
                                    driver_event *end, double *seconds) {
    float milliseconds = 0;
    DRIVER_TRY(driver, cuEventElapsedTime, &milliseconds, start, end);
    *seconds = milliseconds / 1e3;
    return NULL;
}

brazen_status *cuda_lap(backend_stream *opaque, double *seconds) {
    cuda_stream *stream = (cuda_stream *)opaque;
    const cuda_driver *driver = &stream->device->driver;
    STATUS_TRY(cuda_enter(stream->device));
    driver_event *start = stream->last_lap;
    stream->last_lap = NULL;
    *seconds = 0;
    brazen_status *status = cuda_stream_mark(stream, &stream->last_lap);
    if (!status) status = DRIVER_CALL(driver, cuStreamSynchronize, stream->handle);
    if (!status && start) status = cuda_seconds_between(driver, start, stream->last_lap, seconds);
    if (start) driver->cuEventDestroy(start);
    return cuda_leave(stream->device, status);
}

brazen_status *cuda_trail(backend_stream *opaque, bool *has_fault) {
    cuda_stream *stream = (cuda_stream *)opaque;
    const cuda_driver *driver = &stream->device->driver;
    STATUS_TRY(cuda_enter(stream->device));
    driver_event *previous = stream->last_mark;
    stream->last_mark = NULL;
    brazen_status *status = cuda_stream_mark(stream, &stream->last_mark);
    if (!status && previous) status = DRIVER_CALL(driver, cuEventSynchronize, previous);
    if (previous) driver->cuEventDestroy(previous);
    *has_fault = *stream->fault != 0;
    return cuda_leave(stream->device, status);
}
