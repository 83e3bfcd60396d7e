// Times back-to-back runs on the device's own clock.
#pragma once

#include "engine/engine.h"

// The seconds that each run of a batch took.
typedef struct cli_timing {
    double device, enqueue;
} cli_timing;

// The device waits for the host only between batches, so a long batch hides that gap.
brazen_status *cli_time_batch(const brazen_engine *engine, brazen_context *context, size_t batch,
                              cli_timing *each);

// Lets the clocks settle for `seconds`, and meanwhile finds the batch that takes `batch_seconds`.
brazen_status *cli_warm_up(const brazen_engine *engine, brazen_context *context, double seconds,
                           double batch_seconds, size_t *batch);

// Ready for use when zeroed.
typedef struct cli_samples {
    double *values;
    size_t count;
} cli_samples;

brazen_status *cli_add_sample(cli_samples *samples, arena *arena, double value);
void cli_sort_samples(cli_samples *samples);

// Of sorted samples, of which there is at least one. 0% is the least, and 100% the greatest.
double cli_percentile(const cli_samples *samples, double percent);
double cli_median(const cli_samples *samples);
