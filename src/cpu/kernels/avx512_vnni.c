#include "cpu/level.h"

#if defined(__x86_64__)
#include "cpu/kernels/avx512.h"

#define LEVEL_TARGET TARGET(AVX512_EXTENSIONS ",avx512vnni")
#define VECTOR_DOT_MIXED(sums, u, s)                                                               \
    _mm512_dpbusd_epi32((__m512i)(sums), (__m512i)(u), (__m512i)(s))
#define BYTE_MICROKERNELS MICROKERNELS

#include "cpu/kernels/bytes.h"

const cpu_byte_kernels cpu_bytes_avx512_vnni = {BYTE_KERNELS};
#endif
