// Reads our EPContext nodes.
#pragma once

#include "ort.h"

// Whether the `source` of an EPContext node names us.
bool load_is_ours(arena *arena, const ort_node *node);

// `context_path` stands for the path of a model that was given as bytes, and may be null.
brazen_status *load_context(const OrtGraph *graph, const ort_node *node, const char *context_path,
                            model **model);
