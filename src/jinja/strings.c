// The filters and methods of strings. A filter first makes a string of whatever it is given.
#include <utf8proc.h>

#include "base/utf8.h"
#include "jinja/builtins.h"

enum { LEFT = 1, RIGHT = 2 };
enum { LOWER, UPPER, CAPITAL, TITLE, TITLE_BY_WORDS };

bool jinja_is_space(int32_t point) {
    return utf8_is_space(point) || (point >= 0x1C && point <= 0x1F);
}

span jinja_search(jinja *state, span whole, size_t from, span part) {
    for (; from + part.size <= whole.size && jinja_spend(state, 1 + part.size / 64); from++)
        if (span_starts_with(span_from(whole, from), part))
            return span_between(whole, from, from + part.size);
    return (span){0};
}

span jinja_join(jinja *state, jinja_items items, span separator) {
    text joined = {.arena = state->arena};
    for (size_t index = 0; index < items.count && jinja_spend(state, JINJA_STEP); index++) {
        if (index) jinja_write(state, &joined, separator);
        jinja_write(state, &joined, jinja_text(state, items.values[index]));
    }
    return span_of_text(&joined);
}

// The string of a call, whose every byte is about to be read.
static span subject(jinja *state, const jinja_call *call) {
    const span string = jinja_text(state, call->self);
    return jinja_spend(state, string.size) ? string : span_of("");
}

// --- Stripping and splitting ---

static span strip_spaces(span string, int32_t (*take)(span *)) {
    for (span rest = string; rest.size && jinja_is_space(take(&rest));) string = rest;
    return string;
}

span jinja_strip(span string) {
    return strip_spaces(strip_spaces(string, utf8_take_first), utf8_take_last);
}

static span strip_end(jinja *state, span string, jinja_value unwanted, int32_t (*take)(span *)) {
    if (!jinja_is_given(unwanted)) return strip_spaces(string, take);
    for (span rest = string; rest.size; string = rest) {
        char bytes[UTF8_MAX_BYTES];
        const span character = {bytes, (size_t)utf8_encode((uint32_t)take(&rest), bytes)};
        if (!jinja_search(state, jinja_as_string(state, unwanted), 0, character).bytes) break;
    }
    return string;
}

static jinja_value strip(jinja *state, const jinja_call *call) {
    span string = subject(state, call);
    if (call->variant & LEFT)
        string = strip_end(state, string, call->arguments[0], utf8_take_first);
    if (call->variant & RIGHT)
        string = strip_end(state, string, call->arguments[0], utf8_take_last);
    return jinja_string(string);
}

// The first run of spaces, or null bytes.
static span find_spaces(span string) {
    for (span rest = string; rest.size; string = rest)
        if (jinja_is_space(utf8_take_first(&rest)))
            return span_between(string, 0, string.size - strip_spaces(rest, utf8_take_first).size);
    return (span){0};
}

// A negative `most` allows any number of cuts. Without a separator, runs of spaces are cut out.
static jinja_value split_string(jinja *state, span rest, jinja_value separator, int64_t most) {
    const bool by_spaces = !jinja_is_given(separator);
    const span sought = by_spaces ? span_of(" ") : jinja_as_string(state, separator);
    if (!sought.size) return jinja_fail(state, "a separator is empty");
    const jinja_value list = jinja_container(state, JINJA_LIST);
    if (by_spaces) rest = strip_spaces(rest, utf8_take_first);
    for (; most != 0 && !state->status; most--) {
        const span gap = by_spaces ? find_spaces(rest) : jinja_search(state, rest, 0, sought);
        if (!gap.bytes) break;
        const size_t size = (size_t)(gap.bytes - rest.bytes);
        jinja_append(state, list, jinja_string(span_between(rest, 0, size)));
        rest = span_from(rest, size + gap.size);
    }
    if (rest.size || !by_spaces) jinja_append(state, list, jinja_string(rest));
    return list;
}

static jinja_value split(jinja *state, const jinja_call *call) {
    return split_string(state, subject(state, call), call->arguments[0],
                        jinja_as_integer(state, call->arguments[1], -1));
}

static jinja_value replace(jinja *state, const jinja_call *call) {
    const jinja_value old = jinja_string(jinja_text(state, call->arguments[0]));
    if (!old.string.size) return jinja_refuse(state, "replacing an empty string");
    const jinja_value parts = split_string(state, subject(state, call), old,
                                           jinja_as_integer(state, call->arguments[2], -1));
    return jinja_string(
        jinja_join(state, jinja_walk(state, parts), jinja_text(state, call->arguments[1])));
}

static jinja_value join(jinja *state, const jinja_call *call) {
    return jinja_string(
        jinja_join(state, jinja_walk(state, call->arguments[0]), call->self.string));
}

