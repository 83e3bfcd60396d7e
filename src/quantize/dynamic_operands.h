// The operands of dynamic quantization: weights as codes, and the nodes that quantize activations.
// Scales are float32, as DynamicQuantizeLinear has no other, so a float16 tensor gets casts.
#pragma once

#include "quantize/job.h"

// The names of a quantized tensor.
typedef struct dynamic_coded {
    const char *codes, *scale, *zero_point;
} dynamic_coded;

// How a weight is stored. A tied one may be stored in several ways.
typedef struct dynamic_layout {
    brazen_type type;
    int axis;
    bool is_table, is_turned;
} dynamic_layout;

typedef struct dynamic_copy dynamic_copy;

typedef struct dynamic_rewriter {
    quantize_job *job;
    quantize_survey *survey;
    const quantize_settings *settings;
    const quantize_scope *scope;
    dynamic_copy **copies; // by value: the forms in which it has been quantized
} dynamic_rewriter;

// Each layout of a weight is stored once, and an activation is quantized once in each scope.
brazen_status *dynamic_store_weight(const dynamic_rewriter *rewriter, quantize_value *value,
                                    dynamic_layout layout, dynamic_coded *stored);
brazen_status *dynamic_add_activation(const dynamic_rewriter *rewriter, const quantize_value *value,
                                      brazen_type real, dynamic_coded *names);

// Gives `output` the floats that codes stand for.
const char *dynamic_add_floats(quantize_survey *survey, dynamic_coded coded, int axis,
                               brazen_type real, const char *output);

// A null `output` gets a new name.
const char *dynamic_add_cast(quantize_survey *survey, const char *x, brazen_type type,
                             const char *output);
