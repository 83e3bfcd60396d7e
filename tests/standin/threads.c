// Runs a kernel's blocks one after the other, and a block's threads on fibers. A fiber whose thread
// ends takes the next, so a kernel in which no thread waits for another is a plain loop.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "standin.h"

enum { THREADS_STACK_BYTES = 256 << 10, THREADS_STATIC_SHARED_BYTES = 48 << 10 };

__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *, size_t);

typedef struct fiber {
    void *jump[5];
    char *stack;
    bool started;
    unsigned thread;
    // What it waits for in its warp.
    unsigned mask;
    void *record;
    standin_completion *complete;
} fiber;

typedef struct fiber_list {
    fiber *items[STANDIN_MAX_THREADS];
    unsigned count;
} fiber_list;

typedef struct warp {
    unsigned arrived, exited;
    fiber *lanes[STANDIN_WARP];
} warp;

static struct {
    const standin_launch *launch;
    const void *arguments;
    fiber host, fibers[STANDIN_MAX_THREADS], *running;
    unsigned fiber_count;
    // The last to become ready runs first, so a warp gets as far ahead of the others as it can.
    fiber_list idle, ready, at_barrier;
    warp warps[STANDIN_MAX_THREADS / STANDIN_WARP];
    unsigned begun, ended, votes, last_votes;
    bool failed;
    struct sigaction host_handler;
} grid;

static _Thread_local __attribute__((tls_model("initial-exec"))) bool threads_in_kernel;

standin_machine standin_the_machine;

static void list_push(fiber_list *list, fiber *item) { list->items[list->count++] = item; }
static fiber *list_pop(fiber_list *list) { return list->items[--list->count]; }

// --- Switching. The compiler's own jumps make no system call, as `swapcontext` does. ---

static void threads_work(void);

static __attribute__((noinline)) _Noreturn void threads_jump(fiber *target) {
    grid.running = target;
    standin_the_machine.thread.x = target->thread;
    if (target->started) __builtin_longjmp(target->jump, 1);

    if (!target->stack) {
        target->stack = mmap(NULL, THREADS_STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (target->stack == MAP_FAILED) abort();
        mprotect(target->stack, STANDIN_PAGE, PROT_NONE);
    }
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(target->stack, THREADS_STACK_BYTES);
    // Staggered, or the tops of all stacks would compete for one set of the cache.
    const size_t stagger = (size_t)(target - grid.fibers) % 64 * 320;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = target->stack, .ss_size = THREADS_STACK_BYTES - stagger};
    makecontext(&context, threads_work, 0);
    target->started = true;
    setcontext(&context);
    abort();
}

static __attribute__((noinline)) void threads_switch(fiber *target) {
    if (target != grid.running && !__builtin_setjmp(grid.running->jump)) threads_jump(target);
}

void standin_fail(const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    standin_refuse("kernel %s, block %u, thread %u: %s", grid.launch->kernel->name,
                   standin_the_machine.block.x, grid.running->thread, cause);
    grid.failed = true;
    threads_jump(&grid.host);
}

// --- Scheduling ---

static fiber *threads_next(void) {
    if (grid.ready.count) return list_pop(&grid.ready);
    if (grid.ended == grid.launch->threads) return &grid.host;
    if (grid.begun == grid.launch->threads)
        standin_fail("all threads wait; some miss a barrier or a warp's instruction");
    return grid.idle.count ? list_pop(&grid.idle) : &grid.fibers[grid.fiber_count++];
}

static void threads_open_barrier_if_full(void) {
    if (grid.at_barrier.count + grid.ended < grid.launch->threads) return;
    for (unsigned index = 0; index < grid.at_barrier.count; index++)
        list_push(&grid.ready, grid.at_barrier.items[index]);
    grid.at_barrier.count = 0;
    grid.last_votes = grid.votes;
    grid.votes = 0;
}

static unsigned threads_barrier(bool vote) {
    grid.votes += vote;
    list_push(&grid.at_barrier, grid.running);
    threads_open_barrier_if_full();
    threads_switch(threads_next());
    return grid.last_votes;
}

static void threads_complete_if_all_came(warp *group, const fiber *waiting) {
    if (waiting->mask & ~(group->arrived | group->exited)) return;
    const unsigned members = waiting->mask & group->arrived;
    void *records[STANDIN_WARP] = {0};
    for (unsigned rest = members; rest; rest &= rest - 1) {
        fiber *lane = group->lanes[__builtin_ctz(rest)];
        if (lane->complete != waiting->complete || lane->mask != waiting->mask)
            standin_fail("the lanes of a warp meet at different instructions");
        records[__builtin_ctz(rest)] = lane->record;
        list_push(&grid.ready, lane);
    }
    group->arrived &= ~members;
    waiting->complete(records);
}

void standin_meet(unsigned mask, void *record, standin_completion *complete) {
    fiber *self = grid.running;
    warp *group = &grid.warps[self->thread / STANDIN_WARP];
    const unsigned lane = self->thread % STANDIN_WARP;
    if (!(mask >> lane & 1)) standin_fail("a lane is not in its own mask");
    self->mask = mask;
    self->record = record;
    self->complete = complete;
    group->lanes[lane] = self;
    group->arrived |= 1U << lane;
    threads_complete_if_all_came(group, self);
    threads_switch(threads_next());
}

