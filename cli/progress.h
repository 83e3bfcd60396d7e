// Shows how far long work has come, on standard error.
#pragma once

#include "command.h"

// Frames done, their rate and the time left: a line that rewrites itself on a terminal, and one
// every few seconds elsewhere. Ready for use as `{.unit = "frame", .total = total}`.
typedef struct cli_progress {
    const char *unit;
    int64_t total; // 0 if unknown
    int64_t done;
    double first, latest, shown; // when the first was done, the latest, and the last line shown
} cli_progress;

void cli_progress_advance(cli_progress *progress);

// Shows the final count, if there is one, and ends the line.
void cli_progress_finish(cli_progress *progress);

// The state of `cli_show_progress`, which is a `brazen_progress`.
typedef struct cli_watch {
    brazen_logger logger;
    double next; // the time of the next report
} cli_watch;

cli_watch cli_start_watch(const cli_call *call);
int cli_show_progress(void *watch, const char *stage, double done);
