// What brazen needs of MPI. module/mpi.c gives it as a library of its own, so that nothing else
// links MPI. One thread at a time calls it.
#pragma once

#include "base/common.h"

#define MODULE_FILE "libbrazen_mpi.so"
#define MODULE_ENTRY brazen_mpi_module_2 // its number rises with any change here

typedef struct module_place {
    int rank, count;             // among all the processes
    int local_rank, local_count; // among those of this machine
} module_place;

// X(our name for a type that is summed, MPI's, NCCL's number for it)
#define MODULE_SUMMED_TYPES(X)                                                                     \
    X(BRAZEN_INT32, MPI_INT32_T, 2)                                                                \
    X(BRAZEN_INT64, MPI_INT64_T, 4)                                                                \
    X(BRAZEN_FLOAT32, MPI_FLOAT, 7)                                                                \
    X(BRAZEN_FLOAT64, MPI_DOUBLE, 8)

// Those that return a number give 0, or MPI's error.
typedef struct module_functions {
    // Waits for all ranks. `is_ours` says that it was not the application that started MPI.
    int (*start)(module_place *place, bool *is_ours);
    void (*stop)(void);
    // Where the exit code will be for the exit handlers that are registered so far; or null. It is
    // here because this library, unlike its caller, is never unloaded.
    const int *(*watch_exit)(void);

    // Each begins a collective. `size` counts the bytes that one rank gives to one other.
    int (*all_reduce)(const void *source, void *result, int count, brazen_type type);
    int (*all_gather)(const void *source, void *result, int size);
    int (*all_to_all)(const void *source, void *result, int size);
    int (*broadcast)(void *bytes, int size);
    int (*advance)(bool *is_done);

    // Valid until the next call.
    const char *(*explain)(int error);
} module_functions;

BRAZEN_API const module_functions *MODULE_ENTRY(void);
