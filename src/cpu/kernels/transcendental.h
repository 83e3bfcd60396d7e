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

// In pieces, around the whole numbers of a place that is proportional to `x`.
KERNEL_INLINE vector vector_erf(vector x) {
    enum { PIECES = 8, POWERS = 7 };
    // erf(x) / x, fitted for the least relative error: for each power from the highest down, its
    // coefficient in each piece. A look-up may read as many again.
    static const float fit[(POWERS + 1) * PIECES] = {
        -0.000555929961F, 5.46617375e-05F,  0.00035652722F,  -2.14943539e-05F, -8.13869628e-05F,
        -1.39383283e-05F, 2.98251553e-06F,  2.18498349e-06F, -5.68842697e-05F, -0.0020950078F,
        -0.000270567252F, 0.000725313032F,  0.000251232879F, -1.83565098e-05F, -3.26477639e-05F,
        -1.5721931e-05F,  0.00915131252F,   0.00194399827F,  -0.00483224168F,  -0.00258018263F,
        1.59192459e-05F,  0.000402484322F,  0.000229225901F, 0.000111148373F,  -4.05218634e-06F,
        0.0258827955F,    0.0167363361F,    0.000261028443F, -0.00398553303F,  -0.00270922715F,
        -0.00143226504F,  -0.000780510309F, -0.106986709F,   -0.0605942011F,   0.0102736074F,
        0.0332980193F,    0.025089791F,     0.0146988342F,   0.00866792072F,   0.00546616828F,
        -1.12651106e-08F, -0.180907056F,    -0.226303205F,   -0.174329624F,    -0.11391066F,
        -0.0748036578F,   -0.0520763025F,   -0.0382651575F,  1.12837923F,      1.02993608F,
        0.814286232F,     0.61021775F,      0.467553288F,    0.374939084F,     0.312498122F,
        0.267857105F};
    const vector magnitude = vector_magnitude(x), rounder = vector_splat(VECTOR_ROUNDER);
    const vector inside = vector_at_most(magnitude, 3.95F), density = vector_splat(1.875F);
    const vector shifted = vector_fma(inside, density, rounder);
    const vector rest = vector_fma(inside, density, rounder - shifted);
    vector sum = (vector)VECTOR_LOOK_UP_FEW(fit, (vector_bits)shifted);
    UNROLLED
        for (const float *row = fit + PIECES; row < fit + (ptrdiff_t)POWERS * PIECES; row += PIECES)
            sum = vector_fma(sum, rest, (vector)VECTOR_LOOK_UP_FEW(row, (vector_bits)shifted));
    return vector_with_sign_of(vector_at_most(sum * magnitude, 1), x);
}
