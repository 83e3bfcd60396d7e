// Turns rows of 4-bit codes into the layout of DequantizeLinear.
#pragma once

#include "base/thread_pool.h"

// 4-bit codes whose rows are `stride` bytes apart.
typedef struct quantize_nibbles {
    const uint8_t *bytes;
    int64_t rows, columns, stride;
} quantize_nibbles;

// Writes them as an ONNX tensor of [columns, rows]: uint4, or else int4 about the middle code.
void quantize_transpose(thread_pool *pool, quantize_nibbles source, bool as_signed,
                        uint8_t *target);
