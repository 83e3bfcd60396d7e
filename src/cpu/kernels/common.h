// What every level has. Its file then defines it as `{name, LEVEL_MEMBERS}`.
#pragma once

#include <tgmath.h>

#include "cpu/kernels/moves.h"
#include "cpu/kernels/multiply.h"
#include "cpu/kernels/transcendental.h"
#include "cpu/kernels/winograd.h"

#define T float
#define NAMED(name) name##_float
#define T_IS_FLOAT 1
#include "cpu/kernels/loops.h"

#define T int64_t
#define NAMED(name) name##_int64
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define T uint8_t
#define NAMED(name) name##_uint8
#define T_IS_FLOAT 0
#include "cpu/kernels/loops.h"

#define VECTOR_LOOP(function)                                                                      \
    KERNEL void apply_##function(void *result, const cpu_operand *operands, int blocks) {          \
        const float *x = operands[0].data;                                                         \
        for (ptrdiff_t lane = 0; lane < (ptrdiff_t)blocks * CPU_BLOCK; lane += VECTOR_LANES)       \
            vector_store((float *)result + lane, function(vector_load(x + lane)));                 \
    }
VECTOR_LOOP(vector_exp)
VECTOR_LOOP(vector_sigmoid)
VECTOR_LOOP(vector_tanh)
VECTOR_LOOP(vector_erf)

// clang-format off
#define LEVEL_MEMBERS                                                                              \
    .loops[BRAZEN_FLOAT32] = &loops_float,                                                         \
    .loops[BRAZEN_INT64] = &loops_int64,                                                           \
    .loops[BRAZEN_UINT8] = &loops_uint8,                                                           \
    .approximations[GRAPH_EXP] = apply_vector_exp,                                                 \
    .approximations[GRAPH_SIGMOID] = apply_vector_sigmoid,                                         \
    .approximations[GRAPH_TANH] = apply_vector_tanh,                                               \
    .approximations[GRAPH_ERF] = apply_vector_erf,                                                 \
    .converters = converters,                                                                      \
    .movers = {[1] = &movers_1, [2] = &movers_2, [4] = &movers_4, [8] = &movers_8},                \
    .microkernels = microkernels,                                                                  \
    .shift_indices = shift_indices,                                                                \
    .add_indices = add_indices,                                                                    \
    .confine_indices = confine_indices,                                                            \
    .test_indices = test_indices,                                                                  \
    .winograd_input = winograd_input,                                                              \
    .winograd_output = winograd_output,                                                            \
    .depthwise = depthwise
// clang-format on
