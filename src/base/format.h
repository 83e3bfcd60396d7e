// Formats text. Planning a GPU run prints its kernels' source, in which libc would spend as long
// as all else takes together, so the directives for strings and integers are handled here.
#pragma once

#include <stdarg.h>

#include "base/common.h"

// As `vsnprintf` and `snprintf`.
int format_from(char *buffer, size_t size, const char *format, va_list arguments);
PRINTF_LIKE(3) int format_into(char *buffer, size_t size, const char *format, ...);
