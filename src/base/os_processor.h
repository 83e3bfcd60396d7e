// The extensions of the instruction set that both the processor and the system support.
#pragma once

enum {
    OS_AVX2 = 1 << 0,   // with FMA and F16C
    OS_AVX512 = 1 << 1, // F, BW, DQ and VL
    OS_AVX_VNNI = 1 << 2,
    OS_AVX512_VNNI = 1 << 3,
    OS_AVX512_BF16 = 1 << 4,
    OS_NEON_DOT = 1 << 5,
    OS_NEON_I8MM = 1 << 6,
    OS_NEON_BF16 = 1 << 7,
};

unsigned os_processor_extensions(void);
