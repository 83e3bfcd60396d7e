// Host memory: single allocations, and arenas that free all of theirs at once.
// Every function returns null when memory runs out or a size overflows, and never otherwise.
#pragma once

#include "base/common.h"

enum { MEMORY_ALIGNMENT = 64 };

// A zeroed allocator means `malloc`. Memory is aligned to MEMORY_ALIGNMENT, and not cleared.
void *memory_allocate(brazen_allocator allocator, size_t size);
void memory_free(brazen_allocator allocator, void *memory);

// Ready for use as `{.allocator = allocator}`.
typedef struct arena {
    brazen_allocator allocator;
    struct arena_block *blocks;
} arena;

// Zeroed, and aligned for any standard type.
void *arena_allocate(arena *arena, size_t count, size_t size);
void *arena_copy(arena *arena, const void *items, size_t count, size_t size);
char *arena_copy_text(arena *arena, const char *text, size_t length);
char *arena_copy_string(arena *arena, const char *string);
PRINTF_LIKE(2) char *arena_print(arena *arena, const char *format, ...);
void arena_release(arena *arena);

#define ARENA_NEW(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

// Appends a zeroed item to an array that only this macro has ever grown, and returns the item.
// `items` and `count` (a size_t) are lvalues; earlier items may move.
#define ARENA_APPEND(arena, items, count) arena_append(arena, &(items), &(count), sizeof *(items))
void *arena_append(arena *arena, void *items, size_t *count, size_t size);
