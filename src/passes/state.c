// State in place. An output may lie in the memory of an input that no kernel reads once the output
// is being written. A scatter starts with a copy of what it changes, and then that copy falls away.
#include "passes/placement.h"

// Whether a kernel does nothing but copy each element to the same place in another buffer.
static bool only_copies(const kernel *kernel, const buffer *source, const buffer *target) {
    const program *body = &kernel->body;
    if (kernel->kind != KERNEL_MAP || source->type != target->type) return false;
    const program_instruction *store = &body->instructions[body->count - 1];
    for (const program_instruction *other = body->instructions; other < store; other++)
        if (other->opcode == PROGRAM_STORE) return false;
    const program_instruction *load = &body->instructions[store->operands[2]];
    return store->buffer == target && store->function == GRAPH_CAST &&
           load->opcode == PROGRAM_LOAD && load->buffer == source &&
           load->operands[0] == store->operands[0] && load->operands[1] == PROGRAM_NONE;
}

static const buffer *find_input(const hash_table *inputs, int slot) {
    return hash_table_find(inputs, &slot, sizeof slot);
}

static hash_table inputs_by_slot(scheduler *scheduler) {
    const schedule *schedule = scheduler->schedule;
    hash_table inputs = {.arena = &scheduler->scratch};
    for (size_t index = 0; index < schedule->buffer_count; index++) {
        buffer *input = schedule->buffers[index];
        if (input->role != BUFFER_INPUT) continue;
        void **place = hash_table_insert(&inputs, &input->slot, sizeof input->slot);
        if (graph_check_memory(scheduler->builder, (void *)place)) *place = input;
    }
    return inputs;
}

static void place_output(schedule *schedule, const lifetime *lifetimes, buffer *output,
                         const buffer *input, bool *is_dropped) {
    const int first_write = lifetimes[output->index].first;
    if (!input || first_write == PLACEMENT_NONE || lifetimes[input->index].last > first_write)
        return;
    if (lifetimes[input->index].last == first_write) {
        if (!only_copies(&schedule->kernels[first_write], input, output)) return;
        is_dropped[first_write] = true;
    }
    output->overwrites = input;
}

static void drop_kernels(schedule *schedule, const bool *is_dropped) {
    size_t kept = 0;
    for (size_t index = 0; index < schedule->kernel_count; index++) {
        if (is_dropped[index]) continue;
        schedule->kernels[kept] = schedule->kernels[index];
        schedule->kernels[kept].position = (int)kept;
        kept++;
    }
    schedule->kernel_count = kept;
}

void state_pass(scheduler *scheduler) {
    const int *shared_inputs = scheduler->options->shared_inputs;
    if (!shared_inputs) return;
    schedule *schedule = scheduler->schedule;
    const lifetime *lifetimes = memory_find_lifetimes(scheduler);
    bool *is_dropped = scheduler_allocate(scheduler, schedule->kernel_count, sizeof(bool));
    const hash_table inputs = inputs_by_slot(scheduler);
    if (graph_failed(scheduler->builder)) return;
    for (size_t index = 0; index < schedule->buffer_count; index++) {
        buffer *output = schedule->buffers[index];
        if (output->role == BUFFER_OUTPUT && shared_inputs[output->slot] >= 0)
            place_output(schedule, lifetimes, output,
                         find_input(&inputs, shared_inputs[output->slot]), is_dropped);
    }
    drop_kernels(schedule, is_dropped);
}
