// Any processor. It also has the loops of the rarer types, for all levels.
#define LEVEL_TARGET
#include "cpu/kernels/portable.h"

#if defined(__aarch64__)
#define BYTE_MICROKERNELS(X) X(4, 1) X(2, 1) X(1, 1)
#else
#define BYTE_MICROKERNELS(X) X(2, 1) X(1, 1)
#endif

#include "cpu/kernels/bytes.h"
#include "cpu/kernels/common.h"

#define T double
#define NAMED(name) name##_double
#define T_IS_FLOAT 1
#include "cpu/kernels/loops.h"

#define T int8_t
#define NAMED(name) name##_int8
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T int16_t
#define NAMED(name) name##_int16
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T uint16_t
#define NAMED(name) name##_uint16
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T uint32_t
#define NAMED(name) name##_uint32
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T uint64_t
#define NAMED(name) name##_uint64
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

const cpu_byte_kernels cpu_bytes_portable = {BYTE_KERNELS};

const cpu_level cpu_loops_portable = {
    LEVEL_MEMBERS,
    .loops[BRAZEN_FLOAT64] = &loops_double,
    .loops[BRAZEN_INT8] = &loops_int8,
    .loops[BRAZEN_INT16] = &loops_int16,
    .loops[BRAZEN_UINT16] = &loops_uint16,
    .loops[BRAZEN_UINT32] = &loops_uint32,
    .loops[BRAZEN_UINT64] = &loops_uint64,
};
