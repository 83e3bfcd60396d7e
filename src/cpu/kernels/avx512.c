#include "cpu/level.h"

#if defined(__x86_64__)
#include "cpu/kernels/avx512.h"

#define LEVEL_TARGET TARGET(AVX512_EXTENSIONS)
// Without VNNI, each operand takes two registers.
// clang-format off
#define BYTE_MICROKERNELS(X)                                                                       \
    X(8, 2) X(4, 2) X(1, 2)                                                                        \
    X(8, 1) X(4, 1) X(1, 1)
// clang-format on

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/common.h"

const cpu_level cpu_loops_avx512 = {LEVEL_MEMBERS};
const cpu_byte_kernels cpu_bytes_avx512 = {BYTE_KERNELS};
#endif
