// What every width of vectors has. Its file then defines its loops as `{LEVEL_MEMBERS}`.
#pragma once

#include <tgmath.h>

#include "cpu/kernels/attention.h"
#include "cpu/kernels/conversions.h"
#include "cpu/kernels/depthwise.h"
#include "cpu/kernels/formula.h"
#include "cpu/kernels/moves.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/spans.h"
#include "cpu/kernels/thin.h"
#include "cpu/kernels/winograd.h"

#define T float
#define NAMED(name) name##_float
#define T_IS_FLOAT 1
#include "cpu/kernels/loops.h"

#define T int64_t
#define NAMED(name) name##_int64
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T int32_t
#define NAMED(name) name##_int32
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T uint8_t
#define NAMED(name) name##_uint8
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

// Left to itself, the compiler gives all operands vectors as short as the condition's.
KERNEL void select_floats(void *result, const cpu_operand *operands, int blocks) {
    const cpu_operand a = operands[0], b = operands[1], c = operands[2];
    for (ptrdiff_t block = 0; block < blocks; block++) {
        UNROLLED
            for (int lane = 0; lane < CPU_BLOCK; lane += VECTOR_LANES) {
                const uint8_t *bytes = (const uint8_t *)a.data + block * a.step + lane;
                vector_store(
                    (float *)result + block * CPU_BLOCK + lane,
                    vector_select((vector_bits)VECTOR_FROM_BYTES(bytes) != 0,
                                  vector_load((const float *)b.data + block * b.step + lane),
                                  vector_load((const float *)c.data + block * c.step + lane)));
            }
    }
}

// Looking for NaN apart keeps it out of the chain of comparisons, which it would make several times
// as long. The last vector overlaps the one before it.
KERNEL_INLINE float extreme_of(const float *terms, int count, bool wants_most) {
    vector best = vector_load(terms + count - VECTOR_LANES), other = best;
    vector_bits nans = best != best;
    PARTLY_UNROLLED
    for (int lane = 0; lane < count - VECTOR_LANES; lane += VECTOR_LANES) {
        const vector term = vector_load(terms + lane), older = other;
        nans |= term != term;
        other = best;
        best = wants_most ? VECTOR_MAXIMUM(older, term) : VECTOR_MINIMUM(older, term);
    }
    float lanes[VECTOR_LANES];
    best = wants_most ? VECTOR_MAXIMUM(best, other) : VECTOR_MINIMUM(best, other);
    vector_store(lanes, best);
    UNROLLED
        for (int half = VECTOR_LANES / 2; half > 0; half /= 2) {
            ROLLED
            for (int lane = 0; lane < half; lane++)
                lanes[lane] = wants_most ? MAX(lanes[lane], lanes[lane + half])
                                         : MIN(lanes[lane], lanes[lane + half]);
        }
    return isnan(vector_sum((vector)nans)) ? NAN : lanes[0];
}

#define EXTREME_FOLD(name, wants_most)                                                             \
    KERNEL void fold_vectors_##name(void *result, const void *matrix, int rows, int columns) {     \
        if (columns < VECTOR_LANES) fold_rows_##name##_float(result, matrix, rows, columns);       \
        for (ptrdiff_t row = 0; columns >= VECTOR_LANES && row < rows; row++)                      \
            ((float *)result)[row] =                                                               \
                extreme_of((const float *)matrix + row * columns, columns, wants_most);            \
    }
EXTREME_FOLD(MINIMUM, false)
EXTREME_FOLD(MAXIMUM, true)

KERNEL void flip_bytes(void *bytes, size_t count) {
    for (char *at = bytes; at < (char *)bytes + count; at += sizeof(vector))
        vector_store(at, (vector)((vector_words)vector_load(at) ^ 0x80808080));
}

// clang-format off
#define LEVEL_MEMBERS                                                                              \
    .loops[BRAZEN_FLOAT32] = &loops_float,                                                         \
    .loops[BRAZEN_INT64] = &loops_int64,                                                           \
    .loops[BRAZEN_INT32] = &loops_int32,                                                           \
    .loops[BRAZEN_UINT8] = &loops_uint8,                                                           \
    .select_floats = select_floats,                                                                \
    .tuned_folds[GRAPH_MINIMUM] = fold_vectors_MINIMUM,                                            \
    .tuned_folds[GRAPH_MAXIMUM] = fold_vectors_MAXIMUM,                                            \
    .evaluate = evaluate,                                                                          \
    .converters = converters,                                                                      \
    .movers = {[1] = &movers_1, [2] = &movers_2, [4] = &movers_4, [8] = &movers_8},                \
    .microkernels = microkernels,                                                                  \
    .block_microkernels = float_block_microkernels,                                                \
    .copy_spans = copy_spans,                                                                      \
    .round_spans = round_spans,                                                                    \
    .shift_indices = shift_indices,                                                                \
    .add_indices = add_indices,                                                                    \
    .confine_indices = confine_indices,                                                            \
    .test_indices = test_indices,                                                                  \
    .flip_bytes = flip_bytes,                                                                      \
    .weigh_scores = weigh_scores,                                                                  \
    .scale_rows = scale_rows,                                                                      \
    .multiply_dots = multiply_dots,                                                                \
    .thin = thin,                                                                                  \
    .winograd_input = winograd_input,                                                              \
    .winograd_output = winograd_output,                                                            \
    .depthwise = depthwise
// clang-format on