static jinja_value has_affix(jinja *state, const jinja_call *call) {
    jinja_value given = call->arguments[0];
    const jinja_items affixes = given.kind == JINJA_TUPLE ? *given.items : (jinja_items){&given, 1};
    const span string = call->self.string;
    for (size_t index = 0; index < affixes.count; index++) {
        const span affix = jinja_as_string(state, affixes.values[index]);
        const size_t start =
            call->variant == RIGHT ? string.size - MIN(affix.size, string.size) : 0;
        if (jinja_spend(state, 1 + affix.size) && span_starts_with(span_from(string, start), affix))
            return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

// --- Lines ---

// Takes a line and its break off a text, and returns the line.
static span take_line(span *rest) {
    const span whole = *rest;
    for (size_t size = 0; rest->size; size = whole.size - rest->size) {
        const int32_t point = utf8_take_first(rest);
        if ((point >= '\n' && point <= '\r') || (point >= 0x1C && point <= 0x1E) || point == 0x85 ||
            point == 0x2028 || point == 0x2029) {
            if (point == '\r' && span_starts_with(*rest, span_of("\n")))
                *rest = span_from(*rest, 1);
            return span_between(whole, 0, size);
        }
    }
    return whole;
}

static jinja_value split_lines(jinja *state, const jinja_call *call) {
    const jinja_value list = jinja_container(state, JINJA_LIST);
    for (span rest = subject(state, call); rest.size;)
        jinja_append(state, list, jinja_string(take_line(&rest)));
    return list;
}

span jinja_indentation(jinja *state, jinja_value width) {
    return jinja_as_string(state, jinja_is_whole(width)
                                      ? jinja_operate(state, span_of("*"), jinja_word(" "), width)
                                      : width);
}

static jinja_value indent(jinja *state, const jinja_call *call) {
    const span margin = jinja_is_given(call->arguments[0])
                            ? jinja_indentation(state, call->arguments[0])
                            : span_of("    ");
    span rest =
        jinja_as_string(state, jinja_operate(state, span_of("+"), call->self, jinja_word("\n")));
    text result = {.arena = state->arena};
    for (bool is_first = true; rest.size; is_first = false) {
        const span line = take_line(&rest);
        if (!is_first) jinja_write(state, &result, span_of("\n"));
        if (is_first ? jinja_is_true(call->arguments[1])
                     : line.size || jinja_is_true(call->arguments[2]))
            jinja_write(state, &result, margin);
        jinja_write(state, &result, line);
    }
    return jinja_string(span_of_text(&result));
}

// --- Case ---

static bool has_case(int32_t point) {
    const utf8proc_category_t category = utf8proc_category(point);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool wants_capital(int style, int32_t previous) {
    if (style == TITLE) return !has_case(previous);
    if (style == TITLE_BY_WORDS)
        return previous < 0 || jinja_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    return style == UPPER || (style == CAPITAL && previous < 0);
}

static span change_case(jinja *state, span string, int style) {
    text result = {.arena = state->arena};
    for (int32_t previous = -1; string.size && !state->status;) {
        const int32_t point = utf8_take_first(&string);
        // ß, ligatures and the like have several capitals, as they fold to several.
        int32_t parts[4];
        utf8proc_ssize_t count =
            utf8proc_decompose_char(point, parts, ARRAY_COUNT(parts), UTF8PROC_CASEFOLD, NULL);
        const bool is_capital = wants_capital(style, previous);
        if (count < 2 || !is_capital || utf8proc_category(point) != UTF8PROC_CATEGORY_LL)
            count = 1, parts[0] = point;
        for (utf8proc_ssize_t index = 0; index < count; index++) {
            const bool is_upper =
                is_capital && (index == 0 || style == UPPER || style == TITLE_BY_WORDS);
            char bytes[UTF8_MAX_BYTES];
            const int32_t changed = (is_upper ? utf8proc_toupper : utf8proc_tolower)(parts[index]);
            jinja_write(state, &result,
                        (span){bytes, (size_t)utf8_encode((uint32_t)changed, bytes)});
        }
        previous = point;
    }
    return span_of_text(&result);
}

span jinja_lower(jinja *state, span string) { return change_case(state, string, LOWER); }

static jinja_value set_case(jinja *state, const jinja_call *call) {
    return jinja_string(change_case(state, subject(state, call), call->variant));
}

// --- Markup ---

span jinja_escape(jinja *state, jinja_value value) {
    static const char unsafe[] = "&<>'\"", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;",
                                                                "&#34;"};
    const span string = jinja_text(state, value);
    if (value.is_markup) return string;
    text result = {.arena = state->arena};
    for (size_t index = 0; index < string.size; index++) {
        const char *found = memchr(unsafe, string.bytes[index], sizeof unsafe - 1);
        jinja_write(state, &result,
                    found ? span_of(entities[found - unsafe])
                          : span_between(string, index, index + 1));
    }
    return span_of_text(&result);
}

static jinja_value to_markup(jinja *state, const jinja_call *call) {
    const bool escapes = call->variant;
    return (jinja_value){JINJA_STRING, true,
                         .string = (escapes ? jinja_escape : jinja_text)(state, call->self)};
}

static jinja_value to_string(jinja *state, const jinja_call *call) {
    return call->self.kind == JINJA_STRING ? call->self
                                           : jinja_string(jinja_text(state, call->self));
}

const jinja_builtin jinja_string_filters[] = {
    {"string", to_string},
    {"trim", strip, {"chars"}, LEFT | RIGHT},
    {"replace", replace, {"old", "new", "count"}},
    {"indent", indent, {"width", "first", "blank"}},
    {"lower", set_case, .variant = LOWER},
    {"upper", set_case, .variant = UPPER},
    {"capitalize", set_case, .variant = CAPITAL},
    {"title", set_case, .variant = TITLE_BY_WORDS},
    {"safe", to_markup},
    {"escape", to_markup, .variant = true},
    {"e", to_markup, .variant = true},
    {0},
};

const jinja_builtin jinja_string_methods[] = {
    {"strip", strip, {"chars"}, LEFT | RIGHT},
    {"lstrip", strip, {"chars"}, LEFT},
    {"rstrip", strip, {"chars"}, RIGHT},
    {"startswith", has_affix, {"prefix"}, LEFT},
    {"endswith", has_affix, {"suffix"}, RIGHT},
    {"split", split, {"sep", "maxsplit"}},
    {"splitlines", split_lines},
    {"join", join, {"iterable"}},
    {"replace", replace, {"old", "new", "count"}},
    {"lower", set_case, .variant = LOWER},
    {"upper", set_case, .variant = UPPER},
    {"capitalize", set_case, .variant = CAPITAL},
    {"title", set_case, .variant = TITLE},
    {0},
};
