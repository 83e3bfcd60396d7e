// Hashes, and a table from byte strings to pointers.
#pragma once

#include "base/memory.h"
#include "base/status.h"

// Wide enough to stand for what was hashed.
typedef struct hash {
    uint64_t low, high;
} hash;

// Chains: pass `(hash){0}`, or the hash of what came before.
hash hash_bytes(hash before, const void *bytes, size_t size);
hash hash_string(hash before, const char *string);
static inline bool hash_equal(hash a, hash b) { return a.low == b.low && a.high == b.high; }

// A cheap step of a 64-bit hash, for keys that are a few numbers.
static inline uint64_t hash_mix(uint64_t before, uint64_t number) {
    const uint64_t mixed = ((before ^ before >> 31) + number + 1) * 0x9e3779b97f4a7c15;
    return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 ^ mixed >> 32;
}

// Ready for use as `{.arena = arena}`. Keys are not copied.
typedef struct hash_table {
    arena *arena;
    struct hash_entry *entries;
    size_t count, capacity;
} hash_table;

void *hash_table_find(const hash_table *table, const void *key, size_t size);

// The place of the key's value, which is null for a new key; null if memory ran out.
// It is valid until the next insertion.
void **hash_table_insert(hash_table *table, const void *key, size_t size);

// Sets the key's value, whether or not it had one.
brazen_status *hash_table_put(hash_table *table, const void *key, size_t size, void *value);
