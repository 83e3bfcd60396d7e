#include "progress.h"

#include <stdio.h>
#include <string.h>

#include "base/os_stream.h"

static const double TERMINAL_SECONDS = 0.25, LOG_SECONDS = 2;

// --- Frames ---

// The rate leaves out the first frame, which compiles the kernels. On a terminal the cursor goes
// back to the start of the line, so that any message replaces it.
static void show(cli_progress *progress, bool is_final) {
    const double seconds = progress->latest - progress->first;
    const double rate = seconds > 0 ? (double)(progress->done - 1) / seconds : 0;
    const bool knows_rest = !is_final && progress->total > progress->done;
    fprintf(stderr, "brazen: %" PRId64, progress->done);
    if (knows_rest) fprintf(stderr, " of %" PRId64, progress->total);
    fprintf(stderr, " %s%s", progress->unit, knows_rest || progress->done != 1 ? "s" : "");
    if (rate > 0) fprintf(stderr, ", %.*f fps", rate < 10 ? 2 : 1, rate);
    if (rate > 0 && knows_rest) {
        const int64_t left = (int64_t)((double)(progress->total - progress->done) / rate) + 1;
        fprintf(stderr, ", %" PRId64 ":%02d:%02d left", left / 3600, (int)(left / 60 % 60),
                (int)(left % 60));
    }
    fputs(!os_errors_go_to_terminal() ? "\n" : is_final ? "\033[K\n" : "\033[K\r", stderr);
    (void)fflush(stderr);
    progress->shown = progress->latest;
}

void cli_progress_advance(cli_progress *progress) {
    progress->latest = os_seconds();
    if (progress->done++ == 0) progress->first = progress->shown = progress->latest;
    const double waited = progress->latest - progress->shown;
    if (waited >= LOG_SECONDS || (waited >= TERMINAL_SECONDS && os_errors_go_to_terminal()))
        show(progress, false);
}

void cli_progress_finish(cli_progress *progress) {
    if (progress->done > 0) show(progress, true);
}

// --- Stages ---

static const double QUIET_SECONDS = 1; // shorter work shows no progress

cli_watch cli_start_watch(const cli_call *call) {
    return (cli_watch){call->logger, os_seconds() + QUIET_SECONDS};
}

int cli_show_progress(void *watch, const char *stage, double done) {
    cli_watch *self = watch;
    const bool starts_long = done == 0 && (!strcmp(stage, "tuning") || !strcmp(stage, "compiling"));
    if (os_seconds() < self->next && !starts_long) return 0;
    status_log(self->logger, BRAZEN_NOTICE, "%3.0f%% %s", 100 * done, stage);
    self->next = os_seconds() + QUIET_SECONDS;
    return 0;
}
