#include "engine/file.h"

#include <string.h>

// Threads check the weights piece by piece.
enum { FILE_WEIGHTS_PIECE = 8 << 20, FILE_MAGIC_BYTES = 8 };

// As in PNG, a transfer that is meant for text spoils it.
static const char file_magic[] = "\x89"
                                 "BRAZEN\n";

typedef struct file_header {
    char magic[FILE_MAGIC_BYTES];
    uint32_t version, part_count;
    uint64_t size, weights_offset;
    hash checksum; // of the fields above, then of the table
} file_header;

_Static_assert(sizeof(file_header) == 48 && sizeof(file_row) == 40, "they are stored as they are");

static hash file_sum_header(const file_header *header, const void *table) {
    const hash fields = hash_bytes((hash){0}, header, offsetof(file_header, checksum));
    return hash_bytes(fields, table, header->part_count * sizeof(file_row));
}

static hash file_sum_part(const file_part *part) {
    return hash_bytes((hash){0}, part->bytes, part->row.size);
}

// --- Reading. Callers of TensorRT rebuild an engine whose error speaks of "serialization". ---

static brazen_status *file_damaged(const char *part) {
    return status_create(BRAZEN_INVALID_MODEL,
                         "the engine's serialization is damaged, in its %s; build it again, or "
                         "copy it again",
                         part);
}

static brazen_status *file_truncated(size_t size, uint64_t needed) {
    return status_create(BRAZEN_INVALID_MODEL,
                         "the engine's serialization is truncated: it has %zu bytes, and needs at "
                         "least %" PRIu64 "; build it again, or copy it again",
                         size, needed);
}

// However few the bytes are.
static bool file_is_engine(os_mapping file) {
    return file.size > 0 && memcmp(file.bytes, file_magic, MIN(file.size, FILE_MAGIC_BYTES)) == 0;
}

static brazen_status *file_read_header(os_mapping file, file_header *header) {
    if (file.size < FILE_WEIGHTS_ALIGNMENT)
        return file_truncated(file.size, FILE_WEIGHTS_ALIGNMENT);
    memcpy(header, file.bytes, sizeof *header);
    if (header->version > FILE_VERSION)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the engine's serialization has version %" PRIu32 ", and brazen %s "
                             "reads those up to %d; update brazen, or build the engine again",
                             header->version, brazen_version(), FILE_VERSION);
    const uint64_t table_end = sizeof *header + (uint64_t)header->part_count * sizeof(file_row);
    if (table_end > header->size) return file_damaged("header");
    if (table_end > file.size) return file_truncated(file.size, header->size);
    if (!hash_equal(header->checksum, file_sum_header(header, file.bytes + sizeof *header)) ||
        header->weights_offset > header->size)
        return file_damaged("header");
    return header->size > file.size ? file_truncated(file.size, header->size) : NULL;
}

brazen_status *file_read_table(os_mapping file, arena *arena, file_contents *contents) {
    file_header header = {0};
    STATUS_TRY(file_read_header(file, &header));
    *contents = (file_contents){
        .version = header.version,
        .parts = ARENA_NEW(arena, file_part, header.part_count),
        .part_count = header.part_count,
        .weights = {file.bytes + header.weights_offset, header.size - header.weights_offset},
    };
    STATUS_TRY_MEMORY(contents->parts);
    for (size_t index = 0; index < header.part_count; index++) {
        file_row row;
        memcpy(&row, file.bytes + sizeof header + index * sizeof row, sizeof row);
        if (row.offset > header.size || row.size > header.size - row.offset)
            return file_damaged("header");
        contents->parts[index] = (file_part){row, file.bytes + row.offset};
    }
    return NULL;
}

bool file_part_is_intact(const file_part *part) {
    return hash_equal(part->row.checksum, file_sum_part(part));
}

os_mapping file_find_part(const file_contents *contents, file_part_kind kind) {
    for (size_t index = 0; index < contents->part_count; index++)
        if (contents->parts[index].row.kind == kind)
            return (os_mapping){contents->parts[index].bytes, contents->parts[index].row.size};
    return (os_mapping){(const uint8_t *)"", 0};
}

typedef struct file_check {
    const file_part *parts;
    const char *_Atomic damaged;
} file_check;

static void file_check_part(void *self, int64_t index, int worker) {
    static const char *const names[] = {
        [FILE_MODEL] = "model", [FILE_OPTIONS] = "options", [FILE_WEIGHTS] = "weights"};
    (void)worker;
    file_check *check = self;
    const file_part *part = &check->parts[index];
    const char *name = part->row.kind < ARRAY_COUNT(names) ? names[part->row.kind] : NULL;
    if (name && !file_part_is_intact(part)) check->damaged = name;
}

static brazen_status *file_check_parts(const file_contents *contents, brazen_allocator allocator,
                                       int threads) {
    const bool is_small = contents->weights.size <= FILE_WEIGHTS_PIECE;
    thread_pool *pool;
    STATUS_TRY(thread_pool_create(allocator, is_small ? 1 : threads, &pool));
    file_check check = {contents->parts, NULL};
    thread_pool_run(pool, (int64_t)contents->part_count, file_check_part, &check);
    thread_pool_destroy(pool);
    return check.damaged ? file_damaged(check.damaged) : NULL;
}

