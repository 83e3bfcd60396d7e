#include "quantize/settings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/decimal.h"
#include "base/number.h"
#include "base/text.h"
#include "model/model.h"

enum { LARGEST_BLOCK = 1 << 20, SMALLEST_OPERATOR_BLOCK = 16, UNSET = -1 };

typedef enum key_kind { CHOICE, INTEGER, REAL, TYPE, TEXT, LIST } key_kind;

// Sets of methods.
enum {
    BLOCKS = 1 << QUANTIZE_WEIGHT_ONLY,
    DYNAMIC = 1 << QUANTIZE_DYNAMIC,
    STATIC = 1 << QUANTIZE_STATIC,
    ALL = BLOCKS | DYNAMIC | STATIC | 1 << QUANTIZE_PREPARE,
};

#define FIELD(name) offsetof(quantize_settings, name)
#define FLAG(name) FIELD(name), CHOICE, .words = {"off", "on"}
#define SWITCH(name) FIELD(name), CHOICE, .words = {"auto", "on", "off"}
#define ONLY_FOR(calibration) (1 << QUANTIZE_##calibration)

static const struct key {
    const char *name;
    int methods;
    size_t field;
    key_kind kind;
    const char *words[4]; // stand for 0, 1 and so on
    int least, most;
    int calibrations; // that it bears on; 0 for all
} keys[] = {
    {"method", ALL, FIELD(method), CHOICE, {"weight_only", "dynamic", "static", "prepare"}},
    {"calibration",
     STATIC,
     FIELD(calibration),
     CHOICE,
     {"minmax", "percentile", "entropy", "distribution"}},
    {"form", BLOCKS | DYNAMIC | STATIC, FIELD(form), CHOICE, {"operator", "qdq", "fp4", "nf4"}},
    {"external_data", ALL, SWITCH(external_data)},
    {"include", BLOCKS | DYNAMIC | STATIC, FIELD(included), LIST},
    {"exclude", BLOCKS | DYNAMIC | STATIC, FIELD(excluded), LIST},
    {"operator", BLOCKS | DYNAMIC | STATIC, FIELD(operators), LIST},

    {"bits", BLOCKS, FIELD(bits), INTEGER, .least = 2, .most = 8},
    {"block_size", BLOCKS, FIELD(block_size), INTEGER, .least = 2, .most = LARGEST_BLOCK},
    {"accuracy_level", BLOCKS, FIELD(accuracy_level), INTEGER, .most = 4},
    {"symmetric", BLOCKS, FLAG(is_symmetric)},

    {"weights", DYNAMIC | STATIC, FIELD(weight_type), TYPE},
    {"per_channel", DYNAMIC | STATIC, FLAG(per_channel)},
    {"reduce_range", DYNAMIC | STATIC, FLAG(reduces_range)},
    {"symmetric_weights", DYNAMIC | STATIC, SWITCH(symmetric_weights)},
    {"least_range", DYNAMIC | STATIC, FIELD(least_range), REAL, .most = UINT16_MAX},
    {"subgraphs", DYNAMIC, FLAG(enters_subgraphs)},

    {"activations", STATIC, FIELD(activation_type), TYPE},
    {"symmetric_activations", STATIC, SWITCH(symmetric_activations)},
    {"overrides", STATIC, FIELD(overrides), TEXT},
    {"symmetric_range", STATIC, SWITCH(symmetric_range)},
    {"percentile", STATIC, FIELD(percentile), REAL, .most = 100,
     .calibrations = ONLY_FOR(PERCENTILE)},
    {"average", STATIC, FLAG(averages), .calibrations = ONLY_FOR(MINMAX)},
    {"stride", STATIC, FIELD(stride), INTEGER, .most = INT32_MAX},
    {"averaging_constant", STATIC, FIELD(averaging_constant), REAL, .most = 1},

    {"biases", STATIC, FLAG(quantizes_biases)},
    {"widen_for_biases", STATIC, FLAG(widens_for_biases)},
    {"float_weights", STATIC, FLAG(keeps_float_weights)},
    {"keep_activations", STATIC, FLAG(keeps_activations)},
    {"dedicated_pairs", STATIC, FLAG(dedicates_pairs)},
    {"force_inputs", STATIC, FLAG(forces_inputs)},
    {"constant_matrices_only", STATIC, FLAG(needs_constant_matrix)},
    {"contrib", STATIC, FLAG(uses_contrib)},
    {"float_output", STATIC, FIELD(float_outputs), LIST},
    {"channel_axis", STATIC, FIELD(channel_axes), LIST},
};

