// Sets of a model's names, by which the rewrites of a decoder follow what derives from what.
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
