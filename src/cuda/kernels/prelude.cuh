// What every kernel and every generated program can use.
#pragma once

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

#define INLINE __device__ __forceinline__
#define UNROLLED(counter, count)                                                                   \
    _Pragma("unroll") for (int counter = 0; counter < (count); counter++)

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, float> || is_same<T, double>;

template <int NUMBER> struct Constant { static constexpr int VALUE = NUMBER; };

// Calls `step(Constant<0>())`, `step(Constant<1>())` and so on: a loop whose counter is a constant.
template <int COUNT, int FIRST = 0, class Step> INLINE void repeat(Step step) {
    if constexpr (FIRST < COUNT) {
        step(Constant<FIRST>());
        repeat<COUNT, FIRST + 1>(step);
    }
}

struct alignas(64) TensorMap {
    uint64_t opaque[16];
};

#include "ptx.cuh"

#include "index.cuh"
#include "number.cuh"

#include "access.cuh"
#include "faults.cuh"
#include "functions.cuh"
#include "program.cuh"

#include "codes.cuh"
