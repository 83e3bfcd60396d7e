// A run in progress: its stream, its memory, and the slots in which its tensors lie. Slots are
// numbered as they come: the seed, the inputs, then the outputs of each segment.
#pragma once

#include "engine/segment.h"
#include "engine/state.h"
#include "engine/storage.h"

// Where a slot's tensor is when it is not, or not only, where kernels use it.
typedef struct run_home {
    void *data; // or null
    brazen_memory memory;
    size_t size;
} run_home;

// The memory behind the slots of one run.
typedef struct run_frame {
    storage_stack device, host;
} run_frame;

typedef struct run {
    arena *arena; // the context's
    backend *device;
    backend_stream *stream;
    storage_stack scratch;
    // The second frame is used only by callers who feed a run's outputs to the next.
    run_frame frames[2], *frame;

    void **addresses; // on the device; null until a segment needs the slot
    run_home *homes;
    size_t slot_count, address_capacity, home_capacity;

    bool busy;              // the stream has work that has not been waited for
    const segment *suspect; // the one among that work that can report a fault
    const char *overflowed; // the node that a wait has found too large for float16; or null

    team *team;         // or null
    bool is_called_off; // a meeting has failed, so every rank knows that this run has
    bool is_unsettled;  // the ranks have yet to compare how a run has ended

    context_report *report; // null unless profiling
    arena *report_arena;
} run;

// It must not move, and must be destroyed even if this fails.
brazen_status *run_create(const brazen_engine *engine, void *native_stream, arena *arena, run *run);
void run_destroy(run *run);

// Whether `data` lies in the memory of the last run.
bool run_owns(const run *run, const void *data);

// Whether kernels can use a tensor where it is.
bool run_suits_kernels(const run *run, run_home home);

// Whether two homes share memory.
bool run_homes_overlap(run_home a, run_home b);

// Empties the slots. With `keeps_last`, the last run's memory stays as it is.
void run_begin(run *run, bool keeps_last);

// Each adds a slot. An output's home may be null; if not, call `run_deliver` when it is computed.
brazen_status *run_add_input(run *run, run_home home);
// One that `overlaps` another slot's home is computed aside.
brazen_status *run_add_output(run *run, run_home home, bool overlaps);
// For an output that its segment has planned to write over the input at the same home.
brazen_status *run_add_output_in_place(run *run, run_home home);

// The segment's outputs are the slots from `first_output` on.
brazen_status *run_segment(run *run, segment *segment, size_t first_output);

// Copies a slot to its home, unless it was computed there.
brazen_status *run_deliver(run *run, size_t slot);

// The address of a slot's tensor in `memory`. In host memory it is ready to be read.
brazen_status *run_locate(run *run, size_t slot, brazen_memory memory, void **data);

brazen_status *run_wait(run *run);

// --- With other ranks. Without any, these do nothing. ---

// Passes a status on, once the ranks have compared theirs. One's overflow counts for all.
brazen_status *run_meet(run *run, world_meeting meeting, brazen_status *status);

// Sets the flag if any rank has it set.
brazen_status *run_vote(run *run, const char *occasion, bool *flag);
