// A link joins the GPUs of all ranks through NCCL.
//
// A collective waits for the other ranks without a limit, and so does any call to the driver that
// waits for it. A watcher therefore aborts them when a launch is late, or the world is lost.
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
    os_thread watcher;
    atomic_bool is_watched;

    os_mutex mutex;     // for what follows, which is about the latest launch
    double launch_time; // 0 once it is known to be done
    bool is_launching;
    driver_event *launch_end;
} gpu_link;

// All ranks call it together. It must be closed even if this fails.
brazen_status *gpu_link_open(gpu_link *link, const cuda_device *device, module_place place,
                             arena *scratch);

// Queues a KERNEL_COLLECTIVE. The GPU's context is current, and the stream may be captured.
brazen_status *gpu_link_run(const gpu_link *link, const kernel *kernel, const void *source,
                            void *result, driver_stream *stream);

// They enclose each launch of work that has collectives. `gpu_link_end` passes its status on.
void gpu_link_begin(gpu_link *link);
brazen_status *gpu_link_end(gpu_link *link, driver_stream *stream, brazen_status *status);

// No graph that holds its collectives may be left.
void gpu_link_close(gpu_link *link);
