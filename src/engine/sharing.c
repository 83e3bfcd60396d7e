#include "engine/sharing.h"

brazen_status *sharing_create(arena *arena, size_t output_count, sharing *sharing) {
    *sharing = (struct sharing){ARENA_NEW(arena, run_home, output_count),
                                ARENA_NEW(arena, int, output_count), output_count};
    STATUS_TRY_MEMORY(sharing->outputs && sharing->inputs);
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

// An output shares an input's memory only if nothing else lies there.
static int sharing_find(const sharing *sharing, size_t input_count, size_t own) {
    const run_home home = sharing->seen[own];
    int slot = SHARING_NONE;
    for (size_t other = 0; other < sharing->seen_count; other++) {
        if (other == own || !run_homes_overlap(sharing->seen[other], home)) continue;
        if (slot != SHARING_NONE || other >= input_count ||
            !homes_equal(sharing->seen[other], home))
            return SHARING_NONE;
        slot = (int)other;
    }
    return slot;
}

brazen_status *sharing_update(sharing *sharing, const run *run, size_t input_count, bool *changed) {
    const size_t count = input_count + sharing->output_count;
    while (sharing->seen_capacity < count)
        STATUS_TRY_MEMORY(ARENA_APPEND(run->arena, sharing->seen, sharing->seen_capacity));
    bool is_stale = count != sharing->seen_count;
    is_stale |= sharing_see(sharing->seen, run->homes, input_count);
    is_stale |= sharing_see(sharing->seen + input_count, sharing->outputs, sharing->output_count);
    sharing->seen_count = count;
    *changed = false;
    if (!is_stale) return NULL;

    sharing->shared_count = 0;
    for (size_t port = 0; port < sharing->output_count; port++) {
        const int slot = run_suits_kernels(run, sharing->outputs[port])
                             ? sharing_find(sharing, input_count, input_count + port)
                             : SHARING_NONE;
        *changed |= slot != sharing->inputs[port];
        sharing->inputs[port] = slot;
        sharing->shared_count += slot != SHARING_NONE;
    }
    return NULL;
}
