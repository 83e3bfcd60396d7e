// Compiles kernel source to machine code with NVRTC, which is loaded at run time.
#pragma once

#include "base/hash.h"
#include "base/status.h"

typedef struct compiler_program compiler_program;

// X(name, parameters). Each returns 0 for success.
#define COMPILER_FUNCTIONS(X)                                                                      \
    X(nvrtcVersion, (int *, int *))                                                                \
    X(nvrtcGetNumSupportedArchs, (int *))                                                          \
    X(nvrtcGetSupportedArchs, (int *))                                                             \
    X(nvrtcCreateProgram, (compiler_program **, const char *, const char *, int,                   \
                           const char *const *, const char *const *))                              \
    X(nvrtcDestroyProgram, (compiler_program **))                                                  \
    X(nvrtcCompileProgram, (compiler_program *, int, const char *const *))                         \
    X(nvrtcGetProgramLogSize, (compiler_program *, size_t *))                                      \
    X(nvrtcGetProgramLog, (compiler_program *, char *))                                            \
    X(nvrtcGetCUBINSize, (compiler_program *, size_t *))                                           \
    X(nvrtcGetCUBIN, (compiler_program *, char *))

typedef struct cuda_compiler {
    int architecture; // 75, 86, 90, 120...
    void *library;    // null until it is loaded
#define COMPILER_FIELD(name, parameters) int(*name) parameters;
    COMPILER_FUNCTIONS(COMPILER_FIELD)
#undef COMPILER_FIELD
} cuda_compiler;

typedef struct cuda_binary {
    const void *bytes;
    size_t size;
} cuda_binary;

// Stands for all that decides a binary, other than its source. It does not need NVRTC.
hash cuda_compiler_identity(const cuda_compiler *compiler);

// Finds an NVRTC that knows the architecture, and whose code a driver of this version can load.
brazen_status *cuda_compiler_load(cuda_compiler *compiler, int driver_version, arena *arena);

// Any thread may call it. With `forbid_spills`, a kernel that spills registers is a failure.
brazen_status *cuda_compile(const cuda_compiler *compiler, const char *entry, const char *source,
                            bool forbid_spills, arena *arena, cuda_binary *binary);
