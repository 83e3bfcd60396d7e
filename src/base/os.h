// All that the library asks of the operating system. Paths are UTF-8.
#pragma once

#include <stdatomic.h>

#include "base/memory.h"
#include "base/status.h"

// The system's characters, its name for one of our libraries, and whatever else differs by a word.
#ifdef _WIN32
typedef wchar_t os_character;
#define OS_LIBRARY(name) name ".dll"
#define OS_CHOICE(posix, windows) windows
#else
typedef char os_character;
#define OS_LIBRARY(name) "lib" name ".so"
#define OS_CHOICE(posix, windows) posix
#endif

// In UTF-8, or null if memory ran out.
char *os_copy_native_text(arena *arena, const os_character *text);

// --- Files. A failure's message names the path. ---

typedef struct os_mapping {
    const uint8_t *bytes;
    size_t size;
    bool is_of_file; // so that its pages can be read again
} os_mapping;

// A pipe is read to its end instead.
brazen_status *os_map_file(const char *path, os_mapping *mapping);
// Zeros that take no memory.
brazen_status *os_map_zeros(size_t size, os_mapping *mapping);
void os_unmap_file(os_mapping *mapping);
// Whether the mapping is of a file, and has these bytes.
bool os_file_holds(const os_mapping *mapping, const void *bytes, size_t size);
// A hint that the process need not hold these bytes in memory, if they are a mapped file's.
void os_release_pages(const os_mapping *mapping, const void *bytes, size_t size);

// Writes aside, flushes and renames: the path holds what it held before, or all of the bytes.
// A link is followed and kept; a device or a pipe is written to directly.
brazen_status *os_write_file(const char *path, const void *bytes, size_t size);

// Takes a file's bytes in order.
typedef struct os_sink {
    brazen_status *(*write)(void *self, const void *bytes, size_t size);
    void *self;
} os_sink;

// As `os_write_file`, for bytes that come in pieces. Where the file system allows it, the file has
// no name until it is whole, so that a killed process leaves nothing behind.
typedef brazen_status *os_producer(void *self, os_sink sink);
brazen_status *os_stream_file(const char *path, os_producer *produce, void *self);

// Fails as `os_write_file` would, room aside, but leaves nothing behind.
brazen_status *os_check_writable(const char *path);

// How the name starts of a file that is being written aside.
#define OS_UNFINISHED_PREFIX ".brazen-unfinished-"

typedef enum os_file_kind { OS_MISSING, OS_PLAIN_FILE, OS_FOLDER, OS_SPECIAL_FILE } os_file_kind;

os_file_kind os_file_kind_of(const char *path);

typedef struct os_file {
    const char *name, *path;
    uint64_t size;
    double modified; // in seconds
} os_file;

// The plain files in a folder, as far as it can be read.
os_file *os_list_files(arena *arena, const char *folder, size_t *count);
// By the bytes of their names.
void os_sort_files(os_file *files, size_t count);

// Replaces the file `to`, and returns whether it could.
bool os_move_file(const char *from, const char *to);

// These do what they can, and report nothing.
void os_touch_file(const char *path);
void os_remove_file(const char *path);
void os_remove_folder(const char *path); // if it is empty

// Creates the missing folders of a path, as `mkdir -p` does.
brazen_status *os_create_folder(const char *path);

// The absolute path with every link followed, or null if there is no such file. Its parts are
// divided by "/" on every system.
const char *os_resolve_path(arena *arena, const char *path);

// Whether a path starts from a root or a drive, and so cannot be appended to a folder.
bool os_is_rooted(const char *path);

// What follows a path's folders.
const char *os_file_name(const char *path);

// The folder that a path names its file in; "." if it names none.
const char *os_parent_folder(arena *arena, const char *path);

// The folder of the executable or shared library that holds this code, or null.
const char *os_own_folder(arena *arena);

// Where the user's programs keep their caches, or null.
const char *os_cache_folder(arena *arena);

// Null if the variable is unset or empty.
const char *os_variable(const char *name);

// --- Memory ---

enum { OS_LARGE_PAGE = 2 << 20 };

// A hint for an array that is streamed through: fewer page faults, and fewer misses of the TLB.
void os_prefer_large_pages(void *memory, size_t size);

// The bytes that this process could still take without swapping, given its container's limit.
size_t os_available_memory(void);

// --- Shared libraries ---

// Null if it cannot be loaded. Libraries stay loaded.
void *os_open_library(const char *path);
void (*os_find_function(void *library, const char *name))(void);
// As `os_resolve_path` gives it.
const char *os_library_path(arena *arena, void *library);

// --- Threads and time ---

// Ready for use when zeroed, and needs no clean-up.
typedef struct os_mutex {
    _Alignas(8) unsigned char opaque[64];
} os_mutex;

void os_lock(os_mutex *mutex);
void os_unlock(os_mutex *mutex);

// Stays in place from `os_start_thread` to `os_join_thread`.
typedef struct os_thread {
    void (*function)(void *argument);
    void *argument;
    uintptr_t handle;
} os_thread;

// Calls the thread's function with its argument. The thread leaves signals to the application.
bool os_start_thread(os_thread *thread);
void os_join_thread(os_thread *thread);

// Sleeps until it is woken, unless the word has ceased to hold `value`. It may return early.
void os_sleep_on(atomic_uint *word, unsigned value);
void os_wake(atomic_uint *word, int most_threads);

// Differs in the child of a `fork`, which has lost its parent's other threads. Never 0.
unsigned os_process_generation(void);

// The cores that this process may use, given its affinity and its container's limit.
int os_core_count(void);

// Sleeps; or with 0, lets another thread have the core.
void os_pause(double seconds);

// Monotonic.
double os_seconds(void);
