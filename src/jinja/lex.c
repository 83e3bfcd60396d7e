// Cuts a template into tokens.
#include <ctype.h>

#include "base/utf8.h"
#include "jinja/builtins.h"
#include "jinja/syntax.h"

typedef struct lexer {
    jinja *state;
    const char *start, *next; // in a copy that ends in zero
    const char *counted;      // the state's line is that of this place
    jinja_token *tokens;
    size_t count;
} lexer;

static void add(lexer *lex, jinja_token_kind kind, span spelling, jinja_value value) {
    for (; lex->counted < spelling.bytes; lex->counted++) lex->state->line += *lex->counted == '\n';
    if (!jinja_spend(lex->state, 4 * sizeof *lex->tokens)) return;
    jinja_token *token = ARENA_APPEND(lex->state->arena, lex->tokens, lex->count);
    if (token)
        *token = (jinja_token){kind, lex->state->line, spelling, value};
    else
        jinja_fail_with(lex->state, status_no_memory());
}

static void take(lexer *lex, jinja_token_kind kind, size_t size, jinja_value value) {
    add(lex, kind, (span){lex->next, size}, value);
    lex->next += size;
}

static void skip_spaces(lexer *lex) {
    for (const char *after = lex->next; jinja_is_space(utf8_next(&after));) lex->next = after;
}

// --- Inside a tag ---

static size_t read_digits(const char *digits, size_t most, int base, uint32_t *point) {
    size_t count = 0;
    for (*point = 0; count < most && isxdigit((unsigned char)digits[count]); count++) {
        const int digit = tolower(digits[count]),
                  value = digit >= 'a' ? digit - 'a' + 10 : digit - '0';
        if (value >= base) break;
        *point = *point * (uint32_t)base + (uint32_t)value;
    }
    return count;
}

// Reads what follows a backslash, and returns its size. An unknown escape keeps its backslash.
static size_t read_escape(jinja *state, const char *escape, text *string) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char *letter = memchr(letters, *escape, sizeof letters - 1);
    const size_t hexadecimal = *escape == 'x' ? 2 : *escape == 'u' ? 4 : *escape == 'U' ? 8 : 0;
    if (*escape == '\n') return 1;
    if (*escape == 'N') jinja_refuse(state, "a character by its name");
    uint32_t point;
    size_t size = read_digits(escape, 3, 8, &point);
    if (hexadecimal) size = 1 + read_digits(escape + 1, hexadecimal, 16, &point);
    if (letter) size = 1, point = (uint32_t)meanings[letter - letters];
    char bytes[UTF8_MAX_BYTES];
    const size_t length = (size_t)utf8_encode(size ? point : '\\', bytes);
    if (!length || (hexadecimal && size <= hexadecimal)) jinja_fail(state, "an escape is broken");
    jinja_write(state, string, (span){bytes, length});
    return size;
}

static void read_string(lexer *lex) {
    text string = {.arena = lex->state->arena};
    const char *end = lex->next + 1;
    while (*end && *end != *lex->next)
        if (*end++ == '\\')
            end += read_escape(lex->state, end, &string);
        else
            jinja_write(lex->state, &string, (span){end - 1, 1});
    if (*end)
        take(lex, JINJA_TOKEN_LITERAL, (size_t)(end + 1 - lex->next),
             jinja_string(span_of_text(&string)));
    else
        jinja_fail(lex->state, "a string has no end");
}

static void read_number(lexer *lex) {
    static const char digits[] = "0123456789";
    const char *end = lex->next + strspn(lex->next, digits);
    const bool is_index = lex->next[-1] == '.'; // as in `pairs.0.1`
    if (!is_index && end[0] == '.' && isdigit((unsigned char)end[1]))
        end += 1 + strspn(end + 1, digits);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        if (isdigit((unsigned char)*exponent)) end = exponent + strspn(exponent, digits);
    }
    const size_t size = (size_t)(end - lex->next);
    const jinja_value number = jinja_parse_number(lex->state, (span){lex->next, size});
    if (!jinja_is_number(number)) jinja_fail(lex->state, "a number is broken");
    take(lex, JINJA_TOKEN_LITERAL, size, number);
}

