#include "media/pipeline.h"

#include <limits.h>
#include <string.h>

enum { SPARE_FRAMES = 2 }; // in each ring, so that one stage's hiccup does not stall the next

// Frame number n has the slot n % count.
typedef struct ring {
    struct ring_slot {
        void *frame;
        bool is_ready;
    } * slots;
    int64_t count;
} ring;

typedef struct lane {
    struct pipeline *pipeline;
    tiler_worker *worker;
    os_thread thread;
    bool is_started;
} lane;

typedef struct pipeline {
    const tiler *tiler;
    pipeline_ends ends;
    int factor, before, after; // the last two count the frames that a result looks at
    ring sources, results;
    lane *lanes; // the reader's, then the workers'

    os_mutex mutex; // for all that follows, and the slots' `is_ready`
    atomic_uint changes;
    int64_t read, begun, written; // sources, results and results
    bool is_warm, has_ended, is_stopped;
    brazen_status *failure, *reading_failure;
    pipeline_times times;
} pipeline;

static struct ring_slot *slot_of(const ring *ring, int64_t number) {
    return &ring->slots[number % ring->count];
}

// --- Waiting. These are called with the mutex held. ---

static void announce(pipeline *pipeline) {
    pipeline->changes++;
    os_wake(&pipeline->changes, INT_MAX);
}

// Returns false if the pipeline stops first.
static bool wait_until(pipeline *pipeline, bool (*holds)(const struct pipeline *pipeline)) {
    while (!pipeline->is_stopped && !holds(pipeline)) {
        const unsigned seen = pipeline->changes;
        os_unlock(&pipeline->mutex);
        os_sleep_on(&pipeline->changes, seen);
        os_lock(&pipeline->mutex);
    }
    return !pipeline->is_stopped;
}

static void stop(pipeline *pipeline, brazen_status *failure) {
    pipeline->failure = status_first(pipeline->failure, failure);
    pipeline->is_stopped = true;
    announce(pipeline);
}

// A stage does its work between these two, without the mutex.
static double begin_stage(pipeline *pipeline) {
    os_unlock(&pipeline->mutex);
    return os_seconds();
}

static void end_stage(pipeline *pipeline, double start, int64_t number, double *total) {
    const double seconds = os_seconds() - start;
    os_lock(&pipeline->mutex);
    if (number > 0) *total += seconds;
    announce(pipeline);
}

static bool is_past_end(const pipeline *pipeline, int64_t result) {
    return pipeline->has_ended && result >= pipeline->read * pipeline->factor;
}

static bool can_read(const pipeline *pipeline) {
    const int64_t oldest = pipeline->written / pipeline->factor - pipeline->before;
    return pipeline->read < MAX(oldest, 0) + pipeline->sources.count;
}

// The first run compiles and times kernels, which it does best with the device to itself.
static bool can_work(const pipeline *pipeline) {
    const int64_t next = pipeline->begun;
    if (is_past_end(pipeline, next)) return true;
    const bool has_sources =
        pipeline->has_ended || next / pipeline->factor + pipeline->after < pipeline->read;
    const bool must_wait = !pipeline->is_warm && next > (pipeline->factor > 1);
    return has_sources && !must_wait && next < pipeline->written + pipeline->results.count;
}

static bool can_write(const pipeline *pipeline) {
    return is_past_end(pipeline, pipeline->written) ||
           slot_of(&pipeline->results, pipeline->written)->is_ready;
}

// --- The stages ---

static void read_frames(void *argument) {
    pipeline *pipeline = ((lane *)argument)->pipeline;
    os_lock(&pipeline->mutex);
    while (!pipeline->has_ended && wait_until(pipeline, can_read)) {
        const int64_t number = pipeline->read;
        bool was_read = false;
        const double start = begin_stage(pipeline);
        brazen_status *status = pipeline->ends.read(
            pipeline->ends.self, slot_of(&pipeline->sources, number)->frame, &was_read);
        end_stage(pipeline, start, number, &pipeline->times.reading);
        pipeline->reading_failure = status;
        pipeline->has_ended = status || !was_read;
        pipeline->read += !pipeline->has_ended;
    }
    os_unlock(&pipeline->mutex);
}

static brazen_status *compute(const lane *lane, int64_t number, int64_t last_source) {
    const pipeline *pipeline = lane->pipeline;
    const upscaler *upscaler = &pipeline->tiler->upscaler;
    const int64_t own = number / pipeline->factor, phase = number % pipeline->factor;
    const void *sources[UPSCALER_MAX_FRAMES];
    for (int frame = 0; frame < upscaler->frames; frame++) {
        const int64_t source = MIN(MAX(own - pipeline->before + frame, 0), last_source);
        sources[frame] = slot_of(&pipeline->sources, source)->frame;
    }
    void *result = slot_of(&pipeline->results, number)->frame;
    if (!upscaler->interpolates || (phase > 0 && own < last_source))
        return tiler_worker_run(lane->worker, sources, (float)phase / (float)pipeline->factor,
                                result);
    memcpy(result, slot_of(&pipeline->sources, own)->frame, raster_bytes(&pipeline->tiler->source));
    return NULL;
}

