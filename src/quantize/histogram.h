// Chooses a tensor's range from the counts of its values.
#pragma once

#include "quantize/grid.h"

enum { QUANTIZE_BINS_A_SIDE = 4096, QUANTIZE_BINS = 2 * QUANTIZE_BINS_A_SIDE };

// Its bins are equally wide, and cover the magnitudes up to a power of two. So a wider histogram's
// bins hold whole ones of a narrower, and samples can be counted before the extremes are known.
typedef struct quantize_histogram {
    int exponent; // of that power
    double reach; // the largest magnitude, which is in the outer half of the bins; or 0
    double counts[QUANTIZE_BINS];
} quantize_histogram;

// Adds the bins of one sample, which has an exponent and a reach of its own.
void quantize_histogram_add(quantize_histogram *histogram, const float *counts, int exponent,
                            double reach);

// The range that holds so many percent of the values; if it is not symmetric, as many lie above it
// as below.
quantize_range quantize_by_percentile(const quantize_histogram *histogram, double percentile,
                                      bool is_symmetric);

// The symmetric range on which so many levels of magnitude lose the least information.
quantize_range quantize_by_entropy(const quantize_histogram *histogram, int levels);

// The whole range, with the values' standard deviation.
quantize_range quantize_by_distribution(const quantize_histogram *histogram);
