// The stand-in's memory. An allocation ends as near to a guard page as its alignment allows, and
// is closed to the host: it opens only while a stream runs.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

enum { MEMORY_GPU_ALIGNMENT = 256, MEMORY_CANARY = 0xfe };

__attribute__((weak)) void __asan_poison_memory_region(const volatile void *, size_t);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *, size_t);

// A guard, `pages` (canaries, the bytes, canaries), and another guard.
typedef struct allocation {
    char *pages, *bytes;
    size_t span, size;
    bool open;
    struct allocation *next, *next_open;
} allocation;

static allocation *memory_all, *memory_opened;
static size_t memory_in_use;

static size_t memory_total(void) {
    return (size_t)standin_setting("BRAZEN_STANDIN_MEGABYTES", 4096) * 1000000;
}

static allocation *memory_find(const void *address) {
    allocation *found = memory_all;
    while (found && (uintptr_t)address - (uintptr_t)found->bytes >= found->size)
        found = found->next;
    return found;
}

bool standin_memory_holds(const void *start, size_t size) {
    const allocation *found = memory_find(start);
    return found && size <= found->size - (size_t)((const char *)start - found->bytes);
}

bool standin_memory_open(const void *address) {
    allocation *found = memory_find(address);
    if (!found || found->open) return false;
    mprotect(found->pages, found->span, PROT_READ | PROT_WRITE);
    found->open = true;
    found->next_open = memory_opened;
    memory_opened = found;
    return true;
}

static void memory_fill_margins(const allocation *block) {
    const size_t before = (size_t)(block->bytes - block->pages);
    const size_t after = block->span - before - block->size;
    memset(block->pages, MEMORY_CANARY, before);
    memset(block->bytes + block->size, MEMORY_CANARY, after);
    if (!__asan_poison_memory_region) return;
    __asan_poison_memory_region(block->pages, before);
    __asan_poison_memory_region(block->bytes + block->size, after);
}

// AddressSanitizer watches the margins itself, and for reads too.
static bool memory_margins_are_intact(const allocation *block) {
    const size_t before = (size_t)(block->bytes - block->pages);
    return __asan_poison_memory_region ||
           (standin_is_filled(block->pages, MEMORY_CANARY, before) &&
            standin_is_filled(block->bytes + block->size, MEMORY_CANARY,
                              block->span - before - block->size));
}

bool standin_memory_close(void) {
    bool intact = true;
    for (allocation *block = memory_opened; block; block = block->next_open) {
        if (!memory_margins_are_intact(block)) {
            standin_refuse("a kernel wrote next to an allocation of %zu bytes", block->size);
            memory_fill_margins(block);
            intact = false;
        }
        mprotect(block->pages, block->span, PROT_NONE);
        block->open = false;
    }
    memory_opened = NULL;
    return intact;
}

driver_result cuMemGetInfo_v2(size_t *available, size_t *total) {
    STANDIN_ENTER();
    *total = memory_total();
    *available = *total - MIN(memory_in_use, *total);
    return DRIVER_SUCCESS;
}

driver_result cuMemAlloc_v2(void **memory, size_t size) {
    STANDIN_ENTER();
    if (size == 0) return standin_refuse("an allocation cannot be empty");
    if (size > memory_total() || memory_in_use + size > memory_total()) return DRIVER_OUT_OF_MEMORY;
    const size_t span = (size_t)round_up((int64_t)size, sysconf(_SC_PAGESIZE));
    char *mapping =
        mmap(NULL, span + (size_t)2 * STANDIN_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return DRIVER_OUT_OF_MEMORY;
    char *pages = mapping + STANDIN_PAGE;
    char *bytes = pages + span - round_up((int64_t)size, MEMORY_GPU_ALIGNMENT);
    allocation *block = standin_resize(NULL, sizeof *block);
    *block = (allocation){pages, bytes, span, size, .next = memory_all};
    memory_all = block;
    memory_in_use += size;

    standin_memory_open(bytes);
    memset(bytes, STANDIN_POISON, size);
    memory_fill_margins(block);
    standin_memory_close();
    *memory = bytes;
    return DRIVER_SUCCESS;
}

driver_result cuMemFree_v2(void *memory) {
    STANDIN_ENTER();
    standin_finish_all_streams();
    allocation **link = &memory_all;
    while (*link && (*link)->bytes != memory) link = &(*link)->next;
    allocation *block = *link;
    if (!block) return standin_refuse("%p is freed, but is not allocated", memory);
    *link = block->next;
    memory_in_use -= block->size;
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(block->pages, block->span);
    munmap(block->pages - STANDIN_PAGE, block->span + (size_t)2 * STANDIN_PAGE);
    free(block);
    return DRIVER_SUCCESS;
}

// --- Pinned host memory ---

driver_result cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
    STANDIN_ENTER();
    (void)flags;
    *memory = memset(standin_resize(NULL, size), STANDIN_POISON, size);
    return DRIVER_SUCCESS;
}

driver_result cuMemHostGetDevicePointer_v2(void **address, void *memory, unsigned flags) {
    STANDIN_ENTER();
    *address = memory;
    return flags ? DRIVER_INVALID_VALUE : DRIVER_SUCCESS;
}

driver_result cuMemFreeHost(void *memory) {
    STANDIN_ENTER();
    standin_finish_all_streams();
    free(memory);
    return DRIVER_SUCCESS;
}
