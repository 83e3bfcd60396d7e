// Any element as a float64, an int64 or a uint64, for code that is written once for all types.
#pragma once

#include <math.h>

#include "base/common.h"

typedef union wide {
    double real;
    int64_t integer;
    uint64_t natural;
} wide;

// A key that orders as the number does, with NaN last. `type` is one of the three.
static inline uint64_t wide_sort_key(wide number, brazen_type type) {
    const uint64_t sign = UINT64_C(1) << 63;
    if (type == BRAZEN_UINT64) return number.natural;
    if (type == BRAZEN_INT64) return number.natural ^ sign;
    if (isnan(number.real)) return UINT64_MAX;
    return number.real < 0 ? ~number.natural : number.natural | sign;
}
