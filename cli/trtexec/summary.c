// The timing run, and its performance summary.
//
// A stream computes one run at a time. With transfers, two lanes take turns on it, so that one
// copies while the other computes.
#include "../timing.h"
#include "trtexec.h"

enum { LATENCY, ENQUEUE, UPLOAD, COMPUTE, DOWNLOAD, MEASURES };
static const char *const measure_names[MEASURES] = {"Latency", "Enqueue Time", "H2D Latency",
                                                    "GPU Compute Time", "D2H Latency"};

// Without transfers, runs are timed in about this many batches.
enum { BATCHES = 300 };

typedef struct timing_upload {
    void *host, *device;
    size_t size;
} timing_upload;

typedef struct timing_lane {
    os_thread thread;
    struct timing_run *run;
    brazen_context *context;
    os_mutex *turn;
    brazen_status *status;
} timing_lane;

typedef struct timing_run {
    const cli_session *session;
    backend *device;
    bool transfers;
    timing_upload *uploads;
    void *download; // outputs land here, one over the other
    timing_lane *lanes;
    size_t upload_count, download_size, lane_count, batch, iterations;
    double end;
    atomic_size_t started;
    os_mutex mutex; // guards the samples, and the arena that they are in
    cli_samples samples[MEASURES];
} timing_run;

// --- One run ---

static brazen_status *upload(const timing_run *run, brazen_context *context, double *seconds) {
    const backend_functions *device = run->device->functions;
    backend_stream *stream = context_stream(context);
    STATUS_TRY(device->lap(stream, seconds));
    for (const timing_upload *each = run->uploads; each < run->uploads + run->upload_count; each++)
        STATUS_TRY(device->copy(stream, each->device, run->device->memory, each->host, BRAZEN_HOST,
                                each->size));
    return device->lap(stream, seconds);
}

// Copies the outputs as far as they fit, and gives the size of the largest.
static brazen_status *download(const timing_run *run, brazen_context *context, size_t *largest,
                               double *seconds) {
    const backend_functions *device = run->device->functions;
    backend_stream *stream = context_stream(context);
    STATUS_TRY(device->lap(stream, seconds));
    *largest = 0;
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_output(run->session->engine, index)); index++) {
        const brazen_tensor *tensors;
        size_t count = 0;
        if (port->type != BRAZEN_STRING)
            STATUS_TRY(
                brazen_context_output(context, port->name, run->device->memory, &tensors, &count));
        for (size_t item = 0; item < count; item++) {
            const size_t size = cli_tensor_size(&tensors[item]);
            *largest = MAX(*largest, size);
            STATUS_TRY(device->copy(stream, run->download, BRAZEN_HOST, tensors[item].data,
                                    run->device->memory, MIN(size, run->download_size)));
        }
    }
    return device->lap(stream, seconds);
}

static brazen_status *record(timing_run *run, const double *seconds) {
    brazen_status *status = NULL;
    os_lock(&run->mutex);
    for (int measure = 0; measure < MEASURES && !status; measure++)
        status =
            cli_add_sample(&run->samples[measure], run->session->call->arena, seconds[measure]);
    os_unlock(&run->mutex);
    return status;
}

static brazen_status *take_sample(const timing_lane *lane) {
    timing_run *run = lane->run;
    double seconds[MEASURES] = {0};
    size_t largest;
    cli_timing each;
    if (run->transfers) STATUS_TRY(upload(run, lane->context, &seconds[UPLOAD]));
    os_lock(lane->turn);
    brazen_status *status = cli_time_batch(run->session->engine, lane->context, run->batch, &each);
    os_unlock(lane->turn);
    STATUS_TRY(status);
    if (run->transfers) STATUS_TRY(download(run, lane->context, &largest, &seconds[DOWNLOAD]));
    seconds[ENQUEUE] = each.enqueue;
    seconds[COMPUTE] = each.device;
    seconds[LATENCY] = seconds[UPLOAD] + seconds[COMPUTE] + seconds[DOWNLOAD];
    return record(run, seconds);
}

static void work(void *argument) {
    timing_lane *lane = argument;
    timing_run *run = lane->run;
    while (!lane->status && (atomic_fetch_add(&run->started, run->batch) < run->iterations ||
                             os_seconds() < run->end))
        lane->status = take_sample(lane);
}

// --- Setting up ---

static brazen_status *add_upload(timing_run *run, const brazen_tensor *tensor) {
    const backend_functions *device = run->device->functions;
    timing_upload *added = ARENA_APPEND(run->session->call->arena, run->uploads, run->upload_count);
    STATUS_TRY_MEMORY(added);
    *added = (timing_upload){.device = tensor->data, .size = cli_tensor_size(tensor)};
    STATUS_TRY(device->allocate_pinned(run->device, added->size, &added->host));
    return device->copy(context_stream(run->session->context), added->host, BRAZEN_HOST,
                        tensor->data, tensor->memory, added->size);
}

static brazen_status *prepare_transfers(timing_run *run) {
    const cli_session *session = run->session;
    for (const cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++)
        for (size_t item = 0; item < feed->count; item++)
            if (feed->tensors[item].memory != BRAZEN_HOST)
                STATUS_TRY(add_upload(run, &feed->tensors[item]));
    size_t largest;
    double seconds;
    STATUS_TRY(download(run, session->context, &largest, &seconds));
    run->download_size = largest;
    return run->device->functions->allocate_pinned(run->device, largest, &run->download);
}

