#include "quantize/job.h"

#include "base/progress.h"

brazen_status *quantize_job_begin(model *model, const brazen_samples *samples,
                                  const brazen_options *options, const brazen_progress *progress,
                                  quantize_job *job) {
    *job = (quantize_job){.options = options_or_defaults(options)};
    if (samples) job->samples = *samples;
    if (progress) job->progress = *progress;
    return quantize_survey_model(model, &job->survey);
}

brazen_status *quantize_job_report(const quantize_job *job, const char *stage, double done) {
    if (progress_report(&job->progress, stage, done)) return NULL;
    return status_create(BRAZEN_CANCELLED, "the work was cancelled; start it again");
}
