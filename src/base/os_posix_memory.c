#define _GNU_SOURCE

#include <sys/mman.h>
#include <unistd.h>

#include "base/os.h"

void os_prefer_large_pages(void *memory, size_t size) {
    const size_t skipped = -(uintptr_t)memory % OS_LARGE_PAGE;
    if (size < skipped + OS_LARGE_PAGE) return;
#ifdef MADV_HUGEPAGE
    (void)madvise((char *)memory + skipped, (size - skipped) & -(size_t)OS_LARGE_PAGE,
                  MADV_HUGEPAGE);
#endif
}

void os_release_pages(const os_mapping *mapping, const void *bytes, size_t size) {
    if (!os_file_holds(mapping, bytes, size)) return;
    const size_t skipped = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((char *)bytes - skipped, skipped + size, MADV_DONTNEED);
}
