#include "base/os_batch.h"

static brazen_status *produce_whole(void *self, os_sink sink) {
    const os_mapping *whole = self;
    return sink.write(sink.self, whole->bytes, whole->size);
}

brazen_status *os_batch_write(os_batch *batch, const char *path, const void *bytes, size_t size) {
    return os_batch_stream(batch, path, produce_whole, &(os_mapping){bytes, size});
}

static brazen_status *add_draft(os_batch *batch, os_draft given, os_producer *produce, void *self) {
    os_draft *draft = ARENA_APPEND(&batch->arena, batch->drafts, batch->count);
    STATUS_TRY_MEMORY(draft);
    *draft = given;
    draft->is_new = os_file_kind_of(draft->path) == OS_MISSING;
    return os_draft_write(draft, &batch->arena, produce, self);
}

brazen_status *os_batch_stream(os_batch *batch, const char *path, os_producer *produce,
                               void *self) {
    return add_draft(batch, (os_draft){path}, produce, self);
}

static brazen_status *move_drafts(os_batch *batch, bool new_ones) {
    for (size_t index = 0; index < batch->count; index++) {
        os_draft *draft = &batch->drafts[index];
        if (!draft->aside || draft->is_new != new_ones) continue;
        STATUS_TRY(os_draft_move(draft, &batch->arena));
        draft->aside = NULL;
    }
    return NULL;
}

// A new name takes room, but can be taken back. So those come before any file is replaced.
brazen_status *os_batch_end(os_batch *batch, brazen_status *status) {
    if (!status) status = move_drafts(batch, true);
    if (!status) status = move_drafts(batch, false);
    for (size_t index = 0; status && index < batch->count; index++) {
        const os_draft *draft = &batch->drafts[index];
        if (draft->aside)
            os_remove_file(draft->aside);
        else if (draft->is_new && draft->target)
            os_remove_file(draft->target);
    }
    arena_release(&batch->arena);
    return status;
}

// --- Single files ---

brazen_status *os_stream_file(const char *path, os_producer *produce, void *self) {
    os_batch batch = {0};
    return os_batch_end(&batch,
                        add_draft(&batch, (os_draft){path, .is_alone = true}, produce, self));
}

brazen_status *os_write_file(const char *path, const void *bytes, size_t size) {
    return os_stream_file(path, produce_whole, &(os_mapping){bytes, size});
}
