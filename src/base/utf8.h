// Between UTF-8 and code points.
#pragma once

#include "base/common.h"

enum { UTF8_BROKEN = -1, UTF8_MAX_BYTES = 4 };

// Returns the code point at `*cursor`, in a string that ends in zero, and steps over it. For a
// broken sequence, it returns UTF8_BROKEN and steps over one byte.
int32_t utf8_next(const char **cursor);

// Returns the number of bytes written: 0 for a number that is no code point.
int utf8_encode(uint32_t point, char *bytes);
