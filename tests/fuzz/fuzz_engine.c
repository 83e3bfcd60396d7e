// An input is a folder. Its "model" is an engine file or a context model, which may name a side
// file.
#define _GNU_SOURCE

#include "engine/bundle.h"
#include "engine/file.h"
#include "fuzz.h"

// --- Checksums would stop nearly every mutation at the door, so they are made right again. ---

// As docs/engines.md and docs/onnxruntime.md give them.
typedef struct engine_header {
    char magic[8];
    uint32_t version, part_count;
    uint64_t size, weights_offset;
    hash checksum;
} engine_header;

typedef struct side_row {
    hash key;
    uint64_t kind, offset, size;
} side_row;

typedef struct side_trailer {
    uint64_t row_count;
    hash checksum;
} side_trailer;

enum { SIDE_WEIGHT = 2 };

static hash sum_of(span file, uint64_t offset, uint64_t size) {
    const bool is_inside = offset <= file.size && size <= file.size - offset;
    return is_inside ? hash_bytes((hash){0}, file.bytes + offset, size) : (hash){0};
}

static void repair_engine(char *bytes, size_t size) {
    engine_header header;
    if (size < sizeof header) return;
    memcpy(&header, bytes, sizeof header);
    char *table = bytes + sizeof header;
    const size_t table_size = header.part_count * sizeof(file_row);
    if (table_size > size - sizeof header) return;
    for (char *place = table; place < table + table_size; place += sizeof(file_row)) {
        file_row row;
        memcpy(&row, place, sizeof row);
        row.checksum = sum_of((span){bytes, size}, row.offset, row.size);
        memcpy(place, &row, sizeof row);
    }
    const hash fields = hash_bytes((hash){0}, &header, offsetof(engine_header, checksum));
    header.checksum = hash_bytes(fields, table, table_size);
    memcpy(bytes, &header, sizeof header);
}

static void repair_side_file(char *bytes, size_t size) {
    side_trailer trailer;
    if (size < sizeof trailer) return;
    char *end = bytes + size - sizeof trailer;
    memcpy(&trailer, end, sizeof trailer);
    if (trailer.row_count > (size - sizeof trailer) / sizeof(side_row)) return;
    char *table = end - trailer.row_count * sizeof(side_row);
    for (char *place = table; place < end; place += sizeof(side_row)) {
        side_row row;
        memcpy(&row, place, sizeof row);
        if (row.kind == SIDE_WEIGHT) row.key = sum_of((span){bytes, size}, row.offset, row.size);
        memcpy(place, &row, sizeof row);
    }
    trailer.checksum = hash_bytes((hash){0}, table, (size_t)(end - table));
    memcpy(end, &trailer, sizeof trailer);
}

// Engines also lie inside context models and side files.
static void repair(const char *path, char *bytes, size_t size) {
    static const char magic[] = "\211BRAZEN\n";
    const char *end = bytes + size;
    for (char *at = bytes; (at = memmem(at, (size_t)(end - at), magic, strlen(magic))); at++)
        repair_engine(at, (size_t)(end - at));
    if (text_has_extension(path, ".bin")) repair_side_file(bytes, size);
}

// --- The target ---

// Only an engine on a GPU would read them.
static void import_kernels(span file, arena *arena) {
    file_contents contents;
    const os_mapping mapping = {(const uint8_t *)file.bytes, file.size};
    if (!fuzz_succeeds(file_read_table(mapping, arena, &contents))) return;
    const os_mapping part = file_find_part(&contents, FILE_KERNELS);
    if (part.size < sizeof(hash)) return;
    cache cache = {.arena = {fuzz_allocator}};
    cache_import(&cache, part.bytes + sizeof(hash), part.size - sizeof(hash));
    cache_release(&cache);
}

void fuzz_one(span input, arena *arena) {
    fuzz_unpack_folder(input, repair);
    import_kernels(fuzz_file("model"), arena);
    brazen_engine *engine;
    if (fuzz_succeeds(brazen_engine_open(FUZZ_FOLDER "/model", fuzz_options(NULL), &engine)))
        fuzz_run(engine, arena);
    brazen_engine_destroy(engine);
}
