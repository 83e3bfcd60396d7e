#include "jinja/value.h"

#include "base/decimal.h"
#include "base/format.h"
#include "base/utf8.h"

// Half a gigabyte, or 16 million steps.
enum { ALLOWANCE = 1 << 29, DEEPEST = 256 };
// What doubles as it grows, in an arena, takes up to so many times its size.
enum { GROWTH_COST = 4 };

// --- Failures and bounds ---

jinja_value jinja_fail_with(jinja *state, brazen_status *status) {
    state->status = status_first(state->status, status);
    return JINJA_NOTHING;
}

static jinja_value fail(jinja *state, brazen_code code, const char *ending, const char *format,
                        va_list arguments) {
    if (state->status) return JINJA_NOTHING;
    char cause[200];
    format_from(cause, sizeof cause, format, arguments);
    return jinja_fail_with(state, status_create(code, "line %d: %s%s", state->line, cause, ending));
}

jinja_value jinja_fail(jinja *state, const char *cause, ...) {
    va_list arguments;
    va_start(arguments, cause);
    const jinja_value nothing = fail(state, BRAZEN_INVALID_ARGUMENT,
                                     "; mend the template, or what it is given", cause, arguments);
    va_end(arguments);
    return nothing;
}

jinja_value jinja_refuse(jinja *state, const char *what, ...) {
    va_list arguments;
    va_start(arguments, what);
    const jinja_value nothing =
        fail(state, BRAZEN_UNSUPPORTED, " is not supported; give a template that does without",
             what, arguments);
    va_end(arguments);
    return nothing;
}

jinja_value jinja_misuse(jinja *state, const char *action, jinja_value value) {
    static const char *const names[] = {
        "",       "none",    "a boolean",   "an integer", "a float",     "a string",
        "a list", "a tuple", "a generator", "a dict",     "a namespace", "a function"};
    if (value.kind != JINJA_UNDEFINED) return jinja_fail(state, "%s %s", action, names[value.kind]);
    if (!value.string.size) return jinja_fail(state, "%s an undefined value", action);
    return jinja_fail(state, "%s '%.*s', which is undefined", action, SPAN_SHOWN(value.string));
}

bool jinja_spend(jinja *state, uint64_t cost) {
    state->spent += MIN(cost, ALLOWANCE);
    if (state->spent >= ALLOWANCE) jinja_fail(state, "it takes too many steps or too much text");
    return !state->status;
}

bool jinja_enter(jinja *state) {
    if (state->depth >= DEEPEST) jinja_fail(state, "it nests more than %d deep", DEEPEST);
    if (!jinja_spend(state, JINJA_STEP)) return false;
    state->depth++;
    return true;
}

void *jinja_allocate(jinja *state, size_t size) {
    if (!jinja_spend(state, size)) return NULL;
    void *memory = arena_allocate(state->arena, size, 1);
    if (!memory) jinja_fail_with(state, status_no_memory());
    return memory;
}

void jinja_write(jinja *state, text *text, span characters) {
    if (!jinja_spend(state, (uint64_t)characters.size * GROWTH_COST + (text->capacity ? 1 : 128)))
        return;
    span_append(text, characters);
    if (text->failed) jinja_fail_with(state, status_no_memory());
}

// --- Containers ---

jinja_value jinja_container(jinja *state, jinja_kind kind) {
    jinja_items *items = jinja_allocate(state, sizeof *items);
    return items ? (jinja_value){kind, .items = items} : JINJA_NOTHING;
}

void jinja_append(jinja *state, jinja_value list, jinja_value item) {
    if (!jinja_spend(state, sizeof item * GROWTH_COST)) return;
    jinja_value *place = ARENA_APPEND(state->arena, list.items->values, list.items->count);
    if (place)
        *place = item;
    else
        jinja_fail_with(state, status_no_memory());
}

jinja_value *jinja_find(jinja *state, jinja_value dict, jinja_value key) {
    for (size_t index = 0; !state->status && index < dict.items->count; index += 2)
        if (jinja_equal(state, dict.items->values[index], key))
            return &dict.items->values[index + 1];
    return NULL;
}