static void work(void *argument) {
    const lane *lane = argument;
    pipeline *pipeline = lane->pipeline;
    os_lock(&pipeline->mutex);
    while (wait_until(pipeline, can_work) && !is_past_end(pipeline, pipeline->begun)) {
        const int64_t number = pipeline->begun++, last_source = pipeline->read - 1;
        const double start = begin_stage(pipeline);
        brazen_status *status = compute(lane, number, last_source);
        end_stage(pipeline, start, number, &pipeline->times.working);
        pipeline->is_warm |= number == (pipeline->factor > 1);
        slot_of(&pipeline->results, number)->is_ready = !status;
        if (status) stop(pipeline, status_at(status, "frame %" PRId64, number + 1));
    }
    os_unlock(&pipeline->mutex);
}

static void write_frames(pipeline *pipeline) {
    while (wait_until(pipeline, can_write) && !is_past_end(pipeline, pipeline->written)) {
        struct ring_slot *slot = slot_of(&pipeline->results, pipeline->written);
        const double start = begin_stage(pipeline);
        brazen_status *status = pipeline->ends.write(pipeline->ends.self, slot->frame);
        end_stage(pipeline, start, pipeline->written, &pipeline->times.writing);
        slot->is_ready = false;
        pipeline->written++;
        if (status) stop(pipeline, status);
    }
}

// --- Setting up ---

static brazen_status *fill_ring(const tiler *tiler, const raster *raster, int64_t count,
                                arena *arena, ring *ring) {
    STATUS_TRY_MEMORY(ring->slots = ARENA_NEW(arena, struct ring_slot, (size_t)count));
    for (; ring->count < count; ring->count++)
        STATUS_TRY(tiler_allocate(tiler, raster_bytes(raster), &ring->slots[ring->count].frame));
    return NULL;
}

static brazen_status *start(pipeline *pipeline, arena *arena) {
    const tiler *tiler = pipeline->tiler;
    const int workers = tiler->tiling.workers, results = workers + SPARE_FRAMES;
    STATUS_TRY(fill_ring(tiler, &tiler->result, results, arena, &pipeline->results));
    STATUS_TRY(fill_ring(tiler, &tiler->source, results + tiler->upscaler.frames + SPARE_FRAMES,
                         arena, &pipeline->sources));
    STATUS_TRY_MEMORY(pipeline->lanes = ARENA_NEW(arena, lane, 1 + (size_t)workers));
    for (int index = 0; index <= workers; index++) {
        lane *lane = &pipeline->lanes[index];
        *lane = (struct lane){pipeline, .thread = {index == 0 ? read_frames : work, lane}};
        if (index > 0) STATUS_TRY(tiler_worker_create(tiler, &lane->worker));
        lane->is_started = os_start_thread(&lane->thread);
        if (!lane->is_started)
            return status_create(BRAZEN_OUT_OF_MEMORY,
                                 "cannot start a thread; raise `ulimit -u`, or use fewer streams");
    }
    return NULL;
}

static void finish(pipeline *pipeline) {
    const tiler *tiler = pipeline->tiler;
    pipeline->ends.abandon(pipeline->ends.self);
    for (int index = 0; pipeline->lanes && index <= tiler->tiling.workers; index++) {
        if (pipeline->lanes[index].is_started) os_join_thread(&pipeline->lanes[index].thread);
        tiler_worker_destroy(pipeline->lanes[index].worker);
    }
    for (int64_t index = 0; index < pipeline->sources.count; index++)
        tiler_release(tiler, pipeline->sources.slots[index].frame);
    for (int64_t index = 0; index < pipeline->results.count; index++)
        tiler_release(tiler, pipeline->results.slots[index].frame);
}

brazen_status *pipeline_run(const frame_upscaler *upscaler, int factor, pipeline_ends ends,
                            pipeline_times *times) {
    const int frames = upscaler->tiler.upscaler.frames;
    pipeline pipeline = {&upscaler->tiler, ends, factor, (frames - 1) / 2, frames / 2};
    arena memory = {0};
    brazen_status *status = start(&pipeline, &memory);
    os_lock(&pipeline.mutex);
    if (!status) write_frames(&pipeline);
    stop(&pipeline, status);
    os_unlock(&pipeline.mutex);
    finish(&pipeline);
    arena_release(&memory);
    *times = pipeline.times;
    return status_first(pipeline.failure, pipeline.reading_failure);
}
