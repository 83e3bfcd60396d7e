// Quantizes a matrix in blocks along its rows: weight = (code - zero point) * scale.
#pragma once

#include "base/common.h"

enum { QUANTIZE_LARGEST_BLOCK = 256 }; // that can be searched

typedef struct quantize_format {
    int bits, block_size;   // 2, 4 or 8; whole bytes, and a multiple of 16 for a search
    bool is_symmetric;      // every zero point is the middle code, and scales may be negative
    bool searches;          // tries many scales for each block, and keeps the one that errs least
    brazen_type scale_type; // that the scales are rounded to
    bool ties_away;         // a tie goes away from the zero point, and not up
} quantize_format;

// As MatMulNBits has them: packed with the low bits first, and each row padded to whole bytes.
typedef struct quantize_row {
    uint8_t *codes, *zero_points; // a symmetric format has no zero points
    float *scales;
} quantize_row;

static inline int64_t quantize_packed_size(int64_t count, int bits) {
    return divide_up(count * bits, 8);
}

// Their range, widened to hold 0. False if one is not finite.
bool quantize_measure(const float *weights, int64_t count, float *low, float *high);

// `importance` says how much each weight's squared error counts in a search; null is all alike.
// False if a weight is not finite, or its scale is not.
bool quantize_blocks(const quantize_format *format, const float *weights, const float *importance,
                     int64_t count, quantize_row row);
