// Chooses a tensor's range from the counts of its values.
#pragma once

#include "quantize/grid.h"

enum { QUANTIZE_BINS_A_SIDE = 2048, QUANTIZE_BINS = 2 * QUANTIZE_BINS_A_SIDE };

// Its bins are equally wide, and cover -reach to reach.
typedef struct quantize_histogram {
    double reach;
    double counts[QUANTIZE_BINS];
} quantize_histogram;

// The range that holds so many percent of the values; if it is not symmetric, as many lie above it
// as below.
quantize_range quantize_by_percentile(const quantize_histogram *histogram, double percentile,
                                      bool is_symmetric);

// The symmetric range on which so many levels of magnitude lose the least information.
quantize_range quantize_by_entropy(const quantize_histogram *histogram, int levels);

// The whole range, with the values' standard deviation.
quantize_range quantize_by_distribution(const quantize_histogram *histogram);
