// exp, sigmoid, tanh and erf of float32 vectors. Each is within 4 units in the last place wherever
// its result is a normal number, and treats infinities and NaN as the C library does.
#pragma once

#include "cpu/kernels/vector.h"

// From the highest power down. The even and the odd powers make two chains, each half as long.
KERNEL_INLINE vector vector_polynomial(vector x, const float *coefficients, int count) {
    vector sums[] = {vector_splat(coefficients[0]), vector_splat(coefficients[1])};
    UNROLLED
        for (int index = 2; index < count; index++)
            sums[index % 2] = vector_fma(sums[index % 2], x * x, vector_splat(coefficients[index]));
    return vector_fma(sums[count % 2], x, sums[1 - count % 2]);
}

// NaN stays.
KERNEL_INLINE vector vector_at_most(vector x, float limit) {
    return VECTOR_MINIMUM(vector_splat(limit), x);
}

KERNEL_INLINE vector vector_magnitude(vector x) { return (vector)((vector_bits)x & INT32_MAX); }

KERNEL_INLINE vector vector_with_sign_of(vector magnitude, vector x) {
    return vector_select((vector_bits){0} + INT32_MAX, magnitude, x);
}

KERNEL_INLINE vector vector_power_of_two(vector_bits exponent) {
    return (vector)((exponent + 127) * (1 << 23));
}

// Splits exp(x) into 2^exponent * (1 + the result).
KERNEL_INLINE vector vector_split_exp(vector x, vector_bits *exponent) {
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F};
    const vector rounder = vector_splat(VECTOR_ROUNDER);
    const vector shifted = vector_fma(x, vector_splat(1.44269504F), rounder);
    const vector whole = shifted - rounder;
    *exponent = (vector_bits)shifted - (vector_bits)rounder;
    // ln 2 in two parts, so that the first product is exact.
    vector rest = vector_fma(whole, vector_splat(-0x1.62e4p-1F), x);
    rest = vector_fma(whole, vector_splat(-0x1.7f7d1cp-20F), rest);
    return vector_fma(rest * rest, vector_polynomial(rest, taylor, ARRAY_COUNT(taylor)), rest);
}

KERNEL_INLINE vector vector_exp(vector x) {
    // Masked attention is full of these, and underflowing is slow on many processors.
    const vector least = vector_splat(-104), zero = {0};
    vector_bits exponent;
    const vector fraction =
        vector_split_exp(VECTOR_WHERE(x, LT, least, zero, vector_at_most(x, 89)), &exponent);
    // Two factors reach the subnormal numbers and infinity, which one cannot.
    const vector first = vector_power_of_two(exponent >> 1);
    const vector second = vector_power_of_two(exponent - (exponent >> 1));
    return VECTOR_WHERE(x, LT, least, zero, vector_fma(fraction, first, first) * second);
}

// As a softmax needs it: `x` is not above 0, and what would be a subnormal number is 0.
KERNEL_INLINE vector vector_decay(vector x) {
    vector_bits exponent;
    const vector fraction = vector_split_exp(x, &exponent), scale = vector_power_of_two(exponent);
    return VECTOR_WHERE(x, LT, vector_splat(-87), vector_splat(0),
                        vector_fma(fraction, scale, scale));
}

// For a magnitude under 87.
KERNEL_INLINE vector vector_expm1(vector x) {
    vector_bits exponent;
    const vector fraction = vector_split_exp(x, &exponent);
    const vector scale = vector_power_of_two(exponent);
    return vector_fma(fraction, scale, scale - 1.0F);
}

// At the upper limit the power is infinite, and at the lower it no longer shows in the sum.
KERNEL_INLINE vector vector_sigmoid(vector x) {
    vector_bits exponent;
    const vector fraction = vector_split_exp(vector_clamp(-x, -32, 88.5F), &exponent);
    return 1.0F / vector_fma(fraction + 1.0F, vector_power_of_two(exponent), vector_splat(1));
}

KERNEL_INLINE vector vector_tanh(vector x) {
    const vector growth = vector_expm1(2.0F * vector_at_most(vector_magnitude(x), 10));
    return vector_with_sign_of(growth / (growth + 2.0F), x);
}

KERNEL_INLINE vector vector_erf(vector x) {
    // log(erfc(x)) / x on [0, 4], fitted for the least relative error of erf.
    static const float fit[] = {9.25609703e-06F, -0.00011763964F, 0.000632830589F,
                                -0.0016670152F,  0.000160383016F, 0.0191530714F,
                                -0.102777833F,   -0.636619382F,   -1.12837917F};
    const vector magnitude = vector_at_most(vector_magnitude(x), 4);
    const vector logarithm = magnitude * vector_polynomial(magnitude, fit, ARRAY_COUNT(fit));
    return vector_with_sign_of(vector_expm1(logarithm), x);
}