// A context's first run plans, and its second records the graph.
static brazen_status *prepare_lane(const cli_session *session, timing_lane *lane) {
    if (!lane->context) STATUS_TRY(brazen_context_create(session->engine, NULL, &lane->context));
    for (const cli_feed *feed = session->feeds; feed < session->feeds + session->feed_count; feed++)
        STATUS_TRY(
            brazen_context_bind_input(lane->context, feed->port->name, feed->tensors, feed->count));
    STATUS_TRY(brazen_context_run(lane->context));
    return brazen_context_run(lane->context);
}

static brazen_status *prepare_lanes(timing_run *run, size_t streams) {
    arena *arena = run->session->call->arena;
    const size_t count = streams * (run->transfers ? 2 : 1);
    os_mutex *turns = ARENA_NEW(arena, os_mutex, streams);
    STATUS_TRY_MEMORY(turns);
    STATUS_TRY_MEMORY(run->lanes = ARENA_NEW(arena, timing_lane, count));
    while (run->lane_count < count) {
        const size_t index = run->lane_count++;
        timing_lane *lane = &run->lanes[index];
        *lane = (timing_lane){
            {work, lane}, run, index ? NULL : run->session->context, &turns[index % streams]};
        STATUS_TRY(prepare_lane(run->session, lane));
    }
    return NULL;
}

static void release(const timing_run *run) {
    for (size_t index = 1; index < run->lane_count; index++)
        brazen_context_destroy(run->lanes[index].context);
    brazen_status_destroy(brazen_context_wait(run->session->context));
    for (size_t index = 0; index < run->upload_count; index++)
        run->device->functions->release_pinned(run->device, run->uploads[index].host);
    run->device->functions->release_pinned(run->device, run->download);
}

// --- The whole ---

static brazen_status *run_lanes(timing_run *run) {
    size_t started = 0;
    while (started < run->lane_count && os_start_thread(&run->lanes[started].thread)) started++;
    brazen_status *status = NULL;
    if (started < run->lane_count)
        status = status_create(BRAZEN_OUT_OF_MEMORY, "cannot start a thread; lower --infStreams");
    for (timing_lane *lane = run->lanes; lane < run->lanes + started; lane++) {
        os_join_thread(&lane->thread);
        status = status_first(status, lane->status);
    }
    return status;
}

static double total_of(const cli_samples *samples) {
    double total = 0;
    for (size_t index = 0; index < samples->count; index++) total += samples->values[index];
    return total;
}

static void say_summary(timing_run *run, double seconds) {
    const brazen_logger log = run->session->call->logger;
    const size_t runs = run->samples[COMPUTE].count * run->batch;
    status_log(log, BRAZEN_NOTICE, "Timing trace has %zu queries over %g s", runs, seconds);
    status_log(log, BRAZEN_NOTICE, "=== Performance summary ===");
    status_log(log, BRAZEN_NOTICE, "Throughput: %g qps", (double)runs / seconds);
    for (int measure = 0; measure < MEASURES; measure++) {
        cli_samples *samples = &run->samples[measure];
        cli_sort_samples(samples);
        status_log(log, BRAZEN_NOTICE,
                   "%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms, "
                   "percentile(90%%) = %g ms, percentile(95%%) = %g ms, percentile(99%%) = %g ms",
                   measure_names[measure], cli_percentile(samples, 0) * 1e3,
                   cli_percentile(samples, 100) * 1e3,
                   total_of(samples) / (double)samples->count * 1e3, cli_median(samples) * 1e3,
                   cli_percentile(samples, 90) * 1e3, cli_percentile(samples, 95) * 1e3,
                   cli_percentile(samples, 99) * 1e3);
    }
    status_log(log, BRAZEN_NOTICE, "Total Host Walltime: %g s", seconds);
    status_log(log, BRAZEN_NOTICE, "Total GPU Compute Time: %g s",
               total_of(&run->samples[COMPUTE]) * (double)run->batch);
}

static brazen_status *time_lanes(timing_run *run, const trtexec_schedule *schedule) {
    STATUS_TRY(prepare_lanes(run, schedule->streams));
    if (run->transfers) STATUS_TRY(prepare_transfers(run));
    STATUS_TRY(cli_warm_up(run->session->engine, run->session->context, schedule->warm_up_seconds,
                           run->transfers ? 0 : schedule->seconds / BATCHES, &run->batch));
    const double start = os_seconds();
    run->end = start + schedule->seconds;
    STATUS_TRY(run_lanes(run));
    say_summary(run, os_seconds() - start);
    return NULL;
}

brazen_status *trtexec_time(const cli_session *session, const trtexec_schedule *schedule) {
    backend *device = engine_backend(session->engine);
    timing_run run = {.session = session,
                      .device = device,
                      .transfers = schedule->transfers && device->memory != BRAZEN_HOST,
                      .iterations = schedule->iterations};
    brazen_status *status = time_lanes(&run, schedule);
    release(&run);
    return status;
}
