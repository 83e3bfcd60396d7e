// The loops of cpu/weighing.h.
#pragma once

#include <math.h>

#include "cpu/kernels/transcendental.h"

KERNEL void weigh_scores(const cpu_weighing *weighing) {
    const ptrdiff_t width = weighing->width, count = weighing->key_count;
    for (ptrdiff_t lane = 0; lane < width; lane += VECTOR_LANES) {
        float *scores = weighing->scores + lane;
        const vector_bits first = (vector_bits)vector_load(weighing->firsts + lane);
        const vector_bits end = (vector_bits)vector_load(weighing->ends + lane);
        const vector before = vector_load(weighing->highest + lane);
        vector peak = before;
        vector_bits key = (vector_bits){0} + weighing->first_key;
        for (ptrdiff_t row = 0; row < count; row++, key += 1) {
            const vector score =
                vector_select((key >= first) & (key < end), vector_load(scores + row * width),
                              vector_splat(-INFINITY));
            vector_store(scores + row * width, score);
            peak = VECTOR_MAXIMUM(score, peak);
        }
        vector total = {0};
        for (ptrdiff_t row = 0; row < count; row++) {
            const vector weight = vector_exp(vector_load(scores + row * width) - peak);
            vector_store(scores + row * width, weight);
            total += weight;
        }
        const vector rescale = vector_exp(before - peak);
        vector_store(weighing->highest + lane, peak);
        vector_store(weighing->rescales + lane, rescale);
        vector_store(weighing->totals + lane,
                     vector_fma(vector_load(weighing->totals + lane), rescale, total));
    }
}

KERNEL void multiply_dots(const cpu_dots *dots) {
    enum { KEYS_AHEAD = 8 };
    const ptrdiff_t size = dots->size;
    for (ptrdiff_t key = 0; key < dots->key_count; key++) {
        const float *line = dots->keys + key * dots->key_stride;
        vector sums[CPU_DOT_QUERIES] = {0};
        for (ptrdiff_t along = 0; along < size; along += VECTOR_LANES) {
            cpu_prefetch(line + along, (KEYS_AHEAD * dots->key_stride) * (ptrdiff_t)sizeof(float));
            cpu_prefetch(dots->values,
                         (key * dots->value_stride + along) * (ptrdiff_t)sizeof(float));
            const vector part = vector_load(line + along);
            UNROLLED
                for (ptrdiff_t query = 0; query < CPU_DOT_QUERIES; query++)
                    sums[query] = vector_fma(vector_load(dots->queries + query * size + along),
                                             part, sums[query]);
        }
        const vector_quad totals = vector_sum_four(sums);
        memcpy(dots->scores + key * CPU_BLOCK, &totals, sizeof totals);
    }
}
