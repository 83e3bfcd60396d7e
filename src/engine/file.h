// The engine file: a header, a table of parts, and the parts. docs/engines.md describes it.
#pragma once

#include "base/hash.h"
#include "base/thread_pool.h"
#include "model/model.h"

enum {
    FILE_VERSION = 1,
    FILE_WEIGHTS_ALIGNMENT = 1024, // which is also the least size of a file
    FILE_TENSOR_ALIGNMENT = 256,
};

// The location that the model's external data give for the file's own weights.
#define FILE_WEIGHTS_LOCATION "brazen:weights"

typedef enum file_part_kind {
    FILE_MODEL = 1,
    FILE_OPTIONS = 2,
    FILE_WEIGHTS = 3,
    FILE_KERNELS = 4,
} file_part_kind;

// A row of the table, as it is stored.
typedef struct file_row {
    uint32_t kind;
    uint32_t architecture; // of kernels; else 0
    uint64_t offset, size;
    hash checksum;
} file_row;

typedef struct file_part {
    file_row row;
    const uint8_t *bytes;
} file_part;

// --- Reading ---

typedef struct file_contents {
    uint32_t version;
    file_part *parts;
    size_t part_count;
    os_mapping weights;
} file_contents;

// Checks the header and the table, and that the parts lie inside the file.
brazen_status *file_read_table(os_mapping file, arena *arena, file_contents *contents);

bool file_part_is_intact(const file_part *part);

// The first part of a kind, or an empty one.
os_mapping file_find_part(const file_contents *contents, file_part_kind kind);

// Reads ONNX, or the model in an engine file, of which it checks all that cannot be rebuilt.
model_reader file_read_model;

// --- Writing ---

// Ready for use as `{.arena = arena}`. No bytes are copied.
typedef struct file_draft {
    arena *arena;
    file_part *parts, *weights;
    size_t part_count, weight_count;
    uint64_t weights_offset, weight_bytes;
} file_draft;

brazen_status *file_add_part(file_draft *draft, file_part_kind kind, int architecture,
                             const void *bytes, size_t size);

// Gives the tensor's offset among the weights.
brazen_status *file_add_tensor(file_draft *draft, const void *bytes, size_t size, uint64_t *offset);

// Lays the parts out and sums them, and gives the size of the file.
brazen_status *file_finish(file_draft *draft, thread_pool *threads, uint64_t *size);

// Passes the file on in order, the weights in pieces of a few megabytes.
brazen_status *file_write(const file_draft *draft, os_sink sink);
