#include "engine/sharing.h"

#include <stdlib.h>

brazen_status *sharing_create(arena *arena, size_t output_count, sharing *sharing) {
    *sharing = (struct sharing){ARENA_NEW(arena, run_home, output_count),
                                ARENA_NEW(arena, int, output_count),
                                ARENA_NEW(arena, bool, output_count), output_count};
    STATUS_TRY_MEMORY(sharing->outputs && sharing->inputs && sharing->overlaps);
    for (size_t port = 0; port < output_count; port++) sharing->inputs[port] = SHARING_NONE;
    return NULL;
}

static bool homes_equal(run_home a, run_home b) {
    return a.data == b.data && a.size == b.size && a.memory == b.memory;
}

// Returns whether any of the homes is new.
static bool sharing_see(run_home *seen, const run_home *homes, size_t count) {
    bool differs = false;
    for (size_t index = 0; index < count; index++) {
        differs |= !homes_equal(seen[index], homes[index]);
        seen[index] = homes[index];
    }
    return differs;
}

// Of equal homes the input comes first, as it does among those seen.
static int compare_homes(const void *left, const void *right) {
    const run_home *a = *(const run_home *const *)left, *b = *(const run_home *const *)right;
    if (a->memory != b->memory) return a->memory < b->memory ? -1 : 1;
    if (a->data != b->data) return (uintptr_t)a->data < (uintptr_t)b->data ? -1 : 1;
    return (a > b) - (a < b);
}

// How many sorted homes, from the first on, hang together by their overlaps.
static size_t count_cluster(const run_home *const *homes, size_t count) {
    run_home whole = *homes[0];
    size_t size = 1;
    for (; size < count && run_homes_overlap(whole, *homes[size]); size++) {
        const size_t offset = (uintptr_t)homes[size]->data - (uintptr_t)whole.data;
        whole.size = MAX(whole.size, offset + homes[size]->size);
    }
    return size;
}

// An output shares an input's memory only if nothing else lies there.
static void sharing_judge(sharing *sharing, const run *run, const run_home *const *cluster,
                          size_t size, bool *changed) {
    const run_home *outputs = sharing->seen + sharing->seen_count - sharing->output_count;
    const bool is_pair = size == 2 && cluster[0] < outputs &&
                         homes_equal(*cluster[0], *cluster[1]) &&
                         run_suits_kernels(run, *cluster[0]);
    const int slot = is_pair ? (int)(cluster[0] - sharing->seen) : SHARING_NONE;
    for (size_t index = 0; index < size; index++) {
        if (cluster[index] < outputs) continue;
        const ptrdiff_t port = cluster[index] - outputs;
        *changed |= slot != sharing->inputs[port];
        sharing->inputs[port] = slot;
        sharing->overlaps[port] = size > 1;
        sharing->shared_count += is_pair;
    }
}

static void sharing_judge_all(sharing *sharing, const run *run, bool *changed) {
    sharing->shared_count = 0;
    size_t count = 0;
    for (const run_home *home = sharing->seen; home < sharing->seen + sharing->seen_count; home++) {
        if (home->data && home->size)
            sharing->sorted[count++] = home;
        else
            sharing_judge(sharing, run, &home, 1, changed);
    }
    qsort((void *)sharing->sorted, count, sizeof *sharing->sorted, compare_homes);
    for (size_t first = 0, size; first < count; first += size) {
        size = count_cluster(sharing->sorted + first, count - first);
        sharing_judge(sharing, run, sharing->sorted + first, size, changed);
    }
}

brazen_status *sharing_update(sharing *sharing, const run *run, size_t input_count, bool *changed) {
    const size_t count = input_count + sharing->output_count;
    while (sharing->seen_capacity < count)
        STATUS_TRY_MEMORY(ARENA_APPEND(run->arena, sharing->seen, sharing->seen_capacity));
    while (sharing->sorted_capacity < count)
        STATUS_TRY_MEMORY(ARENA_APPEND(run->arena, sharing->sorted, sharing->sorted_capacity));
    bool is_stale = count != sharing->seen_count;
    is_stale |= sharing_see(sharing->seen, run->homes, input_count);
    is_stale |= sharing_see(sharing->seen + input_count, sharing->outputs, sharing->output_count);
    sharing->seen_count = count;
    *changed = false;
    if (is_stale) sharing_judge_all(sharing, run, changed);
    return NULL;
}
