#include "pool.h"

void *pool_take(pool *pool) {
    for (;;) {
        os_lock(&pool->mutex);
        void *item = pool->count > 0 ? pool->items[--pool->count] : NULL;
        os_unlock(&pool->mutex);
        if (item) return item;
        os_sleep_on(&pool->count, 0);
    }
}

void pool_give(pool *pool, void *item) {
    os_lock(&pool->mutex);
    pool->items[pool->count] = item;
    pool->count++;
    os_unlock(&pool->mutex);
    os_wake(&pool->count, 1);
}
