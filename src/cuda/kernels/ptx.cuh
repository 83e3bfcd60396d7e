// The instructions that CUDA C++ has no words for, up to sm_89. Shared memory is named by 32-bit
// addresses. All inline PTX is here or in ptx_hopper.cuh.
#pragma once

// The block's dynamic shared memory, aligned to 1024 bytes.
__device__ __forceinline__ char *dynamic_shared_memory() {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}

__device__ __forceinline__ unsigned shared_address(const void *pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
}

// --- 16-bit floats. A pair has its first element in the low half. ---

__device__ __forceinline__ float float_from_half(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ unsigned short half_from_float(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

__device__ __forceinline__ unsigned half_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
#else
    return half_from_float(first) | unsigned(half_from_float(second)) << 16;
#endif
}

__device__ __forceinline__ unsigned bfloat_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
#else
    const auto round = [](float value) {
        const unsigned bits = __float_as_uint(value);
        return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    return round(first) | round(second) << 16;
#endif
}

// sum + 0 * pair, for pairs of float16: NaN where the pair is not finite.
__device__ __forceinline__ unsigned add_times_zero(unsigned sum, unsigned pair) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sum) : "r"(pair), "r"(0));
    return sum;
}

// --- 8-bit numbers, rounded to nearest even and saturated. The first is in the lowest byte. ---

// Above the pair lies the low half of `later`.
template <bool SIGNED>
__device__ __forceinline__ unsigned byte_pair(float first, float second, unsigned later) {
#define PTX_BYTE_PAIR(type)                                                                        \
    asm("{ .reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2;"                \
        " cvt.pack.sat." type ".s32.b32 %0, high, low, %0; }"                                      \
        : "+r"(later)                                                                              \
        : "f"(first), "f"(second))
    if constexpr (SIGNED)
        PTX_BYTE_PAIR("s8");
    else
        PTX_BYTE_PAIR("u8");
    return later;
}

// From sm_89 on.
template <bool E5M2> __device__ __forceinline__ unsigned float8_pair(float first, float second) {
    unsigned short pair;
    if constexpr (E5M2)
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
    else
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(first), "f"(second));
    return pair;
}

// a * b + c, for pairs of float16 or bfloat16.
template <bool BFLOAT>
__device__ __forceinline__ unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
#if __CUDA_ARCH__ >= 800
    if constexpr (BFLOAT) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
#endif
    if constexpr (!BFLOAT) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// (bits & mask) | others, in one instruction. The compiler takes two, given two constants.
__device__ __forceinline__ unsigned and_or(unsigned bits, unsigned mask, unsigned others) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(others));
    return bits;
}

// As `__byte_perm`, which spends an instruction on clearing each choice's fourth bit. Here that bit
// fills the byte with its sign.
__device__ __forceinline__ unsigned choose_bytes(unsigned low, unsigned high, unsigned choices) {
    unsigned bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(choices));
    return bytes;
}

// One half of a word, twice. Arithmetic on float16 pairs takes it so without an instruction.
__device__ __forceinline__ unsigned doubled_half(unsigned word, int half) {
    uint16_t halves[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
    asm("mov.b32 %0, {%1, %1};" : "=r"(word) : "h"(halves[half]));
    return word;
}

// --- Floats of 32 bits ---

// It rounds toward zero and saturates, and NaN gives 0.
__device__ __forceinline__ int int_from_float(float value) { return __float2int_rz(value); }

// The larger or the smaller, and NaN if either is.
template <bool LARGER> __device__ __forceinline__ float extreme_of(float a, float b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (LARGER)
        asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else
        asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return (LARGER ? a > b : a < b) || a != a ? a : b;
#endif
}

// --- Approximations, good to about 22 bits ---

__device__ __forceinline__ float approximate_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

__device__ __forceinline__ float approximate_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// --- Overlap with the neighbouring kernels; nothing before sm_90 ---

__device__ __forceinline__ void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// --- Accesses that other blocks see while they run, in no order. Each word is atomic. ---

__device__ __forceinline__ uint4 load_from_all(const uint4 *place) {
    uint4 words;
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "l"(place));
    return words;
}

__device__ __forceinline__ void store_for_all(uint4 *place, uint4 words) {
    asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(place), "r"(words.x),
                 "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
}

// Brings the 128 bytes around an address into L1.
__device__ __forceinline__ void prefetch_line(const void *address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// --- Copies to shared memory that finish later; on Turing, at once ---

// Copies 4, 8 or 16 bytes, or writes zeros and reads nothing unless `present`.
template <int BYTES = 16>
__device__ __forceinline__ void copy_async(unsigned target, const void *source, bool present) {
#if __CUDA_ARCH__ < 800 || defined(TURING)
    struct alignas(BYTES) Unit {
        unsigned words[BYTES / 4];
    };
    const Unit unit = present ? *static_cast<const Unit *>(source) : Unit{};
    *static_cast<Unit *>(__cvta_shared_to_generic(target)) = unit;
#else
#define PTX_COPY(level)                                                                            \
    asm volatile("cp.async." level ".shared.global [%0], [%1], %2, %3;" ::"r"(target),             \
                 "l"(source), "n"(BYTES), "r"(present ? BYTES : 0)                                 \
                 : "memory")
    if constexpr (BYTES == 16)
        PTX_COPY("cg");
    else
        PTX_COPY("ca");
#undef PTX_COPY
#endif
}

// Copies the first `bytes` of 16, and writes zeros for the others. It may read all.
__device__ __forceinline__ void copy_start_async(unsigned target, const void *source, int bytes) {
#if __CUDA_ARCH__ < 800 || defined(TURING)
    const uint4 unit = *static_cast<const uint4 *>(source);
    const auto kept = [&](int word) {
        return __funnelshift_lc(~0U, 0, 8 * max(bytes - 4 * word, 0));
    };
    *static_cast<uint4 *>(__cvta_shared_to_generic(target)) = {unit.x & kept(0), unit.y & kept(1),
                                                               unit.z & kept(2), unit.w & kept(3)};
#else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(bytes)
                 : "memory");
#endif
}

