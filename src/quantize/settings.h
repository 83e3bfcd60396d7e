// The settings of `brazen_quantize`, parsed. docs/quantization.md gives their meanings.
#pragma once

#include "base/memory.h"
#include "base/status.h"
#include "ops/bnb4.h"

typedef enum quantize_method {
    QUANTIZE_WEIGHT_ONLY,
    QUANTIZE_DYNAMIC,
    QUANTIZE_STATIC,
    QUANTIZE_PREPARE,
} quantize_method;

typedef enum quantize_form {
    QUANTIZE_OPERATOR,
    QUANTIZE_QDQ,
    QUANTIZE_FP4,
    QUANTIZE_NF4
} quantize_form;

typedef enum quantize_calibration {
    QUANTIZE_MINMAX,
    QUANTIZE_PERCENTILE,
    QUANTIZE_ENTROPY,
    QUANTIZE_DISTRIBUTION,
} quantize_calibration;

typedef enum quantize_switch { QUANTIZE_AUTO, QUANTIZE_ON, QUANTIZE_OFF } quantize_switch;

static inline bool quantize_is_on(int position, bool automatic) {
    return position == QUANTIZE_AUTO ? automatic : position == QUANTIZE_ON;
}

// The values of a key that may be repeated.
typedef struct quantize_list {
    struct quantize_word {
        const char *text;
        bool has_matched;
    } * words;
    size_t count;
} quantize_list;

typedef struct quantize_settings {
    int method;        // quantize_method
    int form;          // quantize_form
    int external_data; // quantize_switch
    quantize_list included, excluded;

    int bits, block_size, is_symmetric, accuracy_level;

    int weight_type, activation_type;             // brazen_type
    int symmetric_weights, symmetric_activations; // quantize_switch
    int per_channel, reduces_range, enters_subgraphs;
    double least_range;
    quantize_list operators;

    int calibration;     // quantize_calibration
    int symmetric_range; // quantize_switch
    int averages, stride;
    double percentile, averaging_constant;

    int quantizes_biases, widens_for_biases, keeps_float_weights, keeps_activations;
    int dedicates_pairs, forces_inputs, needs_constant_matrix, uses_contrib;
    quantize_list float_outputs, channel_axes;
    const char *overrides; // JSON, or null
} quantize_settings;

static inline bool quantize_is_bnb4(const quantize_settings *settings) {
    return settings->form == QUANTIZE_FP4 || settings->form == QUANTIZE_NF4;
}

static inline op_bnb4_type quantize_bnb4_type(const quantize_settings *settings) {
    return settings->form == QUANTIZE_NF4 ? OP_BNB4_NF4 : OP_BNB4_FP4;
}

// `words` are "KEY=VALUE" and then null, or are null. The settings point into them.
brazen_status *quantize_settings_read(const char *const *words, arena *arena,
                                      quantize_settings *settings);

// Reads the name of a type that codes may have.
brazen_status *quantize_read_type(const char *name, brazen_type *type);

// Whether one of the list's patterns matches the name. Those that do are marked.
bool quantize_list_matches(quantize_list list, const char *name);

// Whether nothing excludes the node, and something includes it if anything includes at all.
bool quantize_settings_choose(const quantize_settings *settings, const char *node);

// The axis that `channel_axis` gives an operator's weights.
int quantize_settings_axis(const quantize_settings *settings, const char *type, int fallback);
