#include "engine/run.h"

enum { RUN_ALIGNMENT = 16 }; // what a schedule assumes of its inputs and outputs

brazen_status *run_create(const brazen_engine *engine, void *native_stream, arena *arena,
                          run *run) {
    backend *device = engine->device;
    const run_frame frame = {{device, arena->allocator}, {engine->host, arena->allocator}};
    *run = (struct run){.arena = arena,
                        .device = device,
                        .team = engine->team,
                        .scratch = frame.device,
                        .frames = {frame, frame},
                        .frame = &run->frames[0]};
    backend_stream *stream;
    STATUS_TRY(device->functions->stream_create(device, native_stream, &stream));
    run->stream = stream;
    return NULL;
}

void run_destroy(run *run) {
    storage_stack_release(&run->scratch);
    for (size_t index = 0; index < ARRAY_COUNT(run->frames); index++) {
        storage_stack_release(&run->frames[index].device);
        storage_stack_release(&run->frames[index].host);
    }
    if (run->stream) run->device->functions->stream_destroy(run->stream);
}

bool run_owns(const run *run, const void *data) {
    return storage_stack_contains(&run->frame->device, data) ||
           storage_stack_contains(&run->frame->host, data);
}

void run_begin(run *run, bool keeps_last) {
    if (keeps_last) run->frame = &run->frames[run->frame == &run->frames[0]];
    storage_stack_begin_round(&run->scratch);
    storage_stack_begin_round(&run->frame->device);
    storage_stack_begin_round(&run->frame->host);
    run->slot_count = 0;
}

static brazen_status *run_add(run *run, run_home home, void *address) {
    if (run->slot_count == run->address_capacity)
        STATUS_TRY_MEMORY(ARENA_APPEND(run->arena, run->addresses, run->address_capacity));
    if (run->slot_count == run->home_capacity)
        STATUS_TRY_MEMORY(ARENA_APPEND(run->arena, run->homes, run->home_capacity));
    run->homes[run->slot_count] = home;
    run->addresses[run->slot_count++] = address;
    return NULL;
}

bool run_suits_kernels(const run *run, run_home home) {
    return home.data && home.memory == run->device->memory &&
           (uintptr_t)home.data % RUN_ALIGNMENT == 0;
}

bool run_homes_overlap(run_home a, run_home b) {
    const uintptr_t a_start = (uintptr_t)a.data, b_start = (uintptr_t)b.data;
    return a.data && b.data && a.memory == b.memory && a_start < b_start + b.size &&
           b_start < a_start + a.size;
}

brazen_status *run_add_input(run *run, run_home home) {
    return run_add(run, home, run_suits_kernels(run, home) ? home.data : NULL);
}

brazen_status *run_add_output(run *run, run_home home, bool overlaps) {
    void *address = home.data;
    if (!run_suits_kernels(run, home) || overlaps)
        STATUS_TRY(storage_stack_take(&run->frame->device, home.size, &address));
    return run_add(run, home, address);
}

brazen_status *run_add_output_in_place(run *run, run_home home) {
    return run_add(run, home, home.data);
}

static brazen_status *run_copy(run *run, void *target, brazen_memory target_memory,
                               const void *source, brazen_memory source_memory, size_t size) {
    if (size == 0) return NULL;
    run->busy = true;
    return run->device->functions->copy(run->stream, target, target_memory, source, source_memory,
                                        size);
}

// Inputs are staged on demand, so one that no kernel reads is never copied.
static brazen_status *run_stage(run *run, size_t slot) {
    if (run->addresses[slot]) return NULL;
    const run_home *home = &run->homes[slot];
    STATUS_TRY(storage_stack_take(&run->frame->device, home->size, &run->addresses[slot]));
    return run_copy(run, run->addresses[slot], run->device->memory, home->data, home->memory,
                    home->size);
}

static brazen_status *run_record(run *run, const schedule *schedule,
                                 const backend_kernel_report *timings) {
    context_report *report = run->report;
    report->scratch_bytes = MAX(report->scratch_bytes, schedule->scratch_bytes);
    report->live_bytes = MAX(report->live_bytes, schedule->live_bytes);
    for (size_t index = 0; index < schedule->kernel_count; index++) {
        context_kernel_report *row =
            ARENA_APPEND(run->report_arena, report->kernels, report->kernel_count);
        STATUS_TRY_MEMORY(row);
        *row = (context_kernel_report){&schedule->kernels[index], timings[index]};
    }
    return NULL;
}

