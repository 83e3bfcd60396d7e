// The GPU's memory, and pinned memory on the host.
#include "cuda/device.h"

size_t cuda_free_bytes(const cuda_device *device) {
    size_t available = 0, total = 0;
    if (!cuda_try_enter(device)) return 0;
    device->driver.cuMemGetInfo(&available, &total);
    cuda_leave(device, NULL);
    return available;
}

brazen_status *cuda_allocate(backend *backend, size_t size, void **memory) {
    const cuda_device *device = (cuda_device *)backend;
    STATUS_TRY(cuda_enter(device));
    // An atomic update of the last element touches the whole word that holds it.
    const size_t whole_words = MAX(size, (size + 3) / 4 * 4);
    const driver_result result = device->driver.cuMemAlloc(memory, MAX(whole_words, 1));
    if (result != DRIVER_OUT_OF_MEMORY)
        return cuda_leave(device, cuda_driver_status(&device->driver, result, "cuMemAlloc"));
    cuda_leave(device, NULL);
    return status_create(BRAZEN_OUT_OF_MEMORY,
                         "too little GPU memory: %.1f MB more are needed, and the %s has %.1f MB "
                         "free; use smaller inputs or fp16, or close other programs that use it",
                         (double)size / 1e6, backend->name, (double)cuda_free_bytes(device) / 1e6);
}

// The driver waits for the work in flight.
void cuda_release(backend *backend, void *memory) {
    const cuda_device *device = (cuda_device *)backend;
    if (!memory || !cuda_try_enter(device)) return;
    device->driver.cuMemFree(memory);
    cuda_leave(device, NULL);
}

brazen_status *cuda_allocate_pinned(backend *backend, size_t size, void **memory) {
    const cuda_device *device = (cuda_device *)backend;
    STATUS_TRY(cuda_enter(device));
    return cuda_leave(device, DRIVER_CALL(&device->driver, cuMemHostAlloc, memory, MAX(size, 1),
                                          DRIVER_MEMHOSTALLOC_DEVICEMAP));
}

void cuda_release_pinned(backend *backend, void *memory) {
    const cuda_device *device = (cuda_device *)backend;
    if (!memory || !cuda_try_enter(device)) return;
    device->driver.cuMemFreeHost(memory);
    cuda_leave(device, NULL);
}

size_t cuda_memory_used(backend *backend) {
    const cuda_device *device = (cuda_device *)backend;
    const size_t available = cuda_free_bytes(device);
    return device->free_at_first - MIN(available, device->free_at_first);
}

// If the driver gives no figure, it is left to the allocations to say what is wrong.
size_t cuda_memory_free(backend *backend) {
    const size_t available = cuda_free_bytes((cuda_device *)backend);
    return available ? available : SIZE_MAX;
}
