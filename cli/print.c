#include "print.h"

#include "base/number.h"
#include "base/utf8.h"

// With the separators of lines and the overrides of the writing direction.
static bool is_control(int32_t point) {
    return point < 0x20 || (point >= 0x7F && point < 0xA0) ||
           (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
}

static int print_escaped(FILE *stream, const char *text, bool json) {
    int width = 0;
    while (*text) {
        const char *start = text;
        const int32_t point = utf8_next(&text);
        if (point == UTF8_BROKEN && json)
            width += fprintf(stream, "\\ufffd");
        else if (point == UTF8_BROKEN)
            width += fprintf(stream, "\\x%02x", (unsigned char)*start);
        else if (is_control(point) || (json && (point == '"' || point == '\\')))
            width += fprintf(stream, "\\u%04x", (unsigned)point);
        else
            width += (int)fwrite(start, (size_t)(text - start), 1, stream);
    }
    return width;
}

int cli_print_text(FILE *stream, const char *text) { return print_escaped(stream, text, false); }

void cli_print_prose(const char *text, size_t size) {
    for (const char *end = text + size; text < end;) {
        const char *start = text;
        const int32_t point = *text ? utf8_next(&text) : *text++;
        if (is_control(point) && point != '\n' && point != '\r' && point != '\t')
            printf("\\u%04x", point == UTF8_BROKEN ? UTF8_REPLACEMENT : (unsigned)point);
        else
            (void)fwrite(start, 1, (size_t)(text - start), stdout);
    }
}

void cli_print_column(const char *text, int width) {
    const int shown = cli_print_text(stdout, text);
    printf("%*s", MAX(width - shown, 1), "");
}

void cli_print_json(const char *text) {
    putchar('"');
    print_escaped(stdout, text, true);
    putchar('"');
}

void cli_print_type(brazen_type type, int rank, const int64_t *extents, const char *const *names) {
    printf("%s %s", number_name(type), rank < 0 ? "of any shape" : rank == 0 ? "scalar" : "");
    for (int axis = 0; axis < rank; axis++) {
        if (axis > 0) putchar('x');
        if (extents[axis] >= 0) {
            printf("%" PRId64, extents[axis]);
        } else if (names && *names[axis]) {
            putchar('<');
            cli_print_text(stdout, names[axis]);
            putchar('>');
        } else {
            putchar('?');
        }
    }
}
