// A loop is open while its caller works on it. Workers that arrive in that time join in, and the
// caller waits only for those, so a sleeping or descheduled thread never holds a loop up.
// Each thread starts on its own share of the steps, and then helps with the others'. So it tends to
// get the same part of one loop after the other, whose data is in its cache.
#include "base/thread_pool.h"

#include <limits.h>
#include <string.h>

#include "base/os.h"

// Spinning bridges the small kernels that one thread runs alone: some hundreds of microseconds.
enum { SPIN_COUNT = 1 << 14, CACHE_LINE = 64 };

// A number that threads can wait on.
typedef struct beacon {
    _Alignas(CACHE_LINE) atomic_uint value;
    atomic_int sleepers;
} beacon;

typedef struct worker {
    _Alignas(CACHE_LINE) _Atomic int64_t next; // of its share
    int64_t end;
    os_thread thread;
    thread_pool *pool;
} worker;

struct thread_pool {
    brazen_allocator allocator;
    int size, started;
    unsigned generation; // of the process that started the threads
    atomic_uint claim;   // the generation of the process whose caller has the pool, or 0
    atomic_bool open, stopping;
    thread_pool_step *step;
    void *context;
    int shares;
    beacon loops, visitors;
    worker workers[]; // the caller is worker 0
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static unsigned beacon_await_change(beacon *beacon, unsigned seen) {
    for (int spins = 0;; spins++) {
        const unsigned value = atomic_load(&beacon->value);
        if (value != seen) return value;
        if (spins < SPIN_COUNT) {
            relax();
            continue;
        }
        atomic_fetch_add(&beacon->sleepers, 1);
        os_sleep_on(&beacon->value, seen);
        atomic_fetch_sub(&beacon->sleepers, 1);
    }
}

static void beacon_wake(beacon *beacon, int most_threads) {
    if (atomic_load(&beacon->sleepers) > 0) os_wake(&beacon->value, most_threads);
}

static void take_steps(thread_pool *pool, int worker_number) {
    for (int turn = 0; turn < pool->shares; turn++) {
        worker *owner = &pool->workers[(worker_number + turn) % pool->shares];
        if (atomic_load(&owner->next) >= owner->end) continue;
        for (int64_t index; (index = atomic_fetch_add(&owner->next, 1)) < owner->end;)
            pool->step(pool->context, index, worker_number);
    }
}

static void share_out(thread_pool *pool, int64_t count, int shares) {
    pool->shares = shares;
    for (int number = 0; number < shares; number++) {
        const thread_share share = thread_pool_share(count, shares, number);
        atomic_store_explicit(&pool->workers[number].next, share.first, memory_order_relaxed);
        pool->workers[number].end = share.end;
    }
}

static void serve(void *argument) {
    const worker *self = argument;
    thread_pool *pool = self->pool;
    unsigned seen = atomic_load(&pool->loops.value);
    while (!atomic_load(&pool->stopping)) {
        atomic_fetch_add(&pool->visitors.value, 1);
        if (atomic_load(&pool->open)) take_steps(pool, (int)(self - pool->workers));
        if (atomic_fetch_sub(&pool->visitors.value, 1) == 1) beacon_wake(&pool->visitors, 1);
        seen = beacon_await_change(&pool->loops, seen);
    }
}

// The child of a `fork` has none of the threads, and perhaps a loop that was cut off.
static void forget_lost_threads(thread_pool *pool, unsigned generation) {
    if (pool->generation == generation) return;
    pool->generation = generation;
    pool->started = 0;
    atomic_store(&pool->open, false);
    memset(&pool->loops, 0, sizeof pool->loops);
    memset(&pool->visitors, 0, sizeof pool->visitors);
}

// If the system refuses a thread, the others do its share.
static void start_threads(thread_pool *pool, int wanted) {
    for (; pool->started < wanted; pool->started++) {
        worker *next = &pool->workers[pool->started + 1];
        next->thread = (os_thread){serve, next};
        next->pool = pool;
        if (!os_start_thread(&next->thread)) return;
    }
}

brazen_status *thread_pool_create(brazen_allocator allocator, int size, thread_pool **pool) {
    if (size <= 0) size = os_core_count();
    *pool = memory_allocate(allocator, sizeof **pool + (size_t)size * sizeof(worker));
    STATUS_TRY_MEMORY(*pool);
    memset(*pool, 0, sizeof **pool);
    (*pool)->allocator = allocator;
    (*pool)->size = size;
    return NULL;
}

void thread_pool_destroy(thread_pool *pool) {
    if (!pool) return;
    forget_lost_threads(pool, os_process_generation());
    atomic_store(&pool->stopping, true);
    atomic_fetch_add(&pool->loops.value, 1);
    beacon_wake(&pool->loops, INT_MAX);
    for (int number = 1; number <= pool->started; number++)
        os_join_thread(&pool->workers[number].thread);
    memory_free(pool->allocator, pool);
}

int thread_pool_size(const thread_pool *pool) { return pool->size; }

void thread_pool_run(thread_pool *pool, int64_t count, thread_pool_step *step, void *context) {
    const unsigned generation = os_process_generation();
    const int others = (int)MIN(count, pool->size) - 1;
    if (others <= 0 || atomic_exchange(&pool->claim, generation) == generation) {
        for (int64_t index = 0; index < count; index++) step(context, index, 0);
        return;
    }
    forget_lost_threads(pool, generation);
    pool->step = step;
    pool->context = context;
    share_out(pool, count, others + 1);
    atomic_store(&pool->open, true);
    atomic_fetch_add(&pool->loops.value, 1);
    beacon_wake(&pool->loops, others);
    start_threads(pool, others);

    take_steps(pool, 0);

    atomic_store(&pool->open, false);
    for (unsigned visitors = atomic_load(&pool->visitors.value); visitors > 0;)
        visitors = beacon_await_change(&pool->visitors, visitors);
    atomic_store(&pool->claim, 0);
}
