// AVX-512: 32 registers of 16 floats.
#pragma once

#include <immintrin.h>

#define AVX512_EXTENSIONS "avx512f,avx512bw,avx512dq,avx512vl,fma"

#define VECTOR_LANES 16
#define VECTOR_FMA _mm512_fmadd_ps
#define VECTOR_MINIMUM _mm512_min_ps
#define VECTOR_MAXIMUM _mm512_max_ps
#define VECTOR_ROUND(x) _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT)
#define VECTOR_WHERE(a, relation, b, c, d)                                                         \
    _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_##relation##_OQ), d, c)
#define VECTOR_FROM_BYTES(bytes) _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(bytes)))
#define VECTOR_FROM_SHORTS(shorts) _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)(shorts)))
#define VECTOR_FROM_HALVES(source) _mm512_cvtph_ps(_mm256_loadu_si256(source))
#define VECTOR_TO_HALVES(target, value)                                                            \
    _mm256_storeu_si256(target, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
#define VECTOR_LOOK_UP(table, indices) _mm512_permutexvar_ps((__m512i)(indices), vector_load(table))
#define VECTOR_DOT_SHORTS(sums, a, b)                                                              \
    ((sums) + (vector_bits)_mm512_madd_epi16((__m512i)(a), (__m512i)(b)))
#define VECTOR_DOT_BYTE_PAIRS(u, s) _mm512_maddubs_epi16((__m512i)(u), (__m512i)(s))

// clang-format off
#define MICROKERNELS(X)                                                                            \
    X(6, 4) X(4, 4) X(2, 4) X(1, 4)                                                                \
    X(8, 3) X(4, 3) X(1, 3)                                                                        \
    X(8, 2) X(4, 2) X(1, 2)                                                                        \
    X(8, 1) X(4, 1) X(1, 1)
// clang-format on
#define BLOCK_MICROKERNELS(X) X(8) X(4) X(2) X(1)
