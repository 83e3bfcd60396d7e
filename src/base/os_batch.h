// Files that belong together: none replaces an older one until all are whole on the disk.
#pragma once

#include "base/os.h"

// A whole file that waits beside the one that it will replace.
typedef struct os_draft {
    const char *path;   // as the caller spells it
    const char *target; // with links followed; null for a device or a pipe, which has its bytes
    const char *aside;  // null once it is in place
    bool is_new;        // it replaces nothing
    bool is_alone;      // it waits for no other, so it may go straight into its place
} os_draft;

// Ready for use when zeroed.
typedef struct os_batch {
    arena arena;
    os_draft *drafts;
    size_t count;
} os_batch;

// As `os_write_file` and `os_stream_file`. The path must last as long as the batch.
brazen_status *os_batch_write(os_batch *batch, const char *path, const void *bytes, size_t size);
brazen_status *os_batch_stream(os_batch *batch, const char *path, os_producer *produce, void *self);

// Puts the files in place, or removes them if `status` is a failure, which it then passes on.
brazen_status *os_batch_end(os_batch *batch, brazen_status *status);

// --- What each system provides. The first takes a draft that has its path and its flags. ---

brazen_status *os_draft_write(os_draft *draft, arena *arena, os_producer *produce, void *self);
brazen_status *os_draft_move(const os_draft *draft, arena *arena);
