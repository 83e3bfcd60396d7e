// Small things that every module uses.
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "brazen.h"

#define ARRAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#ifdef __MINGW32__ // where `printf` means Microsoft's dialect, though the functions speak C's
#define PRINTF_LIKE(position) __attribute__((format(gnu_printf, position, (position) + 1)))
#else
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#endif

static inline int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
static inline int64_t round_up(int64_t value, int64_t step) {
    return divide_up(value, step) * step;
}
static inline int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b == 0 ? MAX(a, -a) : greatest_common_divisor(b, a % b);
}
