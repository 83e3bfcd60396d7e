// Finds what the outputs need, and where that search can stop because a value is known already.
#include <stdlib.h>
#include <string.h>

#include "passes/attention.h"
#include "passes/layout.h"
#include "passes/precision.h"

enum { SMALL_ELEMENTS = 64 };

static bool is_known(const scheduler *scheduler, const graph_value *value) {
    if (value->primitive == GRAPH_CONSTANT) return true;
    // A view costs a kernel nothing, and may be far larger than what it shows.
    if (graph_is_view(value) || value->primitive == GRAPH_IOTA) return false;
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

static void note_indexing(scheduler *scheduler, const graph_value *value) {
    if (value->primitive != GRAPH_MAP || value->function != GRAPH_CAST || !value->node ||
        number_is_float(value->type) || !number_is_float(value->inputs[0]->type))
        return;
    schedule *schedule = scheduler->schedule;
    const char **node =
        GRAPH_APPEND(scheduler->builder, schedule->indexing_nodes, schedule->indexing_node_count);
    if (node) *node = value->node;
}

static void reach(scheduler *scheduler, graph_value *value) {
    const size_t order = (size_t)value->order;
    if (order < scheduler->value_count && scheduler->values[order] == value) return;
    attention_recognise(scheduler, value);
    if (!scheduler->options->unfused) {
        rotation_recognise(value);
        layout_group_pieces(scheduler, value);
    }
    value->order = (int)scheduler->value_count;
    graph_value **entry =
        graph_check_memory(scheduler->builder, ARENA_APPEND(&scheduler->scratch, scheduler->values,
                                                            scheduler->value_count));
    if (entry) *entry = value;
}

static int compare_ids(const void *a, const void *b) {
    return (*(graph_value *const *)a)->id - (*(graph_value *const *)b)->id;
}

// Numbers the values from the oldest on, but each after its inputs, which a rewrite may have made
// later. The values that wait for an input form a stack.
static void put_in_order(scheduler *scheduler) {
    const size_t count = scheduler->value_count;
    graph_value **by_age = scheduler_allocate(scheduler, 2 * count, sizeof(graph_value *));
    if (graph_failed(scheduler->builder) || count == 0) return;
    memcpy(by_age, scheduler->values, count * sizeof(graph_value *));
    qsort(by_age, count, sizeof(graph_value *), compare_ids);
    for (size_t age = 0; age < count; age++) by_age[age]->order = PLACEMENT_NONE;
    graph_value **waiting = by_age + count;
    for (size_t age = 0, depth = 0, placed = 0; age < count; age++) {
        if (by_age[age]->order == PLACEMENT_NONE) waiting[depth++] = by_age[age];
        while (depth > 0) {
            graph_value *value = waiting[depth - 1], **input = value->inputs;
            int ready = 0;
            while (ready < value->input_count && input[ready]->order != PLACEMENT_NONE) ready++;
            if (ready < value->input_count) {
                waiting[depth++] = input[ready];
            } else {
                value->order = (int)placed;
                scheduler->values[placed++] = waiting[--depth];
            }
        }
    }
}

// A graph is scheduled once for each cut and each weight, so this must not visit all of it.
static void gather_values(scheduler *scheduler) {
    const graph_origin least_origin = scheduler->builder->least_origin;
    scheduler->values = NULL;
    scheduler->value_count = 0;
    for (size_t slot = 0; slot < scheduler->output_count; slot++)
        reach(scheduler, scheduler->outputs[slot]);
    for (size_t next = 0; next < scheduler->value_count; next++)
        for (int input = 0; input < scheduler->values[next]->input_count; input++)
            reach(scheduler, scheduler->values[next]->inputs[input]);
    put_in_order(scheduler);
    // What is made of weights from here on is a weight, whatever has been read to find attention.
    scheduler->builder->least_origin = least_origin;
}

void liveness_pass(scheduler *scheduler) {
    gather_values(scheduler);
    if (!graph_failed(scheduler->builder) && merge_matmuls(scheduler)) gather_values(scheduler);
    scheduler->placements =
        scheduler_allocate(scheduler, scheduler->value_count, sizeof(placement));
    if (graph_failed(scheduler->builder)) return;
    for (size_t order = 0; order < scheduler->value_count; order++)
        classify(scheduler, scheduler->values[order]);
    for (int slot = (int)scheduler->output_count - 1; slot >= 0; slot--) {
        if (graph_count(scheduler->outputs[slot]) == 0) continue;
        placement_of(scheduler, scheduler->outputs[slot])->is_live = true;
        placement_of(scheduler, scheduler->outputs[slot])->output_slot = slot;
    }
    for (size_t order = scheduler->value_count; order-- > 0;) {
        const graph_value *value = scheduler->values[order];
        placement *reader = &scheduler->placements[order];
        if (!reader->is_live || reader->is_known) continue;
        if (reader->is_exact) note_indexing(scheduler, value);
        reader->is_exact |= precision_is_pinned(scheduler, value);
        for (int input = 0; input < value->input_count; input++) {
            placement *read = placement_of(scheduler, value->inputs[input]);
            read->is_live = true;
            read->reader_count++;
            read->is_exact |= feeds_index(reader, value, input);
        }
    }
}