static void read_token(lexer *lex) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    const unsigned char *next = (const unsigned char *)lex->next;
    size_t size = 0;
    while (isalnum(next[size]) || next[size] == '_' || next[size] >= 0x80) size++;
    if (*next == '\'' || *next == '"') {
        read_string(lex);
    } else if (isdigit(*next)) {
        read_number(lex);
    } else if (size) {
        take(lex, JINJA_TOKEN_NAME, size, JINJA_NOTHING);
    } else {
        for (size_t index = 0; index < ARRAY_COUNT(pairs); index++)
            size += strncmp(lex->next, pairs[index], 2) == 0;
        take(lex, JINJA_TOKEN_SYMBOL, size + 1, JINJA_NOTHING);
    }
}

// --- Around tags ---

static void trim_after(lexer *lex, char kind, char sign) {
    if (sign == '-')
        skip_spaces(lex);
    else if (kind != '{' && sign != '+' && *lex->next == '\n')
        lex->next++;
}

static span trim_before(const lexer *lex, span plain, char kind, char sign) {
    if (sign != '-' && (sign == '+' || kind == '{')) return plain;
    span trimmed = plain;
    for (span rest = plain; rest.size; trimmed = rest) {
        const int32_t point = utf8_take_last(&rest);
        if (!jinja_is_space(point) || (sign != '-' && point == '\n')) break;
    }
    const char *end = trimmed.bytes + trimmed.size;
    return sign == '-' || end == lex->start || end[-1] == '\n' ? trimmed : plain;
}

static void read_tag(lexer *lex, char kind) {
    const char *closing = kind == '{' ? "}}" : "%}";
    int brackets = 0;
    for (skip_spaces(lex); *lex->next && !lex->state->status; skip_spaces(lex)) {
        const char sign = *lex->next;
        const bool is_signed = sign == '-' || (sign == '+' && kind == '%');
        if (brackets <= 0 && strncmp(lex->next + is_signed, closing, 2) == 0) {
            lex->next += is_signed;
            take(lex, JINJA_TOKEN_SYMBOL, 2, JINJA_NOTHING);
            trim_after(lex, kind, sign);
            return;
        }
        brackets += (strchr("([{", sign) != NULL) - (strchr(")]}", sign) != NULL);
        read_token(lex);
    }
    jinja_fail(lex->state, "a tag lacks its '%s', or a bracket", closing);
}

static void skip_comment(lexer *lex) {
    const char *end = strstr(lex->next, "#}");
    if (!end) {
        jinja_fail(lex->state, "a comment has no end");
        return;
    }
    const char *sign = end > lex->next ? end - 1 : end;
    lex->next = end + 2;
    trim_after(lex, '#', *sign);
}

// Reads plain text, and the tag after it if there is one.
static void read_section(lexer *lex) {
    const char *tag = lex->next;
    while (*tag && !(tag[0] == '{' && tag[1] && strchr("{%#", tag[1]))) tag++;
    span plain = {lex->next, (size_t)(tag - lex->next)};
    if (*tag) plain = trim_before(lex, plain, tag[1], tag[2]);
    if (plain.size) add(lex, JINJA_TOKEN_TEXT, plain, jinja_string(plain));
    lex->next = tag;
    if (!*tag) return;
    lex->next += 2 + (tag[2] == '-' || tag[2] == '+');
    if (tag[1] == '#') {
        skip_comment(lex);
        return;
    }
    add(lex, JINJA_TOKEN_SYMBOL, (span){tag, 2}, JINJA_NOTHING);
    read_tag(lex, tag[1]);
}

// Every kind of line break becomes \n, and one at the very end is dropped.
static const char *copy_lines(jinja *state, span source) {
    if (utf8_valid_size(source) < source.size || memchr(source.bytes, 0, source.size))
        jinja_fail(state, "it is no text in UTF-8");
    char *copy = jinja_allocate(state, source.size + 1), *end = copy;
    if (!copy) return "";
    for (size_t index = 0; index < source.size; index++) {
        const char byte = source.bytes[index];
        if (byte != '\n' || !index || source.bytes[index - 1] != '\r')
            *end++ = byte == '\r' ? '\n' : byte;
    }
    if (end > copy && end[-1] == '\n') end[-1] = '\0';
    return copy;
}

const jinja_token *jinja_lex(jinja *state, span source) {
    state->line = 1;
    const char *copy = copy_lines(state, source);
    lexer lex = {state, copy, copy, copy};
    while (*lex.next && !state->status) read_section(&lex);
    take(&lex, JINJA_TOKEN_END, 0, JINJA_NOTHING);
    return state->status ? NULL : lex.tokens;
}
