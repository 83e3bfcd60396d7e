#include "engine/tree.h"

#include <string.h>

// A plan's memory is about proportional to the values in its graph.
enum { TREE_MOST_PLANS = 64, TREE_MOST_VALUES = 1 << 17 };

static plan_step *tree_find_child(const plan_step *parent, plan_key key) {
    for (plan_step *child = parent->first_child; child; child = child->next_sibling)
        if (child->key.size == key.size && memcmp(child->key.bytes, key.bytes, key.size) == 0)
            return child;
    return NULL;
}

static void tree_insert(tree *tree, plan *plan) {
    plan->last_use = tree->walks;
    plan->older = tree->newest;
    tree->newest = plan;
    tree->plan_count++;
    tree->value_count += plan->builder.value_count;
    if (!plan->is_reusable) return;
    plan_step *step = plan->first_step;
    step->next_sibling = step->parent->first_child;
    step->parent->first_child = step;
}

static void tree_remove(tree *tree, plan **link) {
    plan *plan = *link;
    *link = plan->older;
    tree->plan_count--;
    tree->value_count -= plan->builder.value_count;
    if (plan->is_reusable) {
        plan_step **child = &plan->first_step->parent->first_child;
        while (*child != plan->first_step) child = &(*child)->next_sibling;
        *child = plan->first_step->next_sibling;
    }
    plan_destroy(plan);
}

// The plan to drop next, if any. A plan is used whenever one that branches from it is, and is
// older. So among the least recently used, the newest has no branches.
static plan **tree_choose_victim(tree *tree) {
    plan **victim = NULL;
    for (plan **link = &tree->newest; *link; link = &(*link)->older) {
        if ((*link)->last_use == tree->walks) continue;
        if (!(*link)->is_reusable) return link;
        if (!victim || (*link)->last_use < (*victim)->last_use) victim = link;
    }
    const bool is_full = tree->plan_count > TREE_MOST_PLANS || tree->value_count > TREE_MOST_VALUES;
    return is_full ? victim : NULL;
}

// Old plans go only once the new one has claimed the weights that it shares with them.
static brazen_status *tree_grow(tree *tree, const plan_request *request, plan_step **last) {
    plan *made;
    STATUS_TRY(plan_create(request, &made));
    tree_insert(tree, made);
    *last = made->last_step;
    for (plan **victim; (victim = tree_choose_victim(tree));) {
        STATUS_TRY(run_wait(request->run));
        tree_remove(tree, victim);
    }
    return NULL;
}

brazen_status *tree_walk(tree *tree, const brazen_engine *engine, const ports_binding *inputs,
                         plan_key shapes, run *run, plan_step **last) {
    tree->walks++;
    plan_request request = {engine, inputs, run, &tree->root, shapes, &tree->style};
    for (plan_step *step; (step = tree_find_child(request.parent, request.key));) {
        step->plan->last_use = tree->walks;
        if (step->outputs) {
            *last = step;
            return NULL;
        }
        STATUS_TRY(plan_run_cut(run, step, &request.key));
        request.parent = step;
    }
    return tree_grow(tree, &request, last);
}

void tree_release(tree *tree) {
    while (tree->newest) tree_remove(tree, &tree->newest);
}
