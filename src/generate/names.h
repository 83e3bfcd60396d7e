// Finds names in a model, and keeps the sets of them by which a rewrite follows values.
#pragma once

#include <string.h>

#include "base/hash.h"
#include "model/model.h"

static inline bool names_hold(const hash_table *names, const char *name) {
    return hash_table_find(names, name, strlen(name)) != NULL;
}

static inline bool names_feed(const hash_table *names, const model_node *node) {
    for (size_t index = 0; index < node->input_count; index++)
        if (names_hold(names, node->inputs[index])) return true;
    return false;
}

// Leaves omitted ones out. False if there is no memory.
static inline bool names_add(hash_table *names, const char *const *added, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (!*added[index]) continue;
        void **place = hash_table_insert(names, added[index], strlen(added[index]));
        if (!place) return false;
        *place = names;
    }
    return true;
}

static inline const brazen_port *names_find_port(const brazen_port *ports, size_t count,
                                                 const char *name) {
    for (size_t index = 0; index < count; index++)
        if (strcmp(ports[index].name, name) == 0) return &ports[index];
    return NULL;
}

// Null unless the value is the first result of a node of this type.
static inline const model_node *names_find_producer(const model_graph *graph, const char *name,
                                                    const char *type) {
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->output_count && strcmp(node->outputs[0], name) == 0)
            return strcmp(node->type, type) == 0 ? node : NULL;
    return NULL;
}
