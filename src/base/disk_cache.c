// An entry is a file named after its key, which holds a checksum of key and bytes, then the bytes.
// Its modification time is that of its last use.
#include "base/disk_cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "base/text.h"

#define ENTRY_SUFFIX ".brazen-cache"

// Listing the folder costs more than storing, so only large entries and a sample of keys cause it.
enum { SIZE_LIMIT = 512 << 20, LARGE_ENTRY = 1 << 20, STORES_PER_TRIM = 16, DISK_BLOCK = 4096 };

const char *disk_cache_folder(arena *arena, const char *chosen) {
    if (!chosen || !*chosen) chosen = os_variable("BRAZEN_CACHE_DIR");
    if (chosen) return arena_copy_string(arena, chosen);
    const char *parent = os_cache_folder(arena);
    return parent ? arena_print(arena, "%s/brazen", parent) : NULL;
}

static const char *entry_path(arena *arena, const char *folder, hash key) {
    if (!folder) return NULL;
    return arena_print(arena, "%s/%016" PRIx64 "%016" PRIx64 ENTRY_SUFFIX, folder, key.high,
                       key.low);
}

// The copy is what gets checked, since another process could be changing the file.
static const void *copy_if_intact(os_mapping file, hash key, arena *arena, size_t *size) {
    hash checksum;
    if (file.size < sizeof checksum) return NULL;
    memcpy(&checksum, file.bytes, sizeof checksum);
    const size_t length = file.size - sizeof checksum;
    const char *bytes = arena_copy_text(arena, (const char *)file.bytes + sizeof checksum, length);
    if (!bytes || !hash_equal(checksum, hash_bytes(key, bytes, length))) return NULL;
    *size = length;
    return bytes;
}

const void *disk_cache_load(const char *folder, hash key, arena *arena, size_t *size) {
    *size = 0;
    const char *path = entry_path(arena, folder, key);
    os_mapping file;
    if (!path || os_file_kind_of(path) != OS_PLAIN_FILE ||
        !status_succeeds(os_map_file(path, &file)))
        return NULL;
    const void *bytes = copy_if_intact(file, key, arena, size);
    os_unmap_file(&file);
    if (bytes) os_touch_file(path);
    return bytes;
}

static bool write_entry(arena *scratch, const char *folder, hash key, const void *bytes,
                        size_t size) {
    const char *path = entry_path(scratch, folder, key);
    if (!path || os_file_kind_of(path) == OS_SPECIAL_FILE) return false;
    hash *entry = arena_allocate(scratch, sizeof *entry + size, 1);
    if (!entry) return false;
    *entry = hash_bytes(key, bytes, size);
    if (size) memcpy(entry + 1, bytes, size);
    return status_succeeds(os_create_folder(folder)) &&
           status_succeeds(os_write_file(path, entry, sizeof *entry + size));
}

void disk_cache_store(const char *folder, hash key, const void *bytes, size_t size) {
    arena scratch = {0};
    const bool written = size < SIZE_LIMIT && write_entry(&scratch, folder, key, bytes, size);
    arena_release(&scratch);
    if (written && (size >= LARGE_ENTRY || key.low % STORES_PER_TRIM == 0))
        disk_cache_trim(folder, SIZE_LIMIT);
}

// An entry, or what a killed process left of one.
static bool belongs_to_cache(const char *name) {
    const char *suffix = strrchr(name, '.');
    return (suffix && strcmp(suffix, ENTRY_SUFFIX) == 0) || text_after(name, OS_UNFINISHED_PREFIX);
}

static int newest_first(const void *left, const void *right) {
    const os_file *a = left, *b = right;
    return (a->modified < b->modified) - (a->modified > b->modified);
}

void disk_cache_trim(const char *folder, uint64_t limit) {
    arena scratch = {0};
    size_t count;
    os_file *files = os_list_files(&scratch, folder, &count);
    if (count) qsort(files, count, sizeof *files, newest_first);
    uint64_t total = 0;
    for (size_t index = 0; index < count; index++) {
        if (!belongs_to_cache(files[index].name)) continue;
        total += (uint64_t)round_up((int64_t)files[index].size, DISK_BLOCK);
        if (total > limit) os_remove_file(files[index].path);
    }
    arena_release(&scratch);
}
