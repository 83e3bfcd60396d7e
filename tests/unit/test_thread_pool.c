#define _GNU_SOURCE
#include "harness.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os.h"
#include "base/thread_pool.h"

enum { SIZE = 4, MOST_STEPS = 40 };

typedef struct tally {
    atomic_bool busy[SIZE];
    int visits[MOST_STEPS];
} tally;

static thread_pool *new_pool(int size) {
    thread_pool *pool;
    CHECK_SUCCESS(thread_pool_create((brazen_allocator){0}, size, &pool));
    return pool;
}

static void count_visit(void *context, int64_t index, int worker) {
    tally *tally = context;
    CHECK(worker >= 0 && worker < SIZE && !atomic_exchange(&tally->busy[worker], true));
    tally->visits[index]++;
    atomic_store(&tally->busy[worker], false);
}

static void run_loops(void *pool) {
    for (int round = 0; round < 2000; round++) {
        tally tally = {0};
        const int count = round % MOST_STEPS;
        thread_pool_run(pool, count, count_visit, &tally);
        for (int index = 0; index < MOST_STEPS; index++)
            CHECK(tally.visits[index] == (index < count));
    }
}

static void run_nested_loops(void *pool, int64_t index, int worker) {
    (void)index, (void)worker;
    run_loops(pool);
}

// Returns only once every thread of the pool has come.
static void meet(void *arrivals, int64_t index, int worker) {
    (void)index, (void)worker;
    atomic_fetch_add((atomic_int *)arrivals, 1);
    while (atomic_load((atomic_int *)arrivals) < SIZE) sched_yield();
}

static void gather_all_threads(thread_pool *pool) {
    alarm(60);
    atomic_int arrivals = 0;
    thread_pool_run(pool, SIZE, meet, &arrivals);
}

TEST(pool_takes_each_step_once_for_many_callers) {
    thread_pool *pool = new_pool(SIZE);
    os_thread other = {run_loops, pool};
    CHECK(os_start_thread(&other));
    run_loops(pool);
    os_join_thread(&other);
    thread_pool_run(pool, SIZE, run_nested_loops, pool);
    thread_pool_destroy(pool);
}

TEST(pool_wakes_its_threads) {
    thread_pool *pool = new_pool(SIZE);
    for (int round = 0; round < 20; round++) {
        gather_all_threads(pool);
        usleep(round % 2 * 5000);
    }
    thread_pool_destroy(pool);
}

TEST(pool_survives_a_fork) {
    thread_pool *used = new_pool(SIZE), *unused = new_pool(SIZE);
    gather_all_threads(used);
    gather_all_threads(unused);
    const bool is_child = fork() == 0;
    gather_all_threads(used);
    thread_pool_destroy(used);
    thread_pool_destroy(unused);
    if (is_child) _exit(0);
    int outcome;
    CHECK(wait(&outcome) > 0 && outcome == 0);
}

TEST(pool_respects_affinity) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    thread_pool *pool = new_pool(0);
    CHECK(thread_pool_size(pool) == 1);
    thread_pool_destroy(pool);
}
