// Operators, filters, tests, methods and global functions.
#pragma once

#include "jinja/value.h"

enum { JINJA_MOST_PARAMETERS = 4 };

typedef struct jinja_call {
    jinja_value self;                 // what is filtered or tested, or whose method it is
    jinja_value positional, keywords; // a list and a dict
    jinja_value arguments[JINJA_MOST_PARAMETERS]; // the same, by parameter; undefined if left out
    int variant;
} jinja_call;

typedef struct jinja_builtin {
    const char *name;
    jinja_value (*run)(jinja *state, const jinja_call *call);
    const char *parameters[JINJA_MOST_PARAMETERS]; // a first of "*" takes any arguments
    int variant;                                   // for those that share a function
} jinja_builtin;

// A builtin with its `self`, or a macro with the scope that it was defined in.
typedef struct jinja_function {
    const jinja_builtin *builtin;
    jinja_value self;
    const struct jinja_node *macro;
    struct jinja_scope *scope;
} jinja_function;

// Each ends with a row that has no name.
extern const jinja_builtin jinja_string_filters[], jinja_list_filters[], jinja_value_filters[];
extern const jinja_builtin jinja_tests[], jinja_globals[], jinja_string_methods[],
    jinja_dict_methods[];

jinja_value jinja_make_function(jinja *state, jinja_function function);

// The function of that name in a table, or else undefined.
jinja_value jinja_bind(jinja *state, const jinja_builtin *table, span name, jinja_value self);

jinja_value jinja_run(jinja *state, const jinja_builtin *builtin, jinja_call call);
jinja_value jinja_filter(jinja *state, span name, jinja_call call);
jinja_value jinja_test(jinja *state, span name, jinja_call call);

jinja_value jinja_operate(jinja *state, span name, jinja_value a, jinja_value b);

// `owner.name` tries methods first, and `owner[key]` last.
jinja_value jinja_attribute(jinja *state, jinja_value owner, span name);
jinja_value jinja_item(jinja *state, jinja_value owner, jinja_value key);
jinja_value jinja_slice(jinja *state, jinja_value owner, const jinja_value bounds[3]);

// As Python's `str.isspace`.
bool jinja_is_space(int32_t point);
span jinja_strip(span string);
span jinja_lower(jinja *state, span string);
// A string, or so many spaces.
span jinja_indentation(jinja *state, jinja_value width);
span jinja_escape(jinja *state, jinja_value value);
span jinja_join(jinja *state, jinja_items items, span separator);
// The first place of a part at or after `from`, or null bytes.
span jinja_search(jinja *state, span whole, size_t from, span part);
