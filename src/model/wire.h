// The wire format of Protocol Buffers, read in place and written to a text.
#pragma once

#include "base/text.h"

typedef enum wire_kind { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_FIXED32 = 5 } wire_kind;

// A field is known by its number and its kind together; one of another kind counts as unknown.
#define WIRE_TAG(number, kind) ((number) << 3 | (kind))
#define WIRE_INTEGER(number) WIRE_TAG(number, WIRE_VARINT)
#define WIRE_NESTED(number) WIRE_TAG(number, WIRE_BYTES)

typedef struct wire_span {
    const uint8_t *bytes;
    size_t size;
} wire_span;

typedef struct wire_field {
    uint32_t tag;
    uint64_t value; // a number's bits, or the size that a nested field claims
    wire_span span; // of a nested field: a message, a string or packed numbers
} wire_field;

typedef enum wire_outcome { WIRE_FIELD, WIRE_END, WIRE_CUT_SHORT, WIRE_MALFORMED } wire_outcome;

// Takes the first field off a message. A nested field that is cut short spans what there is of it.
wire_outcome wire_take_field(wire_span *message, wire_field *field);

// The last field with the tag, which is the one that counts; zeroed if there is none.
wire_field wire_find(wire_span message, uint32_t tag);

// Counts the repeated numbers that have the tag, packed or not, or returns -1 if they are
// malformed. Unless `target` is null, it receives the low `width` bytes of each.
int64_t wire_read_numbers(wire_span message, uint32_t tag, void *target, size_t width);

bool wire_span_is(wire_span span, const char *string);

// Each appends a field. A number is a varint, or the bits of a fixed one, as its tag says.
void wire_put_number(text *message, uint32_t tag, uint64_t value);
void wire_put_bytes(text *message, uint32_t tag, const void *bytes, size_t size);
void wire_put_string(text *message, uint32_t tag, const char *string);

// What is appended between these two becomes a nested message.
size_t wire_begin(text *message, uint32_t tag);
void wire_end(text *message, size_t start);