static void threads_end(unsigned thread) {
    standin_finish_copies();
    grid.ended++;
    warp *group = &grid.warps[thread / STANDIN_WARP];
    group->exited |= 1U << thread % STANDIN_WARP;
    for (unsigned rest = group->arrived; rest; rest &= (rest - 1) & group->arrived)
        threads_complete_if_all_came(group, group->lanes[__builtin_ctz(rest)]);
    threads_open_barrier_if_full();
}

// Odd blocks start with their last thread, so that neither order can be relied on.
static void threads_work(void) {
    for (;;) {
        const unsigned turn = grid.begun++;
        const unsigned thread =
            standin_the_machine.block.x % 2 ? grid.launch->threads - 1 - turn : turn;
        standin_the_machine.thread.x = grid.running->thread = thread;
        grid.launch->kernel->run(grid.arguments);
        threads_end(thread);
        list_push(&grid.idle, grid.running);
        threads_switch(threads_next());
    }
}

// --- Shared memory: the kernel's zero-initialised data, which hold nothing else ---

void standin_check_shared(const void *address, unsigned bytes) {
    const standin_kernel *kernel = grid.launch->kernel;
    const uintptr_t offset = (uintptr_t)address - (uintptr_t)kernel->dynamic_shared;
    const bool is_static = (const char *)address >= kernel->static_shared &&
                           (const char *)address + bytes <= kernel->static_shared_end;
    if ((uintptr_t)address % bytes != 0) standin_fail("an address in shared memory is not aligned");
    if (!is_static &&
        (offset >= grid.launch->shared_bytes || offset + bytes > grid.launch->shared_bytes))
        standin_fail("offset %td lies outside the block's %u bytes of shared memory",
                     (ptrdiff_t)offset, grid.launch->shared_bytes);
}

static bool threads_run_block(unsigned index) {
    const standin_launch *launch = grid.launch;
    const standin_kernel *kernel = launch->kernel;
    enum { MARGIN = 1024 };
    // By words, as `memset` would trip over AddressSanitizer's zones between the variables.
    for (volatile uint32_t *word =
             (void *)(kernel->static_shared + (-(uintptr_t)kernel->static_shared & 3));
         (char *)(word + 1) <= kernel->static_shared_end; word++)
        *word = UINT32_MAX;
    memset(kernel->dynamic_shared, STANDIN_POISON, launch->shared_bytes + MARGIN);

    standin_the_machine.block.x = index;
    grid.begun = grid.ended = grid.votes = 0;
    for (unsigned first = 0; first < launch->threads; first += STANDIN_WARP) {
        const unsigned lanes = launch->threads - first;
        warp *group = &grid.warps[first / STANDIN_WARP];
        group->arrived = 0;
        group->exited = lanes < STANDIN_WARP ? ~0U << lanes : 0;
    }
    threads_switch(threads_next());
    if (grid.failed) return false;
    return standin_is_filled(kernel->dynamic_shared + launch->shared_bytes, STANDIN_POISON,
                             MARGIN) ||
           !standin_refuse("kernel %s writes past its shared memory", kernel->name);
}

// --- Kernels ---

static void threads_on_fault(int signal, siginfo_t *details, void *context) {
    (void)context;
    if (!threads_in_kernel)
        sigaction(signal, &grid.host_handler, NULL);
    else if (!standin_memory_open(details->si_addr))
        standin_fail("%p is outside every allocation", details->si_addr);
}

static void threads_fail_at(const char *cause, const char *file, unsigned line) {
    standin_fail("%s at %s:%u", cause, file, line);
}

static void threads_forget_fibers(void) {
    for (unsigned index = 0; index < grid.fiber_count; index++) grid.fibers[index].started = false;
    grid.fiber_count = grid.idle.count = grid.ready.count = grid.at_barrier.count = 0;
}

bool standin_run(const standin_launch *launch, const void *arguments) {
    const standin_kernel *kernel = launch->kernel;
    if (!STANDIN_SANITIZE &&
        kernel->static_shared_end - kernel->static_shared > THREADS_STATIC_SHARED_BYTES + 2048)
        return !standin_refuse("kernel %s has too much static shared memory", kernel->name);
    standin_the_machine = (standin_machine){
        .block_size = {launch->threads, 1, 1},
        .grid_size = {launch->blocks, 1, 1},
        .fail = threads_fail_at,
        .barrier = threads_barrier,
    };
    standin_add_instructions(&standin_the_machine);
    *kernel->machine = &standin_the_machine;
    grid.launch = launch;
    grid.arguments = arguments;
    grid.running = &grid.host;
    grid.host.started = true;
    grid.failed = false;

    const struct sigaction handler = {.sa_sigaction = threads_on_fault,
                                      .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGSEGV, &handler, &grid.host_handler);
    threads_in_kernel = true;
    bool sound = true;
    for (unsigned index = 0; index < launch->blocks && sound; index++)
        sound = threads_run_block(index);
    threads_in_kernel = false;
    sigaction(SIGSEGV, &grid.host_handler, NULL);
    if (grid.failed) threads_forget_fibers();
    return sound;
}
