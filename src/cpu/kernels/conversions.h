// The conversions that are common enough to have loops of their own.
#pragma once

#include "cpu/kernels/vector.h"

KERNEL_INLINE float float_from_brain(uint16_t code) {
    return (union {
               uint32_t bits;
               float value;
           }){(uint32_t)code << 16}
        .value;
}

KERNEL_INLINE uint16_t brain_from_float(float value) {
    const uint32_t bits = (union {
                              float value;
                              uint32_t bits;
                          }){value}
                              .bits;
    return (uint16_t)(value != value ? bits >> 16 | 0x40
                                     : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

KERNEL_INLINE int64_t integer_from_float(float value) {
    const int64_t inside = (int64_t)(value > -0x1p63F && value < 0x1p63F ? value : 0);
    return value >= 0x1p63F ? INT64_MAX : value <= -0x1p63F ? INT64_MIN : inside;
}

// The last byte of that, which takes no lanes of 64 bits: a float beyond int32 has 8 bits of zeros.
KERNEL_INLINE int32_t byte_from_float(float value) {
    const int32_t inside = (int32_t)(value > -0x1p31F && value < 0x1p31F ? value : 0);
    return value >= 0x1p63F ? -1 : inside;
}

// X(to, its C type, from, its C type, expression)
#define CONVERSIONS(X)                                                                             \
    X(FLOAT32, float, BFLOAT16, uint16_t, float_from_brain(a))                                     \
    X(BFLOAT16, uint16_t, FLOAT32, float, brain_from_float(a))                                     \
    X(FLOAT32, float, FLOAT64, double, a)                                                          \
    X(FLOAT64, double, FLOAT32, float, a)                                                          \
    X(FLOAT32, float, INT64, int64_t, a)                                                           \
    X(FLOAT32, float, INT32, int32_t, a)                                                           \
    X(FLOAT32, float, INT8, int8_t, a)                                                             \
    X(FLOAT32, float, UINT8, uint8_t, a)                                                           \
    X(INT64, int64_t, FLOAT32, float, integer_from_float(a))                                       \
    X(INT32, int32_t, FLOAT32, float, integer_from_float(a))                                       \
    X(INT8, int8_t, FLOAT32, float, byte_from_float(a))                                            \
    X(INT64, int64_t, INT32, int32_t, a)                                                           \
    X(INT64, int64_t, UINT8, uint8_t, a)                                                           \
    X(INT32, int32_t, INT64, int64_t, a)                                                           \
    X(INT32, int32_t, INT8, int8_t, a)                                                             \
    X(INT32, int32_t, UINT8, uint8_t, a)                                                           \
    X(UINT8, uint8_t, FLOAT32, float, byte_from_float(a))                                          \
    X(UINT8, uint8_t, INT8, int8_t, a)                                                             \
    X(INT8, int8_t, UINT8, uint8_t, a)                                                             \
    X(UINT8, uint8_t, UINT4, uint8_t, a)                                                           \
    X(UINT8, uint8_t, INT4, int8_t, a)                                                             \
    X(UINT8, uint8_t, UINT2, uint8_t, a)                                                           \
    X(UINT16, uint16_t, UINT8, uint8_t, a)                                                         \
    X(UINT4, uint8_t, UINT8, uint8_t, a & 15)                                                      \
    X(INT4, int8_t, UINT8, uint8_t, (int8_t)(a << 4) >> 4)                                         \
    X(UINT2, uint8_t, UINT8, uint8_t, a & 3)                                                       \
    X(FLOAT32, float, UINT4, uint8_t, a)

#define CONVERSION(to, To, from, From, expression)                                                 \
    KERNEL_INLINE void convert_run_##from##_##to(char *restrict target,                            \
                                                 const char *restrict source, int count) {         \
        typedef To loose_target __attribute__((aligned(1), may_alias));                            \
        typedef From loose_source __attribute__((aligned(1), may_alias));                          \
        for (int lane = 0; lane < count; lane++) {                                                 \
            const From a = ((const loose_source *)source)[lane];                                   \
            ((loose_target *)target)[lane] = (To)(expression);                                     \
        }                                                                                          \
    }                                                                                              \
    KERNEL void convert_##from##_##to(void *target, const void *source, int count) {               \
        const int whole = count & -(4 * CPU_BLOCK); /* a vector of bytes */                        \
        convert_run_##from##_##to(target, source, whole);                                          \
        convert_run_##from##_##to((char *)target + whole * sizeof(To),                             \
                                  (const char *)source + whole * sizeof(From), count - whole);     \
    }
CONVERSIONS(CONVERSION)

#ifdef VECTOR_FROM_HALVES
KERNEL void convert_from_halves(void *target, const void *source, int count) {
    char *floats = target;
    const char *halves = source;
    for (; count >= VECTOR_LANES; count -= VECTOR_LANES) {
        vector_store(floats, VECTOR_FROM_HALVES((const void *)halves));
        floats += sizeof(vector);
        halves += sizeof(vector) / 2;
    }
    if (count) number_convert(BRAZEN_FLOAT32, floats, BRAZEN_FLOAT16, halves, (size_t)count);
}

KERNEL void convert_to_halves(void *target, const void *source, int count) {
    char *halves = target;
    const char *floats = source;
    for (; count >= VECTOR_LANES; count -= VECTOR_LANES) {
        VECTOR_TO_HALVES((void *)halves, vector_load(floats));
        floats += sizeof(vector);
        halves += sizeof(vector) / 2;
    }
    if (count) number_convert(BRAZEN_FLOAT16, halves, BRAZEN_FLOAT32, floats, (size_t)count);
}
#endif

#define CONVERTER_ROW(to, To, from, ...) {BRAZEN_##to, BRAZEN_##from, convert_##from##_##to},
static const cpu_converter converters[] = {
#ifdef VECTOR_FROM_HALVES
    {BRAZEN_FLOAT32, BRAZEN_FLOAT16, convert_from_halves},
    {BRAZEN_FLOAT16, BRAZEN_FLOAT32, convert_to_halves},
#endif
    CONVERSIONS(CONVERTER_ROW){0},
};
