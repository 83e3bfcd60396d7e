// Whether two kernels of a schedule may run at the same time.
#include "passes/schedule.h"

typedef struct search {
    const buffer *written;
    bool found;
} search;

static void look_for_overlap(void *self, const buffer *other) {
    search *search = self;
    const buffer *written = search->written;
    if (written->role != BUFFER_SCRATCH || other->role != BUFFER_SCRATCH)
        search->found |= written == other;
    else
        search->found |= written->offset < other->offset + buffer_bytes(other) &&
                         other->offset < written->offset + buffer_bytes(written);
}

static bool touches(const kernel *kernel, const buffer *written) {
    search search = {written, false};
    kernel_visit_buffers(kernel, look_for_overlap, &search);
    return search.found;
}

static bool writes_into(const kernel *writer, const kernel *other) {
    for (int index = 0; index < writer->body.count; index++) {
        const program_instruction *store = &writer->body.instructions[index];
        if (store->opcode == PROGRAM_STORE && touches(other, store->buffer)) return true;
    }
    return writer->result && touches(other, writer->result);
}

bool kernels_are_independent(const kernel *a, const kernel *b) {
    return !writes_into(a, b) && !writes_into(b, a);
}
