// Frames done, their rate and the time left, on standard error: a line that rewrites itself on a
// terminal, and one every few seconds elsewhere.
#pragma once

#include "base/common.h"

// Ready for use as `{.unit = "frame", .total = total}`.
typedef struct cli_progress {
    const char *unit;
    int64_t total; // 0 if unknown
    int64_t done;
    double first, latest, shown; // when the first was done, the latest, and the last line shown
} cli_progress;

void cli_progress_advance(cli_progress *progress);

// Shows the final count, if there is one, and ends the line.
void cli_progress_finish(cli_progress *progress);
