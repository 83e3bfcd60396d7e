// The graph's scalar functions, as `apply_NAME<T>(a, b)`. Those of one operand ignore `b`.
#pragma once

#include "function.h"

constexpr float LOG2_E = 1.44269504F, LOWEST = -0x1.fffffep127F;

#define DEFINE_FUNCTION(name, count, expression)                                                   \
    template <class T> INLINE T apply_##name(T a, T b) { return expression; }
GRAPH_FLOAT_FUNCTIONS(DEFINE_FUNCTION)
GRAPH_INTEGER_FUNCTIONS(DEFINE_FUNCTION)

#define DEFINE_COMPARISON(name, count, expression)                                                 \
    template <class T> INLINE bool apply_##name(T a, T b) { return expression; }
GRAPH_COMPARISONS(DEFINE_COMPARISON)

// `Combine_NAME` is the same function as an object, for reductions.
#define DEFINE_ARITHMETIC(name, count, for_floats, for_integers)                                   \
    template <class T> INLINE T apply_##name(T a, T b) {                                           \
        if constexpr (is_float<T>)                                                                 \
            return for_floats;                                                                     \
        else                                                                                       \
            return for_integers;                                                                   \
    }                                                                                              \
    struct Combine_##name {                                                                        \
        template <class T> INLINE T operator()(T a, T b) const { return apply_##name(a, b); }      \
    };
GRAPH_ARITHMETIC_FUNCTIONS(DEFINE_ARITHMETIC)

template <> INLINE float apply_MINIMUM(float a, float b) { return extreme_of<false>(a, b); }
template <> INLINE float apply_MAXIMUM(float a, float b) { return extreme_of<true>(a, b); }

// Four instructions where the library takes twenty, and as exact to within two last places.
template <> INLINE float apply_SIGMOID(float a, float) {
    return approximate_reciprocal(1 + approximate_exp2(-LOG2_E * a));
}

// Within 1e-6, from a fit of log2(erfc(x)) / x.
template <class T> INLINE T quick_ERF(T a, T) {
    const T x = fabs(a);
    const T slope =
        (((-0.0029442283F * x + 0.029590282F) * x - 0.14866589F) * x - 0.91850927F) * x - 1.627889F;
    return copysign(1 - approximate_exp2(slope * x), a);
}

// The same fit gives the normal distribution's tail.
INLINE float quick_gelu(float a) {
    const float x = fabs(a);
    const float slope =
        (((-0.00052047095F * x + 0.0073975705F) * x - 0.052561329F) * x - 0.45925464F) * x -
        1.1510914F;
    return x * (0.5F - approximate_exp2(slope * x - 1)) + 0.5F * a;
}
