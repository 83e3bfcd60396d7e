// The filters of lists and dicts, and the methods of dicts.
#include "jinja/builtins.h"

enum { KEEPS = 1, BY_ATTRIBUTE = 2 };

static jinja_value make_row(jinja *state, jinja_kind kind, jinja_items items, size_t first,
                            size_t step) {
    const jinja_value row = jinja_container(state, kind);
    for (size_t index = first; index < items.count; index += step)
        jinja_append(state, row, items.values[index]);
    return row;
}

// Follows a path such as "function.name". Without one, it gives the item.
static jinja_value follow_or(jinja *state, jinja_value item, jinja_value path,
                             const jinja_value *fallback) {
    if (path.kind != JINJA_STRING)
        return jinja_is_given(path) ? jinja_item(state, item, path) : item;
    for (span rest = path.string;;) {
        const span dot = jinja_search(state, rest, 0, span_of("."));
        const span part =
            dot.bytes ? span_between(rest, 0, (size_t)(dot.bytes - rest.bytes)) : rest;
        const jinja_value index = jinja_parse_number(state, part);
        item = jinja_item(state, item, jinja_is_whole(index) ? index : jinja_string(part));
        if (item.kind == JINJA_UNDEFINED && fallback) item = *fallback;
        if (!dot.bytes) return item;
        rest = span_from(rest, part.size + 1);
    }
}

static jinja_value follow(jinja *state, jinja_value item, jinja_value path) {
    return follow_or(state, item, path, NULL);
}

// --- Whole lists ---

static jinja_value to_list(jinja *state, const jinja_call *call) {
    return make_row(state, JINJA_LIST, jinja_walk(state, call->self), 0, 1);
}

static jinja_value length(jinja *state, const jinja_call *call) {
    const jinja_value self = call->self;
    if (self.kind == JINJA_GENERATOR || (self.kind != JINJA_UNDEFINED && self.kind < JINJA_STRING))
        return jinja_misuse(state, "it asks for the length of", self);
    if (self.kind != JINJA_STRING) return jinja_integer((int64_t)jinja_walk(state, self).count);
    int64_t count = 0;
    for (size_t index = 0; index < self.string.size; index++)
        count += (self.string.bytes[index] & 0xC0) != 0x80;
    jinja_spend(state, self.string.size);
    return jinja_integer(count);
}

static jinja_value take_end(jinja *state, const jinja_call *call) {
    const jinja_items items = jinja_walk(state, call->self);
    const bool is_last = call->variant;
    return items.count ? items.values[is_last ? items.count - 1 : 0] : JINJA_NOTHING;
}

static jinja_value reverse(jinja *state, const jinja_call *call) {
    const jinja_value backward[] = {JINJA_NOTHING, JINJA_NOTHING, jinja_integer(-1)};
    if (call->self.kind == JINJA_STRING) return jinja_slice(state, call->self, backward);
    jinja_value reversed = jinja_slice(state, to_list(state, call), backward);
    if (call->self.kind != JINJA_GENERATOR) reversed.kind = JINJA_GENERATOR;
    return reversed;
}

static jinja_items follow_all(jinja *state, jinja_value list, jinja_value path) {
    const jinja_items items = jinja_walk(state, list);
    const jinja_value found = jinja_container(state, JINJA_LIST);
    for (size_t index = 0; index < items.count; index++)
        jinja_append(state, found, follow(state, items.values[index], path));
    return jinja_walk(state, found);
}

static jinja_value join(jinja *state, const jinja_call *call) {
    const jinja_items items = follow_all(state, call->self, call->arguments[1]);
    return jinja_string(jinja_join(state, items, jinja_text(state, call->arguments[0])));
}

static jinja_value sum(jinja *state, const jinja_call *call) {
    const jinja_items items = follow_all(state, call->self, call->arguments[0]);
    jinja_value total = jinja_is_given(call->arguments[1]) ? call->arguments[1] : jinja_integer(0);
    for (size_t index = 0; index < items.count; index++)
        total = jinja_operate(state, span_of("+"), total, items.values[index]);
    return total;
}

// --- With a filter or a test for each item ---

// The call that starts at an argument with the name of what to call.
static jinja_call inner_call(jinja *state, const jinja_call *call, size_t position) {
    return (jinja_call){.positional =
                            make_row(state, JINJA_LIST, *call->positional.items, position + 1, 1),
                        call->keywords};
}

static jinja_value map(jinja *state, const jinja_call *call) {
    const jinja_items items =
        jinja_is_true(call->self) ? jinja_walk(state, call->self) : (jinja_items){0};
    const jinja_value *path = jinja_find(state, call->keywords, jinja_word("attribute"));
    const jinja_value *fallback = jinja_find(state, call->keywords, jinja_word("default"));
    const jinja_value results = jinja_container(state, JINJA_GENERATOR);
    jinja_call inner = inner_call(state, call, 0);
    for (size_t index = 0; index < items.count; index++) {
        inner.self = items.values[index];
        const jinja_value result =
            path ? follow_or(state, inner.self, *path, fallback)
                 : jinja_filter(state, jinja_as_string(state, call->arguments[0]), inner);
        jinja_append(state, results, result);
    }
    return results;
}

