// Finds what the outputs need, and where that search can stop because a value is known already.
#include "passes/placement.h"

enum { SMALL_ELEMENTS = 64 };

static bool is_known(const scheduler *scheduler, const graph_value *value) {
    if (value->primitive == GRAPH_CONSTANT) return true;
    // A view costs a kernel nothing, and may be far larger than what it shows.
    if (placement_is_view(value) || value->primitive == GRAPH_IOTA) return false;
    if (scheduler->options->computes_weights || value->origin == GRAPH_FROM_RUN) return false;
    return value->origin == GRAPH_FROM_WEIGHTS || placement_of(scheduler, value)->is_small;
}

static void classify(scheduler *scheduler, const graph_value *value) {
    placement *placement = placement_of(scheduler, value);
    placement->output_slot = placement->latest = placement->anchor = PLACEMENT_NONE;
    placement->next_member = PLACEMENT_NONE;
    if (value->origin == GRAPH_FROM_RUN) return;
    placement->is_small = graph_count(value) <= SMALL_ELEMENTS;
    for (int input = 0; input < value->input_count; input++)
        placement->is_small &= placement_of(scheduler, value->inputs[input])->is_small;
    placement->is_known = is_known(scheduler, value);
}

// Whether input number `input` of a value is an index, or goes into one.
static bool feeds_index(const placement *placement, const graph_value *value, int input) {
    if (value->primitive == GRAPH_GATHER && input >= 1) return true;
    if (value->primitive == GRAPH_SCATTER && input >= 2) return true;
    return placement->is_exact && !placement_is_product(value);
}

void liveness_pass(scheduler *scheduler) {
    graph_value *const *all = scheduler->builder->values;
    const size_t total = scheduler->builder->value_count;
    scheduler->placements = scheduler_allocate(scheduler, total, sizeof(placement));
    graph_value **live = scheduler_allocate(scheduler, total, sizeof(graph_value *));
    if (!scheduler->placements || !live) return;

    for (size_t id = 0; id < total; id++) classify(scheduler, all[id]);
    for (int slot = (int)scheduler->output_count - 1; slot >= 0; slot--) {
        placement *placement = placement_of(scheduler, scheduler->outputs[slot]);
        placement->is_live = graph_count(scheduler->outputs[slot]) > 0;
        placement->output_slot = slot;
    }
    size_t first = total;
    for (size_t id = total; id-- > 0;) {
        const placement *reader = &scheduler->placements[id];
        if (!reader->is_live) continue;
        live[--first] = all[id];
        for (int input = 0; !reader->is_known && input < all[id]->input_count; input++) {
            placement *read = placement_of(scheduler, all[id]->inputs[input]);
            read->is_live = true;
            read->is_exact |= feeds_index(reader, all[id], input);
        }
    }
    scheduler->values = live + first;
    scheduler->value_count = total - first;
}
