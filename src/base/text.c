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
