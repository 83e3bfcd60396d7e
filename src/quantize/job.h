// One call of `brazen_quantize`, and the methods that it chooses from. Each rewrites the model.
#pragma once

#include "engine/options.h"
#include "quantize/settings.h"
#include "quantize/survey.h"

typedef struct quantize_job {
    quantize_survey survey; // of the model as it was read
    quantize_settings settings;
    const brazen_options *options;
    brazen_samples samples;
    brazen_progress progress;
    size_t node_count; // that were quantized
} quantize_job;

// The last three arguments may be null.
brazen_status *quantize_job_begin(model *model, const brazen_samples *samples,
                                  const brazen_options *options, const brazen_progress *progress,
                                  quantize_job *job);

// Fails if the caller cancels.
brazen_status *quantize_job_report(const quantize_job *job, const char *stage, double done);

brazen_status *quantize_weight_only(quantize_job *job);
brazen_status *quantize_dynamic(quantize_job *job);
brazen_status *quantize_static(quantize_job *job);
brazen_status *quantize_prepare(quantize_job *job);
