// A link joins the GPUs of all ranks through NCCL.
#pragma once

#include "base/os.h"
#include "collective/nccl.h"
#include "collective/world.h"
#include "cuda/device.h"

// Zeroed, it is closed. It must not move.
typedef struct gpu_link {
#define NCCL_FIELD(name, parameters) int(*name) parameters;
    NCCL_FUNCTIONS(NCCL_FIELD)
#undef NCCL_FIELD
    const char *(*ncclGetErrorString)(int);
    const cuda_device *device;
    nccl_communicator *communicator;
    int rank_count;
    os_thread breaker;
    bool is_broken;
} gpu_link;

// All ranks call it together. It must be closed even if this fails.
brazen_status *gpu_link_open(gpu_link *link, const cuda_device *device, module_place place,
                             arena *scratch);

// Queues a KERNEL_COLLECTIVE. The GPU's context is current, and the stream may be captured.
brazen_status *gpu_link_run(const gpu_link *link, const kernel *kernel, const void *source,
                            void *result, driver_stream *stream);

// Ends the collectives that are waiting for a rank which will not come, and all later ones.
void gpu_link_break(gpu_link *link);

// No graph that holds its collectives may be left.
void gpu_link_close(gpu_link *link);
