#include "base/decimal.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

static char *swap_mark(char *digits, char from, char to) {
    char *mark = digits ? strchr(digits, from) : NULL;
    if (mark) *mark = to;
    return digits;
}

const char *decimal_print(arena *arena, int digits, double number) {
    return swap_mark(arena_print(arena, "%.*g", digits, number), *localeconv()->decimal_point, '.');
}

const char *decimal_read(arena *arena, const char *digits, double *number) {
    char *local = swap_mark(arena_copy_string(arena, digits), '.', *localeconv()->decimal_point);
    if (!local) return NULL;
    char *end;
    *number = strtod(local, &end);
    return digits + (end - local);
}