brazen_status *run_meet(run *run, world_meeting meeting, brazen_status *status) {
    if (!run->team) return status;
    meeting.flags = run->overflowed != NULL;
    status = world_meet(&meeting, status);
    if (meeting.flags && !run->overflowed) run->overflowed = "(on another rank)";
    run->is_called_off = status != NULL;
    return status;
}

brazen_status *run_vote(run *run, const char *occasion, bool *flag) {
    if (!run->team) return NULL;
    world_meeting meeting = {occasion, .flags = *flag};
    STATUS_TRY(world_meet(&meeting, NULL));
    *flag = meeting.flags;
    return NULL;
}

// No collective starts before all ranks are known to have the same ones.
static brazen_status *run_launch(run *run, segment *segment, size_t first_output, void *scratch,
                                 backend_kernel_report *timings) {
    const bool exchanges = run->team && segment->schedule.collective_count > 0;
    const world_meeting meeting = {timings ? "starting to time a run" : "starting a run",
                                   segment->schedule.collectives,
                                   "they would exchange tensors of other sizes or types; give all "
                                   "ranks the same model, and inputs of the same shapes"};
    if (exchanges) {
        STATUS_TRY(run_meet(run, meeting, NULL));
        team_begin_launch(run->team);
    }
    brazen_status *status = segment_run(segment, run->stream, run->addresses,
                                        run->addresses + first_output, scratch, timings);
    return exchanges ? team_end_launch(run->team, run->stream, status) : status;
}

brazen_status *run_segment(run *run, segment *segment, size_t first_output) {
    const schedule *schedule = &segment->schedule;
    if (!segment->plan) return NULL;
    // A fault is only a number, so one segment at a time may be able to report it.
    if (schedule->fault_count > 0) {
        if (run->suspect && run->suspect != segment) STATUS_TRY(run_wait(run));
        run->suspect = segment;
    }
    run->busy = true;
    for (size_t index = 0; index < schedule->buffer_count; index++)
        if (schedule->buffers[index]->role == BUFFER_INPUT)
            STATUS_TRY(run_stage(run, (size_t)schedule->buffers[index]->slot));

    void *scratch = NULL;
    storage_stack_rewind(&run->scratch);
    if (schedule->scratch_bytes > 0)
        STATUS_TRY(storage_stack_take(&run->scratch, schedule->scratch_bytes, &scratch));
    backend_kernel_report *timings = NULL;
    if (run->report)
        STATUS_TRY_MEMORY(
            timings = ARENA_NEW(run->report_arena, backend_kernel_report, schedule->kernel_count));
    STATUS_TRY(run_launch(run, segment, first_output, scratch, timings));
    return timings ? run_record(run, schedule, timings) : NULL;
}

brazen_status *run_deliver(run *run, size_t slot) {
    const run_home *home = &run->homes[slot];
    if (!home->data || home->data == run->addresses[slot]) return NULL;
    return run_copy(run, home->data, home->memory, run->addresses[slot], run->device->memory,
                    home->size);
}

// Makes a copy in host memory the slot's home.
static brazen_status *run_fetch(run *run, size_t slot) {
    run_home *home = &run->homes[slot];
    const void *source = run->addresses[slot] ? run->addresses[slot] : home->data;
    void *copy;
    STATUS_TRY(storage_stack_take(&run->frame->host, home->size, &copy));
    STATUS_TRY(run_copy(run, copy, BRAZEN_HOST, source, run->device->memory, home->size));
    *home = (run_home){copy, BRAZEN_HOST, home->size};
    return NULL;
}

brazen_status *run_locate(run *run, size_t slot, brazen_memory memory, void **data) {
    const run_home *home = &run->homes[slot];
    if (home->data && home->memory == memory) {
        *data = home->data;
    } else if (memory == run->device->memory) {
        *data = run->addresses[slot];
    } else {
        STATUS_TRY(run_fetch(run, slot));
        *data = home->data;
    }
    return memory == BRAZEN_HOST ? run_wait(run) : NULL;
}

brazen_status *run_wait(run *run) {
    if (!run->busy) return NULL;
    const segment *suspect = run->suspect;
    run->busy = false;
    run->suspect = NULL;
    return segment_wait(run->device, run->stream, suspect, &run->overflowed);
}
