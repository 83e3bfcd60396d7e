// Shape specs, as trtexec has them: "input:1x3x1080x1920,'state:0':2x128,past.*:scalar".
#pragma once

#include "graph/graph.h"

typedef struct shapes_item {
    const char *pattern; // a name, in which one * stands for any text
    graph_shape shape;
} shapes_item;

typedef struct shapes_list {
    shapes_item *items;
    size_t count;
} shapes_list;

// A shape without a name is for every input.
brazen_status *shapes_parse(const char *spec, arena *arena, shapes_list *shapes);

// The last shape given for exactly this name, else the last that matches it, else null.
const graph_shape *shapes_find(const shapes_list *shapes, const char *name);
