// Tokens, and statements.
#include "jinja/syntax.h"

// --- Tokens ---

bool jinja_is_next(const jinja_parser *parser, const char *spelling) {
    return !parser->state->status && parser->token->kind != JINJA_TOKEN_TEXT &&
           span_is(parser->token->spelling, spelling);
}

bool jinja_take(jinja_parser *parser, const char *spelling) {
    if (!jinja_is_next(parser, spelling)) return false;
    parser->state->line = parser->token++->line;
    return true;
}

static void fail_for_lack(jinja_parser *parser, const char *wanted) {
    const span found = parser->token->spelling;
    if (!parser->state->status) parser->state->line = parser->token->line;
    if (found.size)
        jinja_fail(parser->state, "it has '%.*s' in place of %s", SPAN_SHOWN(found), wanted);
    else
        jinja_fail(parser->state, "it ends without %s", wanted);
}

void jinja_expect(jinja_parser *parser, const char *spelling) {
    if (!jinja_take(parser, spelling)) fail_for_lack(parser, spelling);
}

span jinja_expect_name(jinja_parser *parser) {
    if (parser->token->kind != JINJA_TOKEN_NAME) fail_for_lack(parser, "a name");
    return parser->state->status ? span_of("") : parser->token++->spelling;
}

jinja_node *jinja_add(jinja_parser *parser, jinja_node node) {
    jinja_node *copy = jinja_allocate(parser->state, sizeof node);
    if (!copy) return &parser->spare;
    *copy = node;
    copy->line = parser->state->line;
    return copy;
}

// --- Statements. Each rule starts after its keyword, and stops before its last "%}". ---

static jinja_node *parse_statements(jinja_parser *parser);

// From the end of one tag to the keyword of that which closes the block.
static jinja_node *parse_block(jinja_parser *parser) {
    jinja_take(parser, ":");
    jinja_expect(parser, "%}");
    jinja_node *statements = parse_statements(parser);
    jinja_take(parser, "{%");
    return statements;
}

static jinja_node *parse_capture(jinja_parser *parser, const char *closing) {
    jinja_node *node = jinja_add(parser, (jinja_node){JINJA_CAPTURE, .first = parse_block(parser)});
    jinja_expect(parser, closing);
    return node;
}

static jinja_node *parse_if(jinja_parser *parser) {
    jinja_node *first = NULL, **link = &first;
    do {
        jinja_node *node = *link = jinja_add(
            parser, (jinja_node){JINJA_IF, .first = jinja_parse_tuple(parser, jinja_parse_or)});
        node->second = parse_block(parser);
        link = &node->third;
    } while (jinja_take(parser, "elif"));
    if (jinja_take(parser, "else")) *link = parse_block(parser);
    jinja_expect(parser, "endif");
    return first;
}

static jinja_node *parse_for(jinja_parser *parser) {
    jinja_node *node = jinja_add(
        parser, (jinja_node){JINJA_FOR, .target = jinja_parse_tuple(parser, jinja_parse_operand)});
    jinja_expect(parser, "in");
    node->first = jinja_parse_tuple(parser, jinja_parse_or);
    if (jinja_take(parser, "if")) node->condition = jinja_parse_expression(parser);
    if (jinja_take(parser, "recursive")) jinja_refuse(parser->state, "a recursive loop");
    node->second = parse_block(parser);
    if (jinja_take(parser, "else")) node->third = parse_block(parser);
    jinja_expect(parser, "endfor");
    return node;
}

static jinja_node *parse_set(jinja_parser *parser) {
    jinja_node *node = jinja_add(
        parser, (jinja_node){JINJA_SET, .target = jinja_parse_tuple(parser, jinja_parse_operand)});
    if (jinja_take(parser, "|")) jinja_refuse(parser->state, "a filter on a block");
    node->first = jinja_take(parser, "=") ? jinja_parse_tuple(parser, jinja_parse_expression)
                                          : parse_capture(parser, "endset");
    return node;
}

static jinja_node *parse_macro(jinja_parser *parser) {
    jinja_node *node =
        jinja_add(parser, (jinja_node){JINJA_MACRO, .name = jinja_expect_name(parser)});
    jinja_expect(parser, "(");
    node->first = jinja_parse_arguments(parser);
    node->second = parse_capture(parser, "endmacro");
    return node;
}

// transformers' mark around the assistant's own text.
static jinja_node *parse_generation(jinja_parser *parser) {
    return jinja_add(parser,
                     (jinja_node){JINJA_PRINT, .first = parse_capture(parser, "endgeneration")});
}

static jinja_node *parse_break(jinja_parser *parser) {
    return jinja_add(parser, (jinja_node){JINJA_BREAK});
}

static jinja_node *parse_continue(jinja_parser *parser) {
    return jinja_add(parser, (jinja_node){JINJA_CONTINUE});
}

static jinja_node *parse_tag(jinja_parser *parser) {
    static const struct {
        const char *keyword;
        jinja_rule *parse;
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"macro", parse_macro},
                {"generation", parse_generation},
                {"break", parse_break},
                {"continue", parse_continue}};
    for (size_t index = 0; index < ARRAY_COUNT(tags); index++)
        if (jinja_take(parser, tags[index].keyword)) return tags[index].parse(parser);
    jinja_refuse(parser->state, "the tag '%.*s'", SPAN_SHOWN(parser->token->spelling));
    return &parser->spare;
}

static jinja_node *parse_statement(jinja_parser *parser) {
    if (jinja_take(parser, "{%")) {
        jinja_node *node = parse_tag(parser);
        jinja_expect(parser, "%}");
        return node;
    }
    const bool is_text = !jinja_take(parser, "{{");
    jinja_node *printed =
        is_text ? jinja_add(parser, (jinja_node){JINJA_LITERAL, .value = parser->token++->value})
                : jinja_parse_tuple(parser, jinja_parse_expression);
    if (!is_text) jinja_expect(parser, "}}");
    return jinja_add(parser, (jinja_node){JINJA_PRINT, .first = printed});
}

static bool ends_block(const jinja_parser *parser) {
    if (parser->state->status || parser->token->kind == JINJA_TOKEN_END) return true;
    const span keyword = parser->token[1].spelling;
    return jinja_is_next(parser, "{%") && (span_starts_with(keyword, span_of("end")) ||
                                           span_is(keyword, "else") || span_is(keyword, "elif"));
}

static jinja_node *parse_statements(jinja_parser *parser) {
    if (!jinja_enter(parser->state)) return NULL;
    jinja_node *first = NULL;
    for (jinja_node **link = &first; !ends_block(parser); link = &(*link)->next)
        *link = parse_statement(parser);
    parser->state->depth--;
    return first;
}

const jinja_node *jinja_parse(jinja *state, span source) {
    jinja_parser parser = {state, jinja_lex(state, source)};
    const jinja_node *statements = parse_statements(&parser);
    if (jinja_take(&parser, "{%"))
        jinja_fail(state, "'%.*s' belongs to no block", SPAN_SHOWN(parser.token->spelling));
    return state->status ? NULL : statements;
}
