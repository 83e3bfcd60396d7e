// Copies between the host and our GPUs.
#include <string.h>

#include "gpu.h"

// ONNX Runtime's CPU package gives no vendor to memory that an application calls "cuda".
gpu *transfer_find_gpu(const transfer *transfer, const OrtMemoryDevice *device) {
    const uint32_t vendor = ort_ep->MemoryDevice_GetVendorId(device);
    if (ort_ep->MemoryDevice_GetDeviceType(device) != OrtMemoryInfoDeviceType_GPU ||
        (vendor != ORT_NVIDIA && vendor != 0))
        return NULL;
    for (gpu *gpu = transfer->gpus; gpu < transfer->gpus + transfer->gpu_count; gpu++)
        if ((uint32_t)gpu->ordinal == ort_ep->MemoryDevice_GetDeviceId(device)) return gpu;
    return NULL;
}

static bool transfer_can_copy(const OrtDataTransferImpl *table, const OrtMemoryDevice *source,
                              const OrtMemoryDevice *target) {
    const bool from_ours = transfer_find_gpu((const transfer *)table, source);
    const bool to_ours = transfer_find_gpu((const transfer *)table, target);
    return (from_ours && to_ours) || (from_ours && ort_memory_of(target) == BRAZEN_HOST) ||
           (to_ours && ort_memory_of(source) == BRAZEN_HOST);
}

static brazen_status *transfer_copy(const transfer *transfer, const OrtValue *from,
                                    const OrtValue *to, OrtSyncStream *stream, arena *arena) {
    size_t size;
    brazen_tensor source, target;
    ORT_TRY(GetTensorSizeInBytes, from, &size);
    STATUS_TRY(ort_read_tensor(arena, from, &source));
    STATUS_TRY(ort_read_tensor(arena, to, &target));
    if (size == 0 || source.data == target.data) return NULL;
    if (source.memory == BRAZEN_HOST && target.memory == BRAZEN_HOST) {
        for (size_t index = 0; index < transfer->gpu_count; index++)
            stream_finish_copies(&transfer->gpus[index]);
        memcpy(target.data, source.data, size);
        return NULL;
    }
    const OrtValue *on_gpu = target.memory == BRAZEN_CUDA ? to : from;
    return stream_copy(transfer_find_gpu(transfer, ort_ep->Value_GetMemoryDevice(on_gpu)), stream,
                       &target, &source, size);
}

static OrtStatus *transfer_copy_tensors(OrtDataTransferImpl *table, const OrtValue **sources,
                                        OrtValue **targets, OrtSyncStream **streams, size_t count) {
    arena arena = {0};
    brazen_status *status = NULL;
    for (size_t index = 0; !status && index < count; index++)
        status = transfer_copy((transfer *)table, sources[index], targets[index],
                               streams ? streams[index] : NULL, &arena);
    arena_release(&arena);
    return ort_give_status(status);
}

static void transfer_release(OrtDataTransferImpl *table) { (void)table; }

transfer transfer_between(gpu *gpus, size_t count) {
    return (transfer){
        {ORT_OLDEST_API, transfer_release, transfer_can_copy, transfer_copy_tensors}, gpus, count};
}
