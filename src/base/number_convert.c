// A chunk of elements is read as floats, doubles or 64-bit integers, and written from those.
#include "base/number.h"

#include <math.h>
#include <string.h>

#include "base/minifloat.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { CHUNK = 256 };

// Sets each element of `target` to an expression of `x`, its counterpart in `source`.
#define MAP(target_type, source_type, expression)                                                  \
    for (size_t index = 0; index < count; index++) {                                               \
        source_type x;                                                                             \
        memcpy(&x, (const char *)source + index * sizeof x, sizeof x);                             \
        const target_type y = (target_type)(expression);                                           \
        memcpy((char *)target + index * sizeof y, &y, sizeof y);                                   \
    }

// --- Floats narrower than float32 ---

#ifdef __x86_64__
// Every processor with AVX2 has F16C, for which not every compiler can ask.
static size_t half_vector_count(size_t count) {
    return __builtin_cpu_supports("avx2") ? count - count % 8 : 0;
}

__attribute__((target("f16c"))) static void widen_half_vectors(char *target, const char *source,
                                                               size_t count) {
    for (size_t index = 0; index < count; index += 8) {
        const __m128i halves = _mm_loadu_si128((const void *)(source + index * 2));
        _mm256_storeu_ps((void *)(target + index * 4), _mm256_cvtph_ps(halves));
    }
}

