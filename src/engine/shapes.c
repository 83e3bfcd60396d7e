#include "engine/shapes.h"

#include <string.h>

#include "base/text.h"

static bool parse_extents(const char *text, graph_shape *shape) {
    if (strcmp(text, "scalar") == 0) return true;
    while (shape->rank < GRAPH_MAX_RANK) {
        const char *end = text_read_integer(text, 0, INT64_MAX, &shape->extents[shape->rank++]);
        if (!end || *end != 'x') return end && !*end;
        text = end + 1;
    }
    return false;
}

// The length of the quoted text that `text` starts with, quotes included; else 0.
static size_t quoted_length(const char *text) {
    const char *end = *text == '\'' || *text == '"' ? strchr(text + 1, *text) : NULL;
    return end ? (size_t)(end - text) + 1 : 0;
}

// Cuts `item` in two at its last colon, as names may have colons of their own.
static bool parse_shape(char *item, shapes_item *shape) {
    char *colon = strrchr(item, ':');
    shape->pattern = "*";
    if (!colon) return parse_extents(item, &shape->shape);
    const bool quoted = colon > item && item + quoted_length(item) == colon;
    *(quoted ? colon - 1 : colon) = '\0';
    shape->pattern = item + quoted;
    return parse_extents(colon + 1, &shape->shape);
}

static brazen_status *add_item(const char *start, size_t length, arena *arena,
                               shapes_list *shapes) {
    char *item = arena_copy_text(arena, start, length);
    STATUS_TRY_MEMORY(item);
    // Programs that start us without a shell leave the quotes that were meant for one.
    if (length > 2 && quoted_length(item) == length) {
        item[length - 1] = '\0';
        return shapes_parse(item + 1, arena, shapes);
    }
    shapes_item *shape = ARENA_APPEND(arena, shapes->items, shapes->count);
    STATUS_TRY_MEMORY(shape);
    if (parse_shape(item, shape)) return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "'%.*s' is no shape; write a name and at most %d extents, as in "
                         "input:1x3x1080x1920 or rate:scalar",
                         (int)length, start, GRAPH_MAX_RANK);
}

brazen_status *shapes_parse(const char *spec, arena *arena, shapes_list *shapes) {
    while (*spec) {
        const size_t quoted = quoted_length(spec);
        const size_t length = quoted + strcspn(spec + quoted, ",\r\n");
        STATUS_TRY(add_item(spec, length, arena, shapes));
        spec += length + strspn(spec + length, ", \r\n");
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
