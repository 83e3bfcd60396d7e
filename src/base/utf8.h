// Between UTF-8 and code points.
#pragma once

#include "base/span.h"

enum { UTF8_BROKEN = -1, UTF8_REPLACEMENT = 0xFFFD, UTF8_MAX_BYTES = 4 };

// Returns the code point at `*cursor`, in a string that ends in zero, and steps over it. For a
// broken sequence, it returns UTF8_BROKEN and steps over one byte.
int32_t utf8_next(const char **cursor);

// Returns the number of bytes written: 0 for a number that is no code point.
int utf8_encode(uint32_t point, char *bytes);
void utf8_append(text *text, uint32_t point);

// Returns how many of the first bytes, if any, could be the start of one character, and whether
// they are all of it.
size_t utf8_measure(span bytes, bool *is_whole);

// Returns the offset of the first byte that belongs to no character, or else the size.
size_t utf8_valid_size(span bytes);

// These take a character off one end of valid text that is not empty.
int32_t utf8_take_first(span *characters);
int32_t utf8_take_last(span *characters);

// The text after a byte order mark, if it has one.
span utf8_skip_mark(span characters);

// The text of a file as editors save it: after a mark, it may be UTF-8 or UTF-16. The result has
// null bytes if memory ran out.
span utf8_from_file(const void *bytes, size_t size, arena *arena);

// Whether a code point has Unicode's property White_Space.
bool utf8_is_space(int32_t point);
