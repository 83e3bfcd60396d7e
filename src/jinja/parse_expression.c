// Expressions, by recursive descent from the loosest binding to the tightest.
#include "jinja/builtins.h"
#include "jinja/syntax.h"

static jinja_node *literal(jinja_parser *parser, jinja_value value) {
    return jinja_add(parser, (jinja_node){JINJA_LITERAL, .value = value});
}

static jinja_node *container(jinja_parser *parser, jinja_kind kind, jinja_node *items) {
    return jinja_add(parser, (jinja_node){JINJA_CONTAINER, .value.kind = kind, .first = items});
}

static jinja_node *operation(jinja_parser *parser, span name, jinja_node *first,
                             jinja_node *second) {
    return jinja_add(parser,
                     (jinja_node){JINJA_OPERATION, .name = name, .first = first, .second = second});
}

static jinja_node *negate_if(jinja_parser *parser, bool is_negated, jinja_node *node) {
    return is_negated ? jinja_add(parser, (jinja_node){JINJA_NOT, .first = node}) : node;
}

// Every rule that may come back to itself is called through here.
static jinja_node *descend(jinja_parser *parser, jinja_rule *rule) {
    if (!jinja_enter(parser->state)) return &parser->spare;
    jinja_node *node = rule(parser);
    parser->state->depth--;
    return node;
}

// Takes the next token if it is one of the spellings, which end in null.
static bool take_any(jinja_parser *parser, const char *const *spellings, span *taken) {
    *taken = parser->token->spelling;
    while (*spellings && !jinja_take(parser, *spellings)) spellings++;
    return *spellings != NULL;
}

static bool is_followed_by(const jinja_parser *parser, const char *spelling) {
    return parser->token->kind == JINJA_TOKEN_NAME && span_is(parser->token[1].spelling, spelling);
}

// --- Chains ---

// An item may be a chain itself.
static jinja_node *parse_chain(jinja_parser *parser, jinja_rule *parse_item, const char *closing) {
    jinja_node *first = NULL, **link = &first;
    while (!parser->state->status && !jinja_is_next(parser, closing)) {
        for (*link = parse_item(parser); *link && !parser->state->status;) link = &(*link)->next;
        if (!jinja_take(parser, ",")) break;
    }
    jinja_expect(parser, closing);
    return first;
}

static jinja_node *parse_argument(jinja_parser *parser) {
    if (jinja_is_next(parser, "*") || jinja_is_next(parser, "**"))
        jinja_refuse(parser->state, "unpacking arguments");
    if (!is_followed_by(parser, "=")) return jinja_parse_expression(parser);
    const span name = jinja_expect_name(parser);
    jinja_expect(parser, "=");
    return jinja_add(
        parser, (jinja_node){JINJA_KEYWORD, .name = name, .first = jinja_parse_expression(parser)});
}

jinja_node *jinja_parse_arguments(jinja_parser *parser) {
    return parse_chain(parser, parse_argument, ")");
}

static jinja_node *parse_pair(jinja_parser *parser) {
    jinja_node *key = jinja_parse_expression(parser);
    jinja_expect(parser, ":");
    key->next = jinja_parse_expression(parser);
    return key;
}

static bool ends_tuple(const jinja_parser *parser) {
    return jinja_is_next(parser, ")") || jinja_is_next(parser, "}}") ||
           jinja_is_next(parser, "%}") || jinja_is_next(parser, "in");
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_rule *parse_item) {
    jinja_node *first = parse_item(parser);
    if (!jinja_is_next(parser, ",")) return first;
    for (jinja_node *last = first; jinja_take(parser, ",") && !ends_tuple(parser);)
        last = last->next = parse_item(parser);
    return container(parser, JINJA_TUPLE, first);
}

// --- Operands ---

static jinja_node *parse_literal(jinja_parser *parser) {
    jinja_node *node = literal(parser, parser->token++->value);
    while (node->value.kind == JINJA_STRING && parser->token->kind == JINJA_TOKEN_LITERAL &&
           parser->token->value.kind == JINJA_STRING)
        node->value =
            jinja_operate(parser->state, span_of("~"), node->value, parser->token++->value);
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser) {
    if (parser->token->kind == JINJA_TOKEN_LITERAL) return parse_literal(parser);
    if (jinja_take(parser, "true") || jinja_take(parser, "True"))
        return literal(parser, jinja_boolean(true));
    if (jinja_take(parser, "false") || jinja_take(parser, "False"))
        return literal(parser, jinja_boolean(false));
    if (jinja_take(parser, "none") || jinja_take(parser, "None"))
        return literal(parser, (jinja_value){JINJA_NONE});
    if (jinja_take(parser, "["))
        return container(parser, JINJA_LIST, parse_chain(parser, jinja_parse_expression, "]"));
    if (jinja_take(parser, "{"))
        return container(parser, JINJA_DICT, parse_chain(parser, parse_pair, "}"));
    if (!jinja_take(parser, "("))
        return jinja_add(parser, (jinja_node){JINJA_VARIABLE, .name = jinja_expect_name(parser)});
    jinja_node *inner = jinja_is_next(parser, ")")
                            ? container(parser, JINJA_TUPLE, NULL)
                            : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return inner;
}

