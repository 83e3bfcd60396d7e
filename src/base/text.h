// A growing string, and the reading of short ones.
#pragma once

#include "base/memory.h"

// It keeps its first failure, so that appends need no checks. Ready for use as `{.arena = arena}`.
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

// --- Reading ---

// What follows `start` in the string, or null if it starts otherwise.
const char *text_after(const char *string, const char *start);

// The value of a word "KEY=VALUE", or null if it has another key.
const char *text_value_of(const char *word, const char *key);

// Reads decimal digits, and returns what follows them. If there are none, or their number is out of
// range, it returns null and leaves `number` as it is.
const char *text_read_integer(const char *digits, int64_t least, int64_t most, int64_t *number);
// The same, for a string that holds nothing else.
bool text_is_integer(const char *digits, int64_t least, int64_t most, int64_t *number);

// Whether a name is the pattern, in which the first * stands for any text.
bool text_matches(const char *pattern, const char *name);

// Whether a path ends, in whichever case, in such as ".png".
bool text_has_extension(const char *path, const char *extension);
