#include "base/utf8.h"

// The length of a code point's only valid encoding, or 0.
static int encoded_length(uint32_t point) {
    if (point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) return 0;
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
}

int32_t utf8_next(const char **cursor) {
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (bytes[0] < 0x80) return bytes[0];
    if (bytes[0] < 0xC0 || bytes[0] > 0xF7) return UTF8_BROKEN;
    const int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    uint32_t point = bytes[0] & (0x7Fu >> length);
    for (int index = 1; index < length; index++) {
        if ((bytes[index] & 0xC0) != 0x80) return UTF8_BROKEN;
        point = point << 6 | (bytes[index] & 0x3Fu);
    }
    if (encoded_length(point) != length) return UTF8_BROKEN;
    *cursor += length - 1;
    return (int32_t)point;
}

int utf8_encode(uint32_t point, char *bytes) {
    static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    const int length = encoded_length(point);
    for (int index = length - 1; index > 0; index--, point >>= 6)
        bytes[index] = (char)(0x80 | (point & 0x3F));
    if (length > 0) bytes[0] = (char)(leads[length] | point);
    return length;
}

void utf8_append(text *text, uint32_t point) {
    char bytes[UTF8_MAX_BYTES];
    text_append_bytes(text, bytes, (size_t)utf8_encode(point, bytes));
}

size_t utf8_measure(span bytes, bool *is_whole) {
    const unsigned char *next = (const unsigned char *)bytes.bytes,
                        lead = bytes.size ? *next : 0xFF;
    *is_whole = lead < 0x80;
    if (lead < 0xC2 || lead > 0xF4) return *is_whole;
    // The second byte is what rules out long forms, surrogates and numbers beyond Unicode.
    unsigned char least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    const size_t length = 2 + (lead >= 0xE0) + (lead >= 0xF0);
    size_t size = 1;
    for (; size < MIN(length, bytes.size) && next[size] >= least && next[size] <= most; size++)
        least = 0x80, most = 0xBF;
    *is_whole = size == length;
    return size;
}

size_t utf8_valid_size(span bytes) {
    size_t offset = 0;
    for (bool is_whole = true; offset < bytes.size;) {
        const size_t size =
            bytes.bytes[offset] & 0x80 ? utf8_measure(span_from(bytes, offset), &is_whole) : 1;
        if (!is_whole) break;
        offset += size;
    }
    return offset;
}

int32_t utf8_take_first(span *characters) {
    const char *cursor = characters->bytes;
    const int32_t point = utf8_next(&cursor);
    *characters = span_from(*characters, (size_t)(cursor - characters->bytes));
    return point;
}

int32_t utf8_take_last(span *characters) {
    while ((characters->bytes[--characters->size] & 0xC0) == 0x80) {
    }
    const char *cursor = characters->bytes + characters->size;
    return utf8_next(&cursor);
}

span utf8_skip_mark(span characters) {
    const span mark = span_of("\xEF\xBB\xBF");
    return span_starts_with(characters, mark) ? span_from(characters, mark.size) : characters;
}

static uint32_t take_utf16_unit(span *units, bool is_big_endian) {
    if (units->size < 2) {
        units->size = 0;
        return UTF8_REPLACEMENT;
    }
    const unsigned char *pair = (const unsigned char *)units->bytes;
    *units = span_from(*units, 2);
    return (uint32_t)pair[!is_big_endian] << 8 | pair[is_big_endian];
}

static uint32_t take_utf16(span *units, bool is_big_endian) {
    const uint32_t first = take_utf16_unit(units, is_big_endian);
    if (first < 0xD800 || first >= 0xE000) return first;
    span rest = *units;
    const uint32_t second = take_utf16_unit(&rest, is_big_endian);
    if (first >= 0xDC00 || second < 0xDC00 || second >= 0xE000) return UTF8_REPLACEMENT;
    *units = rest;
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
}

span utf8_from_file(const void *bytes, size_t size, arena *arena) {
    span file = size ? (span){bytes, size} : span_of("");
    const bool is_big_endian = span_starts_with(file, span_of("\xFE\xFF"));
    if (!is_big_endian && !span_starts_with(file, span_of("\xFF\xFE"))) return utf8_skip_mark(file);
    text converted = {.arena = arena};
    while (file.size > 0) utf8_append(&converted, take_utf16(&file, is_big_endian));
    return converted.failed ? (span){0} : utf8_skip_mark(span_of_text(&converted));
}

bool utf8_is_space(int32_t point) {
    return point == ' ' || (point >= '\t' && point <= '\r') || point == 0x85 || point == 0xA0 ||
           point == 0x1680 || (point >= 0x2000 && point <= 0x200A) || point == 0x2028 ||
           point == 0x2029 || point == 0x202F || point == 0x205F || point == 0x3000;
}
