// The plans that a context keeps. The least recently used go first.
#pragma once

#include "engine/plan.h"

// Ready for use when zeroed. It must not move.
typedef struct tree {
    plan_step root;
    plan_style style;
    plan *newest;
    size_t plan_count, value_count;
    uint64_t walks;
} tree;

// Runs the steps up to the last one for these inputs, making those that are missing, and gives
// the last. `shapes` tells these inputs from all that need another plan.
brazen_status *tree_walk(tree *tree, const brazen_engine *engine, const ports_binding *inputs,
                         plan_key shapes, run *run, plan_step **last);

// The stream must have been waited for.
void tree_release(tree *tree);
