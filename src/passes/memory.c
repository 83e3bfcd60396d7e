// Walks the kernels in order. A buffer takes the smallest gap that fits when it is first written,
// and gives it back after it is last read. If that leaves much unused, the buffers are fitted
// together anew, largest first, which takes quadratic time.
#include <stdlib.h>
#include <string.h>

#include "passes/placement.h"

enum { MOST_REFITTED_BUFFERS = 4096, TOLERATED_WASTE_PERCENT = 5 };

// Each buffer searches the gaps, so beyond these the smallest is given up.
enum { MOST_GAPS = 256 };

// --- Lifetimes ---

typedef struct census {
    lifetime *lifetimes;
    int position;
} census;

static void note_use(void *self, const buffer *buffer) {
    const census *census = self;
    lifetime *lifetime = &census->lifetimes[buffer->index];
    if (lifetime->first == PLACEMENT_NONE) lifetime->first = census->position;
    lifetime->last = census->position;
}

const lifetime *memory_find_lifetimes(scheduler *scheduler) {
    const schedule *schedule = scheduler->schedule;
    census census = {scheduler_allocate(scheduler, schedule->buffer_count, sizeof(lifetime))};
    if (!census.lifetimes) return NULL;
    for (size_t index = 0; index < schedule->buffer_count; index++)
        census.lifetimes[index] = (lifetime){PLACEMENT_NONE, PLACEMENT_NONE};
    for (; census.position < (int)schedule->kernel_count; census.position++)
        kernel_visit_buffers(&schedule->kernels[census.position], note_use, &census);
    return census.lifetimes;
}

// --- In the order of first use ---

typedef struct gap {
    size_t offset, size;
} gap;

typedef struct planner {
    buffer **buffers;
    gap *gaps; // in the order of their offsets; no two touch
    size_t gap_count, end;
    size_t live_bytes, most_live_bytes;
    const lifetime *lifetimes;
    bool *is_placed;
    int kernel;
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
    const bool wraps = __builtin_add_overflow(planner->end, size, &planner->end);
    const uint64_t end = planner->end;
    planner->overflows |= wraps || end > INT64_MAX / 2;
    return planner->end - size;
}

static void forget_smallest_gap(planner *planner) {
    gap *smallest = planner->gaps;
    for (gap *gap = planner->gaps; gap < planner->gaps + planner->gap_count; gap++)
        if (gap->size < smallest->size) smallest = gap;
    remove_gap(planner, smallest);
}

static void give_back(planner *planner, gap freed) {
    if (planner->gap_count == MOST_GAPS) forget_smallest_gap(planner);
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

static void place_if_new(void *self, const buffer *buffer) {
    planner *planner = self;
    if (buffer->role != BUFFER_SCRATCH || planner->is_placed[buffer->index]) return;
    planner->is_placed[buffer->index] = true;
    planner->buffers[buffer->index]->offset = take(planner, aligned_size(buffer));
    planner->live_bytes += aligned_size(buffer);
    planner->most_live_bytes = MAX(planner->most_live_bytes, planner->live_bytes);
}

static void free_if_done(void *self, const buffer *buffer) {
    planner *planner = self;
    if (!planner->is_placed[buffer->index] ||
        planner->lifetimes[buffer->index].last != planner->kernel)
        return;
    planner->is_placed[buffer->index] = false;
    give_back(planner, (gap){buffer->offset, aligned_size(buffer)});
    planner->live_bytes -= aligned_size(buffer);
}

// --- Largest first ---

// A buffer, in memory and in time.
typedef struct slab {
    size_t offset, size;
    lifetime life;
    buffer *buffer;
} slab;

static int compare_slabs(const void *left, const void *right) {
    const slab *a = left, *b = right;
    if (a->size != b->size) return a->size > b->size ? -1 : 1;
    return b->buffer->index - a->buffer->index;
}

// Puts slab number `count` at the lowest offset that is free, and sorts it in among those before
// it, which are in the order of their offsets. Returns where it ends.
static size_t fit_slab(slab *slabs, size_t count) {
    slab added = slabs[count];
    for (const slab *other = slabs; other < slabs + count; other++) {
        if (other->offset >= added.offset + added.size) break;
        if (other->life.first <= added.life.last && added.life.first <= other->life.last)
            added.offset = MAX(added.offset, other->offset + other->size);
    }
    for (; count > 0 && slabs[count - 1].offset > added.offset; count--)
        slabs[count] = slabs[count - 1];
    slabs[count] = added;
    return added.offset + added.size;
}

static void refit(scheduler *scheduler, const planner *planner) {
    schedule *schedule = scheduler->schedule;
    slab *slabs = scheduler_allocate(scheduler, schedule->buffer_count, sizeof *slabs);
    if (!slabs) return;
    size_t count = 0, end = 0;
    for (size_t index = 0; index < schedule->buffer_count; index++)
        if (planner->buffers[index]->role == BUFFER_SCRATCH)
            slabs[count++] = (slab){0, aligned_size(planner->buffers[index]),
                                    planner->lifetimes[index], planner->buffers[index]};
    qsort(slabs, count, sizeof *slabs, compare_slabs);
    for (size_t placed = 0; placed < count; placed++) {
        const size_t slab_end = fit_slab(slabs, placed);
        end = MAX(end, slab_end);
    }
    if (end >= schedule->scratch_bytes) return;
    schedule->scratch_bytes = end;
    for (size_t index = 0; index < count; index++)
        slabs[index].buffer->offset = slabs[index].offset;
}

void memory_pass(scheduler *scheduler) {
    schedule *schedule = scheduler->schedule;
    planner planner = {
        .buffers = schedule->buffers,
        .gaps = scheduler_allocate(scheduler, MOST_GAPS, sizeof(gap)),
        .lifetimes = memory_find_lifetimes(scheduler),
        .is_placed = scheduler_allocate(scheduler, schedule->buffer_count, sizeof(bool)),
    };
    if (graph_failed(scheduler->builder)) return;
    for (; planner.kernel < (int)schedule->kernel_count; planner.kernel++) {
        kernel_visit_buffers(&schedule->kernels[planner.kernel], place_if_new, &planner);
        kernel_visit_buffers(&schedule->kernels[planner.kernel], free_if_done, &planner);
    }
    schedule->scratch_bytes = planner.end;
    schedule->live_bytes = planner.most_live_bytes;
    if (planner.end / (100 + TOLERATED_WASTE_PERCENT) > planner.most_live_bytes / 100 &&
        schedule->buffer_count <= MOST_REFITTED_BUFFERS)
        refit(scheduler, &planner);
    if (planner.overflows)
        graph_fail(scheduler->builder, BRAZEN_OUT_OF_MEMORY,
                   "its tensors are too large for any memory; check the sizes that they come from");
}
