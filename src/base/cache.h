// Byte strings by hash that took time to make: compiled kernels, and the winners of timings. They
// are held in memory, in front of the disk cache, and an engine file carries those that are kept.
// It can only save time: without memory, an item is a miss. Any thread may use it.
#pragma once

#include "base/hash.h"
#include "base/os.h"
#include "base/text.h"

// Ready for use as `{.folder = folder, .arena = {.allocator = allocator}}`. It must not move.
typedef struct cache {
    const char *folder;    // of the disk cache, or null
    atomic_int recordings; // the engine files that are being built from it now
    bool has_imports;      // settled before threads share it
    os_mutex lock;         // guards what follows
    arena arena;
    hash_table by_key;
    struct cache_entry **kept;
    size_t kept_count;
} cache;

// The bytes last as long as the cache, and are null for a miss.
typedef struct cache_item {
    const void *bytes;
    size_t size;
} cache_item;

void cache_release(cache *cache);

// These work on memory alone. The bytes are copied, and null ones remove the item.
cache_item cache_find(cache *cache, hash key);
void cache_hold(cache *cache, hash key, const void *bytes, size_t size);

// These reach the disk too.
cache_item cache_load(cache *cache, hash key);
void cache_store(cache *cache, hash key, const void *bytes, size_t size);

// Marks an item, if it is held, as one that `cache_export` writes.
void cache_keep(cache *cache, hash key);

// Each item is its key, its size in 64 bits, and its bytes. Importing stops at a broken one.
void cache_export(cache *cache, text *items);
void cache_import(cache *cache, const uint8_t *items, size_t size);
