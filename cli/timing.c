#include "timing.h"

#include <math.h>
#include <stdlib.h>

brazen_status *cli_time_batch(const brazen_engine *engine, brazen_context *context, size_t batch,
                              cli_timing *each) {
    const backend_functions *device = engine_backend(engine)->functions;
    backend_stream *stream = context_stream(context);
    double seconds;
    STATUS_TRY(device->lap(stream, &seconds));
    const double start = os_seconds();
    for (size_t run = 0; run < batch; run++) STATUS_TRY(brazen_context_enqueue(context));
    each->enqueue = (os_seconds() - start) / (double)batch;
    STATUS_TRY(device->lap(stream, &seconds));
    each->device = seconds / (double)batch;
    return brazen_context_wait(context);
}

brazen_status *cli_warm_up(const brazen_engine *engine, brazen_context *context, double seconds,
                           double batch_seconds, size_t *batch) {
    const double end = os_seconds() + seconds;
    *batch = 1;
    for (bool goes_on = true; goes_on;) {
        cli_timing each;
        STATUS_TRY(cli_time_batch(engine, context, *batch, &each));
        *batch = (size_t)fmin(fmax(ceil(batch_seconds / each.device), 1), 4.0 * (double)*batch);
        goes_on = os_seconds() < end;
        STATUS_TRY(engine_follow(engine, "choosing a batch", batch, sizeof *batch));
        STATUS_TRY(engine_follow(engine, "warming up", &goes_on, sizeof goes_on));
    }
    return NULL;
}

brazen_status *cli_add_sample(cli_samples *samples, arena *arena, double value) {
    double *added = ARENA_APPEND(arena, samples->values, samples->count);
    STATUS_TRY_MEMORY(added);
    *added = value;
    return NULL;
}

static int compare_samples(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

void cli_sort_samples(cli_samples *samples) {
    qsort(samples->values, samples->count, sizeof *samples->values, compare_samples);
}

double cli_percentile(const cli_samples *samples, double percent) {
    const size_t rank = (size_t)ceil(percent * (double)samples->count / 100);
    return samples->values[MAX(rank, 1) - 1];
}

double cli_median(const cli_samples *samples) {
    return (samples->values[(samples->count - 1) / 2] + samples->values[samples->count / 2]) / 2;
}
