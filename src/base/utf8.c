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
