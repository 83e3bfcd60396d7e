// Whether two kernels of a schedule may run at the same time.
#include "passes/schedule.h"

static bool share_memory(const buffer *a, const buffer *b) {
    if (a->role != BUFFER_SCRATCH || b->role != BUFFER_SCRATCH)
        return a == b || a->overwrites == b || b->overwrites == a;
    return a->offset < b->offset + buffer_bytes(b) && b->offset < a->offset + buffer_bytes(a);
}

static bool program_writes(const program *program, const buffer *buffer) {
    for (int index = 0; index < program->count; index++) {
        const program_instruction *store = &program->instructions[index];
        if (store->opcode == PROGRAM_STORE && share_memory(store->buffer, buffer)) return true;
    }
    return false;
}

bool kernel_writes(const kernel *kernel, const buffer *buffer) {
    return program_writes(&kernel->body, buffer) || program_writes(&kernel->fresh[0], buffer) ||
           program_writes(&kernel->fresh[1], buffer) ||
           (kernel->result && share_memory(kernel->result, buffer)) ||
           (kernel->producer && kernel_writes(kernel->producer, buffer));
}

typedef struct search {
    const kernel *writer;
    bool found;
} search;

static void look_for_write(void *self, const buffer *buffer) {
    search *search = self;
    search->found = search->found || kernel_writes(search->writer, buffer);
}

static bool writes_into(const kernel *writer, const kernel *other) {
    search search = {writer, false};
    kernel_visit_buffers(other, look_for_write, &search);
    return search.found;
}

bool kernels_are_independent(const kernel *a, const kernel *b) {
    return !writes_into(a, b) && !writes_into(b, a);
}
