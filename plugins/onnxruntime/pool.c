// An allocator for ONNX Runtime that keeps freed blocks for later tensors.
#include <stdio.h>

#include "base/hash.h"
#include "gpu.h"

enum { POOL_LEAST_STEP = 512, POOL_SIZES_PER_DOUBLING = 8 };

typedef struct pool_block {
    void *address;
    size_t size;
    struct pool_block *next;
} pool_block;

// Sizes come in steps, so that a tensor that grows a little from run to run finds its last block.
static size_t pool_round(size_t size) {
    size_t step = POOL_LEAST_STEP;
    while (size / step >= (size_t)2 * POOL_SIZES_PER_DOUBLING) step *= 2;
    return MAX(size, (size + step - 1) / step * step);
}

static pool_block **pool_bucket(pool *pool, const void *address) {
    return &pool->used[hash_mix(0, (uintptr_t)address) % POOL_BUCKETS];
}

// --- The driver's memory ---

// ONNX Runtime takes a null address as the failure, and has no place for its reason.
static void *pool_obtain(pool *pool, size_t size) {
    cuda_device *device;
    void *address = NULL;
    brazen_status *status = gpu_enter(pool->gpu, &device);
    if (!status)
        status =
            cuda_leave(device, pool->is_pinned
                                   ? DRIVER_CALL(&device->driver, cuMemHostAlloc, &address, size, 0)
                                   : cuda_allocate(&device->backend, size, &address));
    brazen_status_destroy(status);
    return status ? NULL : address;
}

static void pool_discard(pool *pool, pool_block *block) {
    const cuda_device *device = (cuda_device *)pool->gpu->backend;
    if (cuda_try_enter(device)) {
        (pool->is_pinned ? device->driver.cuMemFreeHost : device->driver.cuMemFree)(block->address);
        cuda_leave(device, NULL);
    }
    memory_free((brazen_allocator){0}, block);
}

// Keeps the most recently freed blocks, as far as they fit into `most_bytes`.
static void pool_trim(pool *pool, size_t most_bytes) {
    pool_block **link = &pool->idle;
    for (pool->idle_bytes = 0; *link && pool->idle_bytes + (*link)->size <= most_bytes;
         link = &(*link)->next)
        pool->idle_bytes += (*link)->size;
    while (*link) {
        pool_block *block = *link;
        *link = block->next;
        pool_discard(pool, block);
    }
}

// A miss means that sizes have changed, so no more stays idle than was ever in use at once.
static pool_block *pool_new_block(pool *pool, size_t size) {
    pool_trim(pool, pool->peak_bytes);
    pool_block *block = memory_allocate((brazen_allocator){0}, sizeof *block);
    if (!block) return NULL;
    *block = (pool_block){pool_obtain(pool, size), size};
    if (!block->address) {
        pool_trim(pool, 0);
        block->address = pool_obtain(pool, size);
    }
    if (block->address) return block;
    memory_free((brazen_allocator){0}, block);
    return NULL;
}

static pool_block *pool_take(pool *pool, size_t size) {
    pool_block **link = &pool->idle;
    while (*link && (*link)->size != size) link = &(*link)->next;
    pool_block *block = *link;
    if (!block) return pool_new_block(pool, size);
    *link = block->next;
    pool->idle_bytes -= size;
    return block;
}

// --- ONNX Runtime's table ---

static void *pool_allocate(OrtAllocator *allocator, size_t size) {
    pool *pool = (struct pool *)allocator;
    if (size == 0) return NULL;
    os_lock(&pool->mutex);
    pool_block *block = pool_take(pool, pool_round(size));
    if (block) {
        pool_block **bucket = pool_bucket(pool, block->address);
        block->next = *bucket;
        *bucket = block;
        pool->used_bytes += block->size;
        pool->peak_bytes = MAX(pool->peak_bytes, pool->used_bytes);
    }
    os_unlock(&pool->mutex);
    return block ? block->address : NULL;
}

static void pool_free(OrtAllocator *allocator, void *address) {
    pool *pool = (struct pool *)allocator;
    stream_finish_copies(pool->gpu);
    os_lock(&pool->mutex);
    pool_block **link = pool_bucket(pool, address);
    while (*link && (*link)->address != address) link = &(*link)->next;
    pool_block *block = *link;
    if (block) {
        *link = block->next;
        block->next = pool->idle;
        pool->idle = block;
        pool->used_bytes -= block->size;
        pool->idle_bytes += block->size;
    }
    os_unlock(&pool->mutex);
}

static const OrtMemoryInfo *pool_info(const OrtAllocator *allocator) {
    return ((const pool *)allocator)->info;
}

static void pool_add_figure(OrtKeyValuePairs *figures, const char *key, size_t bytes) {
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", bytes);
    ort->AddKeyValuePair(figures, key, digits);
}

static OrtStatus *pool_statistics(const OrtAllocator *allocator, OrtKeyValuePairs **figures) {
    pool *pool = (struct pool *)allocator;
    ort->CreateKeyValuePairs(figures);
    os_lock(&pool->mutex);
    pool_add_figure(*figures, "InUse", pool->used_bytes);
    pool_add_figure(*figures, "MaxInUse", pool->peak_bytes);
    pool_add_figure(*figures, "TotalAllocated", pool->used_bytes + pool->idle_bytes);
    os_unlock(&pool->mutex);
    return NULL;
}

brazen_status *pool_init(pool *pool, gpu *gpu, bool is_pinned) {
    *pool = (struct pool){
        {ORT_OLDEST_API, pool_allocate, pool_free, pool_info, pool_allocate, pool_statistics},
        gpu,
        .is_pinned = is_pinned};
    return ORT_CALL(CreateMemoryInfo_V2, is_pinned ? "BrazenPinned" : "Brazen",
                    OrtMemoryInfoDeviceType_GPU, ORT_NVIDIA, gpu->ordinal,
                    is_pinned ? OrtDeviceMemoryType_HOST_ACCESSIBLE : OrtDeviceMemoryType_DEFAULT,
                    0, OrtDeviceAllocator, &pool->info);
}

void pool_free_idle(pool *pool) {
    os_lock(&pool->mutex);
    pool_trim(pool, 0);
    os_unlock(&pool->mutex);
}
