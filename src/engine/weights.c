#include "engine/weights.h"

#include <string.h>

#include "base/os.h"
#include "engine/recipe.h"
#include "engine/segment.h"
#include "engine/storage.h"

enum { WEIGHTS_FIRST_BUCKETS = 256, WEIGHTS_LEAST_IDLE_BYTES = 16 << 20 };

typedef struct weights_entry {
    hash key;
    storage_piece piece;
    size_t cost; // in bytes
    size_t users;
    bool lasts; // derives from weights alone, so it is kept when idle
    struct weights_entry *next_in_bucket;
    struct weights_entry *older, *newer; // among the idle
} weights_entry;

struct weights_store {
    // Held while a value is computed, too: whoever else wants it would only compute it again.
    os_mutex mutex;
    recipe_kitchen kitchen;
    storage_pool pools[2]; // by `lasts`, so that a lasting value pins no block of passing ones
    weights_entry **buckets;
    size_t bucket_count, entry_count;
    weights_entry idle; // the head of a ring: `newer` than it is the oldest
    size_t idle_cost, used_cost, peak_used_cost;
};

static weights_entry **weights_find(weights_store *store, hash key) {
    weights_entry **link = &store->buckets[key.low % store->bucket_count];
    while (*link && !hash_equal((*link)->key, key)) link = &(*link)->next_in_bucket;
    return link;
}

static brazen_status *weights_grow_buckets(weights_store *store) {
    weights_entry **const old = store->buckets;
    const size_t old_count = store->bucket_count, count = MAX(2 * old_count, WEIGHTS_FIRST_BUCKETS);
    void *buckets = memory_allocate(store->kitchen.allocator, count * sizeof *old);
    STATUS_TRY_MEMORY(buckets);
    store->buckets = memset(buckets, 0, count * sizeof *old);
    store->bucket_count = count;
    for (size_t index = 0; index < old_count; index++)
        while (old[index]) {
            weights_entry *entry = old[index];
            old[index] = entry->next_in_bucket;
            entry->next_in_bucket = NULL;
            *weights_find(store, entry->key) = entry;
        }
    memory_free(store->kitchen.allocator, (void *)old);
    return NULL;
}

static void weights_free(weights_store *store, weights_entry *entry) {
    if (entry->piece.block) storage_pool_return(&store->pools[entry->lasts], entry->piece);
    memory_free(store->kitchen.allocator, entry);
}

static void weights_remove(weights_store *store, weights_entry *entry) {
    *weights_find(store, entry->key) = entry->next_in_bucket;
    store->entry_count--;
    weights_free(store, entry);
}

static void weights_enter_idle(weights_store *store, weights_entry *entry) {
    entry->newer = &store->idle;
    entry->older = store->idle.older;
    entry->older->newer = entry->newer->older = entry;
    store->idle_cost += entry->cost;
}

static void weights_leave_idle(weights_store *store, weights_entry *entry) {
    entry->older->newer = entry->newer;
    entry->newer->older = entry->older;
    store->idle_cost -= entry->cost;
}

static void weights_trim_idle(weights_store *store, size_t most_cost) {
    while (store->idle_cost > most_cost) {
        weights_entry *oldest = store->idle.newer;
        weights_leave_idle(store, oldest);
        weights_remove(store, oldest);
    }
}

static brazen_status *weights_fill(weights_store *store, graph_builder *builder, graph_value *value,
                                   weights_entry *entry) {
    storage_pool *pool = &store->pools[entry->lasts];
    brazen_status *status = storage_pool_take(pool, segment_bytes(value), &entry->piece);
    if (status && store->idle_cost > 0) {
        brazen_status_destroy(status);
        weights_trim_idle(store, 0);
        status = storage_pool_take(pool, segment_bytes(value), &entry->piece);
    }
    if (status) return status;
    return recipe_deliver(&store->kitchen, builder, value, entry->piece.address);
}

static brazen_status *weights_insert(weights_store *store, graph_builder *builder,
                                     graph_value *value, weights_entry **inserted) {
    weights_entry *entry = memory_allocate(store->kitchen.allocator, sizeof *entry);
    STATUS_TRY_MEMORY(entry);
    *entry = (weights_entry){
        .key = value->identity,
        .cost = segment_bytes(value) + SCHEDULE_ALIGNMENT + sizeof *entry,
        // A string is an address in one graph's arena, so no later graph would ask for it.
        .lasts = value->origin == GRAPH_FROM_WEIGHTS && value->type != BRAZEN_STRING,
    };
    brazen_status *status = weights_fill(store, builder, value, entry);
    if (status) {
        weights_free(store, entry);
        return status;
    }
    *weights_find(store, entry->key) = *inserted = entry;
    store->entry_count++;
    return NULL;
}

