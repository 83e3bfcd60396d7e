// Makes one kernel of consecutive convolutions, where the target would rather hand the picture
// from one to the next than store it and load it again.
#include "passes/layout.h"

static bool stores(const program *program, const buffer *buffer) {
    for (int index = 0; index < program->count; index++)
        if (program->instructions[index].opcode == PROGRAM_STORE &&
            program->instructions[index].buffer == buffer)
            return true;
    return false;
}

// What a chain stores is not ready before the whole of it has run.
static bool loads_from_chain(const program *body, const kernel *chain) {
    for (int index = 0; index < body->count; index++) {
        const program_instruction *load = &body->instructions[index];
        for (const kernel *link = chain; link && load->opcode == PROGRAM_LOAD;
             link = link->producer)
            if (stores(&link->body, load->buffer)) return true;
    }
    return false;
}

static bool is_last_reader(const kernel *next, const lifetime *lifetimes) {
    return lifetimes[next->sources[0]->index].last <= next->position;
}

static bool continues(const scheduler *scheduler, const kernel *chain, const kernel *next,
                      const lifetime *lifetimes) {
    const schedule_target *target = scheduler->options->target;
    return (chain->kind == KERNEL_CONV || chain->kind == KERNEL_CHAIN) &&
           next->kind == KERNEL_CONV && next->source_count == 1 &&
           stores(&chain->body, next->sources[0]) &&
           layout_is_conv_result(scheduler, next->sources[0]->value) &&
           !loads_from_chain(&next->body, chain) &&
           target->chains(target, chain, next, is_last_reader(next, lifetimes));
}

static void extend(scheduler *scheduler, kernel *chain, const kernel *next,
                   const lifetime *lifetimes) {
    kernel *producer = graph_allocate(scheduler->builder, 1, sizeof *producer);
    if (!producer) return;
    *producer = *chain;
    *chain = *next;
    chain->kind = KERNEL_CHAIN;
    chain->producer = producer;
    chain->position = producer->position;
    chain->earlier_faults = producer->earlier_faults;
    chain->nodes = producer->nodes;
    chain->node_count = producer->node_count;
    for (size_t index = 0; index < next->node_count; index++) {
        const char **node = GRAPH_APPEND(scheduler->builder, chain->nodes, chain->node_count);
        if (node) *node = next->nodes[index];
    }
    buffer *between = scheduler->schedule->buffers[next->sources[0]->index];
    if (!is_last_reader(next, lifetimes)) return;
    between->role = BUFFER_HANDED;
    between->count = 0;
}

void chain_pass(scheduler *scheduler) {
    schedule *schedule = scheduler->schedule;
    if (!scheduler->options->target->chains || scheduler->options->unfused) return;
    const lifetime *lifetimes = memory_find_lifetimes(scheduler);
    if (!lifetimes) return;
    kernel *const kernels = schedule->kernels;
    size_t count = 0;
    for (const kernel *next = kernels; next < kernels + schedule->kernel_count; next++) {
        if (count > 0 && continues(scheduler, &kernels[count - 1], next, lifetimes)) {
            extend(scheduler, &kernels[count - 1], next, lifetimes);
            continue;
        }
        kernels[count] = *next;
        kernels[count].position = (int)count;
        count++;
    }
    schedule->kernel_count = count;
}
