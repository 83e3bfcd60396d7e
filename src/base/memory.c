#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/format.h"

// No object is larger, which leaves room to add headers and padding to any size that passes.
#define LARGEST_SIZE ((size_t)PTRDIFF_MAX / 2)

enum { FIRST_BLOCK_SIZE = 4 << 10, LARGEST_BLOCK_SIZE = 256 << 10, FIRST_ARRAY_CAPACITY = 4 };

// AddressSanitizer sees an overrun only where each allocation has a block to itself.
#ifdef __SANITIZE_ADDRESS__
enum { LARGEST_SHARED_SIZE = 0 };
#else
enum { LARGEST_SHARED_SIZE = 32 << 10 };
#endif

typedef struct arena_block {
    struct arena_block *next;
    size_t size, used;
    _Alignas(max_align_t) unsigned char bytes[];
} arena_block;

static void *allocate(brazen_allocator allocator, size_t size) {
    return allocator.resize ? allocator.resize(allocator.self, NULL, size) : malloc(size);
}

static void *allocate_zeroed(brazen_allocator allocator, size_t size) {
    if (!allocator.resize) return calloc(1, size); // which leaves fresh pages untouched
    void *memory = allocate(allocator, size);
    return memory ? memset(memory, 0, size) : NULL;
}

static void release(brazen_allocator allocator, void *memory) {
    if (allocator.resize)
        allocator.resize(allocator.self, memory, 0);
    else
        free(memory);
}

// The byte before the aligned memory holds its distance from the start of the allocation.
void *memory_allocate(brazen_allocator allocator, size_t size) {
    unsigned char *start =
        size <= LARGEST_SIZE ? allocate(allocator, size + MEMORY_ALIGNMENT) : NULL;
    if (!start) return NULL;
    const size_t distance = MEMORY_ALIGNMENT - (uintptr_t)start % MEMORY_ALIGNMENT;
    start[distance - 1] = (unsigned char)distance;
    return start + distance;
}

void memory_free(brazen_allocator allocator, void *memory) {
    unsigned char *aligned = memory;
    if (aligned) release(allocator, aligned - aligned[-1]);
}

// Small allocations share the first block; a large one gets its own, behind that.
static arena_block *arena_add_block(arena *arena, size_t needed) {
    const bool shared = needed <= LARGEST_SHARED_SIZE;
    const size_t doubled = arena->blocks ? arena->blocks->size * 2 : 0;
    const size_t usual = MIN(MAX(doubled, FIRST_BLOCK_SIZE), LARGEST_BLOCK_SIZE);
    const size_t size = shared ? MAX(needed, usual) : needed;
    arena_block *block = allocate_zeroed(arena->allocator, sizeof *block + size);
    if (!block) return NULL;
    arena_block **link = shared || !arena->blocks ? &arena->blocks : &arena->blocks->next;
    block->size = size;
    block->next = *link;
    *link = block;
    return block;
}

void *arena_allocate(arena *arena, size_t count, size_t size) {
    size_t needed;
    if (__builtin_mul_overflow(count, size, &needed) || needed > LARGEST_SIZE) return NULL;
    needed = MAX(needed, 1); // keeps addresses distinct
    arena_block *block = arena->blocks;
    if (!block || block->used + needed > block->size) block = arena_add_block(arena, needed);
    if (!block) return NULL;
    void *memory = block->bytes + block->used;
    block->used += (size_t)round_up((int64_t)needed, _Alignof(max_align_t));
    return memory;
}

void *arena_copy(arena *arena, const void *items, size_t count, size_t size) {
    void *copy = arena_allocate(arena, count, size);
    if (copy && count && size) memcpy(copy, items, count * size);
    return copy;
}

char *arena_copy_text(arena *arena, const char *text, size_t length) {
    char *copy = length <= LARGEST_SIZE ? arena_allocate(arena, length + 1, 1) : NULL;
    if (copy && length) memcpy(copy, text, length);
    return copy;
}

char *arena_copy_string(arena *arena, const char *string) {
    return arena_copy_text(arena, string, strlen(string));
}

char *arena_print(arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = format_from(NULL, 0, format, arguments);
    va_end(arguments);
    char *string = length >= 0 ? arena_allocate(arena, (size_t)length + 1, 1) : NULL;
    if (!string) return NULL;
    va_start(arguments, format);
    format_from(string, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return string;
}

void arena_release(arena *arena) {
    // The arena may itself live in one of its blocks.
    const brazen_allocator allocator = arena->allocator;
    arena_block *block = arena->blocks;
    arena->blocks = NULL;
    while (block) {
        arena_block *next = block->next;
        release(allocator, block);
        block = next;
    }
}

// The capacity follows from the count: an array is full at each power of two.
void *arena_append(arena *arena, void *items, size_t *count, size_t size) {
    unsigned char *array;
    memcpy(&array, items, sizeof array);
    if (*count == 0 || (*count >= FIRST_ARRAY_CAPACITY && (*count & (*count - 1)) == 0)) {
        unsigned char *grown = arena_allocate(arena, MAX(*count * 2, FIRST_ARRAY_CAPACITY), size);
        if (!grown) return NULL;
        if (*count) memcpy(grown, array, *count * size);
        array = grown;
        memcpy(items, &array, sizeof array);
    }
    return memset(array + (*count)++ * size, 0, size);
}
