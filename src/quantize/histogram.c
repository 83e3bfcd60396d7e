#include "quantize/histogram.h"

enum { SIDE = QUANTIZE_BINS_A_SIDE, CANDIDATES = 256 };

// Where a bin lies after the histogram has been doubled so many times: no further from zero.
static int widened(int bin, int doublings) {
    const int shift = MIN(doublings, 30);
    return bin >= SIDE ? SIDE + ((bin - SIDE) >> shift) : SIDE - 1 - ((SIDE - 1 - bin) >> shift);
}

static void move_count(double *counts, int bin, int doublings) {
    const double count = counts[bin];
    counts[bin] = 0;
    counts[widened(bin, doublings)] += count;
}

void quantize_histogram_add(quantize_histogram *histogram, const float *counts, int exponent,
                            double reach) {
    if (histogram->reach == 0) histogram->exponent = exponent;
    for (int step = 0; step < SIDE && exponent > histogram->exponent; step++) {
        move_count(histogram->counts, SIDE + step, exponent - histogram->exponent);
        move_count(histogram->counts, SIDE - 1 - step, exponent - histogram->exponent);
    }
    histogram->exponent = MAX(histogram->exponent, exponent);
    histogram->reach = MAX(histogram->reach, reach);
    for (int bin = 0; bin < QUANTIZE_BINS; bin++)
        histogram->counts[widened(bin, histogram->exponent - exponent)] += counts[bin];
}

static double width_of(const quantize_histogram *histogram) {
    return ldexp(1.0 / SIDE, histogram->exponent);
}

static double sum_of(const double *counts, int first, int end) {
    double sum = 0;
    for (int bin = first; bin < end; bin++) sum += counts[bin];
    return sum;
}

static void fold(const quantize_histogram *histogram, double magnitudes[SIDE]) {
    for (int bin = 0; bin < SIDE; bin++)
        magnitudes[bin] = histogram->counts[SIDE + bin] + histogram->counts[SIDE - 1 - bin];
}

// The first bin by whose end a share of the values has been seen.
static int find_share(const double *counts, int count, double share) {
    double missing = share * sum_of(counts, 0, count);
    int bin = 0;
    while (bin < count - 1 && (missing -= counts[bin]) > 0) bin++;
    return bin;
}

quantize_range quantize_by_percentile(const quantize_histogram *histogram, double percentile,
                                      bool is_symmetric) {
    const double width = width_of(histogram), cut = 1 - percentile / 100;
    if (!is_symmetric)
        return (quantize_range){
            (find_share(histogram->counts, QUANTIZE_BINS, cut / 2) - SIDE) * width,
            (find_share(histogram->counts, QUANTIZE_BINS, 1 - cut / 2) + 1 - SIDE) * width};
    double magnitudes[SIDE];
    fold(histogram, magnitudes);
    const double reach = (find_share(magnitudes, SIDE, 1 - cut) + 1) * width;
    return (quantize_range){-reach, reach};
}

// The Kullback-Leibler divergence between the first `end` bins, with all later values clipped into
// the last, and what is left of those bins when each level spreads its count over its occupied
// ones.
static double divergence(const double *counts, int end, int levels) {
    const double kept = sum_of(counts, 0, end), clipped = sum_of(counts, end, SIDE);
    double sum = 0;
    for (int level = 0; level < levels; level++) {
        const int first = level * end / levels, last = (level + 1) * end / levels;
        int occupied = 0;
        for (int bin = first; bin < last; bin++) occupied += counts[bin] > 0;
        const double spread = occupied ? sum_of(counts, first, last) / occupied : 0;
        for (int bin = first; bin < last; bin++) {
            const double count = counts[bin] + (bin == end - 1 ? clipped : 0);
            if (count > 0 && spread == 0) return INFINITY;
            if (count > 0) sum += count * log(count / spread);
        }
    }
    return sum / (kept + clipped) + log(kept / (kept + clipped));
}

quantize_range quantize_by_entropy(const quantize_histogram *histogram, int levels) {
    double magnitudes[SIDE];
    fold(histogram, magnitudes);
    // Zero has a code on every grid, so the zeros of a ReLU must not draw the levels to them.
    magnitudes[0] = MIN(magnitudes[0], magnitudes[1]);
    const int used = (int)MIN(histogram->reach / width_of(histogram) + 1, SIDE);
    const int step = MAX(used / CANDIDATES, 1);
    int best = used;
    double least = divergence(magnitudes, best, MIN(levels, used));
    for (int end = used - step; end >= levels; end -= step) {
        const double found = divergence(magnitudes, end, levels);
        if (!(found < least)) continue;
        least = found;
        best = end;
    }
    const double reach = best * width_of(histogram);
    return (quantize_range){-reach, reach};
}

quantize_range quantize_by_distribution(const quantize_histogram *histogram) {
    const double reach = histogram->reach, total = sum_of(histogram->counts, 0, QUANTIZE_BINS);
    double mean = 0, square = 0;
    for (int bin = 0; bin < QUANTIZE_BINS; bin++) {
        const double middle = (bin + 0.5 - SIDE) * width_of(histogram);
        mean += histogram->counts[bin] / total * middle;
        square += histogram->counts[bin] / total * middle * middle;
    }
    return (quantize_range){-reach, reach, sqrt(MAX(square - mean * mean, 0))};
}
