#include "cpu/level.h"

#if defined(__x86_64__)
#include "cpu/kernels/avx2.h"

#define LEVEL_TARGET TARGET(AVX2_EXTENSIONS ",avxvnni")
#define VECTOR_DOT_MIXED(sums, u, s)                                                               \
    _mm256_dpbusd_avx_epi32((__m256i)(sums), (__m256i)(u), (__m256i)(s))
#define BYTE_MICROKERNELS MICROKERNELS

#include "cpu/kernels/bytes.h"

const cpu_byte_kernels cpu_bytes_avx2_vnni = {BYTE_KERNELS};
#endif
