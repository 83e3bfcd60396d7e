#include "base/text.h"

#include <ctype.h>
#include <string.h>

#include "base/format.h"

enum { FIRST_CAPACITY = 128 };

// Lengthens the string by `size` characters and returns their place, or null having failed.
static char *text_extend(text *text, size_t size) {
    if (size > SIZE_MAX / 4) text->failed = true;
    if (text->failed) return NULL;
    const size_t length = text->length + size;
    if (length >= text->capacity) {
        const size_t capacity = MAX(length * 2, FIRST_CAPACITY);
        char *grown = arena_allocate(text->arena, capacity, 1);
        text->failed = !grown;
        if (!grown) return NULL;
        if (text->length) memcpy(grown, text->characters, text->length);
        text->characters = grown;
        text->capacity = capacity;
    }
    char *place = text->characters + text->length;
    text->length = length;
    text->characters[length] = '\0';
    return place;
}

void text_append(text *text, const char *characters) {
    text_append_bytes(text, characters, strlen(characters));
}

void text_append_bytes(text *text, const void *bytes, size_t size) {
    char *place = text_extend(text, size);
    if (place && size) memcpy(place, bytes, size);
}

void text_print(text *text, const char *format, ...) {
    const size_t spare = text->capacity - text->length;
    va_list arguments;
    va_start(arguments, format);
    const int length =
        format_from(spare ? text->characters + text->length : NULL, spare, format, arguments);
    va_end(arguments);
    char *place = text_extend(text, length < 0 ? SIZE_MAX : (size_t)length);
    if (!place || (size_t)length < spare) return;
    va_start(arguments, format);
    format_from(place, (size_t)length + 1, format, arguments);
    va_end(arguments);
}

const char *text_string(const text *text) {
    if (text->failed) return NULL;
    return text->characters ? text->characters : "";
}

// --- Reading ---

const char *text_after(const char *string, const char *start) {
    const size_t length = strlen(start);
    return strncmp(string, start, length) == 0 ? string + length : NULL;
}

const char *text_value_of(const char *word, const char *key) {
    const char *rest = text_after(word, key);
    return rest && *rest == '=' ? rest + 1 : NULL;
}

const char *text_read_integer(const char *digits, int64_t least, int64_t most, int64_t *number) {
    const char *end = digits;
    int64_t value = 0;
    for (; *end >= '0' && *end <= '9'; end++) {
        if (value > (INT64_MAX - (*end - '0')) / 10) return NULL;
        value = value * 10 + (*end - '0');
    }
    if (end == digits || value < least || value > most) return NULL;
    *number = value;
    return end;
}

bool text_is_integer(const char *digits, int64_t least, int64_t most, int64_t *number) {
    return !digits[strspn(digits, "0123456789")] && text_read_integer(digits, least, most, number);
}

bool text_matches(const char *pattern, const char *name) {
    const char *star = strchr(pattern, '*');
    if (!star) return strcmp(pattern, name) == 0;
    const size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
    return length >= before + after && strncmp(name, pattern, before) == 0 &&
           strcmp(name + length - after, star + 1) == 0;
}

bool text_has_extension(const char *path, const char *extension) {
    const char *rest = strrchr(path, '.');
    if (!rest) return false;
    while (*extension && tolower((unsigned char)*rest) == *extension) rest++, extension++;
    return !*rest && !*extension;
}
