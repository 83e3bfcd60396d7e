#include "generate/search.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

#define KEY(name) #name, offsetof(generate_search, name)
#define IDLE_KEY(name) #name, offsetof(generate_search, without_effect), 0, -DBL_MAX, DBL_MAX

// A key whose range is one number names something that is not supported.
static const struct key {
    const char *name;
    size_t field;
    double fallback, least, most;
    bool is_whole;
} keys[] = {
    {KEY(batch_size), 1, 1, GENERATE_LARGEST_BATCH, true},
    {KEY(max_length), 0, 0, JSON_LARGEST_COUNT, true},
    {KEY(min_length), 0, 0, JSON_LARGEST_COUNT, true},
    {KEY(chunk_size), 0, 0, JSON_LARGEST_COUNT, true},
    {KEY(do_sample), 0, 0, 1, true},
    {KEY(temperature), 1, 0, 1e6},
    {KEY(top_k), 50, 0, JSON_LARGEST_COUNT, true},
    {KEY(top_p), 1, 0, 1},
    {KEY(repetition_penalty), 1, 1e-3, 1e3},
    {KEY(random_seed), -1, -1, 0x1p53, true},
    {KEY(num_beams), 1, 1, 1},
    {KEY(num_return_sequences), 1, 1, 1},
    {KEY(no_repeat_ngram_size), 0, 0, 0},
    {KEY(diversity_penalty), 0, 0, 0},
    {IDLE_KEY(length_penalty)},
    {IDLE_KEY(early_stopping)},
    {IDLE_KEY(past_present_share_buffer)},
};

static double *field_of(generate_search *search, const struct key *key) {
    return (double *)((char *)search + key->field);
}

// NaN for what is neither a number nor a boolean.
static double number_of(json_object *value) {
    const json_type type = json_object_get_type(value);
    const bool is_number =
        type == json_type_int || type == json_type_double || type == json_type_boolean;
    return is_number ? json_object_get_double(value) : NAN;
}

generate_search generate_search_read(json_object *members) {
    generate_search search;
    for (const struct key *key = keys; key < keys + ARRAY_COUNT(keys); key++) {
        json_object *value = json_object_object_get(members, key->name);
        *field_of(&search, key) = value ? number_of(value) : key->fallback;
    }
    return search;
}

// As JSON, whose decimal point does not follow the application's locale.
static brazen_status *parse_number(const char *text, double *number) {
    json_tokener *tokener = json_tokener_new();
    STATUS_TRY_MEMORY(tokener);
    json_object *value = json_tokener_parse_ex(tokener, text, -1);
    *number = json_tokener_get_parse_end(tokener) == strlen(text) ? number_of(value) : NAN;
    json_object_put(value);
    json_tokener_free(tokener);
    if (!isnan(*number)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "no such value; give a number such as 0.7, or true or false");
}

static brazen_status *apply_setting(generate_search *search, const char *setting) {
    for (const struct key *key = keys; key < keys + ARRAY_COUNT(keys); key++) {
        const char *value = text_value_of(setting, key->name);
        if (value) return parse_number(value, field_of(search, key));
    }
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it is unknown; give KEY=VALUE, with a key from docs/generation.md");
}

static brazen_status *check_value(const struct key *key, double value) {
    if (value >= key->least && value <= key->most && (!key->is_whole || value == floor(value)))
        return NULL;
    if (key->least == key->most)
        return status_create(BRAZEN_UNSUPPORTED, "%s is %g, which is not supported; make it %g",
                             key->name, value, key->least);
    return status_create(BRAZEN_INVALID_ARGUMENT, "%s is %.16g; give a %s from %.16g to %.16g",
                         key->name, value, key->is_whole ? "whole number" : "number", key->least,
                         key->most);
}

brazen_status *generate_search_apply(generate_search *search, const char *const *settings,
                                     int64_t context) {
    for (; settings && *settings; settings++)
        STATUS_TRY_AT(apply_setting(search, *settings), "setting '%s'", *settings);
    for (const struct key *key = keys; key < keys + ARRAY_COUNT(keys); key++)
        STATUS_TRY(check_value(key, *field_of(search, key)));
    if (search->max_length == 0) search->max_length = (double)context;
    if (search->max_length <= (double)context) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "max_length is %.0f; keep it within the model's context of %" PRId64,
                         search->max_length, context);
}
