// How builtins are called; and the tests, the global functions and the filters for any value.
#include "jinja/builtins.h"

#include <math.h>

#include "base/os_calendar.h"
#include "base/utf8.h"

// --- Calling ---

static const jinja_builtin *find_builtin(const jinja_builtin *table, span name) {
    while (table->name && !span_is(name, table->name)) table++;
    return table->name ? table : NULL;
}

jinja_value jinja_make_function(jinja *state, jinja_function function) {
    jinja_function *copy = jinja_allocate(state, sizeof function);
    if (!copy) return JINJA_NOTHING;
    *copy = function;
    return (jinja_value){JINJA_FUNCTION, .function = copy};
}

jinja_value jinja_bind(jinja *state, const jinja_builtin *table, span name, jinja_value self) {
    const jinja_builtin *builtin = find_builtin(table, name);
    return builtin ? jinja_make_function(state, (jinja_function){builtin, self})
                   : (jinja_value){JINJA_UNDEFINED, .string = name};
}

jinja_value jinja_run(jinja *state, const jinja_builtin *builtin, jinja_call call) {
    if (!jinja_enter(state)) return JINJA_NOTHING;
    const jinja_items positional = *call.positional.items;
    size_t taken = 0;
    for (size_t index = 0; index < JINJA_MOST_PARAMETERS; index++) {
        const char *name = builtin->parameters[index];
        const jinja_value *given = index < positional.count ? &positional.values[index]
                                   : name ? jinja_find(state, call.keywords, jinja_word(name))
                                          : NULL;
        call.arguments[index] = given ? *given : JINJA_NOTHING;
        taken += given && name;
    }
    const bool takes_any = builtin->parameters[0] && *builtin->parameters[0] == '*';
    if (!takes_any && taken < positional.count + call.keywords.items->count / 2)
        jinja_refuse(state, "an argument of '%s'", builtin->name);
    call.variant = builtin->variant;
    const jinja_value result = state->status ? JINJA_NOTHING : builtin->run(state, &call);
    state->depth--;
    return state->status ? JINJA_NOTHING : result;
}

jinja_value jinja_filter(jinja *state, span name, jinja_call call) {
    const jinja_builtin *const tables[] = {jinja_value_filters, jinja_string_filters,
                                           jinja_list_filters};
    for (size_t index = 0; index < ARRAY_COUNT(tables); index++) {
        const jinja_builtin *builtin = find_builtin(tables[index], name);
        if (builtin) return jinja_run(state, builtin, call);
    }
    return jinja_refuse(state, "the filter '%.*s'", SPAN_SHOWN(name));
}

jinja_value jinja_test(jinja *state, span name, jinja_call call) {
    const jinja_builtin *builtin = find_builtin(jinja_tests, name);
    return builtin ? jinja_run(state, builtin, call)
                   : jinja_refuse(state, "the test '%.*s'", SPAN_SHOWN(name));
}

// --- Tests ---

#define KIND(name) (1 << JINJA_##name)
enum { SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT) };
enum { EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, WITHIN };

static jinja_value has_kind(jinja *state, const jinja_call *call) {
    (void)state;
    return jinja_boolean(call->variant >> call->self.kind & 1);
}

static jinja_value is_flag(jinja *state, const jinja_call *call) {
    (void)state;
    return jinja_boolean(call->self.kind == JINJA_BOOLEAN && call->self.integer == call->variant);
}

static jinja_value compares(jinja *state, const jinja_call *call) {
    static const char *const operators[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return jinja_operate(state, span_of(operators[call->variant]), call->self, call->arguments[0]);
}

static jinja_value has_remainder(jinja *state, const jinja_call *call) {
    const jinja_value divisor = jinja_integer(jinja_as_integer(state, call->arguments[0], 2));
    const jinja_value remainder = jinja_operate(state, span_of("%"), call->self, divisor);
    return jinja_boolean(jinja_equal(state, remainder, jinja_integer(call->variant)));
}

const jinja_builtin jinja_tests[] = {
    {"defined", has_kind, .variant = ~KIND(UNDEFINED)},
    {"undefined", has_kind, .variant = KIND(UNDEFINED)},
    {"none", has_kind, .variant = KIND(NONE)},
    {"boolean", has_kind, .variant = KIND(BOOLEAN)},
    {"integer", has_kind, .variant = KIND(INTEGER)},
    {"float", has_kind, .variant = KIND(FLOAT)},
    {"number", has_kind, .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT)},
    {"string", has_kind, .variant = KIND(STRING)},
    {"mapping", has_kind, .variant = KIND(DICT)},
    {"sequence", has_kind, .variant = SEQUENCES},
    {"iterable", has_kind, .variant = SEQUENCES | KIND(GENERATOR)},
    {"callable", has_kind, .variant = KIND(UNDEFINED) | KIND(FUNCTION)},
    {"true", is_flag, .variant = true},
    {"false", is_flag, .variant = false},
    {"odd", has_remainder, .variant = 1},
    {"even", has_remainder},
    {"divisibleby", has_remainder, {"num"}},
    {"in", compares, {"seq"}, WITHIN},
    {"equalto", compares, {"b"}, EQUAL},
    {"eq", compares, {"b"}, EQUAL},
    {"==", compares, {"b"}, EQUAL},
    {"ne", compares, {"b"}, UNEQUAL},
    {"!=", compares, {"b"}, UNEQUAL},
    {"lt", compares, {"b"}, LESS},
    {"le", compares, {"b"}, AT_MOST},
    {"gt", compares, {"b"}, GREATER},
    {"ge", compares, {"b"}, AT_LEAST},
    {0},
};

