// AVX2 with FMA: 16 registers of 8 floats.
#pragma once

#include <immintrin.h>

#define AVX2_EXTENSIONS "avx2,fma,f16c"

typedef unsigned char avx2_bytes __attribute__((vector_size(32)));

#define VECTOR_LANES 8
#define VECTOR_FMA _mm256_fmadd_ps
#define VECTOR_MINIMUM _mm256_min_ps
#define VECTOR_MAXIMUM _mm256_max_ps
#define VECTOR_ROUND(x) _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT)
#define VECTOR_FROM_BYTES(bytes) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(bytes)))
#define VECTOR_FROM_SHORTS(shorts) _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(shorts)))
#define VECTOR_FROM_HALVES(source) _mm256_cvtph_ps(_mm_loadu_si128(source))
#define VECTOR_TO_HALVES(target, value)                                                            \
    _mm_storeu_si128(target, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
#define VECTOR_TO_BYTES(target, words)                                                             \
    (*(vector_bytes *)(target) = __builtin_shufflevector((avx2_bytes)(words), (avx2_bytes)(words), \
                                                         0, 4, 8, 12, 16, 20, 24, 28))
#define VECTOR_LOOK_UP(table, indices)                                                             \
    _mm256_blendv_ps(_mm256_permutevar8x32_ps(vector_load(table), (__m256i)(indices)),             \
                     _mm256_permutevar8x32_ps(vector_load((table) + 8), (__m256i)(indices)),       \
                     (vector)((indices) << 28))
#define VECTOR_LOOK_UP_FEW(table, indices)                                                         \
    _mm256_permutevar8x32_ps(vector_load(table), (__m256i)(indices))
#define VECTOR_DOT_SHORTS(sums, a, b)                                                              \
    ((sums) + (vector_bits)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))
#define VECTOR_DOT_BYTE_PAIRS(u, s) _mm256_maddubs_epi16((__m256i)(u), (__m256i)(s))

#define MICROKERNELS(X) X(6, 1) X(4, 1) X(2, 1) X(1, 1)
#define BLOCK_MICROKERNELS(X) X(4) X(2) X(1)
