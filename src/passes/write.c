// Writes a kernel for each anchor and for each other stored value, in an order that can run.
#include "passes/write.h"

#include <stdlib.h>

#include "passes/grain.h"
#include "passes/inline.h"
#include "passes/layout.h"

bool write_begin_kernel(scheduler *scheduler, kernel_kind kind, graph_value *anchor) {
    schedule *schedule = scheduler->schedule;
    scheduler->kernel = GRAPH_APPEND(scheduler->builder, schedule->kernels, schedule->kernel_count);
    if (graph_failed(scheduler->builder)) return false;
    *scheduler->kernel = (kernel){.kind = kind,
                                  .position = (int)schedule->kernel_count - 1,
                                  .earlier_faults = (uint32_t)schedule->fault_count,
                                  .anchor = anchor};
    return true;
}

emitter_point write_begin_program(scheduler *scheduler, graph_shape space, uint32_t reduced_axes) {
    scheduler->program_count++;
    return emitter_begin(&scheduler->emitter, space, reduced_axes);
}

void write_finish_map(scheduler *scheduler) {
    scheduler->kernel->body = emitter_finish(&scheduler->emitter, true);
}

// --- Anchors ---

static void write_bare(scheduler *scheduler, kernel_kind kind, graph_value *anchor) {
    if (!write_begin_kernel(scheduler, kind, anchor)) return;
    kernel *kernel = scheduler->kernel;
    kernel->sources[kernel->source_count++] = placement_of(scheduler, anchor->inputs[0])->plain;
    kernel->result = placement_of(scheduler, anchor)->plain;
    inline_credit_node(scheduler, anchor);
}

static void write_collective(scheduler *scheduler, graph_value *anchor) {
    schedule *schedule = scheduler->schedule;
    const int64_t facts[] = {anchor->exchange, anchor->type, graph_count(anchor)};
    schedule->collectives = hash_bytes(schedule->collectives, facts, sizeof facts);
    schedule->collective_count++;
    write_bare(scheduler, KERNEL_COLLECTIVE, anchor);
}

static void write_anchor(scheduler *scheduler, graph_value *anchor) {
    switch (anchor->primitive) {
    case GRAPH_REDUCE: write_rows(scheduler, anchor); break;
    case GRAPH_SCATTER: write_scatter(scheduler, anchor); break;
    case GRAPH_SCAN: write_bare(scheduler, KERNEL_SCAN, anchor); break;
    case GRAPH_SORT: write_bare(scheduler, KERNEL_SORT, anchor); break;
    case GRAPH_COLLECTIVE: write_collective(scheduler, anchor); break;
    default: write_product(scheduler, anchor); break;
    }
}

// --- The order ---

// An anchor's position is its own order. A stored value goes before the first kernel that reads it.
typedef struct job {
    int position;
    bool is_anchor;
    graph_value *value;
} job;

static int compare_jobs(const void *left, const void *right) {
    const job *a = left, *b = right;
    if (a->position != b->position) return a->position < b->position ? -1 : 1;
    return a->is_anchor != b->is_anchor ? a->is_anchor - b->is_anchor
                                        : a->value->order - b->value->order;
}

// An output that is an input, a constant or another output needs a copy.
static void write_repeated_outputs(scheduler *scheduler) {
    for (int slot = 0; slot < (int)scheduler->output_count; slot++) {
        graph_value *value = scheduler->outputs[slot];
        const buffer *plain = placement_of(scheduler, value)->plain;
        if (!plain || (plain->role == BUFFER_OUTPUT && plain->slot == slot)) continue;
        buffer *copy = layout_add_buffer(scheduler, value, BUFFER_OUTPUT, LAYOUT_PLAIN);
        if (copy) copy->slot = slot;
        write_copy(scheduler, value, copy);
    }
}

void write_pass(scheduler *scheduler) {
    job *jobs = scheduler_allocate(scheduler, 2 * scheduler->value_count, sizeof *jobs);
    if (!jobs || !emitter_init(&scheduler->emitter, scheduler->builder, &scheduler->scratch))
        return;
    size_t count = 0;
    for (size_t index = 0; index < scheduler->value_count; index++) {
        graph_value *value = scheduler->values[index];
        const placement *placement = placement_of(scheduler, value);
        grain_find(scheduler, value);
        if (placement->anchor == value->order) jobs[count++] = (job){value->order, true, value};
        if (placement->has_own_kernel)
            jobs[count++] = (job){placement->readers.position, false, value};
    }
    qsort(jobs, count, sizeof *jobs, compare_jobs);
    for (const job *job = jobs; job < jobs + count; job++)
        (job->is_anchor ? write_anchor : write_stored_value)(scheduler, job->value);
    write_repeated_outputs(scheduler);
}
