// Shape specs, as trtexec has them: "input:1x3x1080x1920,'state:0':2x128,past.*:scalar".
#pragma once

#include "graph/graph.h"

typedef struct cli_shape {
    const char *pattern; // a name, in which one * stands for any text
    graph_shape shape;
} cli_shape;

typedef struct cli_shapes {
    cli_shape *items;
    size_t count;
} cli_shapes;

// A shape without a name is for every input.
brazen_status *cli_parse_shapes(const char *spec, arena *arena, cli_shapes *shapes);

bool cli_shape_matches(const cli_shape *shape, const char *name);

// The last shape given for exactly this name, else the last that matches it, else null.
const graph_shape *cli_find_shape(const cli_shapes *shapes, const char *name);
