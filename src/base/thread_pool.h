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

// Returns when all `count` steps are done. The caller works too; while the pool is busy with
// another caller's loop, it works alone.
void thread_pool_run(thread_pool *pool, int64_t count, thread_pool_step *step, void *context);
