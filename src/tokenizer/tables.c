#include "tokenizer/tables.h"

#include <ctype.h>

#include "base/utf8.h"

// Once it has failed, it stands at the end, and all loops stop.
typedef struct scanner {
    span file;
    size_t offset, copied; // the rest has been copied up to there
    text rest;
    tokenizer_tables *tables;
    brazen_status *status;
} scanner;

static void fail_with(scanner *scan, brazen_status *status) {
    scan->status = status_first(scan->status, status);
    scan->offset = scan->file.size;
}

static void fail(scanner *scan) {
    fail_with(scan, status_create(
                        BRAZEN_INVALID_MODEL,
                        "its JSON is broken at byte %zu; mend it, or download it again in UTF-8",
                        scan->offset));
}

// The next byte that is no space, or 0 at the end.
static char peek(scanner *scan) {
    for (; scan->offset < scan->file.size; scan->offset++) {
        const char next = scan->file.bytes[scan->offset];
        if (next != ' ' && next != '\n' && next != '\r' && next != '\t') return next;
    }
    return 0;
}

static bool take(scanner *scan, char wanted) {
    const bool is_next = peek(scan) == wanted;
    scan->offset += is_next;
    return is_next;
}

static void expect(scanner *scan, char wanted) {
    if (!take(scan, wanted)) fail(scan);
}

// Steps to the next item of an object or an array, or else out of it.
static bool has_item(scanner *scan, char closing) {
    take(scan, ',');
    if (!peek(scan)) fail(scan);
    return !scan->status && !take(scan, closing);
}

// --- Strings ---

// The number of a \uXXXX at `*offset`, or one that is no code point.
static uint32_t read_unit(span escaped, size_t *offset) {
    uint32_t unit = 0;
    if (*offset + 6 > escaped.size ||
        !span_starts_with(span_from(escaped, *offset), span_of("\\u")))
        return UINT32_MAX;
    for (const size_t end = (*offset += 2) + 4; *offset < end; ++*offset) {
        const int digit = tolower((unsigned char)escaped.bytes[*offset]);
        if (!isxdigit(digit)) return UINT32_MAX;
        unit = unit * 16 + (uint32_t)(digit >= 'a' ? digit - 'a' + 10 : digit - '0');
    }
    return unit;
}

static uint32_t read_escape(span escaped, size_t *offset) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, escaped.bytes[*offset + 1], sizeof letters - 1);
    if (letter) return *offset += 2, (uint32_t)meanings[letter - letters];
    const uint32_t high = read_unit(escaped, offset);
    if (high >> 10 != 0xD800 >> 10) return high;
    const uint32_t low = read_unit(escaped, offset);
    return low >> 10 == 0xDC00 >> 10 ? 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF))
                                     : UINT32_MAX;
}

static span unescape(scanner *scan, span escaped) {
    char *plain = arena_allocate(scan->rest.arena, escaped.size, 1);
    if (!plain) fail_with(scan, status_no_memory());
    size_t size = 0;
    for (size_t offset = 0; offset < escaped.size && !scan->status;) {
        if (escaped.bytes[offset] != '\\') {
            plain[size++] = escaped.bytes[offset++];
            continue;
        }
        const int length = utf8_encode(read_escape(escaped, &offset), plain + size);
        if (!length) fail(scan);
        size += (size_t)length;
    }
    return scan->status ? span_of("") : (span){plain, size};
}

static span read_string(scanner *scan) {
    expect(scan, '"');
    size_t end = scan->offset;
    bool is_escaped = false;
    for (; end < scan->file.size && scan->file.bytes[end] != '"'; end++)
        if (scan->file.bytes[end] == '\\') is_escaped = true, end++;
    if (end >= scan->file.size) return fail(scan), span_of("");
    const span string = span_between(scan->file, scan->offset, end);
    scan->offset = end + 1;
    return is_escaped ? unescape(scan, string) : string;
}

static span read_key(scanner *scan) {
    const span key = read_string(scan);
    expect(scan, ':');
    return key;
}

// --- The tables ---

static int32_t read_id(scanner *scan) {
    int32_t id = 0;
    if (!isdigit((unsigned char)peek(scan))) fail(scan);
    while (isdigit((unsigned char)peek(scan))) {
        id = id * 10 + (scan->file.bytes[scan->offset++] - '0');
        if (id >= TOKENIZER_MOST_IDS) fail(scan);
    }
    return id;
}

static void read_tokens(scanner *scan) {
    for (expect(scan, '{'); has_item(scan, '}');) {
        tokenizer_token *token =
            ARENA_APPEND(scan->rest.arena, scan->tables->tokens, scan->tables->token_count);
        if (!token) {
            fail_with(scan, status_no_memory());
            return;
        }
        token->spelling = read_key(scan);
        token->id = read_id(scan);
    }
}

static void add_half(scanner *scan, span spelling) {
    span *half = ARENA_APPEND(scan->rest.arena, scan->tables->halves, scan->tables->half_count);
    if (half)
        *half = spelling;
    else
        fail_with(scan, status_no_memory());
}

// A merge is ["a", "b"], or "a b" in older files.
static void read_merge(scanner *scan) {
    if (take(scan, '[')) {
        add_half(scan, read_string(scan));
        expect(scan, ',');
        add_half(scan, read_string(scan));
        expect(scan, ']');
        return;
    }
    const span both = read_string(scan), gap = span_find(both, 0, span_of(" "));
    if (!gap.bytes) {
        fail(scan);
        return;
    }
    const size_t middle = (size_t)(gap.bytes - both.bytes);
    add_half(scan, span_between(both, 0, middle));
    add_half(scan, span_from(both, middle + 1));
}

static void read_merges(scanner *scan) {
    for (expect(scan, '['); has_item(scan, ']');) read_merge(scan);
}

static void lift(scanner *scan, void (*read)(scanner *)) {
    span_append(&scan->rest, span_between(scan->file, scan->copied, scan->offset));
    text_append(&scan->rest, "null");
    read(scan);
    scan->copied = scan->offset;
}

// Only finds the value's end. What is wrong inside it is for json-c to see.
static void skip_value(scanner *scan) {
    size_t depth = 0;
    for (char next; (next = peek(scan)) && (depth || !strchr(",]}", next));) {
        depth += (next == '{' || next == '[') - (next == '}' || next == ']');
        if (next == '"')
            read_string(scan);
        else
            scan->offset++;
    }
    if (peek(scan) == ']') fail(scan);
}

static void read_model(scanner *scan) {
    for (expect(scan, '{'); has_item(scan, '}');) {
        const span key = read_key(scan);
        if (span_is(key, "vocab") && peek(scan) == '{')
            lift(scan, read_tokens);
        else if (span_is(key, "merges"))
            lift(scan, read_merges);
        else
            skip_value(scan);
    }
}

brazen_status *tokenizer_read_tables(span file, arena *arena, tokenizer_tables *tables) {
    scanner scan = {file, .rest = {.arena = arena}, tables};
    *tables = (tokenizer_tables){0};
    const size_t valid = utf8_valid_size(file);
    if (valid < file.size) scan.offset = valid, fail(&scan);
    for (expect(&scan, '{'); has_item(&scan, '}');) {
        if (span_is(read_key(&scan), "model"))
            read_model(&scan);
        else
            skip_value(&scan);
    }
    STATUS_TRY(scan.status);
    span_append(&scan.rest, span_from(file, scan.copied));
    STATUS_TRY_MEMORY(text_string(&scan.rest));
    tables->rest = span_of_text(&scan.rest);
    return NULL;
}