static brazen_status *file_read_checked(os_mapping file, model_options options, arena *scratch,
                                        model **model) {
    file_contents contents;
    STATUS_TRY(file_read_table(file, scratch, &contents));
    STATUS_TRY(file_check_parts(&contents, options.allocator, options.threads));

    model_lent_file *lent = ARENA_NEW(scratch, model_lent_file, options.lent_file_count + 1);
    STATUS_TRY_MEMORY(lent);
    for (size_t index = 0; index < options.lent_file_count; index++)
        lent[index] = options.lent_files[index];
    lent[options.lent_file_count++] =
        (model_lent_file){FILE_WEIGHTS_LOCATION, contents.weights.bytes, contents.weights.size};
    options.lent_files = lent;
    const os_mapping onnx = file_find_part(&contents, FILE_MODEL);
    STATUS_TRY(model_read_bytes(onnx.bytes, onnx.size, &options, model));
    (*model)->engine_file = file;
    return NULL;
}

brazen_status *file_read_model(const void *bytes, size_t size, const model_options *options,
                               model **model) {
    const os_mapping file = {bytes, size};
    if (!file_is_engine(file)) return model_read_bytes(bytes, size, options, model);
    arena scratch = {.allocator = options->allocator};
    brazen_status *status = file_read_checked(file, *options, &scratch, model);
    arena_release(&scratch);
    return status;
}

// --- Writing ---

brazen_status *file_add_part(file_draft *draft, file_part_kind kind, int architecture,
                             const void *bytes, size_t size) {
    file_part *part = ARENA_APPEND(draft->arena, draft->parts, draft->part_count);
    STATUS_TRY_MEMORY(part);
    *part = (file_part){{kind, (uint32_t)architecture, .size = size}, bytes};
    return NULL;
}

brazen_status *file_add_tensor(file_draft *draft, const void *bytes, size_t size,
                               uint64_t *offset) {
    *offset = (uint64_t)round_up((int64_t)draft->weight_bytes, FILE_TENSOR_ALIGNMENT);
    draft->weight_bytes = *offset + size;
    for (size_t done = 0; done < size; done += FILE_WEIGHTS_PIECE) {
        file_part *piece = ARENA_APPEND(draft->arena, draft->weights, draft->weight_count);
        STATUS_TRY_MEMORY(piece);
        *piece = (file_part){
            {FILE_WEIGHTS, .offset = *offset + done, .size = MIN(size - done, FILE_WEIGHTS_PIECE)},
            (const uint8_t *)bytes + done};
    }
    return NULL;
}

static void file_sum_step(void *parts, int64_t index, int worker) {
    (void)worker;
    file_part *part = (file_part *)parts + index;
    part->row.checksum = file_sum_part(part);
}

brazen_status *file_finish(file_draft *draft, thread_pool *threads, uint64_t *size) {
    uint64_t end =
        sizeof(file_header) + (draft->part_count + draft->weight_count) * sizeof(file_row);
    for (size_t index = 0; index < draft->part_count; index++) {
        draft->parts[index].row.offset = end;
        end += draft->parts[index].row.size;
    }
    draft->weights_offset = (uint64_t)round_up((int64_t)end, FILE_WEIGHTS_ALIGNMENT);
    for (size_t index = 0; index < draft->weight_count; index++) {
        file_part *part = ARENA_APPEND(draft->arena, draft->parts, draft->part_count);
        STATUS_TRY_MEMORY(part);
        *part = draft->weights[index];
        part->row.offset += draft->weights_offset;
    }
    thread_pool_run(threads, (int64_t)draft->part_count, file_sum_step, draft->parts);
    *size = draft->weights_offset + draft->weight_bytes;
    return NULL;
}

static brazen_status *file_pad(os_sink sink, uint64_t size) {
    static const uint8_t zeros[FILE_WEIGHTS_ALIGNMENT + FILE_TENSOR_ALIGNMENT];
    return size ? sink.write(sink.self, zeros, size) : NULL;
}

brazen_status *file_write(const file_draft *draft, os_sink sink) {
    file_row *table = ARENA_NEW(draft->arena, file_row, draft->part_count);
    STATUS_TRY_MEMORY(table);
    for (size_t index = 0; index < draft->part_count; index++)
        table[index] = draft->parts[index].row;
    file_header header = {.version = FILE_VERSION,
                          .part_count = (uint32_t)draft->part_count,
                          .size = draft->weights_offset + draft->weight_bytes,
                          .weights_offset = draft->weights_offset};
    memcpy(header.magic, file_magic, sizeof header.magic);
    header.checksum = file_sum_header(&header, table);
    STATUS_TRY(sink.write(sink.self, &header, sizeof header));
    STATUS_TRY(sink.write(sink.self, table, draft->part_count * sizeof *table));

    uint64_t end = sizeof header + draft->part_count * sizeof *table;
    for (const file_part *part = draft->parts; part < draft->parts + draft->part_count; part++) {
        STATUS_TRY(file_pad(sink, part->row.offset - end));
        if (part->row.size) STATUS_TRY(sink.write(sink.self, part->bytes, part->row.size));
        end = part->row.offset + part->row.size;
    }
    return file_pad(sink, header.size - end);
}
