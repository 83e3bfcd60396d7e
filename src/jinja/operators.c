// The operators of expressions, with subscripts, attributes and slices.
#include <math.h>

#include "jinja/builtins.h"

// --- Arithmetic ---

static jinja_value power(jinja *state, int64_t base, int64_t exponent) {
    int64_t result = 1;
    for (; exponent > 0 && jinja_spend(state, JINJA_STEP); exponent--)
        if (__builtin_mul_overflow(result, base, &result))
            jinja_refuse(state, "an integer of over 63 bits");
    return jinja_integer(result);
}

// Python's quotients round down, so its remainders have the sign of the divisor.
static jinja_value compute_integers(jinja *state, span name, int64_t a, int64_t b) {
    if (span_is(name, "**")) return power(state, a, b);
    int64_t result;
    bool overflows = false;
    switch (*name.bytes) {
    case '+': overflows = __builtin_add_overflow(a, b, &result); break;
    case '-': overflows = __builtin_sub_overflow(a, b, &result); break;
    case '*': overflows = __builtin_mul_overflow(a, b, &result); break;
    default: {
        const int64_t remainder = b == -1 ? 0 : a % b, quotient = b == -1 ? -a : a / b;
        const bool rounded_up = remainder && (remainder < 0) != (b < 0);
        result = *name.bytes == '%' ? remainder + rounded_up * b : quotient - rounded_up;
    }
    }
    return overflows ? jinja_refuse(state, "an integer of over 63 bits") : jinja_integer(result);
}

static double compute_floats(span name, double a, double b) {
    if (span_is(name, "**")) return pow(a, b);
    if (span_is(name, "/")) return a / b;
    switch (*name.bytes) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return a * b;
    default: {
        double remainder = fmod(a, b);
        if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
        return *name.bytes == '%' ? copysign(remainder, b) : round((a - remainder) / b);
    }
    }
}

static jinja_value compute(jinja *state, span name, jinja_value a, jinja_value b) {
    if (a.kind == JINJA_STRING && *name.bytes == '%')
        return jinja_refuse(state, "formatting with %%");
    if (!jinja_is_number(a) || !jinja_is_number(b))
        return jinja_misuse(state, "it computes with", jinja_is_number(a) ? b : a);
    if (strchr("/%", *name.bytes) && !jinja_is_true(b))
        return jinja_fail(state, "it divides by zero");
    const bool gives_fraction =
        span_is(name, "/") || (span_is(name, "**") && jinja_as_number(b) < 0);
    if (jinja_is_whole(a) && jinja_is_whole(b) && !gives_fraction)
        return compute_integers(state, name, a.integer, b.integer);
    return jinja_float(compute_floats(name, jinja_as_number(a), jinja_as_number(b)));
}

// --- Strings and rows ---

static jinja_value concatenate(jinja *state, span a, span b) {
    char *both = jinja_allocate(state, a.size + b.size);
    if (!both) return JINJA_NOTHING;
    memcpy(both, a.bytes, a.size);
    memcpy(both + a.size, b.bytes, b.size);
    return jinja_string((span){both, a.size + b.size});
}

static void extend(jinja *state, jinja_value row, jinja_value more) {
    for (size_t index = 0; index < more.items->count; index++)
        jinja_append(state, row, more.items->values[index]);
}

static jinja_value add(jinja *state, jinja_value a, jinja_value b) {
    if (a.kind != b.kind)
        return jinja_misuse(
            state, a.kind == JINJA_STRING ? "it adds to a string" : "it adds to a list", b);
    if (a.kind == JINJA_STRING && !a.is_markup && !b.is_markup)
        return concatenate(state, a.string, b.string);
    if (a.kind == JINJA_STRING) {
        jinja_value markup = concatenate(state, jinja_escape(state, a), jinja_escape(state, b));
        markup.is_markup = true;
        return markup;
    }
    const jinja_value row = jinja_container(state, a.kind);
    extend(state, row, a);
    extend(state, row, b);
    return row;
}

static jinja_value repeat(jinja *state, jinja_value value, int64_t count) {
    text string = {.arena = state->arena};
    const jinja_value row =
        jinja_is_row(value) ? jinja_container(state, value.kind) : JINJA_NOTHING;
    for (; count > 0 && jinja_spend(state, JINJA_STEP); count--)
        if (jinja_is_row(value))
            extend(state, row, value);
        else
            jinja_write(state, &string, value.string);
    return jinja_is_row(value) ? row : jinja_string(span_of_text(&string));
}

