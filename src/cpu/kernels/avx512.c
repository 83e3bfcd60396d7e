// AVX-512: 32 registers of 16 floats.
#include "cpu/level.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define LEVEL_TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#define VECTOR_LANES 16
#define VECTOR_FMA _mm512_fmadd_ps
#define VECTOR_MINIMUM _mm512_min_ps
#define VECTOR_MAXIMUM _mm512_max_ps
#define VECTOR_FROM_BYTES(bytes) _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(bytes)))
#define VECTOR_FROM_HALVES(source) _mm512_cvtph_ps(_mm256_loadu_si256(source))
#define VECTOR_TO_HALVES(target, value)                                                            \
    _mm256_storeu_si256(target, _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))

// clang-format off
#define MICROKERNELS(X)                                                                            \
    X(6, 4) X(4, 4) X(2, 4) X(1, 4)                                                                \
    X(8, 3) X(4, 3) X(1, 3)                                                                        \
    X(8, 2) X(4, 2) X(1, 2)                                                                        \
    X(8, 1) X(4, 1) X(1, 1)
// clang-format on

#include "cpu/kernels/common.h"

const cpu_level cpu_level_avx512 = {"avx512", LEVEL_MEMBERS};
#endif
