// ONNX Runtime's TensorQuantOverrides, from JSON. The new form names the axis of a list of
// channels; the old one does not, and lets its channels differ in every way but their type.
#pragma once

#include "quantize/grid.h"

typedef struct quantize_override {
    quantize_rule *rules; // one for all channels, or one for each; null if there is no override
    size_t count;
    int axis;                // QUANTIZE_NO_AXIS unless it is named
    quantize_rule converted; // for a second form of an activation; its type is 0 for none
    const char **receivers;  // the nodes that read that form; null for all
    size_t receiver_count;
} quantize_override;

// Fills a table by value. The main graph's types must be known.
brazen_status *quantize_read_overrides(const char *json, const quantize_survey *survey,
                                       quantize_override *overrides);

// What can be checked only once the rule has its type.
brazen_status *quantize_check_rule(const quantize_rule *rule, brazen_type scale_type);

// Puts the override's name before a failure's message.
brazen_status *quantize_at_override(brazen_status *status, const quantize_value *value);