void jinja_put(jinja *state, jinja_value dict, jinja_value key, jinja_value value) {
    jinja_value *place = jinja_find(state, dict, key);
    if (place) {
        *place = value;
        return;
    }
    jinja_append(state, dict, key);
    jinja_append(state, dict, value);
}

jinja_items jinja_walk(jinja *state, jinja_value value) {
    if (state->status || value.kind == JINJA_UNDEFINED) return (jinja_items){0};
    if (jinja_is_row(value) || value.kind == JINJA_GENERATOR) return *value.items;
    const jinja_value list = jinja_container(state, JINJA_LIST);
    if (value.kind == JINJA_DICT) {
        for (size_t index = 0; index < value.items->count; index += 2)
            jinja_append(state, list, value.items->values[index]);
    } else if (value.kind == JINJA_STRING) {
        for (span rest = value.string; rest.size && !state->status;) {
            const span before = rest;
            utf8_take_first(&rest);
            jinja_append(state, list,
                         jinja_string(span_between(before, 0, before.size - rest.size)));
        }
    } else {
        jinja_misuse(state, "it loops over", value);
    }
    return state->status ? (jinja_items){0} : *list.items;
}

jinja_value jinja_pairs(jinja *state, jinja_value dict) {
    if (dict.kind != JINJA_DICT) return jinja_misuse(state, "it asks for the items of", dict);
    const jinja_value list = jinja_container(state, JINJA_LIST);
    for (size_t index = 0; index < dict.items->count && !state->status; index += 2) {
        const jinja_value pair = jinja_container(state, JINJA_TUPLE);
        if (!state->status) *pair.items = (jinja_items){&dict.items->values[index], 2};
        jinja_append(state, list, pair);
    }
    return list;
}

// By insertion, as the lists of a chat are short.
void jinja_sort_pairs(jinja *state, jinja_items pairs, bool is_reversed) {
    for (size_t index = 2; index < pairs.count && !state->status; index += 2) {
        const jinja_value key = pairs.values[index], value = pairs.values[index + 1];
        jinja_value *place = &pairs.values[index];
        for (; place > pairs.values && (is_reversed ? jinja_less(state, place[-2], key)
                                                    : jinja_less(state, key, place[-2]));
             place -= 2)
            place[0] = place[-2], place[1] = place[-1];
        place[0] = key, place[1] = value;
    }
}

// --- From JSON ---

static jinja_value copy_string(jinja *state, span string) {
    char *copy = jinja_allocate(state, string.size);
    if (utf8_valid_size(string) < string.size) jinja_fail(state, "a string is no UTF-8");
    return state->status
               ? JINJA_NOTHING
               : jinja_string((span){memcpy(copy, string.bytes, string.size), string.size});
}

// json-c has bounded the depth.
jinja_value jinja_from_json(jinja *state, json_object *json) {
    switch (json_object_get_type(json)) {
    case json_type_boolean: return jinja_boolean(json_object_get_boolean(json));
    case json_type_int:
        if (json_object_get_int64(json) == INT64_MIN || json_object_get_uint64(json) > INT64_MAX)
            return jinja_refuse(state, "an integer of over 63 bits");
        return jinja_integer(json_object_get_int64(json));
    case json_type_double: return jinja_float(json_object_get_double(json));
    case json_type_string:
        return copy_string(
            state, (span){json_object_get_string(json), (size_t)json_object_get_string_len(json)});
    case json_type_array: {
        const jinja_value list = jinja_container(state, JINJA_LIST);
        for (size_t index = 0; index < json_object_array_length(json); index++)
            jinja_append(state, list,
                         jinja_from_json(state, json_object_array_get_idx(json, index)));
        return list;
    }
    case json_type_object: {
        const jinja_value dict = jinja_container(state, JINJA_DICT);
        json_object_iter member;
        json_object_object_foreachC(json, member) {
            jinja_append(state, dict, copy_string(state, span_of(member.key)));
            jinja_append(state, dict, jinja_from_json(state, member.val));
        }
        return dict;
    }
    default: return (jinja_value){JINJA_NONE};
    }
}