__attribute__((target("f16c"))) static void narrow_half_vectors(char *target, const char *source,
                                                                size_t count) {
    for (size_t index = 0; index < count; index += 8) {
        const __m256 floats = _mm256_loadu_ps((const void *)(source + index * 4));
        _mm_storeu_si128((void *)(target + index * 2),
                         _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
}
#endif

static void widen_halves(char *target, const char *source, size_t count) {
#ifdef __x86_64__
    const size_t done = half_vector_count(count);
    if (done) widen_half_vectors(target, source, done);
    target += done * 4, source += done * 2, count -= done;
#endif
    MAP(float, uint16_t, minifloat_decode(MINIFLOAT_FLOAT16, x))
}

static void narrow_halves(char *target, const char *source, size_t count) {
#ifdef __x86_64__
    const size_t done = half_vector_count(count);
    if (done) narrow_half_vectors(target, source, done);
    target += done * 2, source += done * 4, count -= done;
#endif
    MAP(uint16_t, float, minifloat_encode(MINIFLOAT_FLOAT16, x))
}

static void widen_floats(void *target, brazen_type from, const void *source, size_t count) {
    switch (from) {
    case BRAZEN_FLOAT32: memcpy(target, source, count * sizeof(float)); break;
    case BRAZEN_FLOAT16: widen_halves(target, source, count); break;
    case BRAZEN_BFLOAT16: MAP(float, uint16_t, minifloat_decode(MINIFLOAT_BFLOAT16, x)) break;
    default: MAP(float, uint8_t, minifloat_decode((int)from, x))
    }
}

static void narrow_floats(brazen_type to, void *target, const void *source, size_t count) {
    switch (to) {
    case BRAZEN_FLOAT16: narrow_halves(target, source, count); break;
    case BRAZEN_BFLOAT16: MAP(uint16_t, float, minifloat_encode(MINIFLOAT_BFLOAT16, x)) break;
    default: MAP(uint8_t, float, minifloat_encode((int)to, x))
    }
}

// --- Rounding to odd, which a later and coarser rounding cannot tell from the exact value ---

static float odd_float(double value) {
    const float nearest = (float)value;
    if (nearest == value || isnan(value)) return nearest;
    const unsigned truncated = minifloat_wide_bits(nearest) - (fabsf(nearest) > fabs(value));
    return minifloat_wide_value(truncated | 1);
}

static double odd_double(uint64_t magnitude) {
    const uint64_t dropped = magnitude >> 53 ? 0x7ff : 0;
    return (double)(magnitude & dropped ? (magnitude & ~dropped) | (dropped + 1) : magnitude);
}

static double odd_signed_double(int64_t value) {
    return value < 0 ? -odd_double(-(uint64_t)value) : odd_double((uint64_t)value);
}

// --- Integers ---

// Reads any integer type as `target_type`.
#define MAP_INTEGERS(target_type)                                                                  \
    switch (from) {                                                                                \
    case BRAZEN_INT64: MAP(target_type, int64_t, x) break;                                         \
    case BRAZEN_UINT64: MAP(target_type, uint64_t, x) break;                                       \
    case BRAZEN_INT32: MAP(target_type, int32_t, x) break;                                         \
    case BRAZEN_UINT32: MAP(target_type, uint32_t, x) break;                                       \
    case BRAZEN_INT16: MAP(target_type, int16_t, x) break;                                         \
    case BRAZEN_UINT16: MAP(target_type, uint16_t, x) break;                                       \
    case BRAZEN_INT8:                                                                              \
    case BRAZEN_INT4:                                                                              \
    case BRAZEN_INT2: MAP(target_type, int8_t, x) break;                                           \
    case BRAZEN_BOOL: MAP(target_type, uint8_t, x != 0) break;                                     \
    default: MAP(target_type, uint8_t, x)                                                          \
    }

static uint64_t truncate_double(brazen_type to, double value) {
    if (to == BRAZEN_BOOL) return value != 0;
    if (fabs(value) < 0x1p63) return (uint64_t)(int64_t)value;
    if (isnan(value)) return 0;
    if (value < 0) return (uint64_t)INT64_MIN;
    if (to != BRAZEN_UINT64) return INT64_MAX;
    return value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
}

static void wrap_integers(brazen_type to, void *target, const uint64_t *source, size_t count) {
    const number_format *format = number_format_of(to);
    const uint64_t mask = UINT64_MAX >> (64 - format->bits);
    const uint64_t sign = format->class == NUMBER_SIGNED ? mask / 2 + 1 : 0;
    switch (to == BRAZEN_BOOL ? 0 : format->bytes) {
    case 0: MAP(uint8_t, uint64_t, x != 0) break;
    case 1: MAP(uint8_t, uint64_t, ((x & mask) ^ sign) - sign) break;
    case 2: MAP(uint16_t, uint64_t, x) break;
    case 4: MAP(uint32_t, uint64_t, x) break;
    default: memcpy(target, source, count * sizeof *source);
    }
}

// --- Any type, read as one of the wide ones ---

static void read_floats(void *target, brazen_type from, const void *source, size_t count) {
    if (from == BRAZEN_FLOAT64) {
        MAP(float, double, x)
    } else if (number_is_float(from)) {
        widen_floats(target, from, source, count);
    } else {
        MAP_INTEGERS(float)
    }
}

static void read_odd_floats(float *target, brazen_type from, const void *source, size_t count) {
    switch (from) {
    case BRAZEN_FLOAT64: MAP(float, double, odd_float(x)) break;
    case BRAZEN_INT64: MAP(float, int64_t, odd_float(odd_signed_double(x))) break;
    case BRAZEN_UINT64: MAP(float, uint64_t, odd_float(odd_double(x))) break;
    case BRAZEN_INT32: MAP(float, int32_t, odd_float(x)) break;
    case BRAZEN_UINT32: MAP(float, uint32_t, odd_float(x)) break;
    default: read_floats(target, from, source, count); // exactly
    }
}

static void read_doubles(void *target, brazen_type from, const void *source, size_t count) {
    if (number_is_float(from)) {
        float floats[CHUNK];
        widen_floats(floats, from, source, count);
        source = floats;
        MAP(double, float, x)
    } else {
        MAP_INTEGERS(double)
    }
}

static void read_integers(brazen_type to, uint64_t *target, brazen_type from, const void *source,
                          size_t count) {
    if (from == BRAZEN_FLOAT64) {
        MAP(uint64_t, double, truncate_double(to, x))
    } else if (number_is_float(from)) {
        float floats[CHUNK];
        widen_floats(floats, from, source, count);
        source = floats;
        MAP(uint64_t, float, truncate_double(to, x))
    } else {
        MAP_INTEGERS(uint64_t)
    }
}

static void convert_chunk(brazen_type to, void *target, brazen_type from, const void *source,
                          size_t count) {
    if (to == BRAZEN_FLOAT64) {
        read_doubles(target, from, source, count);
    } else if (to == BRAZEN_FLOAT32) {
        read_floats(target, from, source, count);
    } else if (!number_is_float(to)) {
        uint64_t integers[CHUNK];
        read_integers(to, integers, from, source, count);
        wrap_integers(to, target, integers, count);
    } else if (from == BRAZEN_FLOAT32) {
        narrow_floats(to, target, source, count);
    } else {
        float floats[CHUNK];
        read_odd_floats(floats, from, source, count);
        narrow_floats(to, target, floats, count);
    }
}

void number_convert(brazen_type to, void *target, brazen_type from, const void *source,
                    size_t count) {
    const size_t target_step = number_bytes(to), source_step = number_bytes(from);
    if (count == 0 || target_step == 0 || source_step == 0) return;
    if (to == from) {
        memmove(target, source, count * target_step);
        return;
    }
    for (size_t done = 0; done < count; done += CHUNK)
        convert_chunk(to, (char *)target + done * target_step, from,
                      (const char *)source + done * source_step, MIN(count - done, CHUNK));
}