static const struct key *const method_key = &keys[0], *const calibration_key = &keys[1];

// --- Values ---

static brazen_status *read_number(const struct key *key, const char *value, arena *arena,
                                  void *field) {
    double number;
    const char *end = decimal_read(arena, value, &number);
    STATUS_TRY_MEMORY(end);
    const bool is_whole = key->kind == INTEGER;
    if (end == value || *end || !(number >= key->least && number <= key->most) ||
        (is_whole && number != floor(number)))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "no such value; give a %snumber from %d to %d",
                             is_whole ? "whole " : "", key->least, key->most);
    if (is_whole)
        *(int *)field = (int)number;
    else
        *(double *)field = number;
    return NULL;
}

static brazen_status *read_choice(const struct key *key, const char *value, arena *arena,
                                  int *field) {
    text choices = {.arena = arena};
    for (*field = 0; *field < (int)ARRAY_COUNT(key->words) && key->words[*field]; ++*field) {
        if (strcmp(value, key->words[*field]) == 0) return NULL;
        text_print(&choices, " %s", key->words[*field]);
    }
    STATUS_TRY_MEMORY(text_string(&choices));
    return status_create(BRAZEN_INVALID_ARGUMENT, "no such value; choose one of:%s",
                         text_string(&choices));
}

brazen_status *quantize_read_type(const char *name, brazen_type *type) {
    static const brazen_type types[] = {BRAZEN_INT8,         BRAZEN_UINT8, BRAZEN_INT16,
                                        BRAZEN_UINT16,       BRAZEN_INT4,  BRAZEN_UINT4,
                                        BRAZEN_FLOAT8_E4M3FN};
    for (size_t index = 0; index < ARRAY_COUNT(types); index++)
        if (strcmp(name, number_name(*type = types[index])) == 0) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "codes have no type '%s'; choose int8, uint8, int16, uint16, int4, uint4 "
                         "or float8_e4m3fn",
                         name);
}

static brazen_status *read_type(const char *name, int *field) {
    brazen_type type;
    STATUS_TRY(quantize_read_type(name, &type));
    *field = (int)type;
    return NULL;
}

static brazen_status *add_word(const char *value, arena *arena, quantize_list *list) {
    struct quantize_word *word = ARENA_APPEND(arena, list->words, list->count);
    STATUS_TRY_MEMORY(word);
    word->text = value;
    return NULL;
}

static brazen_status *read_value(const struct key *key, const char *value, arena *arena,
                                 void *field) {
    switch (key->kind) {
    case CHOICE: return read_choice(key, value, arena, field);
    case TYPE: return read_type(value, field);
    case LIST: return add_word(value, arena, field);
    case TEXT: *(const char **)field = value; return NULL;
    default: return read_number(key, value, arena, field);
    }
}

static brazen_status *read_setting(const char *word, arena *arena, quantize_settings *settings,
                                   bool given[]) {
    for (const struct key *key = keys; key < keys + ARRAY_COUNT(keys); key++) {
        const char *value = text_value_of(word, key->name);
        if (!value) continue;
        given[key - keys] = true;
        return read_value(key, value, arena, (char *)settings + key->field);
    }
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it is unknown; give KEY=VALUE, with a key from docs/quantization.md");
}

// Of "TYPE:AXIS". False if it is not of that form.
static bool read_axis(const char *word, int *axis) {
    const char *colon = strchr(word, ':');
    if (!colon) return false;
    char *end;
    const long number = strtol(colon + 1, &end, 10);
    *axis = (int)number;
    return end > colon + 1 && !*end && number >= -MODEL_MAX_RANK && number < MODEL_MAX_RANK;
}

// --- What the settings mean together ---

static brazen_status *check_bears(const struct key *key, const quantize_settings *settings) {
    if (!(key->methods >> settings->method & 1))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "the method '%s' has no use for it; leave it out, or choose another",
                             method_key->words[settings->method]);
    if (key->calibrations && !(key->calibrations >> settings->calibration & 1))
        return status_create(
            BRAZEN_INVALID_ARGUMENT,
            "the calibration '%s' has no use for it; leave it out, or choose another",
            calibration_key->words[settings->calibration]);
    return NULL;
}

