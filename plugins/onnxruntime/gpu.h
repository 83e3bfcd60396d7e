// One GPU as ONNX Runtime sees it: two allocators, streams, and copies. They belong to the factory,
// since an application's tensors may outlive its sessions.
#pragma once

#include "cuda/device.h"
#include "ort.h"

enum { GPU_MOST = 8, POOL_BUCKETS = 256 }; // ONNX Runtime has room for eight devices

// Memory on the device, or pinned on the host. Freed blocks are kept for reuse, as ONNX Runtime
// allocates a run's inputs and outputs anew each time.
typedef struct pool {
    OrtAllocator allocator;
    struct gpu *gpu;
    OrtMemoryInfo *info;
    bool is_pinned;
    os_mutex mutex;
    struct pool_block *used[POOL_BUCKETS]; // by address
    struct pool_block *idle;               // the most recently freed first
    size_t used_bytes, peak_bytes, idle_bytes;
} pool;

typedef struct gpu {
    int ordinal, architecture;
    OrtHardwareDevice *hardware;
    pool memory, pinned;
    os_mutex mutex;
    backend *backend; // null until it is first needed, as its context takes time and memory
    struct stream *streams;
} gpu;

// --- gpu.c ---

// Fails, saying why, if that GPU is missing or of no use. Call `gpu_release` in any case.
brazen_status *gpu_find(int ordinal, gpu *gpu);
void gpu_release(gpu *gpu);
void gpu_free_idle(gpu *gpu);

// Opens the GPU, if this is the first time, and enters it; leave it with `cuda_leave`.
brazen_status *gpu_enter(gpu *gpu, cuda_device **device);

// --- pool.c ---

brazen_status *pool_init(pool *pool, gpu *gpu, bool is_pinned);
void pool_free_idle(pool *pool);

// --- stream.c ---

// Wraps the application's `native` stream, if that is not null.
brazen_status *stream_create(gpu *gpu, void *native, OrtSyncStreamImpl **stream);

// In the order of `stream`. Without one, it waits.
brazen_status *stream_copy(gpu *gpu, OrtSyncStream *stream, const brazen_tensor *target,
                           const brazen_tensor *source, size_t size);

// Waits for the copies under way in any stream, after which their memory may be reused.
void stream_finish_copies(gpu *gpu);

// --- transfer.c ---

typedef struct transfer {
    OrtDataTransferImpl table;
    gpu *gpus;
    size_t gpu_count;
} transfer;

transfer transfer_between(gpu *gpus, size_t count);

// The GPU that has the memory, or null if it is not one of ours.
gpu *transfer_find_gpu(const transfer *transfer, const OrtMemoryDevice *device);
