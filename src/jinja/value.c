#include "jinja/value.h"

#include "base/utf8.h"

// --- Containers ---

jinja_value jinja_container(jinja *state, jinja_kind kind) {
    jinja_items *items = jinja_allocate(state, sizeof *items);
    return items ? (jinja_value){kind, .items = items} : JINJA_NOTHING;
}

void jinja_append(jinja *state, jinja_value list, jinja_value item) {
    if (!jinja_spend(state, sizeof item * JINJA_GROWTH)) return;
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
