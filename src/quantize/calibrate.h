// Measures the ranges of activations on the job's samples.
#pragma once

#include "quantize/grid.h"
#include "quantize/job.h"

// Both tables are by value. `types` has the type of the codes of each tensor that is to be
// measured, and 0 for the others.
brazen_status *quantize_calibrate(quantize_job *job, const brazen_type *types,
                                  quantize_range *ranges);
