#define _GNU_SOURCE

#include <sys/mman.h>

#include "base/os.h"

enum { LARGE_PAGE = 2 << 20 };

void os_prefer_large_pages(void *memory, size_t size) {
    const size_t skipped = -(uintptr_t)memory % LARGE_PAGE;
    if (size < skipped + LARGE_PAGE) return;
#ifdef MADV_HUGEPAGE
    (void)madvise((char *)memory + skipped, (size - skipped) & -(size_t)LARGE_PAGE, MADV_HUGEPAGE);
#endif
}
