#include "cuda/trials.h"

#include <math.h>

#include "cuda/plan.h"

enum { ROUNDS = 4, CHAIN_LENGTH = 8, FILLER = 0x2c };

// Beside a kernel shorter than this, the gaps between launches would decide.
static const double short_seconds = 50e-6;

typedef struct track {
    cuda_device *device;
    const schedule *schedule;
    backend_weights weights;
    backend_stream *stream;
    void *memory, **addresses;
    size_t bytes;
} track;

// Inputs and outputs follow the scratch buffers. Returns the bytes that it all takes.
static size_t place_buffers(const schedule *schedule, char *memory, void **addresses) {
    size_t end = schedule->scratch_bytes;
    for (size_t index = 0; index < schedule->buffer_count; index++) {
        const buffer *buffer = schedule->buffers[index];
        if (memory)
            addresses[index] = memory + (buffer->role == BUFFER_SCRATCH ? buffer->offset : end);
        if (buffer->role == BUFFER_INPUT || buffer->role == BUFFER_OUTPUT)
            end += (size_t)round_up((int64_t)buffer_bytes(buffer), SCHEDULE_ALIGNMENT);
    }
    return end;
}

// The filler is a small number in every float type, and keeps the GPU busy while we launch.
static brazen_status *fill_buffers(const track *track) {
    return DRIVER_CALL(&track->device->driver, cuMemsetD8Async, track->memory, FILLER, track->bytes,
                       ((cuda_stream *)track->stream)->handle);
}

static brazen_status *time_singly(const track *track, backend_plan *plan, size_t count,
                                  arena *scratch, double *least) {
    backend_kernel_report *reports = ARENA_NEW(scratch, backend_kernel_report, count);
    STATUS_TRY_MEMORY(reports);
    for (int round = 0; round < ROUNDS; round++) {
        STATUS_TRY(fill_buffers(track));
        STATUS_TRY(cuda_plan_run(plan, track->stream, track->addresses, reports));
        for (size_t trial = 0; trial < count; trial++)
            least[trial] =
                round ? fmin(least[trial], reports[trial].seconds) : reports[trial].seconds;
    }
    return NULL;
}

// The first two runs make the graph, and keep the GPU busy until the timed ones are queued.
static brazen_status *time_runs(const track *track, backend_plan *chain, driver_event **marks,
                                double *least) {
    const cuda_stream *stream = (cuda_stream *)track->stream;
    STATUS_TRY(fill_buffers(track));
    for (int run = -1; run <= ROUNDS; run++) {
        STATUS_TRY(cuda_plan_run(chain, track->stream, track->addresses, NULL));
        if (run >= 0) STATUS_TRY(cuda_stream_mark(stream, &marks[run]));
    }
    DRIVER_TRY(&track->device->driver, cuStreamSynchronize, stream->handle);
    for (int run = 0; run < ROUNDS; run++) {
        double seconds = 0;
        STATUS_TRY(
            cuda_seconds_between(&track->device->driver, marks[run], marks[run + 1], &seconds));
        *least = run ? fmin(*least, seconds / CHAIN_LENGTH) : seconds / CHAIN_LENGTH;
    }
    return NULL;
}

// As a network would run it: in a graph, each launch overlapping the one before.
static brazen_status *time_in_chain(const track *track, cuda_choice trial, double *seconds) {
    cuda_choice links[CHAIN_LENGTH];
    for (int link = 0; link < CHAIN_LENGTH; link++) links[link] = trial;
    backend_plan *chain = NULL;
    STATUS_TRY(cuda_plan_of_choices(track->device, links, CHAIN_LENGTH, track->weights, &chain));
    driver_event *marks[ROUNDS + 1] = {0};
    brazen_status *status = time_runs(track, chain, marks, seconds);
    for (int run = 0; run <= ROUNDS && marks[run]; run++)
        track->device->driver.cuEventDestroy(marks[run]);
    cuda_plan_destroy(chain);
    return status;
}

// A kernel's trials lie together, and are all timed in the same way.
static brazen_status *time_all(track *track, backend_plan *plan, const cuda_choice *trials,
                               size_t count, arena *scratch, double *seconds) {
    backend *backend = &track->device->backend;
    track->bytes = place_buffers(track->schedule, NULL, NULL);
    track->addresses = ARENA_NEW(scratch, void *, track->schedule->buffer_count);
    STATUS_TRY_MEMORY(track->addresses);
    STATUS_TRY(cuda_stream_create(backend, NULL, &track->stream));
    STATUS_TRY(cuda_allocate(backend, track->bytes, &track->memory));
    place_buffers(track->schedule, track->memory, track->addresses);
    STATUS_TRY(time_singly(track, plan, count, scratch, seconds));
    bool is_short = false;
    for (size_t trial = 0; trial < count; trial++) {
        if (trial == 0 || trials[trial].kernel != trials[trial - 1].kernel)
            is_short = seconds[trial] < short_seconds;
        if (is_short) STATUS_TRY(time_in_chain(track, trials[trial], &seconds[trial]));
    }
    return NULL;
}

brazen_status *cuda_time_trials(cuda_device *device, const schedule *schedule,
                                backend_weights weights, const cuda_choice *trials, size_t count,
                                arena *scratch, const double **seconds) {
    double *times = ARENA_NEW(scratch, double, count);
    STATUS_TRY_MEMORY(times);
    track track = {device, schedule, weights};
    backend_plan *plan = NULL;
    brazen_status *status = cuda_plan_of_choices(device, trials, count, weights, &plan);
    if (!status) status = time_all(&track, plan, trials, count, scratch, times);
    cuda_release(&device->backend, track.memory);
    cuda_stream_destroy(track.stream);
    cuda_plan_destroy(plan);
    *seconds = status ? NULL : times;
    // What the estimates choose may need less memory, or be compiled already.
    const bool lacks_compiler = status && !plan && !cuda_modules_can_compile(&device->modules);
    if (brazen_status_code(status) != BRAZEN_OUT_OF_MEMORY && !lacks_compiler) return status;
    status_log(device->options.logger, BRAZEN_DETAIL, "tactics are estimated, not timed: %s",
               brazen_status_message(status));
    brazen_status_destroy(status);
    return NULL;
}