static jinja_node *parse_bound(jinja_parser *parser) {
    const bool is_left_out = jinja_is_next(parser, ":") || jinja_is_next(parser, "]");
    return is_left_out ? literal(parser, (jinja_value){JINJA_NONE})
                       : jinja_parse_expression(parser);
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *owner) {
    jinja_node node = {JINJA_ITEM, .first = owner, .second = parse_bound(parser)};
    if (jinja_take(parser, ":")) {
        jinja_node *stop = node.second->next = parse_bound(parser);
        jinja_take(parser, ":");
        stop->next = parse_bound(parser);
        node.form = JINJA_SLICE;
        node.second = container(parser, JINJA_TUPLE, node.second);
    }
    jinja_expect(parser, "]");
    return jinja_add(parser, node);
}

static jinja_node *parse_attribute(jinja_parser *parser, jinja_node *owner) {
    if (parser->token->kind == JINJA_TOKEN_LITERAL)
        return jinja_add(parser,
                         (jinja_node){JINJA_ITEM, .first = owner, .second = parse_literal(parser)});
    return jinja_add(
        parser, (jinja_node){JINJA_ATTRIBUTE, .name = jinja_expect_name(parser), .first = owner});
}

jinja_node *jinja_parse_operand(jinja_parser *parser) {
    for (jinja_node *node = parse_primary(parser);;) {
        if (jinja_take(parser, "."))
            node = parse_attribute(parser, node);
        else if (jinja_take(parser, "["))
            node = parse_subscript(parser, node);
        else if (jinja_take(parser, "("))
            node = jinja_add(parser, (jinja_node){JINJA_CALL, .first = node,
                                                  .second = jinja_parse_arguments(parser)});
        else
            return node;
    }
}

// A sign is a factor, which keeps that of a zero.
static jinja_node *parse_signed(jinja_parser *parser) {
    const int sign = jinja_take(parser, "-") ? -1 : jinja_take(parser, "+");
    if (!sign) return jinja_parse_operand(parser);
    return operation(parser, span_of("*"), literal(parser, jinja_integer(sign)),
                     descend(parser, parse_signed));
}

// As in `x is divisibleby 3`.
static bool starts_bare_argument(const jinja_parser *parser) {
    if (parser->token->kind == JINJA_TOKEN_NAME)
        return !jinja_is_next(parser, "else") && !jinja_is_next(parser, "or") &&
               !jinja_is_next(parser, "and");
    return parser->token->kind == JINJA_TOKEN_LITERAL || jinja_is_next(parser, "[") ||
           jinja_is_next(parser, "{");
}

static jinja_node *parse_filtered(jinja_parser *parser) {
    for (jinja_node *subject = parse_signed(parser);;) {
        const bool is_test = jinja_take(parser, "is");
        if (!is_test && !jinja_take(parser, "|")) return subject;
        const bool is_negated = is_test && jinja_take(parser, "not");
        jinja_node node = {is_test ? JINJA_TEST : JINJA_FILTER, .name = jinja_expect_name(parser),
                           .first = subject};
        if (jinja_take(parser, "("))
            node.second = jinja_parse_arguments(parser);
        else if (is_test && starts_bare_argument(parser))
            node.second = jinja_parse_operand(parser);
        subject = negate_if(parser, is_negated, jinja_add(parser, node));
    }
}

// --- Operators ---

static jinja_node *parse_arithmetic(jinja_parser *parser, size_t level) {
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == ARRAY_COUNT(levels)) return parse_filtered(parser);
    jinja_node *node = parse_arithmetic(parser, level + 1);
    for (span name; take_any(parser, levels[level], &name);)
        node = operation(parser, name, node, parse_arithmetic(parser, level + 1));
    return node;
}

// a < b < c is a < b and b < c.
static jinja_node *parse_comparison(jinja_parser *parser) {
    static const char *const comparisons[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    jinja_node *left = parse_arithmetic(parser, 0), *all = NULL;
    for (span name;;) {
        const bool is_negated = is_followed_by(parser, "in") && jinja_take(parser, "not");
        if (!take_any(parser, comparisons, &name)) return all ? all : left;
        jinja_node *right = parse_arithmetic(parser, 0);
        jinja_node *node = negate_if(parser, is_negated, operation(parser, name, left, right));
        all = all ? jinja_add(parser, (jinja_node){JINJA_AND, .first = all, .second = node}) : node;
        left = right;
    }
}

static jinja_node *parse_not(jinja_parser *parser) {
    return jinja_take(parser, "not") ? negate_if(parser, true, descend(parser, parse_not))
                                     : parse_comparison(parser);
}

static jinja_node *parse_logic(jinja_parser *parser, const char *word, jinja_form form,
                               jinja_rule *parse_side) {
    jinja_node *node = parse_side(parser);
    while (jinja_take(parser, word))
        node = jinja_add(parser, (jinja_node){form, .first = node, .second = parse_side(parser)});
    return node;
}

static jinja_node *parse_and(jinja_parser *parser) {
    return parse_logic(parser, "and", JINJA_AND, parse_not);
}

jinja_node *jinja_parse_or(jinja_parser *parser) {
    return parse_logic(parser, "or", JINJA_OR, parse_and);
}

static jinja_node *parse_choice(jinja_parser *parser) {
    jinja_node *node = jinja_parse_or(parser);
    while (jinja_take(parser, "if")) {
        node = jinja_add(
            parser, (jinja_node){JINJA_CHOICE, .first = jinja_parse_or(parser), .second = node});
        node->third = jinja_take(parser, "else") ? jinja_parse_expression(parser)
                                                 : literal(parser, JINJA_NOTHING);
    }
    return node;
}

jinja_node *jinja_parse_expression(jinja_parser *parser) { return descend(parser, parse_choice); }
