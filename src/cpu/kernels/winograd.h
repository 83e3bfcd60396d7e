// The transforms of Winograd's F(4x4, 3x3), for one plane of channels of one cell.
#pragma once

#include "cpu/kernels/vector.h"

KERNEL_INLINE vector scale_and_add(float factor, vector a, vector b) {
    return vector_fma(vector_splat(factor), a, b);
}

// With the points p and q: the coefficients of x (x^2 - p^2) (x^2 - q^2), less each root in turn.
KERNEL_INLINE void winograd_spread(const vector in[WINOGRAD_SPAN], vector out[WINOGRAD_SPAN]) {
    const float p = WINOGRAD_NEAR, q = WINOGRAD_FAR, product = p * p * q * q, sum = p * p + q * q;
    const vector near_even = scale_and_add(-q * q, in[2], in[4]);
    const vector near_odd = scale_and_add(-q * q, in[1], in[3]);
    const vector far_even = scale_and_add(-p * p, in[2], in[4]);
    const vector far_odd = scale_and_add(-p * p, in[1], in[3]);
    out[0] = scale_and_add(product, in[0], scale_and_add(-sum, in[2], in[4]));
    out[1] = scale_and_add(p, near_odd, near_even);
    out[2] = scale_and_add(-p, near_odd, near_even);
    out[3] = scale_and_add(q, far_odd, far_even);
    out[4] = scale_and_add(-q, far_odd, far_even);
    out[5] = scale_and_add(product, in[1], scale_and_add(-sum, in[3], in[5]));
}

// Output i weighs each point's product by the point's i-th power.
KERNEL_INLINE void winograd_collect(const vector in[WINOGRAD_SPAN], vector out[WINOGRAD_CELL]) {
    const float p = WINOGRAD_NEAR, q = WINOGRAD_FAR;
    const vector near_even = in[1] + in[2], near_odd = in[1] - in[2];
    const vector far_even = in[3] + in[4], far_odd = in[3] - in[4];
    out[0] = in[0] + near_even + far_even;
    out[1] = scale_and_add(p, near_odd, q * far_odd);
    out[2] = scale_and_add(p * p, near_even, q * q * far_even);
    out[3] = scale_and_add(p * p * p, near_odd, scale_and_add(q * q * q, far_odd, in[5]));
}

// Applies a transform from WINOGRAD_SPAN to `size` elements along both axes.
KERNEL_INLINE void winograd_transform(float *target, cpu_strides to, const float *source,
                                      cpu_strides from, int size) {
    for (int lane = 0; lane < CPU_BLOCK; lane += VECTOR_LANES) {
        vector halfway[WINOGRAD_SPAN][WINOGRAD_SPAN], in[WINOGRAD_SPAN], out[WINOGRAD_SPAN];
        UNROLLED
            for (int row = 0; row < WINOGRAD_SPAN; row++) {
                UNROLLED
                    for (int column = 0; column < WINOGRAD_SPAN; column++)
                        in[column] =
                            vector_load(source + row * from.row + column * from.column + lane);
                (size == WINOGRAD_SPAN ? winograd_spread : winograd_collect)(in, halfway[row]);
            }
        UNROLLED
            for (int column = 0; column < size; column++) {
                UNROLLED
                    for (int row = 0; row < WINOGRAD_SPAN; row++) in[row] = halfway[row][column];
                (size == WINOGRAD_SPAN ? winograd_spread : winograd_collect)(in, out);
                UNROLLED
                    for (int row = 0; row < size; row++)
                        vector_store(target + row * to.row + column * to.column + lane, out[row]);
            }
    }
}

KERNEL void winograd_input(float *points, ptrdiff_t point_stride, const float *pixels,
                           ptrdiff_t row_stride) {
    winograd_transform(points, (cpu_strides){WINOGRAD_SPAN * point_stride, point_stride}, pixels,
                       (cpu_strides){row_stride, CPU_BLOCK}, WINOGRAD_SPAN);
}

KERNEL void winograd_output(float *pixels, ptrdiff_t row_stride, const float *points,
                            ptrdiff_t point_stride) {
    winograd_transform(pixels, (cpu_strides){row_stride, CPU_BLOCK}, points,
                       (cpu_strides){WINOGRAD_SPAN * point_stride, point_stride}, WINOGRAD_CELL);
}
