// Streams, the notifications that order them, and copies.
#include "gpu.h"

typedef struct stream {
    OrtSyncStreamImpl table;
    gpu *gpu;
    cuda_device *device;
    driver_stream *handle;
    bool is_owned;
    driver_event *last_copy;
    bool is_copying; // under the GPU's mutex, as is the list
    struct stream *next;
} stream;

typedef struct notification {
    OrtSyncNotificationImpl table;
    cuda_device *device;
    driver_stream *producer;
    driver_event *event;
} notification;

// Calls the driver in the device's context, on whichever thread ONNX Runtime has chosen.
#define STREAM_CALL(device, function, ...)                                                         \
    (cuda_try_enter(device)                                                                        \
         ? cuda_leave(device, DRIVER_CALL(&(device)->driver, function, __VA_ARGS__))               \
         : cuda_driver_status(&(device)->driver, DRIVER_INVALID_CONTEXT, #function))

// --- Notifications ---

static void notification_release(OrtSyncNotificationImpl *table) {
    notification *self = (notification *)table;
    if (self->event) brazen_status_destroy(STREAM_CALL(self->device, cuEventDestroy, self->event));
    memory_free((brazen_allocator){0}, self);
}

static OrtStatus *notification_activate(OrtSyncNotificationImpl *table) {
    const notification *self = (notification *)table;
    return ort_give_status(STREAM_CALL(self->device, cuEventRecord, self->event, self->producer));
}

static OrtStatus *notification_wait_on_host(OrtSyncNotificationImpl *table) {
    const notification *self = (notification *)table;
    return ort_give_status(STREAM_CALL(self->device, cuEventSynchronize, self->event));
}

// A node on the CPU that reads pinned memory comes here too, without a stream.
static OrtStatus *notification_wait_on_device(OrtSyncNotificationImpl *table,
                                              OrtSyncStream *consumer) {
    const notification *self = (notification *)table;
    driver_stream *handle = consumer ? ort->SyncStream_GetHandle(consumer) : NULL;
    if (!handle) return notification_wait_on_host(table);
    return ort_give_status(STREAM_CALL(self->device, cuStreamWaitEvent, handle, self->event, 0));
}

static OrtStatus *stream_create_notification(OrtSyncStreamImpl *table,
                                             OrtSyncNotificationImpl **created) {
    const stream *producer = (stream *)table;
    notification *self = memory_allocate((brazen_allocator){0}, sizeof *self);
    if (!self) return ort_give_status(status_no_memory());
    *self = (notification){{ORT_OLDEST_API, notification_release, notification_activate,
                            notification_wait_on_device, notification_wait_on_host},
                           producer->device,
                           producer->handle};
    brazen_status *status =
        STREAM_CALL(self->device, cuEventCreate, &self->event, DRIVER_EVENT_DISABLE_TIMING);
    if (status)
        notification_release(&self->table);
    else
        *created = &self->table;
    return ort_give_status(status);
}

// --- Streams ---

static void stream_release(OrtSyncStreamImpl *table) {
    stream *self = (stream *)table;
    stream_finish_copies(self->gpu);
    os_lock(&self->gpu->mutex);
    stream **link = &self->gpu->streams;
    while (*link != self) link = &(*link)->next;
    *link = self->next;
    os_unlock(&self->gpu->mutex);
    if (self->last_copy)
        brazen_status_destroy(STREAM_CALL(self->device, cuEventDestroy, self->last_copy));
    if (self->is_owned)
        brazen_status_destroy(STREAM_CALL(self->device, cuStreamDestroy, self->handle));
    memory_free((brazen_allocator){0}, self);
}

static void *stream_handle(OrtSyncStreamImpl *table) { return ((stream *)table)->handle; }

static OrtStatus *stream_flush(OrtSyncStreamImpl *table) {
    const stream *self = (stream *)table;
    return ort_give_status(STREAM_CALL(self->device, cuStreamSynchronize, self->handle));
}

static OrtStatus *stream_end_run(OrtSyncStreamImpl *table) {
    (void)table;
    return NULL;
}

static brazen_status *stream_open(stream *self) {
    const cuda_driver *driver = &self->device->driver;
    DRIVER_TRY(driver, cuEventCreate, &self->last_copy, DRIVER_EVENT_DISABLE_TIMING);
    if (self->handle) return NULL;
    // A blocking stream follows the default one, where other libraries put their work.
    DRIVER_TRY(driver, cuStreamCreate, &self->handle, 0);
    self->is_owned = true;
    return NULL;
}

brazen_status *stream_create(gpu *gpu, void *native, OrtSyncStreamImpl **created) {
    cuda_device *device;
    STATUS_TRY(gpu_enter(gpu, &device));
    stream *self = memory_allocate((brazen_allocator){0}, sizeof *self);
    if (!self) return cuda_leave(device, status_no_memory());
    *self = (stream){{ORT_OLDEST_API, stream_release, stream_handle, stream_create_notification,
                      stream_flush, stream_end_run},
                     gpu,
                     device,
                     native};
    os_lock(&gpu->mutex);
    self->next = gpu->streams;
    gpu->streams = self;
    os_unlock(&gpu->mutex);
    brazen_status *status = cuda_leave(device, stream_open(self));
    if (status)
        stream_release(&self->table);
    else
        *created = &self->table;
    return status;
}

// --- Copies ---

static brazen_status *stream_note_copy(stream *self) {
    os_lock(&self->gpu->mutex);
    brazen_status *status = STREAM_CALL(self->device, cuEventRecord, self->last_copy, self->handle);
    self->is_copying = true;
    os_unlock(&self->gpu->mutex);
    return status;
}

brazen_status *stream_copy(gpu *gpu, OrtSyncStream *given, const brazen_tensor *target,
                           const brazen_tensor *source, size_t size) {
    cuda_device *device;
    STATUS_TRY(gpu_enter(gpu, &device));
    cuda_stream native = {device, given ? ort->SyncStream_GetHandle(given) : NULL};
    brazen_status *status = cuda_copy((backend_stream *)&native, target->data, target->memory,
                                      source->data, source->memory, size);
    const OrtSyncStreamImpl *table = given ? ort_ep->SyncStream_GetImpl(given) : NULL;
    const bool is_ours = table && table->Release == stream_release;
    if (!status)
        status = is_ours ? stream_note_copy((stream *)table)
                         : DRIVER_CALL(&device->driver, cuStreamSynchronize, native.handle);
    return cuda_leave(device, status);
}

void stream_finish_copies(gpu *gpu) {
    os_lock(&gpu->mutex);
    for (stream *self = gpu->streams; self; self = self->next) {
        if (self->is_copying)
            brazen_status_destroy(STREAM_CALL(self->device, cuEventSynchronize, self->last_copy));
        self->is_copying = false;
    }
    os_unlock(&gpu->mutex);
}