static brazen_status *weights_use(weights_store *store, graph_builder *builder, graph_value *value,
                                  weights_entry **used) {
    if (store->entry_count == store->bucket_count) STATUS_TRY(weights_grow_buckets(store));
    weights_entry *entry = *weights_find(store, value->identity);
    if (!entry)
        STATUS_TRY(weights_insert(store, builder, value, &entry));
    else if (entry->users == 0)
        weights_leave_idle(store, entry);
    if (entry->users++ == 0) store->used_cost += entry->cost;
    store->peak_used_cost = MAX(store->peak_used_cost, store->used_cost);
    *used = entry;
    return NULL;
}

static void weights_let_go(weights_store *store, weights_entry *entry) {
    if (--entry->users > 0) return;
    store->used_cost -= entry->cost;
    if (entry->lasts)
        weights_enter_idle(store, entry);
    else
        weights_remove(store, entry);
}

static brazen_status *weights_count(weights_claim *claim, graph_value *value) {
    claim->counted.arena = claim->builder->arena;
    void **seen = hash_table_insert(&claim->counted, &value->id, sizeof value->id);
    STATUS_TRY_MEMORY(seen);
    if (!*seen) claim->bytes += segment_bytes(value);
    *seen = value;
    return NULL;
}

static brazen_status *weights_acquire(void *self, graph_value *value, const void **address) {
    weights_claim *claim = self;
    weights_store *store = claim->store;
    STATUS_TRY(graph_take_status(claim->builder));
    value = recipe_source(value);
    STATUS_TRY(weights_count(claim, value));
    // Mapped data outlive the engine's plans, and a graph's own outlive its plan.
    *address = value->data;
    if (value->data && store->kitchen.device->memory == BRAZEN_HOST) return NULL;

    weights_entry **entry = ARENA_APPEND(claim->builder->arena, claim->entries, claim->entry_count);
    STATUS_TRY_MEMORY(entry);
    os_lock(&store->mutex);
    brazen_status *status = weights_use(store, claim->builder, value, entry);
    os_unlock(&store->mutex);
    *address = *entry ? (*entry)->piece.address : NULL;
    return status;
}

backend_weights weights_claim_source(weights_claim *claim) {
    return (backend_weights){weights_acquire, claim, claim->builder};
}

void weights_claim_release(weights_claim *claim) {
    weights_store *store = claim->store;
    os_lock(&store->mutex);
    for (size_t index = 0; index < claim->entry_count; index++)
        if (claim->entries[index]) weights_let_go(store, claim->entries[index]);
    // All that was ever in use at once may stay. More would be packings that no plan wants again.
    weights_trim_idle(store, MAX(store->peak_used_cost, (size_t)WEIGHTS_LEAST_IDLE_BYTES));
    os_unlock(&store->mutex);
}

brazen_status *weights_compute(weights_store *store, graph_builder *builder, graph_value *value,
                               void *target) {
    recipe_kitchen kitchen = store->kitchen;
    kitchen.device = kitchen.host;
    kitchen.device_stream = kitchen.host_stream;
    os_lock(&store->mutex);
    brazen_status *status = recipe_deliver(&kitchen, builder, value, target);
    os_unlock(&store->mutex);
    return status;
}

brazen_status *weights_store_create(brazen_allocator allocator, const model *model, backend *device,
                                    backend *host, weights_store **created) {
    weights_store *store = *created = memory_allocate(allocator, sizeof *store);
    STATUS_TRY_MEMORY(store);
    const storage_pool pool = {.backend = device, .allocator = allocator};
    *store = (weights_store){.kitchen = {allocator, host, device, .model = model},
                             .pools = {pool, pool},
                             .idle = {.older = &store->idle, .newer = &store->idle}};
    backend_stream *stream;
    STATUS_TRY(host->functions->stream_create(host, NULL, &stream));
    store->kitchen.host_stream = stream;
    STATUS_TRY(device->functions->stream_create(device, NULL, &stream));
    store->kitchen.device_stream = stream;
    return NULL;
}

void weights_store_destroy(weights_store *store) {
    if (!store) return;
    const recipe_kitchen *kitchen = &store->kitchen;
    weights_trim_idle(store, 0);
    if (kitchen->host_stream) kitchen->host->functions->stream_destroy(kitchen->host_stream);
    if (kitchen->device_stream) kitchen->device->functions->stream_destroy(kitchen->device_stream);
    memory_free(kitchen->allocator, (void *)store->buckets);
    memory_free(kitchen->allocator, store);
}