__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's committed groups of copies but the newest PENDING.
template <int PENDING> __device__ __forceinline__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

// --- A warp's tensor-core instructions ---

// Four 8x8 matrices of 16-bit elements; lane i gives the address of row i % 8 of matrix i / 8.
__device__ __forceinline__ void load_matrices(unsigned (&fragment)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(row)
                 : "memory");
}

__device__ __forceinline__ void load_transposed_matrices(unsigned (&fragment)[4], unsigned row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(row)
                 : "memory");
}

// sums[0..3] += a (16x16) times b (16x8), in float16 or bfloat16.
template <bool BFLOAT>
__device__ __forceinline__ void multiply_16x8x16(float *sums, const unsigned (&a)[4], unsigned b0,
                                                 unsigned b1) {
#define PTX_MMA(shape, type, operands, ...)                                                        \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, " operands \
        ", {%0, %1, %2, %3};"                                                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : __VA_ARGS__)
#define PTX_WHOLE_STEP "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)
#if __CUDA_ARCH__ < 800 || defined(TURING)
    PTX_MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b0));
    PTX_MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[2]), "r"(a[3]), "r"(b1));
#else
    if constexpr (BFLOAT)
        PTX_MMA("m16n8k16", "bf16", "{%4, %5, %6, %7}, {%8, %9}", PTX_WHOLE_STEP);
    else
        PTX_MMA("m16n8k16", "f16", "{%4, %5, %6, %7}, {%8, %9}", PTX_WHOLE_STEP);
#endif
#undef PTX_MMA
}

// The same, with the sums as two pairs of float16.
template <bool BFLOAT>
__device__ __forceinline__ void multiply_16x8x16(unsigned *sums, const unsigned (&a)[4],
                                                 unsigned b0, unsigned b1) {
#define PTX_MMA(shape, operands, ...)                                                              \
    asm("mma.sync.aligned." shape ".row.col.f16.f16.f16.f16 {%0, %1}, " operands ", {%0, %1};"     \
        : "+r"(sums[0]), "+r"(sums[1])                                                             \
        : __VA_ARGS__)
#if __CUDA_ARCH__ < 800 || defined(TURING)
    PTX_MMA("m16n8k8", "{%2, %3}, {%4}", "r"(a[0]), "r"(a[1]), "r"(b0));
    PTX_MMA("m16n8k8", "{%2, %3}, {%4}", "r"(a[2]), "r"(a[3]), "r"(b1));
#else
    PTX_MMA("m16n8k16", "{%2, %3, %4, %5}, {%6, %7}", PTX_WHOLE_STEP);
#endif
#undef PTX_MMA
}

// clang-format off
#define PTX_MMA(form, kind)                                                                        \
    asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"\
        : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3]) : PTX_WHOLE_STEP)
#define PTX_EACH_MIX(PRODUCT, no, yes)                                                             \
    if constexpr (!LEFT && !RIGHT) { PRODUCT(no "." no); }                                         \
    if constexpr (!LEFT && RIGHT) { PRODUCT(no "." yes); }                                         \
    if constexpr (LEFT && !RIGHT) { PRODUCT(yes "." no); }                                         \
    if constexpr (LEFT && RIGHT) { PRODUCT(yes "." yes); }
#define PTX_FLOAT8_MMA(types) PTX_MMA("m16n8k32.row.col.f32." types ".f32", "+f")
#if __CUDA_ARCH__ < 800 || defined(TURING)
#define PTX_INTEGER_MMA(types)                                                                     \
    UNROLLED (part, 4)                                                                             \
        asm("mma.sync.aligned.m8n8k16.row.col.s32." types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"   \
            : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])                               \
            : "r"(a[part]), "r"(part < 2 ? b0 : b1))
#else
#define PTX_INTEGER_MMA(types) PTX_MMA("m16n8k32.row.col.s32." types ".s32", "+r")
#endif
// clang-format on

// The same bytes as 8-bit integers. LEFT and RIGHT say which are signed.
template <bool LEFT, bool RIGHT>
__device__ __forceinline__ void multiply_16x8x32(int *sums, const unsigned (&a)[4], unsigned b0,
                                                 unsigned b1) {
    PTX_EACH_MIX(PTX_INTEGER_MMA, "u8", "s8")
}

// As 8-bit floats, from sm_89 on. LEFT and RIGHT say which are e5m2, and not e4m3.
template <bool LEFT, bool RIGHT>
__device__ __forceinline__ void multiply_16x8x32(float *sums, const unsigned (&a)[4], unsigned b0,
                                                 unsigned b1){
    PTX_EACH_MIX(PTX_FLOAT8_MMA, "e4m3", "e5m2")}

// The bits of a float32, rounded for what follows; from sm_80 on.
__device__ __forceinline__ unsigned round_to_tf32(unsigned bits) {
    asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(bits));
    return bits;
}

// As TF32, which ignores the last 13 bits of a float32; from sm_80 on.
__device__ __forceinline__ void multiply_16x8x8(float *sums, const unsigned (&a)[4], unsigned b0,
                                                unsigned b1) {
    PTX_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}
#undef PTX_MMA
