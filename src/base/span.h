// Bytes of text that belong to someone else. They may hold zeros, and need not end in one.
#pragma once

#include <string.h>

#include "base/text.h"

typedef struct span {
    const char *bytes;
    size_t size;
} span;

// For "%.*s" in a message, which has no use for more than a line of it.
#define SPAN_SHOWN(span) (int)MIN((span).size, 80), (span).bytes

static inline span span_of(const char *string) { return (span){string, strlen(string)}; }

// Empty if the text has failed.
static inline span span_of_text(const text *text) {
    return text->length && !text->failed ? (span){text->characters, text->length} : span_of("");
}

static inline span span_between(span whole, size_t start, size_t end) {
    return (span){whole.bytes + start, end - start};
}

static inline span span_from(span whole, size_t start) {
    return span_between(whole, start, whole.size);
}

static inline bool span_starts_with(span whole, span part) {
    return part.size <= whole.size && (!part.size || !memcmp(whole.bytes, part.bytes, part.size));
}

static inline bool span_equal(span a, span b) { return a.size == b.size && span_starts_with(a, b); }
static inline bool span_is(span a, const char *string) { return span_equal(a, span_of(string)); }

// The first place of a part at or after `from`, or null bytes.
static inline span span_find(span whole, size_t from, span part) {
    for (; from + part.size <= whole.size; from++)
        if (!part.size ||
            (whole.bytes[from] == *part.bytes && span_starts_with(span_from(whole, from), part)))
            return span_between(whole, from, from + part.size);
    return (span){0};
}

static inline void span_append(text *text, span more) {
    text_append_bytes(text, more.bytes, more.size);
}
