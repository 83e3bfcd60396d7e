// The settings of `brazen_quantize`, parsed.
#pragma once

#include "base/memory.h"
#include "base/status.h"

typedef enum quantize_form { QUANTIZE_OPERATOR, QUANTIZE_QDQ } quantize_form;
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

// `words` are "KEY=VALUE" and then null, or are null. The settings point into them.
brazen_status *quantize_settings_read(const char *const *words, arena *arena,
                                      quantize_settings *settings);

// Whether no filter excludes the node, and one includes it if any includes at all.
bool quantize_settings_choose(quantize_settings *settings, const char *node);
