// All that the library asks of the operating system. Paths are UTF-8.
#pragma once

#include "base/memory.h"
#include "base/status.h"

// --- Files. A failure's message names the path. ---

typedef struct os_mapping {
    const uint8_t *bytes;
    size_t size;
} os_mapping;

brazen_status *os_map_file(const char *path, os_mapping *mapping);
void os_unmap_file(os_mapping *mapping);

// Writes aside, flushes and renames: the path holds what it held before, or all of the bytes.
brazen_status *os_write_file(const char *path, const void *bytes, size_t size);

// Creates the missing folders of a path, as `mkdir -p` does.
brazen_status *os_create_folder(const char *path);

// The absolute path with every link followed, or null if there is no such file.
const char *os_resolve_path(arena *arena, const char *path);

// The folder that a path names its file in; "." if it names none.
const char *os_parent_folder(arena *arena, const char *path);

// The folder of the executable or shared library that holds this code, or null.
const char *os_own_folder(arena *arena);

// Null if the variable is unset or empty.
const char *os_variable(const char *name);

// --- Shared libraries ---

// Null if it cannot be loaded. Libraries stay loaded.
void *os_open_library(const char *path);
void (*os_find_function(void *library, const char *name))(void);

// --- Threads and time ---

// Ready for use when zeroed, and needs no clean-up.
typedef struct os_mutex {
    _Alignas(8) unsigned char opaque[64];
} os_mutex;

void os_lock(os_mutex *mutex);
void os_unlock(os_mutex *mutex);

// The cores that this process may use, given its affinity and its container's limit.
int os_core_count(void);

// Monotonic.
double os_seconds(void);
