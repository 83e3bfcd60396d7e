// Values from JSON, and numbers from their digits.
#include "base/decimal.h"
#include "base/format.h"
#include "base/utf8.h"
#include "jinja/value.h"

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