static const char *find_fault_of_blocks(const quantize_settings *settings) {
    const int bits = settings->bits, size = settings->block_size;
    if (bits & (bits - 1)) return "weights are not packed at that many bits; choose 2, 4 or 8";
    for (size_t index = 0; index < settings->operators.count; index++) {
        const char *type = settings->operators.words[index].text;
        if (strcmp(type, "MatMul") == 0) continue;
        if (strcmp(type, "Gather") != 0)
            return "only MatMul and Gather have weights in blocks; ask for no other operator";
        if (bits != 4 || settings->form != QUANTIZE_OPERATOR)
            return "Gather has only the operator form, at 4 bits; ask for that, or for MatMul "
                   "alone";
    }
    if (quantize_is_bnb4(settings) &&
        (bits != 4 || settings->is_symmetric || settings->accuracy_level))
        return "FP4 and NF4 have no choice of bits, symmetry or accuracy; leave those out";
    if (settings->form != QUANTIZE_QDQ)
        return size < SMALLEST_OPERATOR_BLOCK || size & (size - 1)
                   ? "the operator has no such block size; give a power of two from 16, or ask for "
                     "the QDQ form"
                   : NULL;
    return size * bits % 8 ? "a block does not fill whole bytes; give a multiple of 4" : NULL;
}

static const char *find_fault(const quantize_settings *settings) {
    if (settings->method == QUANTIZE_WEIGHT_ONLY) return find_fault_of_blocks(settings);
    const brazen_type weights = (brazen_type)settings->weight_type;
    if (quantize_is_bnb4(settings))
        return "FP4 and NF4 are for weights alone; leave the form or the method out";
    if (settings->method == QUANTIZE_STATIC && settings->form != QUANTIZE_QDQ)
        return "static quantization has only the QDQ form, which runtimes fuse into the integer "
               "operators; ask for that";
    if (settings->form == QUANTIZE_OPERATOR && !number_is_8_bit_integer(weights))
        return "the integer operators take int8 or uint8 weights; ask for those, or for the QDQ "
               "form";
    if (number_is_float(weights) &&
        (settings->reduces_range || settings->symmetric_weights == QUANTIZE_OFF))
        return "float8 weights are symmetric, and have no reduced range; leave those settings out";
    if (number_is_float((brazen_type)settings->activation_type) != number_is_float(weights) &&
        settings->method == QUANTIZE_STATIC)
        return "nothing multiplies float8 with integers; ask for it for both weights and "
               "activations";
    int axis;
    for (size_t index = 0; index < settings->channel_axes.count; index++)
        if (!read_axis(settings->channel_axes.words[index].text, &axis))
            return "a channel_axis is malformed; write it as in 'MatMul:1'";
    return NULL;
}

static quantize_form usual_form(const quantize_settings *settings) {
    const bool has_operators = settings->method != QUANTIZE_STATIC &&
                               number_is_8_bit_integer((brazen_type)settings->weight_type);
    return has_operators ? QUANTIZE_OPERATOR : QUANTIZE_QDQ;
}

brazen_status *quantize_settings_read(const char *const *words, arena *arena,
                                      quantize_settings *settings) {
    *settings = (quantize_settings){.form = UNSET,
                                    .bits = 4,
                                    .block_size = 32,
                                    .weight_type = BRAZEN_INT8,
                                    .activation_type = BRAZEN_INT8,
                                    .percentile = 99.999,
                                    .averaging_constant = 0.01,
                                    .quantizes_biases = true,
                                    .widens_for_biases = true};
    bool given[ARRAY_COUNT(keys)] = {0};
    for (; words && *words; words++)
        STATUS_TRY_AT(read_setting(*words, arena, settings, given), "setting '%s'", *words);
    for (size_t index = 0; index < ARRAY_COUNT(keys); index++)
        if (given[index])
            STATUS_TRY_AT(check_bears(&keys[index], settings), "setting '%s'", keys[index].name);
    if (settings->form == UNSET) settings->form = (int)usual_form(settings);
    const char *fault = find_fault(settings);
    return fault ? status_create(BRAZEN_INVALID_ARGUMENT, "%s", fault) : NULL;
}

// --- Questions ---

bool quantize_list_matches(quantize_list list, const char *name) {
    bool found = false;
    for (size_t index = 0; index < list.count; index++)
        if (text_matches(list.words[index].text, name))
            found = list.words[index].has_matched = true;
    return found;
}

bool quantize_settings_choose(const quantize_settings *settings, const char *node) {
    const bool is_included = quantize_list_matches(settings->included, node);
    return !quantize_list_matches(settings->excluded, node) &&
           (is_included || settings->included.count == 0);
}

int quantize_settings_axis(const quantize_settings *settings, const char *type, int fallback) {
    for (size_t index = 0; index < settings->channel_axes.count; index++) {
        const char *word = settings->channel_axes.words[index].text;
        const char *rest = text_after(word, type);
        if (rest && *rest == ':') read_axis(word, &fallback);
    }
    return fallback;
}
