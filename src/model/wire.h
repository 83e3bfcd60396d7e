// The wire format of Protocol Buffers, read in place.
#pragma once

#include "base/common.h"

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
