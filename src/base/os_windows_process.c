#include "base/os_calendar.h"
#include "base/os_windows.h"

#include <process.h>
#include <string.h>

enum { THREAD_STACK_SIZE = 8 << 20 };

// --- The environment ---

static const char *read_variable(arena *arena, const char *name) {
    const wchar_t *key = os_to_wide(arena, name);
    const DWORD count = key ? GetEnvironmentVariableW(key, NULL, 0) : 0;
    wchar_t *value = count > 1 ? ARENA_NEW(arena, wchar_t, count) : NULL;
    if (!value || !GetEnvironmentVariableW(key, value, count)) return NULL;
    return os_copy_native_text(arena, value);
}

// Callers keep a value for as long as they like, so each that was ever seen stays, once.
static const char *keep(const char *value) {
    static os_mutex mutex;
    static arena kept;
    static const char **values;
    static size_t count;
    const char *copy = NULL;
    os_lock(&mutex);
    for (size_t index = 0; index < count && !copy; index++)
        if (strcmp(values[index], value) == 0) copy = values[index];
    if (!copy && (copy = arena_copy_string(&kept, value))) {
        const char **place = ARENA_APPEND(&kept, values, count);
        if (place) *place = copy;
    }
    os_unlock(&mutex);
    return copy;
}

const char *os_variable(const char *name) {
    arena scratch = {0};
    const char *value = read_variable(&scratch, name);
    if (value) value = keep(value);
    arena_release(&scratch);
    return value;
}

const char *os_cache_folder(arena *arena) { return read_variable(arena, "LOCALAPPDATA"); }

// --- Shared libraries ---

// What it needs in turn is sought beside it.
static HMODULE load_file(const wchar_t *path) {
    const DWORD places = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    return path ? LoadLibraryExW(path, NULL, places) : NULL;
}

// A bare name is first left to the loader, which knows what is loaded, and the system's folder.
static HMODULE load(arena *arena, const char *path) {
    if (os_file_name(path) != path) return load_file(os_to_wide_path(arena, path));
    const wchar_t *name = os_to_wide(arena, path);
    HMODULE library = name ? LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS) : NULL;
    return library ? library : load_file(os_search(arena, path, NULL));
}

void *os_open_library(const char *path) {
    arena scratch = {0};
    DWORD mode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); // or a damaged file opens a dialog
    HMODULE library = load(&scratch, path);
    SetThreadErrorMode(mode, NULL);
    arena_release(&scratch);
    return library;
}

void (*os_find_function(void *library, const char *name))(void) {
    return (void (*)(void))GetProcAddress(library, name);
}

// --- Threads and time ---

void os_lock(os_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex->opaque); }

void os_unlock(os_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex->opaque); }

static unsigned WINAPI run_thread(void *argument) {
    const os_thread *thread = argument;
    thread->function(thread->argument);
    return 0;
}

bool os_start_thread(os_thread *thread) {
    thread->handle = _beginthreadex(NULL, THREAD_STACK_SIZE, run_thread, thread,
                                    STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle != 0;
}

void os_join_thread(os_thread *thread) {
    WaitForSingleObject((HANDLE)thread->handle, INFINITE);
    CloseHandle((HANDLE)thread->handle);
}

void os_sleep_on(atomic_uint *word, unsigned value) {
    WaitOnAddress((void *)word, &value, sizeof value, INFINITE);
}

void os_wake(atomic_uint *word, int most_threads) {
    if (most_threads >= MAXIMUM_PROC_PER_GROUP)
        WakeByAddressAll((void *)word);
    else
        while (most_threads-- > 0) WakeByAddressSingle((void *)word);
}

unsigned os_process_generation(void) { return 1; }

// The mask is empty for a process that spans several groups of 64.
int os_core_count(void) {
    DWORD_PTR allowed = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return allowed ? __builtin_popcountll(allowed)
                   : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

double os_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

void os_pause(double seconds) {
    if (seconds > 0)
        Sleep((DWORD)MAX(seconds * 1000, 1));
    else
        SwitchToThread();
}

struct tm os_local_time(void) {
    struct tm now = {0};
    localtime_s(&now, &(time_t){time(NULL)});
    return now;
}

// --- Memory ---

// Large pages need a privilege that users lack.
void os_prefer_large_pages(void *memory, size_t size) { (void)memory, (void)size; }

// Unlocking pages that are not locked takes them out of the working set.
void os_release_pages(const os_mapping *mapping, const void *bytes, size_t size) {
    if (os_file_holds(mapping, bytes, size)) VirtualUnlock((void *)bytes, size);
}

size_t os_available_memory(void) {
    MEMORYSTATUSEX memory = {sizeof memory};
    if (!GlobalMemoryStatusEx(&memory)) return SIZE_MAX;
    return MIN(memory.ullAvailPhys, memory.ullAvailPageFile);
}
