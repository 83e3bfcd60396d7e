// A rendering's first failure, and its bounds on time, memory and depth.
#include "base/format.h"
#include "jinja/value.h"

// Half a gigabyte, or 16 million steps.
enum { ALLOWANCE = 1 << 29, DEEPEST = 256 };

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
    if (!jinja_spend(state, (uint64_t)characters.size * JINJA_GROWTH + (text->capacity ? 1 : 128)))
        return;
    span_append(text, characters);
    if (text->failed) jinja_fail_with(state, status_no_memory());
}
