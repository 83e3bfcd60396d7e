#include "cpu/level.h"

#if defined(__aarch64__)
#include "cpu/kernels/portable.h"

#define LEVEL_TARGET TARGET("arch=armv8.2-a+dotprod")
#define VECTOR_DOT_SIGNED NEON_SDOT
#define VECTOR_DOT_UNSIGNED NEON_UDOT
#define BYTE_MICROKERNELS MICROKERNELS

#include "cpu/kernels/bytes.h"

const cpu_byte_kernels cpu_bytes_neon_dot = {BYTE_KERNELS};
#endif