// --- Global functions ---

static jinja_value raise_exception(jinja *state, const jinja_call *call) {
    const span message = jinja_text(state, call->arguments[0]);
    return jinja_fail_with(state, status_create(BRAZEN_INVALID_ARGUMENT,
                                                "it says \"%.*s\"; change the chat to suit it",
                                                (int)MIN(message.size, 1000), message.bytes));
}

static jinja_value strftime_now(jinja *state, const jinja_call *call) {
    enum { LONGEST_DATE = 1024 };
    const span format = jinja_as_string(state, call->arguments[0]);
    char *date = jinja_allocate(state, LONGEST_DATE + format.size + 1);
    if (!date) return JINJA_NOTHING;
    const struct tm now = os_local_time();
    const span written = {
        date,
        strftime(date, LONGEST_DATE, memcpy(date + LONGEST_DATE, format.bytes, format.size), &now)};
    return jinja_string((span){date, utf8_valid_size(written)});
}

static jinja_value make_range(jinja *state, const jinja_call *call) {
    const bool has_start = jinja_is_given(call->arguments[1]);
    const int64_t stop = jinja_as_integer(state, call->arguments[has_start], 0);
    const int64_t step = jinja_as_integer(state, call->arguments[2], 1);
    if (!step) return jinja_fail(state, "a range has a step of 0");
    const jinja_value list = jinja_container(state, JINJA_LIST);
    for (int64_t next = has_start ? jinja_as_integer(state, call->arguments[0], 0) : 0;
         !state->status && (step > 0 ? next < stop : next > stop); next += step)
        jinja_append(state, list, jinja_integer(next));
    return list;
}

static jinja_value make_dict(jinja *state, const jinja_call *call) {
    const jinja_value dict = jinja_container(state, (jinja_kind)call->variant);
    const jinja_value sources[] = {call->keywords, call->arguments[0]};
    for (size_t source = 1 + (call->positional.items->count > 0); source-- > 0;) {
        if (sources[source].kind != JINJA_DICT)
            return jinja_refuse(state, "a dict made of anything but another");
        const jinja_items pairs = *sources[source].items;
        for (size_t index = 0; index < pairs.count; index += 2)
            jinja_put(state, dict, pairs.values[index], pairs.values[index + 1]);
    }
    return dict;
}

const jinja_builtin jinja_globals[] = {
    {"raise_exception", raise_exception, {"message"}}, {"strftime_now", strftime_now, {"format"}},
    {"range", make_range, {"start", "stop", "step"}},  {"dict", make_dict, {"*"}, JINJA_DICT},
    {"namespace", make_dict, {"*"}, JINJA_NAMESPACE},  {0},
};

// --- Filters ---

static jinja_value give_default(jinja *state, const jinja_call *call) {
    (void)state;
    const bool is_lacking = jinja_is_true(call->arguments[1]) ? !jinja_is_true(call->self)
                                                              : call->self.kind == JINJA_UNDEFINED;
    if (!is_lacking) return call->self;
    return call->positional.items->count || call->arguments[0].kind ? call->arguments[0]
                                                                    : jinja_word("");
}

static jinja_value to_number(jinja *state, const jinja_call *call) {
    jinja_value value = call->self;
    if (value.kind == JINJA_UNDEFINED) return jinja_misuse(state, "it makes a number of", value);
    if (value.kind == JINJA_STRING && jinja_spend(state, value.string.size))
        value = jinja_parse_number(state, jinja_strip(value.string));
    if (!jinja_is_number(value) && call->arguments[0].kind) return call->arguments[0];
    if (!jinja_is_number(value)) value = jinja_integer(0);
    if (call->variant == JINJA_FLOAT) return jinja_float(jinja_as_number(value));
    if (jinja_is_whole(value)) return jinja_integer(value.integer);
    return fabs(value.number) < 0x1p63 ? jinja_integer((int64_t)value.number)
                                       : jinja_refuse(state, "an integer of over 63 bits");
}

static jinja_value absolute(jinja *state, const jinja_call *call) {
    const int sign = jinja_less(state, call->self, jinja_integer(0)) ? -1 : 1;
    return jinja_operate(state, span_of("*"), jinja_integer(sign), call->self);
}

static jinja_value to_json(jinja *state, const jinja_call *call) {
    const jinja_value indent = call->arguments[1], separators = call->arguments[2];
    jinja_json_style style = {.comma = span_of(jinja_is_given(indent) ? "," : ", "),
                              .colon = span_of(": "),
                              .is_ascii = jinja_is_true(call->arguments[0]),
                              .sorts_keys = jinja_is_true(call->arguments[3])};
    if (jinja_is_given(indent)) style.indent = jinja_indentation(state, indent);
    if (jinja_is_given(separators)) {
        style.comma = jinja_as_string(state, jinja_item(state, separators, jinja_integer(0)));
        style.colon = jinja_as_string(state, jinja_item(state, separators, jinja_integer(1)));
    }
    return jinja_string(jinja_json(state, call->self, &style));
}

const jinja_builtin jinja_value_filters[] = {
    {"default", give_default, {"default_value", "boolean"}},
    {"d", give_default, {"default_value", "boolean"}},
    {"int", to_number, {"default"}, JINJA_INTEGER},
    {"float", to_number, {"default"}, JINJA_FLOAT},
    {"abs", absolute},
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {0},
};
