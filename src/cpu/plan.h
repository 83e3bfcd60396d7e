// What the kinds of kernel share: the planner that prepares them, and the workers that run them.
#pragma once

#include "backend/backend.h"
#include "base/thread_pool.h"
#include "cpu/window.h"

typedef struct cpu_needs {
    size_t frame_bytes;   // for each worker's interpreter
    size_t scratch_bytes; // for each worker
    size_t shared_bytes;  // for all of them together
} cpu_needs;

typedef struct cpu_planner {
    arena *arena; // lives as long as the plan
    const cpu_level *level;
    backend_weights weights;
    void **addresses; // by buffer; those of weights are filled in as kernels ask for them
    int thread_count;
    cpu_needs needs; // the most of any kernel
} cpu_planner;

// The address of a recipe's elements, unless the builder has failed.
brazen_status *cpu_planner_acquire(cpu_planner *planner, graph_value *recipe, const void **address);

// Makes sure that a run will have the address of a buffer that a kernel reads.
brazen_status *cpu_planner_will_read(cpu_planner *planner, const buffer *buffer);

// Into how many parts, up to `most`, to cut each of `tasks` to keep all threads equally busy.
int64_t cpu_parts_for_threads(int threads, int64_t tasks, int64_t most);

// Among how many tasks to share tiles that have so many elements in all.
int64_t cpu_tasks_for_tiles(const cpu_planner *planner, int64_t tiles, int64_t elements);

// Makes room for an array at the end of a layout of `*bytes`, and returns its offset. A layout that
// overflows stays at a size that no allocation can have.
size_t cpu_reserve(size_t *bytes, int64_t count, size_t size);

// What one thread works with. Its memory holds nothing from one kernel to the next.
typedef struct cpu_worker {
    _Alignas(MEMORY_ALIGNMENT) const cpu_level *level;
    void *const *addresses;
    char *frame, *scratch, *shared;
    const cpu_window *window; // which stores to a handed buffer go to
    // What an earlier task has left in its scratch: a part of the kernel whose round has this
    // `self`.
    const void *held_self;
    int64_t held_part;
    uint32_t fault; // the lowest that it has met, or 0
    cpu_forecast forecast;
} cpu_worker;

typedef void cpu_task(const void *self, cpu_worker *worker, int64_t index);

// A kernel is one or two rounds of independent tasks. How they are shared out changes no value.
typedef struct cpu_round {
    cpu_task *task;
    const void *self;
    int64_t count;
} cpu_round;

typedef struct cpu_kernel {
    const char *tactic;
    cpu_round prelude, work; // the first packs an operand or sums parts, if it has any tasks
} cpu_kernel;

typedef brazen_status *cpu_prepare(cpu_planner *planner, const kernel *kernel, cpu_kernel *result);
cpu_prepare cpu_prepare_map, cpu_prepare_rows, cpu_prepare_scan, cpu_prepare_sort,
    cpu_prepare_matmul, cpu_prepare_conv, cpu_prepare_chain, cpu_prepare_attention;
