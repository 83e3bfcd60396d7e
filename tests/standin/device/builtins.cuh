// What NVRTC gives a kernel without any header, for the host's compiler. It includes no system
// header, which would take longer to compile than the kernel.
#pragma once

#include "machine.h"

// The driver poisons the zero-initialised data, so all that is not shared memory has a value.
static standin_machine *standin = (standin_machine *)1;

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

// It must follow the kernel's `void`.
template <class> constexpr unsigned standin_most_threads = 1024;
#define __launch_bounds__(threads, ...)                                                            \
    standin_unused();                                                                              \
    template <> constexpr unsigned standin_most_threads<void> = (threads);                         \
    extern "C" void

#define threadIdx (standin->thread)
#define blockIdx (standin->block)
#define blockDim (standin->block_size)
#define gridDim (standin->grid_size)

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;

// --- Vectors ---

#define STANDIN_VECTORS(name, T)                                                                   \
    struct alignas(2 * sizeof(T)) name##2 {                                                        \
        T x, y;                                                                                    \
    };                                                                                             \
    struct alignas(4 * sizeof(T)) name##4 {                                                        \
        T x, y, z, w;                                                                              \
    };                                                                                             \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                     \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(uchar, unsigned char)

// --- Arithmetic ---

#define STANDIN_UNARY(name)                                                                        \
    extern "C" float name##f(float);                                                               \
    extern "C" double name(double);                                                                \
    inline float name(float x) { return name##f(x); }
#define STANDIN_BINARY(name)                                                                       \
    extern "C" float name##f(float, float);                                                        \
    extern "C" double name(double, double);                                                        \
    inline float name(float x, float y) { return name##f(x, y); }
// clang-format off
STANDIN_UNARY(floor) STANDIN_UNARY(ceil) STANDIN_UNARY(rint) STANDIN_UNARY(trunc)
STANDIN_UNARY(fabs) STANDIN_UNARY(sqrt) STANDIN_UNARY(erf) STANDIN_UNARY(nearbyint)
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(expm1)
STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(log1p)
STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tan)
STANDIN_UNARY(asin) STANDIN_UNARY(acos) STANDIN_UNARY(atan)
STANDIN_UNARY(sinh) STANDIN_UNARY(cosh) STANDIN_UNARY(tanh)
STANDIN_UNARY(asinh) STANDIN_UNARY(acosh) STANDIN_UNARY(atanh)
STANDIN_BINARY(pow) STANDIN_BINARY(fmod) STANDIN_BINARY(copysign)
STANDIN_BINARY(fmin) STANDIN_BINARY(fmax)
    // clang-format on
    extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" void *memcpy(void *, const void *, size_t);

template <class A, class B> inline auto min(A a, B b) { return a < b || b != b ? +a : +b; }
template <class A, class B> inline auto max(A a, B b) { return a > b || b != b ? +a : +b; }
template <class T> inline bool isnan(T x) { return __builtin_isnan(x); }
template <class T> inline bool isinf(T x) { return __builtin_isinf(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// --- Memory. One thread runs at a time, so every access is atomic. ---

template <class T> inline T __ldg(const T *address) { return *address; }
template <class T> inline T __ldcg(const T *address) { return *address; }
inline void __threadfence() {}

template <class T, class U> inline T atomicExch(T *address, U value) {
    const T old = *address;
    *address = value;
    return old;
}
template <class T, class U> inline T atomicAdd(T *to, U x) { return atomicExch(to, *to + x); }
template <class T, class U> inline T atomicMin(T *to, U x) { return atomicExch(to, min(*to, x)); }
template <class T, class U> inline T atomicMax(T *to, U x) { return atomicExch(to, max(*to, x)); }
template <class T, class U, class V> inline T atomicCAS(T *to, U expected, V x) {
    return atomicExch(to, *to == T(expected) ? T(x) : *to);
}
inline unsigned atomicInc(unsigned *to, unsigned last) {
    return atomicExch(to, *to >= last ? 0 : *to + 1);
}

// --- Blocks and warps ---

inline void __syncthreads() { standin->barrier(false); }
inline int __syncthreads_or(int vote) { return standin->barrier(vote) != 0; }
inline unsigned __ballot_sync(unsigned mask, int vote) { return standin->ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int place = 0; place < 4; place++)
        result |= unsigned(bytes >> (choices >> 4 * place & 7) * 8 & 0xff) << 8 * place;
    return result;
}

inline void __syncwarp(unsigned mask = ~0U) { __ballot_sync(mask, 0); }

template <class T> inline T __shfl_sync(unsigned mask, T value, unsigned source, int width = 32) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = standin->shuffle(mask, bits, (threadIdx.x & -width) + (source & (width - 1)));
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}
template <class T> inline T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
    return __shfl_sync(mask, value, threadIdx.x ^ flip);
}
template <class T> inline T __shfl_up_sync(unsigned mask, T value, unsigned step) {
    return __shfl_sync(mask, value, threadIdx.x - (threadIdx.x % 32 >= step ? step : 0));
}
template <class T> inline T __shfl_down_sync(unsigned mask, T value, unsigned step) {
    return __shfl_sync(mask, value, threadIdx.x + (threadIdx.x % 32 + step < 32 ? step : 0));
}

// --- The checks that the compiler inserts end here ---

struct standin_place {
    const char *file;
    unsigned line;
};

extern "C" __attribute__((used)) inline void
standin_misaligned(standin_place *place) asm("__ubsan_handle_type_mismatch_v1");
inline void standin_misaligned(standin_place *place) {
    standin->fail("an access is not aligned", place->file, place->line);
}

extern "C" __attribute__((used)) inline void
standin_outside(standin_place *place) asm("__ubsan_handle_out_of_bounds");
inline void standin_outside(standin_place *place) {
    standin->fail("an index lies outside its array", place->file, place->line);
}

// --- The kernel, for the driver ---

// The zero-initialised data are the static shared memory. The dynamic part has a section right
// after them, so that 32-bit addresses reach both.
asm(".section .standin_shared, \"aw\", @nobits\n"
    "standin_static_shared_end: .balign 1024\n"
    "standin_dynamic_shared: .skip 101 * 1024\n"
    ".text");
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], standin_static_shared_end[],
    standin_dynamic_shared[];

#define STANDIN_EXPORT(entry)                                                                      \
    static void standin_run(const void *bytes) {                                                   \
        struct __attribute__((packed, may_alias)) unaligned {                                      \
            Arguments arguments;                                                                   \
        };                                                                                         \
        entry(static_cast<const unaligned *>(bytes)->arguments);                                   \
    }                                                                                              \
    extern "C" __attribute__((visibility("default")))                                              \
    const standin_kernel standin_the_kernel = {#entry,                                             \
                                               standin_run,                                        \
                                               sizeof(Arguments),                                  \
                                               standin_most_threads<void>,                         \
                                               &standin,                                           \
                                               standin_dynamic_shared,                             \
                                               __bss_start,                                        \
                                               standin_static_shared_end};
