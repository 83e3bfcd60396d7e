// Walks the kernels in order. A buffer takes the smallest gap that fits when it is first written,
// and gives it back after it is last read.
#include <string.h>

#include "passes/placement.h"

typedef struct gap {
    size_t offset, size;
} gap;

typedef struct planner {
    buffer **buffers;
    gap *gaps; // in the order of their offsets; no two touch
    size_t gap_count, end;
    size_t *last_uses; // by buffer
    bool *is_placed;
    size_t kernel;
    bool overflows;
} planner;

static size_t aligned_size(const buffer *buffer) {
    return (size_t)round_up((int64_t)buffer_bytes(buffer), SCHEDULE_ALIGNMENT);
}

static void remove_gap(planner *planner, gap *removed) {
    const gap *end = planner->gaps + --planner->gap_count;
    memmove(removed, removed + 1, (size_t)(end - removed) * sizeof *removed);
}

static size_t take(planner *planner, size_t size) {
    gap *best = NULL;
    for (gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++)
        if (gap->size >= size && (!best || gap->size < best->size)) best = gap;
    if (best) {
        const size_t offset = best->offset;
        *best = (gap){offset + size, best->size - size};
        if (best->size == 0) remove_gap(planner, best);
        return offset;
    }
    const gap last = planner->gap_count ? planner->gaps[planner->gap_count - 1] : (gap){0};
    if (last.size && last.offset + last.size == planner->end) {
        planner->end = last.offset;
        planner->gap_count--;
    }
    planner->overflows |=
        __builtin_add_overflow(planner->end, size, &planner->end) || planner->end > INT64_MAX / 2;
    return planner->end - size;
}

static void give_back(planner *planner, gap freed) {
    gap *place = planner->gaps + planner->gap_count++;
    for (; place > planner->gaps && place[-1].offset > freed.offset; place--) place[0] = place[-1];
    *place = freed;
    if (place + 1 < planner->gaps + planner->gap_count &&
        freed.offset + freed.size == place[1].offset) {
        place->size += place[1].size;
        remove_gap(planner, place + 1);
    }
    if (place > planner->gaps && place[-1].offset + place[-1].size == place->offset) {
        place[-1].size += place->size;
        remove_gap(planner, place);
    }
}

static void note_use(void *self, const buffer *buffer) {
    planner *planner = self;
    planner->last_uses[buffer->index] = planner->kernel;
}

static void place_if_new(void *self, const buffer *buffer) {
    planner *planner = self;
    if (buffer->role != BUFFER_SCRATCH || planner->is_placed[buffer->index]) return;
    planner->is_placed[buffer->index] = true;
    planner->buffers[buffer->index]->offset = take(planner, aligned_size(buffer));
}

static void free_if_done(void *self, const buffer *buffer) {
    planner *planner = self;
    if (!planner->is_placed[buffer->index] || planner->last_uses[buffer->index] != planner->kernel)
        return;
    planner->is_placed[buffer->index] = false;
    give_back(planner, (gap){buffer->offset, aligned_size(buffer)});
}

void memory_pass(scheduler *scheduler) {
    schedule *schedule = scheduler->schedule;
    planner planner = {
        .buffers = schedule->buffers,
        .gaps = scheduler_allocate(scheduler, schedule->buffer_count + 1, sizeof(gap)),
        .last_uses = scheduler_allocate(scheduler, schedule->buffer_count, sizeof(size_t)),
        .is_placed = scheduler_allocate(scheduler, schedule->buffer_count, sizeof(bool)),
    };
    if (graph_failed(scheduler->builder)) return;
    for (planner.kernel = 0; planner.kernel < schedule->kernel_count; planner.kernel++)
        kernel_visit_buffers(&schedule->kernels[planner.kernel], note_use, &planner);
    for (planner.kernel = 0; planner.kernel < schedule->kernel_count; planner.kernel++) {
        kernel_visit_buffers(&schedule->kernels[planner.kernel], place_if_new, &planner);
        kernel_visit_buffers(&schedule->kernels[planner.kernel], free_if_done, &planner);
    }
    schedule->scratch_bytes = planner.end;
    if (planner.overflows)
        graph_fail(scheduler->builder, BRAZEN_OUT_OF_MEMORY,
                   "its tensors are too large for any memory; check the sizes that they come from");
}