static jinja_value choose(jinja *state, const jinja_call *call) {
    const jinja_items items =
        jinja_is_true(call->self) ? jinja_walk(state, call->self) : (jinja_items){0};
    const bool has_path = call->variant & BY_ATTRIBUTE;
    const jinja_value test = call->arguments[has_path],
                      chosen = jinja_container(state, JINJA_GENERATOR);
    jinja_call inner = inner_call(state, call, has_path);
    for (size_t index = 0; index < items.count && jinja_spend(state, JINJA_STEP); index++) {
        inner.self =
            follow(state, items.values[index], has_path ? call->arguments[0] : JINJA_NOTHING);
        const jinja_value verdict = jinja_is_given(test)
                                        ? jinja_test(state, jinja_as_string(state, test), inner)
                                        : inner.self;
        if (jinja_is_true(verdict) == (call->variant & KEEPS))
            jinja_append(state, chosen, items.values[index]);
    }
    return chosen;
}

// --- By a key for each item ---

// Each item after its key.
static jinja_items with_keys(jinja *state, jinja_value list, jinja_value keeps_case,
                             jinja_value path) {
    const jinja_items items = jinja_walk(state, list);
    const jinja_value pairs = jinja_container(state, JINJA_LIST);
    for (size_t index = 0; index < items.count; index++) {
        jinja_value key = follow(state, items.values[index], path);
        if (key.kind == JINJA_STRING && !jinja_is_true(keeps_case))
            key.string = jinja_lower(state, key.string);
        jinja_append(state, pairs, key);
        jinja_append(state, pairs, items.values[index]);
    }
    return jinja_walk(state, pairs);
}

static jinja_value sorted(jinja *state, jinja_items pairs, jinja_value is_reversed) {
    jinja_sort_pairs(state, pairs, jinja_is_true(is_reversed));
    return make_row(state, JINJA_LIST, pairs, 1, 2);
}

static jinja_value sort(jinja *state, const jinja_call *call) {
    return sorted(state, with_keys(state, call->self, call->arguments[1], call->arguments[2]),
                  call->arguments[0]);
}

static jinja_value sort_dict(jinja *state, const jinja_call *call) {
    const jinja_value half =
        jinja_integer(jinja_equal(state, call->arguments[1], jinja_word("value")));
    return sorted(state, with_keys(state, jinja_pairs(state, call->self), call->arguments[0], half),
                  call->arguments[2]);
}

static jinja_value extreme(jinja *state, const jinja_call *call) {
    const jinja_items pairs = with_keys(state, call->self, call->arguments[0], call->arguments[1]);
    return jinja_item(state, sorted(state, pairs, jinja_boolean(call->variant)), jinja_integer(0));
}

static jinja_value unique(jinja *state, const jinja_call *call) {
    const jinja_items pairs = with_keys(state, call->self, call->arguments[0], call->arguments[1]);
    const jinja_value seen = jinja_container(state, JINJA_DICT);
    for (size_t index = 0; index < pairs.count; index += 2)
        if (!jinja_find(state, seen, pairs.values[index]))
            jinja_put(state, seen, pairs.values[index], pairs.values[index + 1]);
    return state->status ? JINJA_NOTHING : make_row(state, JINJA_GENERATOR, *seen.items, 1, 2);
}

// --- Dicts ---

static jinja_value items_of(jinja *state, const jinja_call *call) {
    jinja_value pairs =
        call->self.kind ? jinja_pairs(state, call->self) : jinja_container(state, JINJA_LIST);
    pairs.kind = (jinja_kind)call->variant;
    return pairs;
}

static jinja_value half_of(jinja *state, const jinja_call *call) {
    return make_row(state, JINJA_LIST, *call->self.items, (size_t)call->variant, 2);
}

static jinja_value get(jinja *state, const jinja_call *call) {
    const jinja_value *found = jinja_find(state, call->self, call->arguments[0]);
    if (found) return *found;
    return call->positional.items->count > 1 ? call->arguments[1] : (jinja_value){JINJA_NONE};
}

const jinja_builtin jinja_list_filters[] = {
    {"list", to_list},
    {"length", length},
    {"count", length},
    {"first", take_end},
    {"last", take_end, .variant = true},
    {"reverse", reverse},
    {"join", join, {"d", "attribute"}},
    {"sum", sum, {"attribute", "start"}},
    {"map", map, {"*"}},
    {"select", choose, {"*"}, KEEPS},
    {"reject", choose, {"*"}},
    {"selectattr", choose, {"*"}, KEEPS | BY_ATTRIBUTE},
    {"rejectattr", choose, {"*"}, BY_ATTRIBUTE},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", sort_dict, {"case_sensitive", "by", "reverse"}},
    {"min", extreme, {"case_sensitive", "attribute"}},
    {"max", extreme, {"case_sensitive", "attribute"}, true},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"items", items_of, .variant = JINJA_GENERATOR},
    {0},
};

const jinja_builtin jinja_dict_methods[] = {
    {"get", get, {"key", "default"}},
    {"items", items_of, .variant = JINJA_LIST},
    {"keys", half_of},
    {"values", half_of, .variant = 1},
    {0},
};
