// The part of NCCL that we call. It is loaded at run time, and declared here so that building needs
// no toolkit; tests/standin/declarations.cpp compares it with NVIDIA's header.
#pragma once

#include "base/status.h"
#include "cuda/driver.h"

typedef struct nccl_communicator nccl_communicator;

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

enum { NCCL_BYTE = 1, NCCL_SUM = 0 };

// X(name, parameters); each returns 0 or an error.
#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetUniqueId, (nccl_id *))                                                                \
    X(ncclCommInitRank, (nccl_communicator **, int, nccl_id, int))                                 \
    X(ncclCommAbort, (nccl_communicator *))                                                        \
    X(ncclAllReduce,                                                                               \
      (const void *, void *, size_t, int, int, nccl_communicator *, driver_stream *))              \
    X(ncclAllGather, (const void *, void *, size_t, int, nccl_communicator *, driver_stream *))    \
    X(ncclSend, (const void *, size_t, int, int, nccl_communicator *, driver_stream *))            \
    X(ncclRecv, (void *, size_t, int, int, nccl_communicator *, driver_stream *))                  \
    X(ncclGroupStart, (void))                                                                      \
    X(ncclGroupEnd, (void))
