#include "quantize/settings.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { LARGEST_BLOCK = 1 << 20, SMALLEST_OPERATOR_BLOCK = 16 };

#define FIELD(name) offsetof(quantize_settings, name)

static const struct key {
    const char *name;
    size_t field;
    const char *words[4]; // stand for 0, 1 and so on; a key with none takes a number
    int least, most;
} keys[] = {
    {"bits", FIELD(bits), .least = 2, .most = 8},
    {"block_size", FIELD(block_size), .least = 2, .most = LARGEST_BLOCK},
    {"accuracy_level", FIELD(accuracy_level), .most = 4},
    {"symmetric", FIELD(is_symmetric), {"off", "on"}},
    {"form", FIELD(form), {"operator", "qdq", "fp4", "nf4"}},
    {"external_data", FIELD(data), {"auto", "on", "off"}},
};

static brazen_status *read_number(const struct key *key, const char *value, int *field) {
    char *end;
    const long number = strtol(value, &end, 10);
    if (end == value || *end || number < key->least || number > key->most)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "no such value; give a whole number from %d to %d", key->least,
                             key->most);
    *field = (int)number;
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

static const char *value_for(const char *word, const char *key) {
    const size_t length = strlen(key);
    return strncmp(word, key, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

static brazen_status *read_setting(const char *word, arena *arena, quantize_settings *settings) {
    for (const struct key *key = keys; key < keys + ARRAY_COUNT(keys); key++) {
        const char *value = value_for(word, key->name);
        int *field = (int *)((char *)settings + key->field);
        if (value)
            return key->words[0] ? read_choice(key, value, arena, field)
                                 : read_number(key, value, field);
    }
    const char *included = value_for(word, "include"), *excluded = value_for(word, "exclude");
    if (!included && !excluded)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it is unknown; give KEY=VALUE, with a key from docs/quantization.md");
    quantize_filter *filter = ARENA_APPEND(arena, settings->filters, settings->filter_count);
    STATUS_TRY_MEMORY(filter);
    *filter = (quantize_filter){included ? included : excluded, included != NULL};
    return NULL;
}

static const char *find_fault(const quantize_settings *settings) {
    const int bits = settings->bits, size = settings->block_size;
    if (bits & (bits - 1)) return "weights are not packed at that many bits; choose 2, 4 or 8";
    if (quantize_is_bnb4(settings) &&
        (bits != 4 || settings->is_symmetric || settings->accuracy_level))
        return "FP4 and NF4 have no choice of bits, symmetry or accuracy; leave those out";
    if (settings->form != QUANTIZE_QDQ)
        return size < SMALLEST_OPERATOR_BLOCK || size & (size - 1)
                   ? "the operator has no such block size; give a power of two from 16, or ask for "
                     "the QDQ form"
                   : NULL;
    if (bits != 4) return "the QDQ form has 4 bits; ask for those, or for the operator form";
    return size % 2 ? "the block size is odd; give an even one" : NULL;
}

brazen_status *quantize_settings_read(const char *const *words, arena *arena,
                                      quantize_settings *settings) {
    *settings = (quantize_settings){.bits = 4, .block_size = 32};
    for (; words && *words; words++)
        STATUS_TRY_AT(read_setting(*words, arena, settings), "setting '%s'", *words);
    const char *fault = find_fault(settings);
    return fault ? status_create(BRAZEN_INVALID_ARGUMENT, "%s", fault) : NULL;
}

bool quantize_settings_choose(quantize_settings *settings, const char *node) {
    bool has_includes = false, is_included = false, is_excluded = false;
    for (size_t index = 0; index < settings->filter_count; index++) {
        quantize_filter *filter = &settings->filters[index];
        const bool matches = text_matches(filter->pattern, node);
        filter->has_matched |= matches;
        has_includes |= filter->includes;
        *(filter->includes ? &is_included : &is_excluded) |= matches;
    }
    return !is_excluded && (is_included || !has_includes);
}
