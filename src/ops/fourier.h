// The discrete Fourier transform. A last axis holds a number's real part, then any imaginary one.
#pragma once

#include "ops/network.h"

#define OP_PI 3.14159265358979323846

// Squares of positions must fit in an int64.
enum { OP_LONGEST_TRANSFORM = 1 << 30 };

graph_value *op_multiply_complex(graph_builder *builder, graph_value *a, graph_value *b);

// The first `bins` frequencies of [rows, n, 1 or 2], as [rows, bins, 2].
// The inverse is left for the caller to divide by n.
graph_value *op_fourier(graph_builder *builder, graph_value *x, int64_t bins, bool inverse);
