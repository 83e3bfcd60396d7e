// Runs the steps of a loop on several threads.
#pragma once

#include "base/status.h"

typedef struct thread_pool thread_pool;

// `worker` is below the pool's size, and no two steps of one loop have the same at the same time.
typedef void thread_pool_step(void *context, int64_t index, int worker);

// A size of 0 is one thread for each core. Threads start when first needed, and sleep when idle.
brazen_status *thread_pool_create(brazen_allocator allocator, int size, thread_pool **pool);
void thread_pool_destroy(thread_pool *pool);
int thread_pool_size(const thread_pool *pool);

typedef struct thread_share {
    int64_t first, end;
} thread_share;

// Part `number` of `count` units, when they are cut into `parts` that differ by one at most.
static inline thread_share thread_pool_share(int64_t count, int64_t parts, int64_t number) {
    const int64_t least = count / parts, spare = count % parts;
    const int64_t first = number * least + MIN(number, spare);
    return (thread_share){first, first + least + (number < spare)};
}

// Returns when all `count` steps are done. The caller works too; while the pool is busy with
// another caller's loop, it works alone.
void thread_pool_run(thread_pool *pool, int64_t count, thread_pool_step *step, void *context);
