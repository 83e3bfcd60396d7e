// The one file that is linked with MPI. No collective blocks, so that the caller can give up on it.
#define _GNU_SOURCE

#include <mpi.h>
#include <stdlib.h>

#include "collective/module.h"

#define MPI_TRY(call)                                                                              \
    do {                                                                                           \
        const int error_ = (call);                                                                 \
        if (error_ != MPI_SUCCESS) return error_;                                                  \
    } while (0)

// A copy of the world, so that nothing mixes with the application's own messages.
static MPI_Comm everyone;
static MPI_Request pending;

static int find_place(module_place *place) {
    MPI_Comm machine;
    MPI_TRY(MPI_Comm_rank(everyone, &place->rank));
    MPI_TRY(MPI_Comm_size(everyone, &place->count));
    MPI_TRY(MPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
    MPI_TRY(MPI_Comm_rank(machine, &place->local_rank));
    MPI_TRY(MPI_Comm_size(machine, &place->local_count));
    return MPI_Comm_free(&machine);
}

static int start(module_place *place, bool *is_ours) {
    int was_started = 0, level = 0;
    MPI_TRY(MPI_Initialized(&was_started));
    *is_ours = !was_started;
    if (*is_ours) MPI_TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level));
    MPI_TRY(MPI_Comm_dup(MPI_COMM_WORLD, &everyone));
    MPI_TRY(MPI_Comm_set_errhandler(everyone, MPI_ERRORS_RETURN));
    return find_place(place);
}

static void stop(void) { MPI_Finalize(); }

static void note_exit(int code, void *place) { *(int *)place = code; }

static const int *watch_exit(void) {
    static int code;
    return on_exit(note_exit, &code) == 0 ? &code : NULL;
}

static int all_reduce(const void *source, void *result, int count, brazen_type type) {
#define SUM_IF(ours, theirs, ...)                                                                  \
    if (type == ours)                                                                              \
        return MPI_Iallreduce(source, result, count, theirs, MPI_SUM, everyone, &pending);
    MODULE_SUMMED_TYPES(SUM_IF)
#undef SUM_IF
    return MPI_ERR_TYPE;
}

// Each meeting is one of these, and the last may come after the application has ended MPI.
static int all_gather(const void *source, void *result, int size) {
    int has_ended = 0;
    MPI_TRY(MPI_Finalized(&has_ended));
    if (has_ended) return MPI_ERR_OTHER;
    return MPI_Iallgather(source, size, MPI_BYTE, result, size, MPI_BYTE, everyone, &pending);
}

static int all_to_all(const void *source, void *result, int size) {
    return MPI_Ialltoall(source, size, MPI_BYTE, result, size, MPI_BYTE, everyone, &pending);
}

static int broadcast(void *bytes, int size) {
    return MPI_Ibcast(bytes, size, MPI_BYTE, 0, everyone, &pending);
}

static int advance(bool *is_done) {
    int flag = 0;
    MPI_TRY(MPI_Test(&pending, &flag, MPI_STATUS_IGNORE));
    *is_done = flag;
    return MPI_SUCCESS;
}

static const char *explain(int error) {
    static char text[MPI_MAX_ERROR_STRING];
    int length = 0, has_ended = 0;
    MPI_Finalized(&has_ended);
    if (has_ended) return "it has been finalized";
    return MPI_Error_string(error, text, &length) == MPI_SUCCESS ? text : "an unknown error";
}

const module_functions *MODULE_ENTRY(void) {
    static const module_functions functions = {
        start, stop, watch_exit, all_reduce, all_gather, all_to_all, broadcast, advance, explain};
    return &functions;
}
