#include "model/wire.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read in place");

enum { KIND_MASK = 7, LONGEST_VARINT = 10 };

static wire_span take_bytes(wire_span *span, size_t size) {
    const wire_span taken = {span->bytes, size};
    span->bytes += size;
    span->size -= size;
    return taken;
}

static wire_outcome take_varint(wire_span *span, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (span->size == 0) return WIRE_CUT_SHORT;
        const uint64_t byte = *take_bytes(span, 1).bytes;
        *value |= (byte & 0x7f) << shift;
        if (byte < 0x80) return WIRE_FIELD;
    }
    return WIRE_MALFORMED;
}

static wire_outcome take_number(wire_span *span, wire_kind kind, uint64_t *value) {
    if (kind == WIRE_VARINT) return take_varint(span, value);
    if (kind != WIRE_FIXED32 && kind != WIRE_FIXED64) return WIRE_MALFORMED;
    const size_t size = kind == WIRE_FIXED32 ? 4 : 8;
    if (span->size < size) return WIRE_CUT_SHORT;
    *value = 0;
    memcpy(value, take_bytes(span, size).bytes, size);
    return WIRE_FIELD;
}

wire_outcome wire_take_field(wire_span *message, wire_field *field) {
    *field = (wire_field){0};
    if (message->size == 0) return WIRE_END;
    uint64_t tag;
    wire_outcome outcome = take_varint(message, &tag);
    if (outcome != WIRE_FIELD) return outcome;
    if (tag <= KIND_MASK || tag > UINT32_MAX) return WIRE_MALFORMED;
    field->tag = (uint32_t)tag;
    if ((tag & KIND_MASK) != WIRE_BYTES)
        return take_number(message, tag & KIND_MASK, &field->value);

    outcome = take_varint(message, &field->value);
    if (outcome != WIRE_FIELD) return outcome;
    field->span = take_bytes(message, MIN(field->value, message->size));
    return field->span.size == field->value ? WIRE_FIELD : WIRE_CUT_SHORT;
}

wire_field wire_find(wire_span message, uint32_t tag) {
    wire_field found = {0};
    for (wire_field field; wire_take_field(&message, &field) == WIRE_FIELD;)
        if (field.tag == tag) found = field;
    return found;
}

static void store_number(void *target, int64_t index, size_t width, uint64_t value) {
    if (target) memcpy((char *)target + (size_t)index * width, &value, width);
}

int64_t wire_read_numbers(wire_span message, uint32_t tag, void *target, size_t width) {
    int64_t count = 0;
    for (wire_field field; wire_take_field(&message, &field) == WIRE_FIELD;) {
        if (field.tag == tag) store_number(target, count++, width, field.value);
        while (field.tag == WIRE_NESTED(tag >> 3) && field.span.size > 0) {
            if (take_number(&field.span, tag & KIND_MASK, &field.value) != WIRE_FIELD) return -1;
            store_number(target, count++, width, field.value);
        }
    }
    return count;
}

bool wire_span_is(wire_span span, const char *string) {
    return span.size == strlen(string) &&
           (span.size == 0 || !memcmp(span.bytes, string, span.size));
}

// --- Writing ---

static void put_varint(text *message, uint64_t value) {
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    text_append_bytes(message, bytes, size);
}

void wire_put_number(text *message, uint32_t tag, uint64_t value) {
    put_varint(message, tag);
    if ((tag & KIND_MASK) == WIRE_VARINT)
        put_varint(message, value);
    else
        text_append_bytes(message, &value, (tag & KIND_MASK) == WIRE_FIXED32 ? 4 : 8);
}

void wire_put_bytes(text *message, uint32_t tag, const void *bytes, size_t size) {
    put_varint(message, tag);
    put_varint(message, size);
    text_append_bytes(message, bytes, size);
}

void wire_put_string(text *message, uint32_t tag, const char *string) {
    wire_put_bytes(message, tag, string, strlen(string));
}

size_t wire_begin(text *message, uint32_t tag) {
    put_varint(message, tag);
    return message->length;
}

// The size is appended, which makes room for it, and then moved to the front.
void wire_end(text *message, size_t start) {
    const size_t size = message->length - start;
    put_varint(message, size);
    if (message->failed) return;
    char *content = message->characters + start, prefix[LONGEST_VARINT];
    const size_t length = message->length - start - size;
    memcpy(prefix, content + size, length);
    memmove(content + length, content, size);
    memcpy(content, prefix, length);
}
