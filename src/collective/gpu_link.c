#include "collective/gpu_link.h"

#include "cuda/toolkit.h"

static const double WATCH_SECONDS = 0.02;

static bool link_find_functions(gpu_link *link, void *file) {
    link->ncclGetErrorString = (const char *(*)(int))os_find_function(file, "ncclGetErrorString");
    bool complete = link->ncclGetErrorString != NULL;
#define NCCL_FIND(name, parameters)                                                                \
    link->name = (int(*) parameters)os_find_function(file, #name);                                 \
    complete &= link->name != NULL;
    NCCL_FUNCTIONS(NCCL_FIND)
#undef NCCL_FIND
    return complete;
}

// Its wheel has a folder of its own for every version of CUDA, as all wheels had for the oldest.
static brazen_status *link_load(gpu_link *link, arena *scratch) {
    for (int place = 0; place < TOOLKIT_PLACES; place++) {
        void *file =
            cuda_toolkit_open(scratch, place, TOOLKIT_OLDEST_MAJOR, "nccl", "libnccl.so.2");
        if (file && link_find_functions(link, file)) return NULL;
    }
    return status_create(BRAZEN_DEVICE_ERROR,
                         "no NCCL was found (libnccl.so.2), which joins the GPUs; install "
                         "nvidia-nccl-cu%d with pip beside brazen, or put its folder on "
                         "LD_LIBRARY_PATH",
                         MIN(link->device->driver.version / 1000, TOOLKIT_NEWEST_MAJOR));
}

static brazen_status *link_report(const gpu_link *link, int error) {
    if (!error) return NULL;
    if (world_is_lost()) return world_report_loss();
    return status_create(BRAZEN_DEVICE_ERROR,
                         "NCCL reports \"%s\"; run again with NCCL_DEBUG=WARN to learn the cause",
                         link->ncclGetErrorString(error));
}

// --- Watching ---

static bool link_is_stuck(gpu_link *link) {
    os_lock(&link->mutex);
    bool is_stuck = false;
    if (link->launch_time > 0 && world_is_late(link->launch_time)) {
        is_stuck = link->is_launching ||
                   link->device->driver.cuEventQuery(link->launch_end) == DRIVER_NOT_READY;
        link->launch_time = 0;
    }
    os_unlock(&link->mutex);
    return is_stuck;
}

// Unlike destroying a communicator, aborting it needs no other rank. NCCL stops its kernels at
// once, but then waits until the graphs that hold them are destroyed.
static void link_watch(void *self) {
    gpu_link *link = self;
    if (!cuda_try_enter(link->device)) return;
    while (link->is_watched && !world_is_lost()) {
        os_pause(WATCH_SECONDS);
        if (link_is_stuck(link)) world_give_up();
    }
    link->ncclCommAbort(link->communicator);
    cuda_leave(link->device, NULL);
}

static brazen_status *link_start_watching(gpu_link *link) {
    link->watcher = (os_thread){link_watch, link};
    link->is_watched = true;
    if (os_start_thread(&link->watcher)) return NULL;
    link->is_watched = false;
    link->ncclCommAbort(link->communicator);
    return status_no_memory();
}

void gpu_link_begin(gpu_link *link) {
    os_lock(&link->mutex);
    link->launch_time = os_seconds();
    link->is_launching = true;
    os_unlock(&link->mutex);
}

static brazen_status *link_mark_end(const gpu_link *link, driver_stream *stream) {
    STATUS_TRY(cuda_enter(link->device));
    return cuda_leave(link->device,
                      DRIVER_CALL(&link->device->driver, cuEventRecord, link->launch_end, stream));
}

brazen_status *gpu_link_end(gpu_link *link, driver_stream *stream, brazen_status *status) {
    if (!status) status = link_mark_end(link, stream);
    os_lock(&link->mutex);
    link->is_launching = false;
    os_unlock(&link->mutex);
    return status;
}

// --- Opening and closing ---

// It points to nothing of the link's, which it may outlive.
typedef struct link_attempt {
    cuda_driver driver;
    driver_context *context;
    int (*connect)(nccl_communicator **, int, nccl_id, int);
    module_place place;
    nccl_id id;
    nccl_communicator *communicator;
    driver_result entry;
    int error;
} link_attempt;

static void link_try_to_connect(void *self) {
    link_attempt *attempt = self;
    if ((attempt->entry = attempt->driver.cuCtxPushCurrent(attempt->context))) return;
    attempt->error = attempt->connect(&attempt->communicator, attempt->place.count, attempt->id,
                                      attempt->place.rank);
    attempt->driver.cuCtxPopCurrent(&attempt->context);
}

static brazen_status *link_connect(gpu_link *link, module_place place, nccl_id id) {
    static link_attempt attempt;
    const cuda_device *device = link->device;
    attempt = (link_attempt){device->driver, device->context, link->ncclCommInitRank, place, id};
    STATUS_TRY(world_call(link_try_to_connect, &attempt));
    STATUS_TRY(cuda_driver_status(&device->driver, attempt.entry, "cuCtxPushCurrent"));
    STATUS_TRY(link_report(link, attempt.error));
    link->communicator = attempt.communicator;
    return link_start_watching(link);
}

// Gives rank 0 the id by which the others find it.
static brazen_status *link_prepare(gpu_link *link, int rank, arena *scratch, nccl_id *id) {
    STATUS_TRY(link_load(link, scratch));
    STATUS_TRY(cuda_enter(link->device));
    brazen_status *status = DRIVER_CALL(&link->device->driver, cuEventCreate, &link->launch_end,
                                        DRIVER_EVENT_DISABLE_TIMING);
    if (!status && rank == 0) status = link_report(link, link->ncclGetUniqueId(id));
    return cuda_leave(link->device, status);
}

brazen_status *gpu_link_open(gpu_link *link, const cuda_device *device, module_place place,
                             arena *scratch) {
    *link = (gpu_link){.device = device, .rank_count = place.count};
    nccl_id id = {0};
    STATUS_TRY(
        world_meet(&(world_meeting){"loading NCCL"}, link_prepare(link, place.rank, scratch, &id)));
    STATUS_TRY(world_broadcast(&id, sizeof id));
    return world_meet(&(world_meeting){"connecting its GPU"}, link_connect(link, place, id));
}

void gpu_link_close(gpu_link *link) {
    if (atomic_exchange(&link->is_watched, false)) os_join_thread(&link->watcher);
    if (!link->launch_end || !cuda_try_enter(link->device)) return;
    link->device->driver.cuEventDestroy(link->launch_end);
    cuda_leave(link->device, NULL);
}

// --- Collectives ---

#define NCCL_TYPE_ROW(ours, unused, theirs) [ours] = theirs,
static const int summed_types[] = {MODULE_SUMMED_TYPES(NCCL_TYPE_ROW)};

static int link_all_to_all(const gpu_link *link, const char *source, char *result, size_t size,
                           driver_stream *stream) {
    int error = link->ncclGroupStart();
    if (error) return error;
    for (int peer = 0; !error && peer < link->rank_count; peer++, source += size, result += size) {
        error = link->ncclSend(source, size, NCCL_BYTE, peer, link->communicator, stream);
        if (!error)
            error = link->ncclRecv(result, size, NCCL_BYTE, peer, link->communicator, stream);
    }
    const int last_error = link->ncclGroupEnd();
    return error ? error : last_error;
}

brazen_status *gpu_link_run(const gpu_link *link, const kernel *kernel, const void *source,
                            void *result, driver_stream *stream) {
    if (world_is_lost()) return world_report_loss(); // and the communicator with it
    const buffer *given = kernel->sources[0];
    const size_t size = buffer_bytes(given);
    switch (kernel->anchor->exchange) {
    case GRAPH_ALL_REDUCE:
        return link_report(link, link->ncclAllReduce(source, result, (size_t)given->count,
                                                     summed_types[given->type], NCCL_SUM,
                                                     link->communicator, stream));
    case GRAPH_ALL_GATHER:
        return link_report(
            link, link->ncclAllGather(source, result, size, NCCL_BYTE, link->communicator, stream));
    default:
        return link_report(
            link, link_all_to_all(link, source, result, size / (size_t)link->rank_count, stream));
    }
}
