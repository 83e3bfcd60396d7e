// The GPU stand-in: a driver and an NVRTC that run the real kernels' source on the host, for tests.
// With build/standin/ first on LD_LIBRARY_PATH, brazen finds an sm_86 card of two multiprocessors.
//
// It takes every liberty that a GPU may take, so that mistakes show. Streams run only when waited
// for, a warp runs ahead of the others until a barrier stops it, cp.async lands at its wait, new
// memory holds NaNs, and the host cannot touch the device's memory. A kernel's fault is printed,
// and fails the next wait.
//
//   BRAZEN_STANDIN_ARCHITECTURE  86      BRAZEN_STANDIN_DRIVER     13000, for CUDA 13.0
//   BRAZEN_STANDIN_GPUS          1       BRAZEN_STANDIN_MEGABYTES  4096
//   BRAZEN_STANDIN_CACHE         the folder of compiled kernels; build/standin/objects
//   BRAZEN_STANDIN_FREEZE        the last rank stops at NCCL's nth meeting; connecting is the first
//   BRAZEN_STANDIN_IDLE          1 makes launches do nothing, for tests of what surrounds them
//   BRAZEN_STANDIN_LOG           a file that gets a line for each compilation, launch and so on
//
// Under gdb, say `handle SIGSEGV nostop noprint`: device memory opens to a kernel at first touch.
#pragma once

#include "base/embedded.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "device/machine.h"

#define STANDIN_DRIVER(name, suffix, parameters) BRAZEN_API driver_result name##suffix parameters;
#define STANDIN_NVRTC(name, parameters) BRAZEN_API int name parameters;
DRIVER_FUNCTIONS(STANDIN_DRIVER)
COMPILER_FUNCTIONS(STANDIN_NVRTC)

// For tests that play a caller with streams and contexts of its own.
BRAZEN_API driver_result cuCtxGetCurrent(driver_context **context);
BRAZEN_API driver_result cuStreamBeginCapture_v2(driver_stream *stream, int mode);
BRAZEN_API driver_result cuStreamEndCapture(driver_stream *stream, driver_graph **graph);

enum { STANDIN_MAX_THREADS = 1024, STANDIN_WARP = 32, STANDIN_PAGE = 1 << 16 };
enum { STANDIN_POISON = 0xff };

// --- common.c, in both libraries ---

extern const embedded_file standin_device_files[];

// What stands for a cubin: it names a shared object.
typedef struct standin_image {
    uint64_t stamp;
    char path[1024];
} standin_image;

uint64_t standin_hash(uint64_t before, const void *bytes, size_t size);
// Differs between builds of the stand-in that cannot run each other's kernels.
uint64_t standin_stamp(void);
int standin_setting(const char *name, int usual);
void standin_log(const char *event, const char *detail);
// As `realloc`, but it ends the process if there is no memory.
void *standin_resize(void *memory, size_t size);
bool standin_is_filled(const void *bytes, int value, size_t size);

// --- driver.c ---

struct driver_function {
    const standin_kernel *kernel;
    unsigned shared_limit;
};

// Holds the driver's one lock until the function returns, which it does at once without a context.
#define STANDIN_ENTER()                                                                            \
    __attribute__((cleanup(standin_unlock))) const bool has_context = standin_lock();              \
    if (!has_context) return DRIVER_INVALID_CONTEXT
bool standin_lock(void);
void standin_unlock(const bool *unused);

// Prints why a call is wrong.
PRINTF_LIKE(1) driver_result standin_refuse(const char *format, ...);

// --- memory.c ---

// Whether a range lies within one allocation on the device.
bool standin_memory_holds(const void *start, size_t size);
// Makes the allocation at an address accessible. False if there is none, or it already was.
bool standin_memory_open(const void *address);
// Closes all again. False if something was written next to one.
bool standin_memory_close(void);

// --- streams.c ---

void standin_finish_all_streams(void);

// For the stand-in of NCCL: host code in a stream's order, which may touch two places of the
// device's memory. It gets a copy of the `size` bytes of `details`.
typedef void standin_task(void *target, const void *source, const void *details);
BRAZEN_API driver_result standin_queue_task(driver_stream *stream, standin_task *task, void *target,
                                            const void *source, const void *details, size_t size);

// --- threads.c ---

typedef struct standin_launch {
    const standin_kernel *kernel;
    unsigned blocks, threads, shared_bytes;
} standin_launch;

extern standin_machine standin_the_machine;

// False after a fault.
bool standin_run(const standin_launch *launch, const void *arguments);
// Abandons the kernel that is running.
PRINTF_LIKE(1) _Noreturn void standin_fail(const char *format, ...);
// Checks that some bytes of shared memory are aligned, and are the block's.
void standin_check_shared(const void *address, unsigned bytes);

// Returns when all the lanes of `mask` have come or exited, and `complete` has seen their records.
// Those of the other lanes are null.
typedef void standin_completion(void *const records[STANDIN_WARP]);
void standin_meet(unsigned mask, void *record, standin_completion *complete);

// --- warps.c ---

void standin_add_instructions(standin_machine *machine);
// Finishes the copies that the running thread leaves behind.
void standin_finish_copies(void);
