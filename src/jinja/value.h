// The values of a template, which behave as Python's do.
#pragma once

#include <json-c/json.h>

#include "base/span.h"
#include "base/status.h"

// One rendering. It keeps its first failure; after that, values are undefined and loops stop.
typedef struct jinja {
    arena *arena;
    brazen_status *status;
    uint64_t spent;
    int depth, line;
} jinja;

typedef enum jinja_kind {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_GENERATOR, // a list that is always true, and can only be walked through
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_FUNCTION,
} jinja_kind;

typedef struct jinja_value {
    jinja_kind kind;
    bool is_markup; // a string that escapes the HTML in any other that is added to it
    union {
        span string;     // or the name that is undefined
        int64_t integer; // or a boolean
        double number;
        struct jinja_items *items; // of a dict or a namespace: a key, its value, a key...
        const struct jinja_function *function;
    };
} jinja_value;

typedef struct jinja_items {
    jinja_value *values;
    size_t count;
} jinja_items;

// --- Failures and bounds. Those that return a flag return whether all is still well. ---

PRINTF_LIKE(2) jinja_value jinja_fail(jinja *state, const char *cause, ...);
PRINTF_LIKE(2) jinja_value jinja_refuse(jinja *state, const char *what, ...);
jinja_value jinja_fail_with(jinja *state, brazen_status *status);
// Fails with "<action> <the kind of the value>".
jinja_value jinja_misuse(jinja *state, const char *action, jinja_value value);

// Time and memory come out of one allowance, in which a byte costs 1.
enum {
    JINJA_STEP = 32,
    JINJA_GROWTH = 4, // what doubles as it grows, in an arena, takes up to so many times its size
};
bool jinja_spend(jinja *state, uint64_t cost);
void *jinja_allocate(jinja *state, size_t size);
void jinja_write(jinja *state, text *text, span characters);

// Every recursion passes through here, and leaves by `depth--` if this succeeded.
bool jinja_enter(jinja *state);

// --- Making values ---

#define JINJA_NOTHING ((jinja_value){JINJA_UNDEFINED, .string = {"", 0}})

static inline jinja_value jinja_boolean(bool flag) {
    return (jinja_value){JINJA_BOOLEAN, .integer = flag};
}
static inline jinja_value jinja_integer(int64_t integer) {
    return (jinja_value){JINJA_INTEGER, .integer = integer};
}
static inline jinja_value jinja_float(double number) {
    return (jinja_value){JINJA_FLOAT, .number = number};
}
static inline jinja_value jinja_string(span string) {
    return (jinja_value){JINJA_STRING, .string = string};
}
static inline jinja_value jinja_word(const char *word) { return jinja_string(span_of(word)); }

// An empty list, dict or the like. These three accept a container that failed to be made.
jinja_value jinja_container(jinja *state, jinja_kind kind);
void jinja_append(jinja *state, jinja_value list, jinja_value item);
void jinja_put(jinja *state, jinja_value dict, jinja_value key, jinja_value value);

jinja_value jinja_from_json(jinja *state, json_object *json);
// Undefined unless the text is a decimal number.
jinja_value jinja_parse_number(jinja *state, span digits);

// --- Reading values ---

static inline bool jinja_is_whole(jinja_value value) {
    return value.kind == JINJA_BOOLEAN || value.kind == JINJA_INTEGER;
}
static inline bool jinja_is_number(jinja_value value) {
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}
static inline bool jinja_is_row(jinja_value value) {
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}
// Whether it is neither undefined nor none.
static inline bool jinja_is_given(jinja_value value) { return value.kind > JINJA_NONE; }
static inline double jinja_as_number(jinja_value value) {
    return value.kind == JINJA_FLOAT ? value.number : (double)value.integer;
}

bool jinja_is_true(jinja_value value);
bool jinja_equal(jinja *state, jinja_value a, jinja_value b);
bool jinja_less(jinja *state, jinja_value a, jinja_value b);

// These fail for a value of another kind.
span jinja_as_string(jinja *state, jinja_value value);
int64_t jinja_as_integer(jinja *state, jinja_value value, int64_t if_not_given);

// The value of a key in a dict or a namespace, or null.
jinja_value *jinja_find(jinja *state, jinja_value dict, jinja_value key);

// What a loop over the value walks through: items, keys or characters.
jinja_items jinja_walk(jinja *state, jinja_value value);

// The items and keys as tuples.
jinja_value jinja_pairs(jinja *state, jinja_value dict);

// Sorts by the first of each pair of values, and keeps the order of equal ones.
void jinja_sort_pairs(jinja *state, jinja_items pairs, bool is_reversed);

// --- Printing ---

// As Python's `str`.
span jinja_text(jinja *state, jinja_value value);

// The arguments of Python's `json.dumps`.
typedef struct jinja_json_style {
    span indent; // null bytes for one line
    span comma, colon;
    bool is_ascii, sorts_keys;
} jinja_json_style;

span jinja_json(jinja *state, jinja_value value, const jinja_json_style *style);
