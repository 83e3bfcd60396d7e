// Things that threads take in turn.
#pragma once

#include "base/os.h"

enum { POOL_CAPACITY = 66 };

// Ready for use when zeroed.
typedef struct pool {
    os_mutex mutex;
    atomic_uint count;
    void *items[POOL_CAPACITY];
} pool;

// Waits until there is one.
void *pool_take(pool *pool);
void pool_give(pool *pool, void *item);
