#define _GNU_SOURCE
#include "harness.h"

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
    while (atomic_load((atomic_int *)arrivals) < SIZE) os_pause(0);
}

static void gather_all_threads(thread_pool *pool) {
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

#ifndef _WIN32
#include <sched.h>
#include <sys/wait.h>
#include <time.h>

#include "base/os_posix.h"

// Threads that went on spinning would use the processor in every wait, until the time limit.
TEST(pool_rests_when_idle) {
    enum { WAIT_MICROSECONDS = 50000 };
    thread_pool *pool = new_pool(SIZE);
    gather_all_threads(pool);
    for (clock_t used = CLOCKS_PER_SEC; used > CLOCKS_PER_SEC / 1000;) {
        const clock_t before = clock();
        usleep(WAIT_MICROSECONDS);
        used = clock() - before;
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

static void write_text(const char *path, const char *text) {
    CHECK_SUCCESS(os_write_file(path, text, strlen(text)));
}

TEST(pool_respects_a_containers_quota) {
    const os_control_groups paths = {"membership", "unified", "older"};
    CHECK(os_apply_quotas(64, paths) == 64);

    CHECK_SUCCESS(os_create_folder("unified/pod/container"));
    write_text("membership", "0::/pod/container\n");
    write_text("unified/pod/container/cpu.max", "max 100000\n");
    CHECK(os_apply_quotas(64, paths) == 64);
    write_text("unified/pod/cpu.max", "250000 100000\n");
    CHECK(os_apply_quotas(64, paths) == 3 && os_apply_quotas(2, paths) == 2);

    CHECK_SUCCESS(os_create_folder("older"));
    write_text("membership", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n");
    write_text("older/cpu.cfs_period_us", "100000\n");
    write_text("older/cpu.cfs_quota_us", "-1\n");
    CHECK(os_apply_quotas(64, paths) == 64);
    write_text("older/cpu.cfs_quota_us", "50000\n");
    CHECK(os_apply_quotas(64, paths) == 1);
}
#endif
