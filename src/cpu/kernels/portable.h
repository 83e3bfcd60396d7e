// Registers of 4 floats: NEON on aarch64, and elsewhere what the compiler makes of plain C.
#pragma once

#define VECTOR_LANES 4
#define VECTOR_MINIMUM(a, b) vector_select((a) < (b), a, b)
#define VECTOR_MAXIMUM(a, b) vector_select((a) > (b), a, b)
#define VECTOR_FROM_BYTES(bytes) ((vector_bits){(bytes)[0], (bytes)[1], (bytes)[2], (bytes)[3]})

#if defined(__aarch64__)
#include <arm_neon.h>

#define VECTOR_FMA(a, b, c) vfmaq_f32(c, a, b)
#define VECTOR_ROUND vrndnq_f32
#define VECTOR_FROM_SHORTS(shorts) vmovl_u16((uint16x4_t)vld1_u8((const void *)(shorts)))
#define VECTOR_FROM_HALVES(source) vcvt_f32_f16((float16x4_t)vld1_u8(source))
#define VECTOR_TO_HALVES(target, value) vst1_u8(target, (uint8x8_t)vcvt_f16_f32(value))
#define VECTOR_LOOK_UP(table, indices)                                                             \
    vqtbl4q_u8(vld1q_u8_x4((const void *)(table)),                                                 \
               (uint8x16_t)(((indices)&15) * 0x04040404 + 0x03020100))
#define VECTOR_LOOK_UP_FEW(table, indices)                                                         \
    vqtbl2q_u8(vld1q_u8_x2((const void *)(table)),                                                 \
               (uint8x16_t)(((indices)&7) * 0x04040404 + 0x03020100))
#define VECTOR_DOT_SHORTS(sums, a, b) vpadalq_s16(sums, (a) * (b))
#define NEON_SDOT(sums, a, b) vdotq_s32(sums, (int8x16_t)(a), (int8x16_t)(b))
#define NEON_UDOT(sums, a, b) vdotq_u32((uint32x4_t)(sums), (uint8x16_t)(a), (uint8x16_t)(b))

#define MICROKERNELS(X) X(4, 1) X(2, 1) X(1, 1)
#define BLOCK_MICROKERNELS(X) X(4) X(2) X(1)

#else
#define VECTOR_FMA(a, b, c) ((a) * (b) + (c))
#define VECTOR_ROUND(x) ((vector){rintf((x)[0]), rintf((x)[1]), rintf((x)[2]), rintf((x)[3])})
#define VECTOR_FROM_SHORTS(shorts)                                                                 \
    ((vector_bits){(shorts)[0], (shorts)[1], (shorts)[2], (shorts)[3]})
#define VECTOR_LOOK_UP(table, indices)                                                             \
    ((vector){(table)[(indices)[0] & 15], (table)[(indices)[1] & 15], (table)[(indices)[2] & 15],  \
              (table)[(indices)[3] & 15]})
#define VECTOR_DOT_SHORTS(sums, a, b)                                                              \
    ((sums) + ((vector_bits)((a) * (b)) >> 16) +                                                   \
     ((vector_bits)((vector_words)((a) * (b)) << 16) >> 16))

#define MICROKERNELS(X) X(2, 1) X(1, 1)
#define BLOCK_MICROKERNELS(X) X(2) X(1)
#endif
