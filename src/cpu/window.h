// The part of a picture that one link of a chain of convolutions hands to the next.
#pragma once

#include "cpu/level.h"

// Float32 [plane, row, column, CPU_BLOCK], from the pixel (`top`, `left`) on. It has zeros where it
// reaches beyond the picture.
typedef struct cpu_window {
    int64_t planes, rows, columns;
    int64_t top, left;
    float *data;
} cpu_window;

static inline int64_t cpu_window_offset(const cpu_window *window, int64_t plane, int64_t y,
                                        int64_t x) {
    return ((plane * window->rows + y - window->top) * window->columns + x - window->left) *
           CPU_BLOCK;
}