jinja_value jinja_parse_number(jinja *state, span digits) {
    char copy[64];
    format_into(copy, sizeof copy, "%.*s", SPAN_SHOWN(digits));
    if (strspn(copy, "0123456789+-.eE") != digits.size || !jinja_spend(state, sizeof copy))
        return JINJA_NOTHING;
    int64_t magnitude;
    if (text_is_integer(copy + (*copy == '+' || *copy == '-'), 0, INT64_MAX, &magnitude))
        return jinja_integer(*copy == '-' ? -magnitude : magnitude);
    double number;
    const char *end = decimal_read(state->arena, copy, &number);
    if (!end) return jinja_fail_with(state, status_no_memory());
    if (end == copy || *end) return JINJA_NOTHING;
    return strpbrk(copy, ".eE") ? jinja_float(number)
                                : jinja_refuse(state, "an integer of over 63 bits");
}

// --- Comparing ---

bool jinja_is_true(jinja_value value) {
    if (jinja_is_number(value)) return jinja_as_number(value) != 0;
    if (jinja_is_row(value) || value.kind == JINJA_DICT) return value.items->count > 0;
    return value.kind == JINJA_STRING ? value.string.size > 0 : jinja_is_given(value);
}

// How many items two rows have in common at their start.
static size_t count_common(jinja *state, const jinja_items *a, const jinja_items *b) {
    size_t count = 0;
    while (count < MIN(a->count, b->count) &&
           jinja_equal(state, a->values[count], b->values[count]))
        count++;
    return count;
}

static bool have_equal_items(jinja *state, jinja_value a, jinja_value b) {
    if (a.items->count != b.items->count) return false;
    if (a.kind != JINJA_DICT) return count_common(state, a.items, b.items) == a.items->count;
    for (size_t index = 0; index < a.items->count; index += 2) {
        const jinja_value *other = jinja_find(state, b, a.items->values[index]);
        if (!other || !jinja_equal(state, a.items->values[index + 1], *other)) return false;
    }
    return true;
}

bool jinja_equal(jinja *state, jinja_value a, jinja_value b) {
    if (!jinja_spend(state, JINJA_STEP / 8)) return false;
    if (jinja_is_whole(a) && jinja_is_whole(b)) return a.integer == b.integer;
    if (jinja_is_number(a) && jinja_is_number(b)) return jinja_as_number(a) == jinja_as_number(b);
    if (a.kind != b.kind || !jinja_is_given(a)) return a.kind == b.kind;
    if (a.kind == JINJA_STRING)
        return jinja_spend(state, MIN(a.string.size, b.string.size) / 8) &&
               span_equal(a.string, b.string);
    if (a.kind == JINJA_FUNCTION) return a.function == b.function;
    if (!jinja_is_row(a) && a.kind != JINJA_DICT) return a.items == b.items;
    if (!jinja_enter(state)) return false;
    const bool is_equal = have_equal_items(state, a, b);
    state->depth--;
    return is_equal;
}

bool jinja_less(jinja *state, jinja_value a, jinja_value b) {
    if (!jinja_spend(state, JINJA_STEP / 8)) return false;
    if (jinja_is_whole(a) && jinja_is_whole(b)) return a.integer < b.integer;
    if (jinja_is_number(a) && jinja_is_number(b)) return jinja_as_number(a) < jinja_as_number(b);
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING) {
        const size_t size = MIN(a.string.size, b.string.size);
        const int order =
            jinja_spend(state, size / 8) ? memcmp(a.string.bytes, b.string.bytes, size) : 0;
        return order ? order < 0 : a.string.size < b.string.size;
    }
    if (a.kind != b.kind || !jinja_is_row(a))
        jinja_misuse(state, "it cannot order", jinja_is_number(a) ? b : a);
    if (!jinja_enter(state)) return false;
    const size_t common = count_common(state, a.items, b.items);
    const bool is_less = common < MIN(a.items->count, b.items->count)
                             ? jinja_less(state, a.items->values[common], b.items->values[common])
                             : a.items->count < b.items->count;
    state->depth--;
    return is_less;
}

span jinja_as_string(jinja *state, jinja_value value) {
    if (value.kind != JINJA_STRING) jinja_misuse(state, "it needs a string, not", value);
    return state->status ? span_of("") : value.string;
}

int64_t jinja_as_integer(jinja *state, jinja_value value, int64_t if_not_given) {
    if (jinja_is_whole(value)) return value.integer;
    if (jinja_is_given(value)) jinja_misuse(state, "it needs an integer, not", value);
    return if_not_given;
}
