#include "collective/team.h"

#include <string.h>

#include "collective/gpu_link.h"

struct team {
    backend_collectives collectives;
    const cuda_device *gpu; // or null
    gpu_link link;
    brazen_allocator allocator;
    char *staging; // where a GPU's operands and results pass MPI
    size_t staging_size;
};

void team_begin_launch(team *team) {
    if (team->collectives.stay_on_device) gpu_link_begin(&team->link);
}

brazen_status *team_end_launch(team *team, backend_stream *stream, brazen_status *status) {
    if (team->collectives.stay_on_device)
        status = gpu_link_end(&team->link, ((cuda_stream *)stream)->handle, status);
    if (status) world_abandon();
    return status;
}

// --- The function table ---

static brazen_status *run_on_host(void *self, const kernel *kernel, const void *source,
                                  void *result, backend_stream *stream) {
    (void)self, (void)stream;
    const buffer *given = kernel->sources[0];
    return world_exchange(kernel->anchor->exchange, given->type, given->count, source, result);
}

static brazen_status *run_through_host(void *self, const kernel *kernel, const void *source,
                                       void *result, backend_stream *stream) {
    team *team = self;
    const cuda_driver *driver = &team->gpu->driver;
    driver_stream *handle = ((cuda_stream *)stream)->handle;
    const size_t given = buffer_bytes(kernel->sources[0]), taken = buffer_bytes(kernel->result);
    if (given + taken > team->staging_size) {
        memory_free(team->allocator, team->staging);
        team->staging = memory_allocate(team->allocator, given + taken);
        team->staging_size = team->staging ? given + taken : 0;
        STATUS_TRY_MEMORY(team->staging);
    }
    DRIVER_TRY(driver, cuMemcpyDtoHAsync, team->staging, source, given, handle);
    DRIVER_TRY(driver, cuStreamSynchronize, handle);
    STATUS_TRY(run_on_host(self, kernel, team->staging, team->staging + given, stream));
    return DRIVER_CALL(driver, cuMemcpyHtoDAsync, result, team->staging + given, taken, handle);
}

static brazen_status *run_on_gpu(void *self, const kernel *kernel, const void *source, void *result,
                                 backend_stream *stream) {
    return gpu_link_run(&((team *)self)->link, kernel, source, result,
                        ((cuda_stream *)stream)->handle);
}

static brazen_status *vote(void *self, unsigned *flags) {
    (void)self;
    world_meeting meeting = {"launching a plan", .flags = *flags};
    brazen_status *status = world_meet(&meeting, NULL);
    *flags = meeting.flags;
    return status;
}

// --- Opening ---

// Ordinals will not do, as each rank may see other GPUs. A rank on the CPU has a name of zeros.
static brazen_status *find_whether_apart(const team *team, int count, arena *scratch,
                                         bool *are_apart) {
    static const driver_uuid none;
    driver_uuid own = none, *all = ARENA_NEW(scratch, driver_uuid, (size_t)count);
    brazen_status *status = all ? NULL : status_no_memory();
    if (!status && team->gpu)
        status = DRIVER_CALL(&team->gpu->driver, cuDeviceGetUuid, &own, team->gpu->handle);
    STATUS_TRY(world_meet(&(world_meeting){"naming its device"}, status));
    STATUS_TRY(world_exchange(GRAPH_ALL_GATHER, BRAZEN_UINT8, sizeof own, &own, all));
    *are_apart = true;
    for (int rank = 0; rank < count; rank++) {
        *are_apart &= memcmp(&all[rank], &none, sizeof none) != 0;
        for (int other = 0; other < rank; other++)
            *are_apart &= memcmp(&all[rank], &all[other], sizeof own) != 0;
    }
    return NULL;
}

brazen_status *team_open(backend *device, module_place place, arena *arena, team **opened) {
    team *team = *opened = ARENA_NEW(arena, struct team, 1);
    STATUS_TRY_MEMORY(team);
    team->gpu = device->memory == BRAZEN_CUDA ? (cuda_device *)device : NULL;
    team->allocator = arena->allocator;
    bool are_apart = false;
    STATUS_TRY(find_whether_apart(team, place.count, arena, &are_apart));
    if (are_apart) STATUS_TRY(gpu_link_open(&team->link, team->gpu, place, arena));
    team->collectives = (backend_collectives){are_apart   ? run_on_gpu
                                              : team->gpu ? run_through_host
                                                          : run_on_host,
                                              vote, team, .stay_on_device = are_apart};
    device->collectives = &team->collectives;
    return NULL;
}

void team_close(team *team) {
    if (!team) return;
    gpu_link_close(&team->link);
    memory_free(team->allocator, team->staging);
}

const char *team_transport(const team *team) {
    return team->collectives.stay_on_device ? "NCCL" : "MPI";
}
