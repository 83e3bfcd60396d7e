#include "engine/shapes.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static bool parse_extents(const char *text, graph_shape *shape) {
    if (strcmp(text, "scalar") == 0) return true;
    while (shape->rank < GRAPH_MAX_RANK && isdigit((unsigned char)*text)) {
        char *end;
        errno = 0;
        shape->extents[shape->rank++] = strtoll(text, &end, 10);
        if (errno || *end != 'x') return !errno && !*end;
        text = end + 1;
    }
    return false;
}

// Cuts `item` in two at its last colon, as names may have colons of their own.
static bool parse_shape(char *item, shapes_item *shape) {
    char *colon = strrchr(item, ':');
    shape->pattern = "*";
    if (!colon) return parse_extents(item, &shape->shape);
    const bool quoted = colon - item >= 2 && item[0] == '\'' && colon[-1] == '\'';
    *(quoted ? colon - 1 : colon) = '\0';
    shape->pattern = item + quoted;
    return parse_extents(colon + 1, &shape->shape);
}

// Up to the first comma outside a quoted name.
static size_t item_length(const char *spec) {
    const char *quote = spec[0] == '\'' ? strchr(spec + 1, '\'') : NULL;
    const size_t name = quote ? (size_t)(quote - spec) : 0;
    return name + strcspn(spec + name, ",");
}

brazen_status *shapes_parse(const char *spec, arena *arena, shapes_list *shapes) {
    while (*spec) {
        const size_t length = item_length(spec);
        char *item = arena_copy_text(arena, spec, length);
        shapes_item *shape = ARENA_APPEND(arena, shapes->items, shapes->count);
        STATUS_TRY_MEMORY(item && shape);
        if (!parse_shape(item, shape))
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "'%.*s' is no shape; write a name and at most %d extents, as in "
                                 "input:1x3x1080x1920 or rate:scalar",
                                 (int)length, spec, GRAPH_MAX_RANK);
        spec += length + strspn(spec + length, ", ");
    }
    return NULL;
}

const graph_shape *shapes_find(const shapes_list *shapes, const char *name) {
    const graph_shape *match = NULL;
    for (size_t index = shapes->count; index-- > 0;) {
        const shapes_item *item = &shapes->items[index];
        if (strcmp(item->pattern, name) == 0) return &item->shape;
        if (!match && text_matches(item->pattern, name)) match = &item->shape;
    }
    return match;
}
