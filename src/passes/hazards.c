// Whether two kernels of a schedule may run at the same time.
#include "passes/schedule.h"

static bool share_memory(const buffer *a, const buffer *b) {
    if (a->role != BUFFER_SCRATCH || b->role != BUFFER_SCRATCH)
        return a == b || a->overwrites == b || b->overwrites == a;
    return a->offset < b->offset + buffer_bytes(b) && b->offset < a->offset + buffer_bytes(a);
}

static void visit_stores(const program *program, kernel_visitor *visit, void *self) {
    for (int index = 0; index < program->count; index++)
        if (program->instructions[index].opcode == PROGRAM_STORE)
            visit(self, program->instructions[index].buffer);
}

void kernel_visit_writes(const kernel *kernel, kernel_visitor *visit, void *self) {
    if (kernel->producer) kernel_visit_writes(kernel->producer, visit, self);
    visit_stores(&kernel->body, visit, self);
    for (int cache = 0; cache < KERNEL_CACHES; cache++)
        visit_stores(&kernel->fresh[cache], visit, self);
    if (kernel->result) visit(self, kernel->result);
}

typedef struct search {
    const kernel *other;
    const buffer *written;
    bool found;
} search;

static void compare_with_written(void *self, const buffer *buffer) {
    search *search = self;
    search->found |= share_memory(search->written, buffer);
}

static void look_for_use(void *self, const buffer *written) {
    search *search = self;
    search->written = written;
    kernel_visit_buffers(search->other, compare_with_written, search);
}

static bool writes_into(const kernel *writer, const kernel *other) {
    search search = {other};
    kernel_visit_writes(writer, look_for_use, &search);
    return search.found;
}

bool kernels_are_independent(const kernel *a, const kernel *b) {
    return !writes_into(a, b) && !writes_into(b, a);
}
