#include "gpu.h"

#include <stdio.h>

#include "cuda/backend.h"

// We announce the hardware ourselves: in a container, ONNX Runtime discovers none.
static brazen_status *gpu_announce(gpu *gpu, const char *name) {
    char architecture[16];
    snprintf(architecture, sizeof architecture, "sm_%d", gpu->architecture);
    OrtKeyValuePairs *metadata;
    ort->CreateKeyValuePairs(&metadata);
    ort->AddKeyValuePair(metadata, "Description", name);
    ort->AddKeyValuePair(metadata, "architecture", architecture);
    OrtStatus *status =
        ort_ep->CreateHardwareDevice(OrtHardwareDeviceType_GPU, ORT_NVIDIA, (uint32_t)gpu->ordinal,
                                     "NVIDIA", metadata, &gpu->hardware);
    ort->ReleaseKeyValuePairs(metadata);
    return ort_take_status(status);
}

brazen_status *gpu_find(int ordinal, gpu *gpu) {
    *gpu = (struct gpu){ordinal};
    cuda_description description;
    STATUS_TRY(cuda_describe(ordinal, &description));
    gpu->architecture = description.architecture;
    STATUS_TRY(pool_init(&gpu->memory, gpu, false));
    STATUS_TRY(pool_init(&gpu->pinned, gpu, true));
    return gpu_announce(gpu, description.name);
}

void gpu_free_idle(gpu *gpu) {
    pool_free_idle(&gpu->memory);
    pool_free_idle(&gpu->pinned);
}

void gpu_release(gpu *gpu) {
    gpu_free_idle(gpu);
    ort->ReleaseMemoryInfo(gpu->memory.info);
    ort->ReleaseMemoryInfo(gpu->pinned.info);
    if (gpu->backend) gpu->backend->functions->destroy(gpu->backend);
    ort_ep->ReleaseHardwareDevice(gpu->hardware);
}

brazen_status *gpu_enter(gpu *gpu, cuda_device **device) {
    brazen_status *status = NULL;
    os_lock(&gpu->mutex);
    if (!gpu->backend)
        status = cuda_backend_create(&(backend_options){.ordinal = gpu->ordinal}, &gpu->backend);
    *device = (cuda_device *)gpu->backend;
    os_unlock(&gpu->mutex);
    return status ? status : cuda_enter(*device);
}
