// The loops of cpu/weighing.h.
#pragma once

#include <math.h>

#include "cpu/kernels/transcendental.h"

// Gives the keys that a query does not see a score of minus infinity, from a lane on.
KERNEL_INLINE void hide_scores(const cpu_weighing *weighing, ptrdiff_t lane) {
    const vector_bits first = (vector_bits)vector_load(weighing->firsts + lane);
    const vector_bits end = (vector_bits)vector_load(weighing->ends + lane);
    vector_bits key = (vector_bits){0} + weighing->first_key;
    const vector_bits hides = (key < first) | (key + weighing->key_count > end);
    if (vector_sum(__builtin_convertvector(hides, vector)) == 0) return;
    float *scores = weighing->scores + lane;
    for (int32_t row = weighing->key_count; row-- > 0; key += 1, scores += weighing->width)
        vector_store(scores, vector_select((key >= first) & (key < end), vector_load(scores),
                                           vector_splat(-INFINITY)));
}

KERNEL void weigh_scores(const cpu_weighing *weighing) {
    const ptrdiff_t width = weighing->width, count = weighing->key_count;
    for (ptrdiff_t lane = 0; lane < width; lane += VECTOR_LANES) {
        hide_scores(weighing, lane);
        float *scores = weighing->scores + lane;
        const vector before = vector_load(weighing->highest + lane);
        vector peak = before;
        for (ptrdiff_t row = 0; row < count; row++)
            peak = VECTOR_MAXIMUM(vector_load(scores + row * width), peak);
        vector total = {0};
        PARTLY_UNROLLED
        for (ptrdiff_t row = 0; row < count; row++) {
            const vector weight = vector_decay(vector_load(scores + row * width) - peak);
            vector_store(scores + row * width, weight);
            total += weight;
        }
        const vector rescale = vector_decay(before - peak);
        vector_store(weighing->highest + lane, peak);
        vector_store(weighing->rescales + lane, rescale);
        vector_store(weighing->totals + lane,
                     vector_fma(vector_load(weighing->totals + lane), rescale, total));
    }
}

KERNEL void scale_rows(float *matrix, const float *factors, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++, matrix += columns) {
        const float factor = factors[row];
        for (int64_t lane = 0; lane < columns; lane += VECTOR_LANES)
            vector_store(matrix + lane, vector_load(matrix + lane) * factor);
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
