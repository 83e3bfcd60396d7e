#include "base/os_processor.h"

#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

// Not every compiler can ask about this, nor about F16C, which every processor with AVX2 has.
static bool has_avx_vnni(void) {
    enum { LEAF = 7, SUBLEAF = 1, BIT = 4 };
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __get_cpuid_count(LEAF, SUBLEAF, &a, &b, &c, &d) && a >> BIT & 1;
}

unsigned os_processor_extensions(void) {
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return (has_avx2 ? OS_AVX2 : 0) | (has_avx512 ? OS_AVX512 : 0) |
           (has_avx_vnni() ? OS_AVX_VNNI : 0) |
           (__builtin_cpu_supports("avx512vnni") ? OS_AVX512_VNNI : 0) |
           (__builtin_cpu_supports("avx512bf16") ? OS_AVX512_BF16 : 0);
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

unsigned os_processor_extensions(void) {
    const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
    return (first & HWCAP_ASIMDDP ? OS_NEON_DOT : 0) | (second & HWCAP2_I8MM ? OS_NEON_I8MM : 0) |
           (second & HWCAP2_BF16 ? OS_NEON_BF16 : 0);
}

#else
unsigned os_processor_extensions(void) { return 0; }
#endif
