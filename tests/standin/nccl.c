// A libnccl.so.2 for one rank, whose collectives are copies on the stand-in's streams.
#include "collective/nccl.h"
#include "standin.h"

#define STANDIN_NCCL(name, parameters) BRAZEN_API int name parameters;
NCCL_FUNCTIONS(STANDIN_NCCL)
BRAZEN_API const char *ncclGetErrorString(int error);

enum { INVALID_USAGE = 5 };

struct nccl_communicator {
    const void *sent;
};

static nccl_communicator only;

static int copy(const void *source, void *result, size_t count, int type, driver_stream *stream) {
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8};
    standin_log("nccl", "collective");
    return cuMemcpyDtoDAsync_v2(result, source, count * sizes[type], stream) ? INVALID_USAGE : 0;
}

const char *ncclGetErrorString(int error) { return error ? "the stand-in has one rank" : "none"; }

int ncclGetUniqueId(nccl_id *id) {
    *id = (nccl_id){"stand-in"};
    return 0;
}

int ncclCommInitRank(nccl_communicator **communicator, int count, nccl_id id, int rank) {
    *communicator = &only;
    return count == 1 && rank == 0 && id.bytes[0] ? 0 : INVALID_USAGE;
}

int ncclCommAbort(nccl_communicator *communicator) { return communicator != &only; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }

int ncclAllReduce(const void *source, void *result, size_t count, int type, int function,
                  nccl_communicator *communicator, driver_stream *stream) {
    if (function != NCCL_SUM || communicator != &only) return INVALID_USAGE;
    return copy(source, result, count, type, stream);
}

int ncclAllGather(const void *source, void *result, size_t count, int type,
                  nccl_communicator *communicator, driver_stream *stream) {
    return communicator == &only ? copy(source, result, count, type, stream) : INVALID_USAGE;
}

int ncclSend(const void *source, size_t count, int type, int peer, nccl_communicator *communicator,
             driver_stream *stream) {
    (void)count, (void)type, (void)stream;
    communicator->sent = source;
    return peer == 0 ? 0 : INVALID_USAGE;
}

int ncclRecv(void *result, size_t count, int type, int peer, nccl_communicator *communicator,
             driver_stream *stream) {
    return peer == 0 ? copy(communicator->sent, result, count, type, stream) : INVALID_USAGE;
}
