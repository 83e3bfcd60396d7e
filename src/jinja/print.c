// Values as Python's `str`, `repr` and `json.dumps` write them.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/format.h"
#include "base/utf8.h"
#include "jinja/value.h"

typedef struct printer {
    jinja *state;
    text text;
    const jinja_json_style *style;
    int level;
} printer;

static const jinja_json_style python_style = {.comma = {", ", 2}, .colon = {": ", 2}};

static bool is_json(const printer *out) { return out->style != &python_style; }
static void put(printer *out, span characters) { jinja_write(out->state, &out->text, characters); }

PRINTF_LIKE(2) static void print(printer *out, const char *format, ...) {
    char characters[64];
    va_list arguments;
    va_start(arguments, format);
    format_from(characters, sizeof characters, format, arguments);
    va_end(arguments);
    put(out, span_of(characters));
}

// Gives the fewest digits that read back as the number, and returns the exponent of the first.
static int shortest_digits(double number, char digits[32]) {
    char scientific[32];
    int precision = 0;
    do format_into(scientific, sizeof scientific, "%.*e", precision, fabs(number));
    while (strtod(scientific, NULL) != fabs(number) && precision++ < 16);
    const char *next = scientific;
    for (; *next != 'e'; next++)
        if (isdigit((unsigned char)*next)) *digits++ = *next;
    *digits = '\0';
    return (int)strtol(next + 1, NULL, 10);
}

static void print_float(printer *out, double number) {
    static const char *const limits[2][2] = {{"inf", "nan"}, {"Infinity", "NaN"}};
    static const char zeros[] = "000000000000000";
    if (signbit(number) && !isnan(number)) print(out, "-");
    if (!isfinite(number)) {
        print(out, "%s", limits[is_json(out)][isnan(number) != 0]);
        return;
    }
    jinja_spend(out->state, 64 * JINJA_STEP);
    char digits[32];
    const int exponent = shortest_digits(number, digits), count = (int)strlen(digits);
    if (exponent < -4 || exponent >= 16)
        print(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, exponent);
    else if (exponent < 0)
        print(out, "0.%.*s%s", -exponent - 1, zeros, digits);
    else if (count <= exponent + 1)
        print(out, "%s%.*s.0", digits, exponent + 1 - count, zeros);
    else
        print(out, "%.*s.%s", exponent + 1, digits, digits + exponent + 1);
}

static bool is_printable(const printer *out, int32_t point) {
    if (is_json(out)) return point >= ' ' && (point < 0x7F || !out->style->is_ascii);
    const utf8proc_category_t category = utf8proc_category(point);
    return point == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

static void print_escape(printer *out, unsigned point) {
    static const char meanings[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const char *meaning = point < ' ' ? memchr(meanings, (int)point, is_json(out) ? 5 : 3) : NULL;
    if (meaning)
        print(out, "\\%c", letters[meaning - meanings]);
    else if (point <= 0xFFFF)
        print(out, point <= 0xFF && !is_json(out) ? "\\x%02x" : "\\u%04x", point);
    else if (is_json(out))
        print(out, "\\u%04x\\u%04x", 0xD800 + ((point - 0x10000) >> 10), 0xDC00 + (point & 0x3FF));
    else
        print(out, "\\U%08x", point);
}

static void print_quoted(printer *out, span string) {
    const bool prefers_double =
        memchr(string.bytes, '\'', string.size) && !memchr(string.bytes, '"', string.size);
    const span quote = span_of(is_json(out) || prefers_double ? "\"" : "'");
    put(out, quote);
    while (string.size && !out->state->status) {
        const span before = string;
        const int32_t point = utf8_take_first(&string);
        if (point == *quote.bytes || point == '\\') print(out, "\\");
        if (is_printable(out, point))
            put(out, span_between(before, 0, before.size - string.size));
        else
            print_escape(out, (unsigned)point);
    }
    put(out, quote);
}

static void break_line(printer *out) {
    if (!out->style->indent.bytes) return;
    print(out, "\n");
    for (int level = 0; level < out->level; level++) put(out, out->style->indent);
}

static void print_value(printer *out, jinja_value value);

static jinja_items sorted_copy(jinja *state, jinja_items pairs) {
    jinja_value *copy = jinja_allocate(state, pairs.count * sizeof *copy);
    if (!copy) return (jinja_items){0};
    pairs.values = memcpy(copy, pairs.values, pairs.count * sizeof *copy);
    jinja_sort_pairs(state, pairs, false);
    return pairs;
}

static void print_key(printer *out, jinja_value key) {
    const char *quote = is_json(out) && key.kind != JINJA_STRING ? "\"" : "";
    print(out, "%s", quote);
    print_value(out, key);
    print(out, "%s", quote);
    put(out, out->style->colon);
}

static void print_items(printer *out, jinja_value value) {
    const bool is_dict = value.kind == JINJA_DICT,
               is_tuple = value.kind == JINJA_TUPLE && !is_json(out);
    const char *brackets = is_dict ? "{}" : is_tuple ? "()" : "[]";
    jinja_items items = *value.items;
    if (is_dict && items.count && out->style->sorts_keys) items = sorted_copy(out->state, items);
    put(out, (span){brackets, 1});
    out->level++;
    for (size_t index = 0; index < items.count && !out->state->status; index++) {
        if (index) put(out, out->style->comma);
        break_line(out);
        if (is_dict) print_key(out, items.values[index++]);
        print_value(out, items.values[index]);
    }
    out->level--;
    if (items.count) break_line(out);
    print(out, "%s%s", is_tuple && items.count == 1 ? "," : "", brackets + 1);
}

static void print_value(printer *out, jinja_value value) {
    static const char *const words[2][3] = {{"False", "True", "None"}, {"false", "true", "null"}};
    if (!jinja_enter(out->state)) return;
    switch (value.kind) {
    case JINJA_NONE: print(out, "%s", words[is_json(out)][2]); break;
    case JINJA_BOOLEAN: print(out, "%s", words[is_json(out)][value.integer]); break;
    case JINJA_INTEGER: print(out, "%" PRId64, value.integer); break;
    case JINJA_FLOAT: print_float(out, value.number); break;
    case JINJA_STRING:
        if (value.is_markup && !is_json(out)) print(out, "Markup(");
        print_quoted(out, value.string);
        if (value.is_markup && !is_json(out)) print(out, ")");
        break;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_DICT: print_items(out, value); break;
    default:
        if (value.kind == JINJA_UNDEFINED && !is_json(out))
            print(out, "Undefined");
        else
            jinja_misuse(out->state, "it prints", value);
    }
    out->state->depth--;
}

span jinja_json(jinja *state, jinja_value value, const jinja_json_style *style) {
    printer out = {state, {.arena = state->arena}, style};
    print_value(&out, value);
    return state->status ? span_of("") : span_of_text(&out.text);
}

span jinja_text(jinja *state, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) return span_of("");
    return value.kind == JINJA_STRING ? value.string : jinja_json(state, value, &python_style);
}
