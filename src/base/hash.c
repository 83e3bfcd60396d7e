#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FIRST_CAPACITY = 16 };

typedef struct hash_entry {
    const void *key; // null in a free entry
    size_t size;
    uint64_t code;
    void *value;
} hash_entry;

hash hash_bytes(hash before, const void *bytes, size_t size) {
    const XXH128_hash_t own = XXH3_128bits(size ? bytes : "", size);
    const uint64_t both[] = {before.low, before.high, own.low64, own.high64};
    const XXH128_hash_t chained = XXH3_128bits(both, sizeof both);
    return (hash){chained.low64, chained.high64};
}

hash hash_string(hash before, const char *string) {
    return hash_bytes(before, string, strlen(string));
}

static hash_entry entry_for(const void *key, size_t size) {
    if (size == 0) key = "";
    return (hash_entry){key, size, XXH3_64bits(key, size)};
}

// The entry that has the wanted key, or else the free one where it belongs.
static hash_entry *hash_table_probe(const hash_table *table, const hash_entry *wanted) {
    for (uint64_t slot = wanted->code;; slot++) {
        hash_entry *entry = &table->entries[slot & (table->capacity - 1)];
        if (!entry->key || (entry->code == wanted->code && entry->size == wanted->size &&
                            memcmp(entry->key, wanted->key, wanted->size) == 0))
            return entry;
    }
}

static bool hash_table_grow(hash_table *table) {
    hash_table grown = *table;
    grown.capacity = MAX(table->capacity * 2, FIRST_CAPACITY);
    grown.entries = ARENA_NEW(table->arena, hash_entry, grown.capacity);
    if (!grown.entries) return false;
    for (size_t slot = 0; slot < table->capacity; slot++) {
        const hash_entry *entry = &table->entries[slot];
        if (entry->key) *hash_table_probe(&grown, entry) = *entry;
    }
    *table = grown;
    return true;
}

void *hash_table_find(const hash_table *table, const void *key, size_t size) {
    if (table->count == 0) return NULL;
    const hash_entry wanted = entry_for(key, size);
    return hash_table_probe(table, &wanted)->value;
}

void **hash_table_insert(hash_table *table, const void *key, size_t size) {
    if (table->count * 2 >= table->capacity && !hash_table_grow(table)) return NULL;
    const hash_entry wanted = entry_for(key, size);
    hash_entry *entry = hash_table_probe(table, &wanted);
    if (!entry->key) {
        *entry = wanted;
        table->count++;
    }
    return &entry->value;
}

brazen_status *hash_table_put(hash_table *table, const void *key, size_t size, void *value) {
    void **place = hash_table_insert(table, key, size);
    STATUS_TRY_MEMORY(place);
    *place = value;
    return NULL;
}
