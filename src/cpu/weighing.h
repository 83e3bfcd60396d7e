// The inner loops of attention. Scores lie as [keys, width], with a lane for each query, so that a
// softmax never reduces across a vector.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Turns scores into weights, relative to each query's highest score so far.
typedef struct cpu_weighing {
    float *scores;
    int32_t first_key, key_count;
    int width; // whole blocks
    // By query:
    const int32_t *firsts, *ends; // of the keys that it sees
    float *highest, *totals;
    float *rescales; // receives the factor for what was summed before
} cpu_weighing;

// Queries that would leave most of a block empty are multiplied along the head instead, in groups.
enum { CPU_DOT_QUERIES = 4 };
typedef struct cpu_dots {
    float *scores;        // a block for each key, of which this sets CPU_DOT_QUERIES lanes
    const float *queries; // [CPU_DOT_QUERIES, size]
    const float *keys;
    const float *values; // of the same keys, which are fetched meanwhile
    ptrdiff_t key_stride, value_stride;
    int64_t key_count, size; // that is whole blocks
} cpu_dots;
