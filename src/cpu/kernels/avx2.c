#include "cpu/level.h"

#if defined(__x86_64__)
#include "cpu/kernels/avx2.h"

#define LEVEL_TARGET TARGET(AVX2_EXTENSIONS)
#define BYTE_MICROKERNELS(X) X(4, 1) X(2, 1) X(1, 1)

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/common.h"

const cpu_level cpu_loops_avx2 = {LEVEL_MEMBERS};
const cpu_byte_kernels cpu_bytes_avx2 = {BYTE_KERNELS};
#endif
