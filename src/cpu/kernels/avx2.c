// AVX2 with FMA: 16 registers of 8 floats.
#include "cpu/level.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define LEVEL_TARGET __attribute__((target("avx2,fma,f16c")))
#define VECTOR_LANES 8
#define VECTOR_FMA _mm256_fmadd_ps
#define VECTOR_MINIMUM _mm256_min_ps
#define VECTOR_MAXIMUM _mm256_max_ps
#define VECTOR_FROM_BYTES(bytes) _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)(bytes)))
#define VECTOR_FROM_HALVES(source) _mm256_cvtph_ps(_mm_loadu_si128(source))
#define VECTOR_TO_HALVES(target, value)                                                            \
    _mm_storeu_si128(target, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT))
#define MICROKERNELS(X) X(6, 1) X(4, 1) X(2, 1) X(1, 1)

#include "cpu/kernels/common.h"

const cpu_level cpu_level_avx2 = {"avx2", LEVEL_MEMBERS};
#endif
