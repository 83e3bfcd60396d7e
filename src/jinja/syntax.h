// A template as tokens, and as a tree.
#pragma once

#include "jinja/value.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_END,
    JINJA_TOKEN_TEXT,
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_LITERAL,
    JINJA_TOKEN_SYMBOL, // with "{{", "}}", "{%" and "%}"
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    span spelling;
    jinja_value value;
} jinja_token;

// The tokens up to JINJA_TOKEN_END, or null. Text is trimmed as by `trim_blocks` and
// `lstrip_blocks`.
const jinja_token *jinja_lex(jinja *state, span source);

// Each form's parts follow it. One in the plural is a chain.
typedef enum jinja_form {
    JINJA_LITERAL,   // value
    JINJA_VARIABLE,  // name
    JINJA_CONTAINER, // the kind of value; first: items, or keys and values in turn
    JINJA_ATTRIBUTE, // first.name
    JINJA_ITEM,      // first[second]
    JINJA_SLICE,     // first[second], which is a tuple of three
    JINJA_CALL,      // first(second: arguments)
    JINJA_FILTER,    // first | name(second: arguments)
    JINJA_TEST,      // first is name(second: arguments)
    JINJA_KEYWORD,   // name=first, among arguments or parameters
    JINJA_OPERATION, // first name second
    JINJA_NOT,       // not first
    JINJA_AND,       // first and second
    JINJA_OR,        // first or second
    JINJA_CHOICE,    // second if first else third
    JINJA_CAPTURE,   // the text of first: statements
    JINJA_PRINT,     // {{ first }}
    JINJA_IF,        // if first, second: statements, else third: statements
    JINJA_FOR,       // for target in first if condition, second: statements, else third: statements
    JINJA_SET,       // set target = first
    JINJA_MACRO,     // macro name(first: parameters), second: a capture
    JINJA_BREAK,
    JINJA_CONTINUE,
} jinja_form;

typedef struct jinja_node {
    jinja_form form;
    int line;
    span name;
    jinja_value value;
    struct jinja_node *first, *second, *third, *target, *condition, *next;
} jinja_node;

// Once it has failed, it takes no token, and gives a spare node for any that is asked of it.
typedef struct jinja_parser {
    jinja *state;
    const jinja_token *token;
    jinja_node spare;
} jinja_parser;

bool jinja_is_next(const jinja_parser *parser, const char *spelling);
bool jinja_take(jinja_parser *parser, const char *spelling);
void jinja_expect(jinja_parser *parser, const char *spelling);
span jinja_expect_name(jinja_parser *parser);
jinja_node *jinja_add(jinja_parser *parser, jinja_node node);

// These parse an expression; one that leaves an `if` for its reader; an operand without filters;
// one of those or a tuple of several; and what follows "(" in a call.
typedef jinja_node *jinja_rule(jinja_parser *parser);
jinja_rule jinja_parse_expression, jinja_parse_or, jinja_parse_operand, jinja_parse_arguments;
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_rule *parse_item);

// The template's statements, which mean nothing if it has failed.
const jinja_node *jinja_parse(jinja *state, span source);
