// The scales and zero points of a tensor, for all of it or for each channel, and its codes:
// value = (code - zero point) * scale. The arithmetic is ONNX Runtime's, to give the same numbers.
#pragma once

#include <math.h>

#include "quantize/settings.h"
#include "quantize/survey.h"

enum { QUANTIZE_NO_AXIS = -1 };

typedef struct quantize_range {
    double low, high;
    double deviation; // 0 unless the calibration takes it
} quantize_range;

// How the scale and the zero point of one channel are chosen. Zeroed, it leaves everything open.
typedef struct quantize_rule {
    brazen_type type;
    quantize_switch symmetric, reduced;
    bool has_low, has_high;
    double low, high;         // in place of the measured ones
    double scale, zero_point; // in place of any choice, unless the scale is 0
} quantize_rule;

static inline bool quantize_rule_has_numbers(const quantize_rule *rule) {
    return rule->has_low || rule->has_high || rule->scale != 0;
}

// `rule`, with the type and the switches that it leaves open taken from `base`.
quantize_rule quantize_rule_over(quantize_rule rule, quantize_rule base);

// The settings' rule for weights of a type.
quantize_rule quantize_rule_for_weights(const quantize_settings *settings, brazen_type type);

typedef struct quantize_grid {
    brazen_type type, scale_type;
    int axis;
    int64_t count; // of channels
    float *scales, *zero_points;
    const char *scale_name, *zero_point_name; // null until it is stored
} quantize_grid;

// With an axis, it has a channel for each of the weight's. Null if memory ran out.
quantize_grid *quantize_grid_create(arena *arena, brazen_type type, brazen_type scale_type,
                                    const model_tensor *weight, int axis);

// A number as a float type holds it.
float quantize_round_to(brazen_type type, double number);

void quantize_grid_fit(quantize_grid *grid, int64_t channel, const quantize_rule *rule,
                       quantize_range range, const quantize_settings *settings);

// Fits each channel to the weight's values, by a rule of its own or by one for all.
brazen_status *quantize_grid_fit_weight(quantize_grid *grid, const model_tensor *weight,
                                        const quantize_rule *rules, size_t rule_count,
                                        const quantize_settings *settings, arena *arena);

// What the codes of the first channel can stand for.
quantize_range quantize_grid_span(const quantize_grid *grid);

// The weight's codes. Their data are null if memory ran out.
model_tensor quantize_grid_encode(const quantize_grid *grid, const model_tensor *weight,
                                  arena *arena);

// Adds the scales and the zero points to the value's graph, under names that follow its own, unless
// that is done already.
void quantize_grid_store(quantize_grid *grid, quantize_survey *survey, const quantize_value *value,
                         bool is_converted);
