// Any processor, with registers of 4 floats: SSE2 on x86, NEON on ARM. It also has the loops of the
// rarer types, for all levels.
#define LEVEL_TARGET
#define VECTOR_LANES 4
#define VECTOR_MINIMUM(a, b) vector_select((a) < (b), a, b)
#define VECTOR_MAXIMUM(a, b) vector_select((a) > (b), a, b)
#define VECTOR_FROM_BYTES(bytes) ((vector_bits){(bytes)[0], (bytes)[1], (bytes)[2], (bytes)[3]})

#if defined(__aarch64__)
#include <arm_neon.h>
#define VECTOR_FMA(a, b, c) vfmaq_f32(c, a, b)
#define MICROKERNELS(X) X(4, 1) X(2, 1) X(1, 1)
#else
#define VECTOR_FMA(a, b, c) ((a) * (b) + (c))
#define MICROKERNELS(X) X(2, 1) X(1, 1)
#endif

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

#define T int32_t
#define NAMED(name) name##_int32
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

const cpu_level cpu_level_portable = {
    "portable",
    LEVEL_MEMBERS,
    .loops[BRAZEN_FLOAT64] = &loops_double,
    .loops[BRAZEN_INT8] = &loops_int8,
    .loops[BRAZEN_INT16] = &loops_int16,
    .loops[BRAZEN_UINT16] = &loops_uint16,
    .loops[BRAZEN_INT32] = &loops_int32,
    .loops[BRAZEN_UINT32] = &loops_uint32,
    .loops[BRAZEN_UINT64] = &loops_uint64,
};
