// A growing string. It keeps its first failure, so that appends need no checks.
#pragma once

#include "base/memory.h"

// Ready for use as `{.arena = arena}`.
typedef struct text {
    arena *arena;
    char *characters;
    size_t length, capacity;
    bool failed;
} text;

void text_append(text *text, const char *characters);
void text_append_bytes(text *text, const void *bytes, size_t size);
PRINTF_LIKE(2) void text_print(text *text, const char *format, ...);

// The string so far, or null if memory ran out.
const char *text_string(const text *text);

// Whether a name is the pattern, in which the first * stands for any text.
bool text_matches(const char *pattern, const char *name);

// Whether a path ends, in whichever case, in such as ".png".
bool text_has_extension(const char *path, const char *extension);
