// The settings of `brazen_quantize`, parsed.
#pragma once

#include "base/memory.h"
#include "base/status.h"
#include "ops/bnb4.h"

typedef enum quantize_form {
    QUANTIZE_OPERATOR,
    QUANTIZE_QDQ,
    QUANTIZE_FP4,
    QUANTIZE_NF4
} quantize_form;
typedef enum quantize_data { QUANTIZE_IF_LARGE, QUANTIZE_OUTSIDE, QUANTIZE_INSIDE } quantize_data;

// Chooses nodes by name.
typedef struct quantize_filter {
    const char *pattern;
    bool includes, has_matched;
} quantize_filter;

typedef struct quantize_settings {
    int bits, block_size, is_symmetric, accuracy_level;
    int form; // quantize_form
    int data; // quantize_data
    quantize_filter *filters;
    size_t filter_count;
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

// Whether no filter excludes the node, and one includes it if any includes at all.
bool quantize_settings_choose(quantize_settings *settings, const char *node);