static bool is_sequence(jinja_value value) {
    return value.kind == JINJA_STRING || jinja_is_row(value);
}

static bool contains(jinja *state, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING)
        return jinja_search(state, whole.string, 0, jinja_as_string(state, part)).bytes != NULL;
    if (whole.kind == JINJA_DICT) return jinja_find(state, whole, part) != NULL;
    const jinja_items items = jinja_walk(state, whole);
    for (size_t index = 0; index < items.count; index++)
        if (jinja_equal(state, items.values[index], part)) return true;
    return false;
}

jinja_value jinja_operate(jinja *state, span name, jinja_value a, jinja_value b) {
    switch (*name.bytes) {
    case '=': return jinja_boolean(jinja_equal(state, a, b));
    case '!': return jinja_boolean(!jinja_equal(state, a, b));
    case '<':
        return jinja_boolean(jinja_less(state, a, b) ||
                             (name.size > 1 && jinja_equal(state, a, b)));
    case '>':
        return jinja_boolean(jinja_less(state, b, a) ||
                             (name.size > 1 && jinja_equal(state, a, b)));
    case 'i': return jinja_boolean(contains(state, b, a));
    case '~': return concatenate(state, jinja_text(state, a), jinja_text(state, b));
    default:
        if (span_is(name, "+") && is_sequence(a)) return add(state, a, b);
        if (span_is(name, "*") && is_sequence(a) && jinja_is_whole(b))
            return repeat(state, a, b.integer);
        if (span_is(name, "*") && is_sequence(b) && jinja_is_whole(a))
            return repeat(state, b, a.integer);
        return compute(state, name, a, b);
    }
}

// --- Looking into values ---

static jinja_value find_method(jinja *state, jinja_value owner, span name) {
    if (owner.kind == JINJA_STRING) return jinja_bind(state, jinja_string_methods, name, owner);
    if (owner.kind == JINJA_DICT) return jinja_bind(state, jinja_dict_methods, name, owner);
    return (jinja_value){JINJA_UNDEFINED, .string = name};
}

jinja_value jinja_item(jinja *state, jinja_value owner, jinja_value key) {
    if (owner.kind == JINJA_UNDEFINED) return jinja_misuse(state, "it looks into", owner);
    if (owner.kind == JINJA_DICT || owner.kind == JINJA_NAMESPACE) {
        const jinja_value *found = jinja_find(state, owner, key);
        if (found) return *found;
    } else if (is_sequence(owner) && jinja_is_whole(key)) {
        const jinja_items items = jinja_walk(state, owner);
        const int64_t count = (int64_t)items.count, index = key.integer + (key.integer < 0) * count;
        if (index >= 0 && index < count) return items.values[index];
    }
    return key.kind == JINJA_STRING ? find_method(state, owner, key.string) : JINJA_NOTHING;
}

jinja_value jinja_attribute(jinja *state, jinja_value owner, span name) {
    const jinja_value method = find_method(state, owner, name);
    return jinja_is_given(method) ? method : jinja_item(state, owner, jinja_string(name));
}

static int64_t read_bound(jinja *state, jinja_value bound, int64_t count, bool is_backward,
                          bool is_far) {
    const int64_t least = -is_backward, most = count - is_backward;
    if (!jinja_is_given(bound)) return is_far ? most : least;
    const int64_t index = jinja_as_integer(state, bound, 0);
    return index < 0 ? MAX(index + count, least) : MIN(index, most);
}

jinja_value jinja_slice(jinja *state, jinja_value owner, const jinja_value bounds[3]) {
    if (!is_sequence(owner)) return jinja_misuse(state, "it slices", owner);
    const jinja_items items = jinja_walk(state, owner);
    const int64_t count = (int64_t)items.count, given = jinja_as_integer(state, bounds[2], 1);
    if (!given) return jinja_fail(state, "a slice has a step of 0");
    const int64_t step = given < 0 ? MAX(given, -count - 1) : MIN(given, count + 1);
    const bool is_backward = step < 0;
    const int64_t start = read_bound(state, bounds[0], count, is_backward, is_backward);
    const int64_t stop = read_bound(state, bounds[1], count, is_backward, !is_backward);
    const jinja_value row = jinja_container(state, jinja_is_row(owner) ? owner.kind : JINJA_LIST);
    for (int64_t index = start; is_backward ? index > stop : index < stop; index += step)
        jinja_append(state, row, items.values[index]);
    return jinja_is_row(owner)
               ? row
               : jinja_string(jinja_join(state, jinja_walk(state, row), span_of("")));
}
