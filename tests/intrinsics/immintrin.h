// The x86 intrinsics that the CPU's kernels use, in plain C, so that any processor can run the
// kernels of every level. It takes the place of the compiler's header; see `make test-x86`.
#pragma once

#include <math.h>
#include <string.h>

#include "base/number.h"

#define TARGET(extensions)
#define VECTOR_HOLD(value)
#define _MM_FROUND_TO_NEAREST_INT 0
enum { _CMP_EQ_OQ, _CMP_LT_OQ, _CMP_LE_OQ };

#define LANES(T, bits) T __attribute__((vector_size((bits) / 8)))
typedef LANES(uint8_t, 128) __m128i;
typedef LANES(uint8_t, 256) __m256i;
typedef LANES(uint8_t, 512) __m512i;
typedef LANES(uint16_t, 512) __m512bh;
typedef LANES(float, 256) __m256;
typedef LANES(float, 512) __m512;

// Defines a function whose result has `bits` of lanes of type T, each an expression of `lane`.
#define LANEWISE(name, bits, T, parameters, expression)                                            \
    static __attribute__((noinline, unused)) LANES(T, bits) name parameters {                      \
        LANES(T, bits) result;                                                                     \
        for (int lane = 0; lane < (bits) / 8 / (int)sizeof(T); lane++)                             \
            result[lane] = (T)(expression);                                                        \
        return result;                                                                             \
    }

#define AS(T, x) ((LANES(T, 8 * sizeof(x)))(x))
#define BYTE_PAIR(u, s, pair)                                                                      \
    ((u)[2 * (pair)] * (int8_t)(s)[2 * (pair)] + (u)[2 * (pair) + 1] * (int8_t)(s)[2 * (pair) + 1])
#define SHORT_PRODUCT(a, b, at) (AS(int16_t, a)[at] * AS(int16_t, b)[at])
#define SATURATED(x) MIN(MAX(x, INT16_MIN), INT16_MAX)

static inline float widened(brazen_type type, uint16_t code) {
    float value;
    number_convert(BRAZEN_FLOAT32, &value, type, &code, 1);
    return value;
}

static inline uint8_t byte_of_half(float value, int byte) {
    uint8_t code[2];
    number_convert(BRAZEN_FLOAT16, code, BRAZEN_FLOAT32, &value, 1);
    return code[byte];
}

#define BRAIN(x, at) widened(BRAZEN_BFLOAT16, (x)[at])

// What both widths have. `half` is the type with half as many bits.
#define WIDTH(bits, half)                                                                          \
    LANEWISE(_mm##bits##_fmadd_ps, bits, float, (__m##bits a, __m##bits b, __m##bits c),           \
             fmaf(a[lane], b[lane], c[lane]))                                                      \
    LANEWISE(_mm##bits##_min_ps, bits, float, (__m##bits a, __m##bits b), MIN(a[lane], b[lane]))   \
    LANEWISE(_mm##bits##_max_ps, bits, float, (__m##bits a, __m##bits b), MAX(a[lane], b[lane]))   \
    LANEWISE(_mm##bits##_cvtepu8_epi32, bits, int32_t, (__m128i a), a[lane])                       \
    LANEWISE(_mm##bits##_cvtepu16_epi32, bits, int32_t, (half a), AS(uint16_t, a)[lane])           \
    LANEWISE(_mm##bits##_cvtph_ps, bits, float, (half a),                                          \
             widened(BRAZEN_FLOAT16, AS(uint16_t, a)[lane]))                                       \
    LANEWISE(_mm##bits##_cvtps_ph, (bits) / 2, uint8_t,                                            \
             (__m##bits a, __attribute__((unused)) int rounding),                                  \
             byte_of_half(a[lane / 2], lane % 2))                                                  \
    LANEWISE(_mm##bits##_madd_epi16, bits, int32_t, (__m##bits##i a, __m##bits##i b),              \
             SHORT_PRODUCT(a, b, 2 * lane) + SHORT_PRODUCT(a, b, 2 * lane + 1))                    \
    LANEWISE(_mm##bits##_maddubs_epi16, bits, int16_t, (__m##bits##i u, __m##bits##i s),           \
             SATURATED(BYTE_PAIR(u, s, lane)))                                                     \
    LANEWISE(_mm##bits##_dpbusd_epi32, bits, int32_t,                                              \
             (__m##bits##i sums, __m##bits##i u, __m##bits##i s),                                  \
             AS(int32_t, sums)[lane] + BYTE_PAIR(u, s, 2 * lane) + BYTE_PAIR(u, s, 2 * lane + 1))

WIDTH(256, __m128i)
WIDTH(512, __m256i)
#define _mm512_cmp_ps_mask(a, b, relation)                                                         \
    ((relation) == _CMP_EQ_OQ ? (a) == (b) : (relation) == _CMP_LT_OQ ? (a) < (b) : (a) <= (b))
#define _mm256_dpbusd_avx_epi32 _mm256_dpbusd_epi32

LANEWISE(_mm_loadl_epi64, 128, uint8_t, (const void *source),
         lane < 8 ? ((const uint8_t *)source)[lane] : 0)
LANEWISE(_mm_loadu_si128, 128, uint8_t, (const void *source), ((const uint8_t *)source)[lane])
LANEWISE(_mm256_loadu_si256, 256, uint8_t, (const void *source), ((const uint8_t *)source)[lane])
static inline void _mm_storeu_si128(void *target, __m128i a) { memcpy(target, &a, sizeof a); }
static inline void _mm256_storeu_si256(void *target, __m256i a) { memcpy(target, &a, sizeof a); }

LANEWISE(_mm256_permutevar8x32_ps, 256, float, (__m256 table, __m256i at),
         table[AS(int32_t, at)[lane] & 7])
LANEWISE(_mm512_permutexvar_ps, 512, float, (__m512i at, __m512 table),
         table[AS(int32_t, at)[lane] & 15])
LANEWISE(_mm256_blendv_ps, 256, float, (__m256 a, __m256 b, __m256 mask),
         signbit(mask[lane]) ? b[lane] : a[lane])
LANEWISE(_mm512_mask_blend_ps, 512, float, (LANES(int32_t, 512) mask, __m512 a, __m512 b),
         mask[lane] ? b[lane] : a[lane])
LANEWISE(_mm256_round_ps, 256, float, (__m256 a, __attribute__((unused)) int rounding),
         rintf(a[lane]))
LANEWISE(_mm512_roundscale_ps, 512, float, (__m512 a, __attribute__((unused)) int rounding),
         rintf(a[lane]))
LANEWISE(_mm512_dpbf16_ps, 512, float, (__m512 sums, __m512bh a, __m512bh b),
         fmaf(BRAIN(a, 2 * lane), BRAIN(b, 2 * lane),
              fmaf(BRAIN(a, 2 * lane + 1), BRAIN(b, 2 * lane + 1), sums[lane])))
