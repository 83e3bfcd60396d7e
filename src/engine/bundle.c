#include "engine/bundle.h"

#include <stdio.h>
#include <string.h>

#include "engine/file.h"

enum { BUNDLE_MAGIC_BYTES = 8, BUNDLE_ALIGNMENT = FILE_WEIGHTS_ALIGNMENT };
enum { BUNDLE_ENGINE = 1, BUNDLE_WEIGHT = 2 };

static const char bundle_magic[] = "\x89"
                                   "BRZCTX\n";

typedef struct bundle_header {
    char magic[BUNDLE_MAGIC_BYTES];
    uint64_t version;
} bundle_header;

typedef struct bundle_row {
    hash key;
    uint64_t kind, offset, size;
} bundle_row;

// The table comes last, so that the file is written in one pass, and grows without moving a part.
typedef struct bundle_trailer {
    uint64_t row_count;
    hash checksum; // of the table
} bundle_trailer;

// --- Reading ---

typedef struct bundle_table {
    const uint8_t *rows;
    size_t count;
} bundle_table;

static brazen_status *bundle_damaged(void) {
    return status_create(BRAZEN_INVALID_MODEL, "the side file is truncated or damaged; copy it "
                                               "again, or compile the model again");
}

static bundle_row bundle_row_at(bundle_table table, size_t index) {
    bundle_row row;
    memcpy(&row, table.rows + index * sizeof row, sizeof row);
    return row;
}

static brazen_status *bundle_read_table(os_mapping bundle, bundle_table *table) {
    bundle_header header;
    bundle_trailer trailer;
    if (bundle.size < sizeof header + sizeof trailer) return bundle_damaged();
    memcpy(&header, bundle.bytes, sizeof header);
    memcpy(&trailer, bundle.bytes + bundle.size - sizeof trailer, sizeof trailer);
    if (memcmp(header.magic, bundle_magic, sizeof header.magic) != 0) return bundle_damaged();
    if (header.version > BUNDLE_VERSION)
        return status_create(BRAZEN_UNSUPPORTED,
                             "the side file has version %" PRIu64 ", and brazen %s reads those up "
                             "to %d; update brazen, or compile the model again",
                             header.version, brazen_version(), BUNDLE_VERSION);
    const size_t room = bundle.size - sizeof trailer;
    if (trailer.row_count > (room - sizeof header) / sizeof(bundle_row)) return bundle_damaged();
    const size_t table_size = trailer.row_count * sizeof(bundle_row), start = room - table_size;
    *table = (bundle_table){bundle.bytes + start, trailer.row_count};
    if (!hash_equal(trailer.checksum, hash_bytes((hash){0}, table->rows, table_size)))
        return bundle_damaged();
    for (size_t index = 0; index < table->count; index++) {
        const bundle_row row = bundle_row_at(*table, index);
        if (row.offset > start || row.size > start - row.offset) return bundle_damaged();
    }
    return NULL;
}

static bundle_key bundle_spell(hash key) {
    bundle_key spelt;
    snprintf(spelt.digits, sizeof spelt.digits, "%016" PRIx64 "%016" PRIx64, key.high, key.low);
    return spelt;
}

brazen_status *bundle_find_engine(os_mapping bundle, const char *key, os_mapping *engine) {
    bundle_table table = {0};
    STATUS_TRY(bundle_read_table(bundle, &table));
    for (size_t index = 0; index < table.count; index++) {
        const bundle_row row = bundle_row_at(table, index);
        if (row.kind != BUNDLE_ENGINE || strcmp(bundle_spell(row.key).digits, key) != 0) continue;
        *engine = (os_mapping){bundle.bytes + row.offset, row.size};
        return NULL;
    }
    return status_create(BRAZEN_INVALID_MODEL,
                         "the side file comes from another compilation; use the one that was "
                         "written with this model, or compile the model again");
}

brazen_status *bundle_check_weights(os_mapping bundle) {
    bundle_table table = {0};
    STATUS_TRY(bundle_read_table(bundle, &table));
    for (size_t index = 0; index < table.count; index++) {
        const bundle_row row = bundle_row_at(table, index);
        if (row.kind == BUNDLE_WEIGHT &&
            !hash_equal(row.key, hash_bytes((hash){0}, bundle.bytes + row.offset, row.size)))
            return bundle_damaged();
    }
    return NULL;
}

// --- Writing ---

typedef struct bundle_writer {
    const bundle_request *request;
    arena arena;
    os_mapping old;
    os_sink sink;
    uint64_t size;
    bundle_row *rows;
    size_t row_count;
    hash_table weights; // copies of their rows, by key
    bundle_row engine;  // in progress
} bundle_writer;

