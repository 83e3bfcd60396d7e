#include "base/cache.h"

#include <string.h>

#include "base/disk_cache.h"

typedef struct cache_entry {
    hash key;
    cache_item item;
    bool is_kept;
} cache_entry;

typedef struct cache_heading {
    hash key;
    uint64_t size;
} cache_heading;

void cache_release(cache *cache) { arena_release(&cache->arena); }

static cache_entry *cache_entry_of(const cache *cache, hash key) {
    return hash_table_find(&cache->by_key, &key, sizeof key);
}

static cache_entry *cache_add_entry(cache *cache, hash key) {
    cache->by_key.arena = &cache->arena;
    cache_entry *entry = arena_copy(&cache->arena, &(cache_entry){key}, 1, sizeof *entry);
    void **place = entry ? hash_table_insert(&cache->by_key, &entry->key, sizeof key) : NULL;
    if (place) *place = entry;
    return place ? entry : NULL;
}

cache_item cache_find(cache *cache, hash key) {
    os_lock(&cache->lock);
    const cache_entry *entry = cache_entry_of(cache, key);
    const cache_item item = entry ? entry->item : (cache_item){0};
    os_unlock(&cache->lock);
    return item;
}

void cache_hold(cache *cache, hash key, const void *bytes, size_t size) {
    os_lock(&cache->lock);
    cache_entry *entry = cache_entry_of(cache, key);
    if (!entry) entry = cache_add_entry(cache, key);
    const void *copy = entry && bytes ? arena_copy(&cache->arena, bytes, size, 1) : NULL;
    if (entry) entry->item = (cache_item){copy, copy ? size : 0};
    os_unlock(&cache->lock);
}

cache_item cache_load(cache *cache, hash key) {
    const cache_item held = cache_find(cache, key);
    if (held.bytes) return held;
    arena scratch = {.allocator = cache->arena.allocator};
    size_t size = 0;
    const void *bytes = disk_cache_load(cache->folder, key, &scratch, &size);
    if (bytes) cache_hold(cache, key, bytes, size);
    arena_release(&scratch);
    return cache_find(cache, key);
}

void cache_store(cache *cache, hash key, const void *bytes, size_t size) {
    cache_hold(cache, key, bytes, size);
    disk_cache_store(cache->folder, key, bytes, size);
}

void cache_keep(cache *cache, hash key) {
    os_lock(&cache->lock);
    cache_entry *entry = cache_entry_of(cache, key);
    if (entry && !entry->is_kept && ARENA_APPEND(&cache->arena, cache->kept, cache->kept_count)) {
        cache->kept[cache->kept_count - 1] = entry;
        entry->is_kept = true;
    }
    os_unlock(&cache->lock);
}

void cache_export(cache *cache, text *items) {
    os_lock(&cache->lock);
    for (size_t index = 0; index < cache->kept_count; index++) {
        const cache_entry *entry = cache->kept[index];
        if (!entry->item.bytes) continue;
        const cache_heading heading = {entry->key, entry->item.size};
        text_append_bytes(items, &heading, sizeof heading);
        text_append_bytes(items, entry->item.bytes, entry->item.size);
    }
    os_unlock(&cache->lock);
}

void cache_import(cache *cache, const uint8_t *items, size_t size) {
    cache->has_imports = true;
    cache_heading heading;
    for (size_t start = 0; size - start >= sizeof heading; start += heading.size) {
        memcpy(&heading, items + start, sizeof heading);
        start += sizeof heading;
        if (heading.size > size - start) return;
        cache_hold(cache, heading.key, items + start, heading.size);
    }
}
