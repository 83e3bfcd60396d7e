#include "base/format.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

typedef struct output {
    char *buffer;
    size_t room, length; // the length also counts what had no room
} output;

static void put(output *output, const char *characters, size_t count) {
    if (output->length < output->room)
        memcpy(output->buffer + output->length, characters,
               MIN(count, output->room - output->length));
    output->length += count;
}

static inline void put_digits(output *output, uint64_t magnitude, unsigned base) {
    char digits[20], *const end = digits + sizeof digits, *first = end;
    do *--first = "0123456789abcdef"[magnitude % base];
    while (magnitude /= base);
    put(output, first, (size_t)(end - first));
}

static void put_integer(output *output, int64_t value) {
    if (value < 0) put(output, "-", 1);
    put_digits(output, value < 0 ? -(uint64_t)value : (uint64_t)value, 10);
}

// Returns what follows the directive, or null if that is one for libc.
static const char *put_directive(output *output, const char *letters, va_list *arguments) {
    if (letters[0] == 's') {
        const char *string = va_arg(*arguments, const char *);
        if (!string) return NULL;
        put(output, string, strlen(string));
        return letters + 1;
    }
    if (letters[0] == 'd') {
        put_integer(output, va_arg(*arguments, int));
        return letters + 1;
    }
    if (letters[0] == 'u') {
        put_digits(output, va_arg(*arguments, unsigned), 10);
        return letters + 1;
    }
    // This is PRId64 where a long is short.
    if (letters[0] == 'l' && letters[1] == 'l' && letters[2] == 'd') {
        put_integer(output, va_arg(*arguments, long long));
        return letters + 3;
    }
    if (letters[0] == 'l' && letters[1] == 'd')
        put_integer(output, va_arg(*arguments, long));
    else if (letters[0] == 'l' && letters[1] == 'x')
        put_digits(output, va_arg(*arguments, unsigned long), 16);
    else if (letters[0] == 'z' && letters[1] == 'u')
        put_digits(output, va_arg(*arguments, size_t), 10);
    else
        return NULL;
    return letters + 2;
}

int format_from(char *buffer, size_t size, const char *format, va_list arguments) {
    output output = {buffer, size ? size - 1 : 0};
    va_list unread;
    va_copy(unread, arguments);
    const char *next = format;
    while (next && *next) {
        const char *directive = strchr(next, '%');
        put(&output, next, directive ? (size_t)(directive - next) : strlen(next));
        next = directive ? put_directive(&output, directive + 1, &unread) : "";
    }
    va_end(unread);
    if (!next) return vsnprintf(buffer, size, format, arguments);
    if (size) buffer[MIN(output.length, output.room)] = '\0';
    return output.length <= INT_MAX ? (int)output.length : -1;
}

int format_into(char *buffer, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int length = format_from(buffer, size, format, arguments);
    va_end(arguments);
    return length;
}
