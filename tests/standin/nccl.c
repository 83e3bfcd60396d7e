// A libnccl.so.2 for the stand-in's streams. Its ranks leave their data in memory that they share,
// and wait for each other as NCCL's kernels do: until they are aborted.
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collective/nccl.h"
#include "standin.h"

#define STANDIN_NCCL(name, parameters) BRAZEN_API int name parameters;
NCCL_FUNCTIONS(STANDIN_NCCL)
BRAZEN_API const char *ncclGetErrorString(int error);

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5 };
enum { MOST_RANKS = 4, BOX_BYTES = 4 << 20 };

// X(NCCL's number, the type)
#define SUMMED_TYPES(X) X(2, int32_t) X(4, int64_t) X(7, float) X(8, double)

typedef struct post_office {
    atomic_int arrivals;
    _Alignas(8) char boxes[MOST_RANKS][MOST_RANKS][BOX_BYTES]; // by sender and receiver
} post_office;

// Work that is still queued may outlive one, so it is never freed.
struct nccl_communicator {
    post_office *office;
    int rank, count, meetings;
    atomic_bool is_aborted;
};

typedef struct parcel {
    nccl_communicator *communicator;
    int sender, receiver;
    size_t size;
    int summed_type; // or 0, to copy
} parcel;

// What a collective has still to fetch, once all ranks have posted.
static struct {
    struct {
        void *result;
        parcel parcel;
    } items[MOST_RANKS];
    int count;
    driver_stream *stream;
} awaited;

// --- In a stream's order ---

static char *box_of(const parcel *parcel) {
    return parcel->communicator->office->boxes[parcel->sender][parcel->receiver];
}

static void post(void *unused, const void *source, const void *details) {
    (void)unused;
    memcpy(box_of(details), source, ((const parcel *)details)->size);
}

static void fetch(void *result, const void *unused, const void *details) {
    (void)unused;
    const parcel *parcel = details;
#define ADD(number, type)                                                                          \
    for (size_t at = 0; parcel->summed_type == (number) && at < parcel->size / sizeof(type); at++) \
        ((type *)result)[at] += ((const type *)box_of(parcel))[at];
    SUMMED_TYPES(ADD)
    if (!parcel->summed_type) memcpy(result, box_of(parcel), parcel->size);
}

static void meet(void *unused, const void *also_unused, const void *details) {
    (void)unused, (void)also_unused;
    nccl_communicator *own = ((const parcel *)details)->communicator;
    if (++own->meetings == standin_setting("BRAZEN_STANDIN_FREEZE", 0) &&
        own->rank == own->count - 1)
        raise(SIGSTOP);
    own->office->arrivals++;
    while (own->office->arrivals < own->meetings * own->count && !own->is_aborted) usleep(100);
}

// --- Queueing ---

static int queue(driver_stream *stream, standin_task *task, void *result, const void *source,
                 parcel parcel) {
    if (parcel.size > BOX_BYTES || parcel.communicator->is_aborted) return INVALID_USAGE;
    return standin_queue_task(stream, task, result, source, &parcel, sizeof parcel) ? SYSTEM_ERROR
                                                                                    : 0;
}

static int await(void *result, parcel parcel, driver_stream *stream) {
    if (awaited.count == MOST_RANKS) return INVALID_USAGE;
    awaited.items[awaited.count].result = result;
    awaited.items[awaited.count++].parcel = parcel;
    awaited.stream = stream;
    return 0;
}

int ncclGroupStart(void) { return awaited.count ? INVALID_USAGE : 0; }

int ncclGroupEnd(void) {
    if (awaited.count == 0) return 0;
    standin_log("nccl", "collective");
    int error = queue(awaited.stream, meet, NULL, NULL, awaited.items[0].parcel);
    for (int index = 0; !error && index < awaited.count; index++)
        error = queue(awaited.stream, fetch, awaited.items[index].result, NULL,
                      awaited.items[index].parcel);
    awaited.count = 0;
    return error ? error : queue(awaited.stream, meet, NULL, NULL, awaited.items[0].parcel);
}

static size_t size_of(size_t count, int type) {
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8};
    return count * sizes[type];
}

int ncclSend(const void *source, size_t count, int type, int peer, nccl_communicator *own,
             driver_stream *stream) {
    return queue(stream, post, NULL, source, (parcel){own, own->rank, peer, size_of(count, type)});
}

int ncclRecv(void *result, size_t count, int type, int peer, nccl_communicator *own,
             driver_stream *stream) {
    return await(result, (parcel){own, peer, own->rank, size_of(count, type)}, stream);
}

int ncclAllReduce(const void *source, void *result, size_t count, int type, int function,
                  nccl_communicator *own, driver_stream *stream) {
    if (function != NCCL_SUM) return INVALID_USAGE;
    int error = ncclSend(source, count, type, 0, own, stream);
    for (int peer = 0; !error && peer < own->count; peer++)
        error =
            await(result, (parcel){own, peer, 0, size_of(count, type), peer ? type : 0}, stream);
    return error ? error : ncclGroupEnd();
}

int ncclAllGather(const void *source, void *result, size_t count, int type, nccl_communicator *own,
                  driver_stream *stream) {
    const size_t size = size_of(count, type);
    int error = ncclSend(source, count, type, 0, own, stream);
    for (int peer = 0; !error && peer < own->count; peer++)
        error = await((char *)result + (size_t)peer * size, (parcel){own, peer, 0, size}, stream);
    return error ? error : ncclGroupEnd();
}

// --- Communicators ---

const char *ncclGetErrorString(int error) {
    return error == INVALID_USAGE ? "invalid usage" : "unhandled system error";
}

// The id is the path of the shared memory, which rank 0 holds open until all have come.
int ncclGetUniqueId(nccl_id *id) {
    const int file = memfd_create("nccl", MFD_CLOEXEC);
    snprintf(id->bytes, sizeof id->bytes, "/proc/%d/fd/%d", getpid(), file);
    return file < 0 || ftruncate(file, sizeof(post_office)) ? SYSTEM_ERROR : 0;
}

int ncclCommInitRank(nccl_communicator **communicator, int count, nccl_id id, int rank) {
    if (count > MOST_RANKS) return INVALID_USAGE;
    const int file = open(id.bytes, O_RDWR | O_CLOEXEC);
    post_office *office = mmap(NULL, sizeof *office, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (office == MAP_FAILED) return SYSTEM_ERROR;
    *communicator = standin_resize(NULL, sizeof **communicator);
    **communicator = (nccl_communicator){office, rank, count};
    meet(NULL, NULL, &(parcel){*communicator});
    if (rank == 0) close((int)strtol(strrchr(id.bytes, '/') + 1, NULL, 10));
    return 0;
}

int ncclCommAbort(nccl_communicator *communicator) {
    return atomic_exchange(&communicator->is_aborted, true) ? INVALID_USAGE : 0;
}
