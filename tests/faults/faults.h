// libfaults.so makes the calls of one program or library fail, one at a time, and counts what it
// holds. It changes where that module's imports lead, so the module is the one that users get, and
// the rest of the process is left alone. tests/injection.py drives it.
#pragma once

#include <stdatomic.h>

#include "base/common.h"

typedef enum faults_kind {
    FAULTS_NONE,
    FAULTS_MEMORY,    // `malloc` and its kin, mappings and threads
    FAULTS_ALLOCATOR, // only what `faults_resize` is asked for
    FAULTS_DRIVER,    // NVIDIA's driver and NVRTC
    FAULTS_DISK,      // all that takes room in a file system
} faults_kind;

enum { FAULTS_MOST_CALLS = 1 << 20 };

// It lies in a file that the test maps too, so it serves within a process and between two.
typedef struct faults_ledger {
    atomic_int kind;                   // of the calls that are counted
    atomic_int first, last;            // those that fail, from 1; if `first` is 0, sites are noted
    atomic_int calls, failures;        // so far
    atomic_int on_host, on_device;     // blocks, mappings and the driver's objects that are held
    atomic_int is_context_lost;        // which takes the driver's objects with it
    uint64_t sites[FAULTS_MOST_CALLS]; // for each call, a hash of its nearest callers
} faults_ledger;

extern faults_ledger *faults;

// Watches a loaded library from now on. A preloaded libfaults.so watches the program, with the
// ledger that BRAZEN_FAULTS_LEDGER names.
BRAZEN_API void faults_watch(const char *library, const char *ledger);

// For a `brazen_allocator`.
BRAZEN_API void *faults_resize(void *self, void *memory, size_t size);

// Counts a call, and returns whether it is to fail. If so, it sets `errno`.
bool faults_strike(faults_kind kind, int error);

typedef void faults_function(void);

typedef struct faults_import {
    const char *name;
    faults_function *replacement;
} faults_import;

// clang-format off
#define FAULTS_IMPORT(name) {#name, (faults_function *)faulty_##name}
// clang-format on

// Each ends in `{0}`.
extern const faults_import faults_memory_imports[], faults_driver_imports[], faults_disk_imports[];
