// State in place. An output may lie in the memory of an input that no kernel reads once the output
// is being written. A scatter starts with a copy of what it changes, and then that copy falls away.
#include "passes/placement.h"

typedef struct uses {
    int *first, *last; // by buffer: the positions of kernels, plus one
    int kernel;
} uses;

static void note_use(void *self, const buffer *buffer) {
    uses *uses = self;
    if (!uses->first[buffer->index]) uses->first[buffer->index] = uses->kernel;
    uses->last[buffer->index] = uses->kernel;
}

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

static const buffer *find_input(const schedule *schedule, int slot) {
    for (size_t index = 0; index < schedule->buffer_count; index++)
        if (schedule->buffers[index]->role == BUFFER_INPUT &&
            schedule->buffers[index]->slot == slot)
            return schedule->buffers[index];
    return NULL;
}

static void place_output(schedule *schedule, const uses *uses, buffer *output, int slot,
                         bool *is_dropped) {
    const buffer *input = find_input(schedule, slot);
    const int first_write = uses->first[output->index];
    if (!input || !first_write || uses->last[input->index] > first_write) return;
    if (uses->last[input->index] == first_write) {
        if (!only_copies(&schedule->kernels[first_write - 1], input, output)) return;
        is_dropped[first_write - 1] = true;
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
    uses uses = {scheduler_allocate(scheduler, schedule->buffer_count, sizeof(int)),
                 scheduler_allocate(scheduler, schedule->buffer_count, sizeof(int))};
    bool *is_dropped = scheduler_allocate(scheduler, schedule->kernel_count, sizeof(bool));
    if (graph_failed(scheduler->builder)) return;
    for (uses.kernel = 1; uses.kernel <= (int)schedule->kernel_count; uses.kernel++)
        kernel_visit_buffers(&schedule->kernels[uses.kernel - 1], note_use, &uses);
    for (size_t index = 0; index < schedule->buffer_count; index++) {
        buffer *output = schedule->buffers[index];
        if (output->role == BUFFER_OUTPUT && shared_inputs[output->slot] >= 0)
            place_output(schedule, &uses, output, shared_inputs[output->slot], is_dropped);
    }
    drop_kernels(schedule, is_dropped);
}
