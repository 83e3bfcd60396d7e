// The kernels that are loaded on a GPU, which all of its plans share. A source that is not among
// them comes from the cache, or else from the compiler.
#pragma once

#include "backend/backend.h"
#include "base/os.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"

typedef struct cuda_modules {
    const cuda_driver *driver; // null for a GPU that is not there, for which nothing is loaded
    const backend_options *options;
    hash identity;
    os_mutex table_lock; // brief, so that finding a kernel never waits for the compiler
    hash_table by_key;
    os_mutex loading_lock; // guards what follows
    cuda_compiler compiler;
    struct cuda_module *newest;
    arena arena;
} cuda_modules;

typedef struct cuda_module_request {
    const char *entry, *source;
    uint32_t shared_bytes;
    bool wants_all_shared;     // rather than a larger L1 cache, as its neighbours do
    bool is_trial;             // it is only timed, so an engine file has no use for it
    driver_function *function; // the answer
} cuda_module_request;

// `modules` must not move. The other two need the GPU's context to be current.
void cuda_modules_init(cuda_modules *modules, const cuda_driver *driver,
                       const backend_options *options, int architecture);
void cuda_modules_release(cuda_modules *modules);

// Answers the requests, compiling in parallel what it must. Any thread may call it.
brazen_status *cuda_modules_find(cuda_modules *modules, cuda_module_request *requests, size_t count,
                                 arena *scratch);

// Whether NVRTC has been loaded.
bool cuda_modules_can_compile(cuda_modules *modules);
