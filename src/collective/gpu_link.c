#include "collective/gpu_link.h"

#include "cuda/toolkit.h"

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
    return status_create(BRAZEN_DEVICE_ERROR,
                         "NCCL reports \"%s\"; run again with NCCL_DEBUG=WARN to learn the cause",
                         link->ncclGetErrorString(error));
}

// NCCL waits for every rank without a limit, so none enters it before all are known to be ready.
static brazen_status *link_connect(gpu_link *link, module_place place, arena *scratch) {
    nccl_id id = {0};
    brazen_status *status = link_load(link, scratch);
    if (!status && place.rank == 0) status = link_report(link, link->ncclGetUniqueId(&id));
    STATUS_TRY(world_meet(&(world_meeting){"loading NCCL"}, status));
    STATUS_TRY(world_broadcast(&id, sizeof id));
    nccl_communicator *communicator = NULL;
    status = link_report(link, link->ncclCommInitRank(&communicator, place.count, id, place.rank));
    if (!status) link->communicator = communicator;
    return world_meet(&(world_meeting){"connecting its GPU"}, status);
}

brazen_status *gpu_link_open(gpu_link *link, const cuda_device *device, module_place place,
                             arena *scratch) {
    *link = (gpu_link){.device = device, .rank_count = place.count};
    STATUS_TRY(cuda_enter(device));
    return cuda_leave(device, link_connect(link, place, scratch));
}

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

// Unlike destroying a communicator, aborting it needs no other rank.
static void link_abort(void *self) {
    const gpu_link *link = self;
    if (!cuda_try_enter(link->device)) return;
    link->ncclCommAbort(link->communicator);
    cuda_leave(link->device, NULL);
}

// NCCL stops its kernels at once, but then waits until the graphs that hold them are destroyed.
void gpu_link_break(gpu_link *link) {
    if (!link->communicator || link->is_broken) return;
    link->breaker = (os_thread){link_abort, link};
    link->is_broken = os_start_thread(&link->breaker);
}

void gpu_link_close(gpu_link *link) {
    if (link->is_broken)
        os_join_thread(&link->breaker);
    else if (link->communicator)
        link_abort(link);
}
