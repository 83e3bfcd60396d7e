#include "cpu/walk.h"

enum {
    LEAST_RUN = 8, // shorter ones are moved through a table of indices
    MOST_STREAMS = 3,
};

void cpu_walk_plan(const cpu_tile *tile, const int64_t *strides, cpu_form form, cpu_walk *walk) {
    cpu_leg *last = walk->legs;
    walk->count = form == CPU_UNIFORM ? CPU_BLOCK : 1;
    *last = (cpu_leg){walk->count, 1, form != CPU_UNIFORM};
    const int first = form == CPU_FULL ? 0 : form == CPU_REPEATED ? tile->block_start : tile->rank;
    for (int index = tile->rank - 1; index >= first; index--) {
        if (strides[index] != last->stride * last->extent) {
            last += last->extent > 1;
            *last = (cpu_leg){1, walk->count, strides[index]};
        }
        last->extent *= tile->extents[index];
        walk->count *= tile->extents[index];
    }
    if (last == walk->legs) *++last = (cpu_leg){1};
    walk->rank = (int)(last - walk->legs) + 1;
}

static void swap_legs(cpu_walk *walk, int a, int b) {
    const cpu_leg first = walk->legs[a];
    walk->legs[a] = walk->legs[b];
    walk->legs[b] = first;
}

// Takes a short contiguous run as one wider element, if the other legs step by whole ones.
static void widen_elements(cpu_walk *walk) {
    cpu_leg *legs = walk->legs;
    const int run = legs[0].extent, size = run * walk->size;
    if (legs[0].stride != 1 || (size != 2 && size != 4 && size != 8)) return;
    for (int index = 1; index < walk->rank; index++)
        if (legs[index].stride % run) return;
    for (int index = 1; index < walk->rank; index++)
        legs[index - 1] =
            (cpu_leg){legs[index].extent, legs[index].lane_stride / run, legs[index].stride / run};
    legs[walk->rank - 1] = (cpu_leg){1};
    walk->size = size;
}

// Puts the legs first that make the best matrix to copy: a long one, and one that is contiguous in
// memory. Returns false if all are short.
static bool find_runs(cpu_walk *walk, ptrdiff_t size) {
    const cpu_leg *legs = walk->legs;
    walk->size = (int)size;
    if (legs[1].stride == 1 && cpu_is_weave(legs[1].extent, legs[0].extent, (size_t)size))
        return true;
    widen_elements(walk);
    if (legs[0].extent < LEAST_RUN && legs[1].extent > 1) {
        int longest = 0;
        for (int index = 1; index < walk->rank; index++)
            if (legs[index].extent > legs[longest].extent) longest = index;
        if (legs[longest].extent < CPU_BLOCK) return false;
        swap_legs(walk, 0, longest);
    }
    for (int index = 2; index < walk->rank; index++)
        if (legs[index].stride == 1) swap_legs(walk, 1, index);
    return true;
}

// A place on a walk, in memory and among the lanes.
typedef struct cursor {
    int64_t offset;
    ptrdiff_t lane;
    int positions[CPU_TILE_RANK];
} cursor;

// Takes a step on the legs after the first two. Returns false at the end.
static bool advance(const cpu_walk *walk, cursor *cursor) {
    for (int index = 2; index < walk->rank; index++) {
        const cpu_leg *leg = &walk->legs[index];
        const bool wraps = ++cursor->positions[index] == leg->extent;
        const ptrdiff_t steps = wraps ? 1 - leg->extent : 1;
        cursor->offset += steps * leg->stride;
        cursor->lane += steps * leg->lane_stride;
        if (!wraps) return true;
        cursor->positions[index] = 0;
    }
    return false;
}

// Moves between memory and lanes, a matrix of the first two legs at a time.
static void move_runs(const cpu_level *level, const cpu_walk *walk, char *memory, char *lanes,
                      bool writes) {
    const ptrdiff_t size = walk->size;
    const cpu_movers *movers = level->movers[size];
    const cpu_leg columns = walk->legs[0], rows = walk->legs[1];
    const cpu_strides outside = {rows.stride, columns.stride};
    const cpu_strides inside = {rows.lane_stride, columns.lane_stride};
    cursor cursor = {0};
    do {
        char *far = memory + cursor.offset * size, *near = lanes + cursor.lane * size;
        if (writes)
            movers->copy(far, outside, near, inside, rows.extent, columns.extent);
        else
            movers->copy(near, inside, far, outside, rows.extent, columns.extent);
    } while (advance(walk, &cursor));
}

bool cpu_walk_move(const cpu_level *level, cpu_walk *walk, ptrdiff_t size, char *memory,
                   char *lanes, bool writes) {
    if (!find_runs(walk, size)) return false;
    move_runs(level, walk, memory, lanes, writes);
    return true;
}

// A forecast that has fallen behind is dropped.
void cpu_walk_forecast(const cpu_frame *frame, const cpu_step *step, int64_t base,
                       const cpu_walk *walk) {
    if (!frame->streams || !cpu_walk_is_dense(walk)) return;
    const buffer *buffer = step->instruction->buffer;
    if (!buffer || base + 2 * (int64_t)walk->count > buffer->count) return;
    cpu_forecast *forecast = &frame->worker->forecast;
    const int due = forecast->count - forecast->next;
    if (due == 0 || due > MOST_STREAMS || forecast->count == CPU_FORECAST_RUNS)
        cpu_forecast_clear(forecast);
    const size_t size = number_bytes(buffer->type);
    cpu_forecast_add(forecast,
                     (const char *)frame->worker->addresses[buffer->index] +
                         (size_t)(base + walk->count) * size,
                     (size_t)walk->count * size);
}

bool cpu_find_stripes(const cpu_tile *tile, const int64_t *strides, int lane_stride,
                      const char *start, ptrdiff_t size, cpu_stripes *stripes) {
    const int row = tile->row_start, last = tile->rank - 1;
    if (row > last || strides[last] != lane_stride) return false;
    for (int index = 0; index < row - 1; index++)
        if (strides[index] != strides[index + 1] * tile->extents[index + 1]) return false;
    const ptrdiff_t step = (row == last ? CPU_BLOCK * strides[last] : strides[row]) * size;
    *stripes = (cpu_stripes){(char *)start, row > 0 ? strides[row - 1] * size : 0, step, step};
    return true;
}
