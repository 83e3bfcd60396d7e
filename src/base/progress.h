// Tells the caller of a long function how far it has come.
#pragma once

#include "base/common.h"

// Returns whether to go on. `progress` may be null, and so may its function.
static inline bool progress_report(const brazen_progress *progress, const char *stage,
                                   double done) {
    return !progress || !progress->report || progress->report(progress->self, stage, done) == 0;
}
