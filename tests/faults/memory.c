// Host memory that runs out.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "faults.h"

static bool runs_out(void) { return faults_strike(FAULTS_MEMORY, ENOMEM); }

static void *held(void *memory) {
    faults->on_host += memory != NULL;
    return memory;
}

static void *faulty_malloc(size_t size) { return runs_out() ? NULL : held(malloc(size)); }

static void *faulty_calloc(size_t count, size_t size) {
    return runs_out() ? NULL : held(calloc(count, size));
}

static void *faulty_realloc(void *memory, size_t size) {
    if (!memory) return faulty_malloc(size);
    return runs_out() ? NULL : realloc(memory, size);
}

static char *faulty_strdup(const char *text) { return runs_out() ? NULL : held(strdup(text)); }

static void faulty_free(void *memory) {
    faults->on_host -= memory != NULL;
    free(memory);
}

static void *faulty_mmap(void *address, size_t size, int access, int flags, int file, off_t start) {
    void *pages = runs_out() ? MAP_FAILED : mmap(address, size, access, flags, file, start);
    faults->on_host += pages != MAP_FAILED;
    return pages;
}

static int faulty_munmap(void *pages, size_t size) {
    faults->on_host--;
    return munmap(pages, size);
}

static int faulty_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                 void *(*function)(void *), void *argument) {
    return runs_out() ? EAGAIN : pthread_create(thread, attributes, function, argument);
}

const faults_import faults_memory_imports[] = {
    FAULTS_IMPORT(malloc), FAULTS_IMPORT(calloc),         FAULTS_IMPORT(realloc),
    FAULTS_IMPORT(strdup), FAULTS_IMPORT(free),           FAULTS_IMPORT(mmap),
    FAULTS_IMPORT(munmap), FAULTS_IMPORT(pthread_create), {0},
};

void *faults_resize(void *self, void *memory, size_t size) {
    (void)self;
    if (size) return faults_strike(FAULTS_ALLOCATOR, ENOMEM) ? NULL : faulty_realloc(memory, size);
    faulty_free(memory);
    return NULL;
}
