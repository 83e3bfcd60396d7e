#define _GNU_SOURCE
#include "base/os.h"
#include "base/os_calendar.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/os_posix.h"

enum { THREAD_STACK_SIZE = 8 << 20, MOST_CORES = 8192 };

static unsigned process_generation = 1;

// --- The environment ---

const char *os_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const char *os_cache_folder(arena *arena) {
    const char *chosen = os_variable("XDG_CACHE_HOME"), *home = os_variable("HOME");
    if (chosen && chosen[0] == '/') return chosen; // the standard has relative paths ignored
    return home ? arena_print(arena, "%s/.cache", home) : NULL;
}

const char *os_own_folder(arena *arena) {
    // The loader knows a library's path, but for the program only the name that it was called by.
    const void *program_headers = (const void *)getauxval(AT_PHDR);
    Dl_info own, program;
    const bool in_library = dladdr(&process_generation, &own) &&
                            dladdr(program_headers, &program) && own.dli_fbase != program.dli_fbase;
    const char *path = os_resolve_path(arena, in_library ? own.dli_fname : "/proc/self/exe");
    return path ? os_parent_folder(arena, path) : NULL;
}

// --- Shared libraries ---

void *os_open_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

void (*os_find_function(void *library, const char *name))(void) {
    const union {
        void *address;
        void (*function)(void);
    } symbol = {dlsym(library, name)};
    return symbol.function;
}

const char *os_library_path(arena *arena, void *library) {
    const struct link_map *map;
    return dlinfo(library, RTLD_DI_LINKMAP, &map) ? NULL : os_resolve_path(arena, map->l_name);
}

// --- Threads and time ---

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(os_mutex), "os_mutex is too small");

void os_lock(os_mutex *mutex) { pthread_mutex_lock((pthread_mutex_t *)mutex->opaque); }

void os_unlock(os_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex->opaque); }

static void *run_thread(void *argument) {
    const os_thread *thread = argument;
    thread->function(thread->argument);
    return NULL;
}

bool os_start_thread(os_thread *thread) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);

    // A thread inherits its mask. Faults stay unblocked, so that crash handlers see them.
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t index = 0; index < ARRAY_COUNT(faults); index++) sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t handle;
    const bool started = pthread_create(&handle, &attributes, run_thread, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    pthread_attr_destroy(&attributes);
    if (started) thread->handle = (uintptr_t)handle;
    return started;
}

void os_join_thread(os_thread *thread) { pthread_join((pthread_t)thread->handle, NULL); }

void os_sleep_on(atomic_uint *word, unsigned value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void os_wake(atomic_uint *word, int most_threads) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, most_threads, NULL, NULL, 0);
}

static void count_fork(void) { process_generation++; }

static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

unsigned os_process_generation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    return process_generation;
}

void os_pause(double seconds) {
    const time_t whole = (time_t)seconds;
    if (seconds > 0)
        nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
    else
        sched_yield();
}

double os_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// --- Cores ---

// The number at `position` in a control group's file; 0 for a word such as "max", or without one.
static int64_t read_group_number(const char *root, const char *group, const char *name,
                                 int position) {
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s%s/%s", root, group, name) >= PATH_MAX) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char *place = fgets(line, sizeof line, file);
    fclose(file);
    int64_t number = 0;
    for (int index = 0; place && index <= position; index++) number = strtoll(place, &place, 10);
    return number;
}

// A group is bound by its own quota and by those of its ancestors.
static int apply_group_quotas(int cores, const char *groups, char *group, bool unified) {
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        *end = '\0';
        const int64_t quota =
            read_group_number(groups, group, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        const int64_t period =
            read_group_number(groups, group, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
        if (quota > 0 && period > 0) cores = (int)MIN(cores, divide_up(quota, period));
    }
    return cores;
}

// Lines read "number:controllers:group", and the unified hierarchy's has no controllers.
int os_apply_quotas(int cores, os_control_groups paths) {
    FILE *file = fopen(paths.membership, "re");
    if (!file) return cores;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        char *group = strchr(line, '/');
        const bool unified = strstr(line, "::/") != NULL;
        if (group && (unified || strstr(line, "cpu,") || strstr(line, "cpu:")))
            cores =
                apply_group_quotas(cores, unified ? paths.unified : paths.older, group, unified);
    }
    fclose(file);
    return cores;
}

int os_core_count(void) {
    cpu_set_t allowed[MOST_CORES / CPU_SETSIZE];
    const long cores = sched_getaffinity(0, sizeof allowed, allowed) == 0
                           ? CPU_COUNT_S(sizeof allowed, allowed)
                           : sysconf(_SC_NPROCESSORS_ONLN);
    const os_control_groups paths = {"/proc/self/cgroup", "/sys/fs/cgroup", "/sys/fs/cgroup/cpu"};
    return os_apply_quotas((int)MAX(cores, 1), paths);
}

// --- Memory ---

// Inside a container, its own control group is the root.
size_t os_available_memory(void) {
    static const char key[] = "MemAvailable:";
    int64_t bytes = INT64_MAX;
    FILE *file = fopen("/proc/meminfo", "re");
    for (char line[128]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            bytes = strtoll(line + strlen(key), NULL, 10) * 1024;
    if (file) fclose(file);
    static const char *const limits[] = {"memory.max", "memory/memory.limit_in_bytes"};
    for (size_t index = 0; index < ARRAY_COUNT(limits); index++) {
        const int64_t limit = read_group_number("/sys/fs/cgroup", "", limits[index], 0);
        if (limit > 0) bytes = MIN(bytes, limit);
    }
    return (size_t)bytes;
}

struct tm os_local_time(void) {
    struct tm now = {0};
    localtime_r(&(time_t){time(NULL)}, &now);
    return now;
}