static brazen_status *bundle_put(bundle_writer *writer, const void *bytes, size_t size) {
    writer->size += size;
    return size ? writer->sink.write(writer->sink.self, bytes, size) : NULL;
}

static brazen_status *bundle_align(bundle_writer *writer) {
    static const uint8_t zeros[BUNDLE_ALIGNMENT];
    return bundle_put(writer, zeros, -writer->size % BUNDLE_ALIGNMENT);
}

static brazen_status *bundle_add_row(bundle_writer *writer, bundle_row row) {
    bundle_row *added = ARENA_APPEND(&writer->arena, writer->rows, writer->row_count);
    STATUS_TRY_MEMORY(added);
    *added = row;
    if (row.kind != BUNDLE_WEIGHT) return NULL;
    bundle_row *copy = arena_copy(&writer->arena, &row, 1, sizeof row);
    void **place = copy ? hash_table_insert(&writer->weights, &copy->key, sizeof row.key) : NULL;
    STATUS_TRY_MEMORY(place);
    *place = copy;
    return NULL;
}

// An engine places all of its weights before it writes its first byte. Its bytes say only where
// those lie, so its key starts from theirs.
static brazen_status *bundle_place(void *self, const void *data, size_t size, model_place *place) {
    bundle_writer *writer = self;
    const hash key = hash_bytes((hash){0}, data, size);
    writer->engine.key = hash_bytes(writer->engine.key, &key, sizeof key);
    const bundle_row *known = hash_table_find(&writer->weights, &key, sizeof key);
    if (!known) STATUS_TRY(bundle_align(writer));
    *place = (model_place){BUNDLE_LOCATION, known ? known->offset : writer->size};
    if (known) return NULL;
    STATUS_TRY(bundle_add_row(writer, (bundle_row){key, BUNDLE_WEIGHT, writer->size, size}));
    return bundle_put(writer, data, size);
}

static brazen_status *bundle_put_engine(void *self, const void *bytes, size_t size) {
    bundle_writer *writer = self;
    bundle_row *row = &writer->engine;
    if (row->size == 0) {
        STATUS_TRY(bundle_align(writer));
        row->offset = writer->size;
    }
    row->key = hash_bytes(row->key, bytes, size);
    row->size += size;
    return bundle_put(writer, bytes, size);
}

static brazen_status *bundle_add_engine(bundle_writer *writer, brazen_engine *engine,
                                        bundle_key *key) {
    engine_destination destination = {.sink = {bundle_put_engine, writer}};
    if (writer->request->shares_weights) destination.outside = (model_placer){bundle_place, writer};
    writer->engine = (bundle_row){.kind = BUNDLE_ENGINE};
    STATUS_TRY(engine_save(engine, &destination, NULL));
    *key = bundle_spell(writer->engine.key);
    return bundle_add_row(writer, writer->engine);
}

static brazen_status *bundle_begin(bundle_writer *writer) {
    if (!writer->request->extends) {
        bundle_header header = {.version = BUNDLE_VERSION};
        memcpy(header.magic, bundle_magic, sizeof header.magic);
        return bundle_put(writer, &header, sizeof header);
    }
    bundle_table table = {0};
    STATUS_TRY(os_map_file(writer->request->path, &writer->old));
    STATUS_TRY_AT(bundle_read_table(writer->old, &table), "%s", writer->request->path);
    for (size_t index = 0; index < table.count; index++)
        STATUS_TRY(bundle_add_row(writer, bundle_row_at(table, index)));
    return bundle_put(writer, writer->old.bytes, (size_t)(table.rows - writer->old.bytes));
}

static brazen_status *bundle_stream(void *self, os_sink sink) {
    bundle_writer *writer = self;
    const bundle_request *request = writer->request;
    writer->sink = sink;
    STATUS_TRY(bundle_begin(writer));
    for (size_t index = 0; index < request->engine_count; index++)
        STATUS_TRY(bundle_add_engine(writer, request->engines[index], &request->keys[index]));
    const size_t table_size = writer->row_count * sizeof *writer->rows;
    const bundle_trailer trailer = {writer->row_count,
                                    hash_bytes((hash){0}, writer->rows, table_size)};
    STATUS_TRY(bundle_put(writer, writer->rows, table_size));
    return bundle_put(writer, &trailer, sizeof trailer);
}

brazen_status *bundle_write(const bundle_request *request, brazen_allocator allocator) {
    bundle_writer writer = {request, {.allocator = allocator}, .weights.arena = &writer.arena};
    brazen_status *status = os_stream_file(request->path, bundle_stream, &writer);
    os_unmap_file(&writer.old);
    arena_release(&writer.arena);
    return status;
}
