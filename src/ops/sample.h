// Reads a tensor between its elements. Coordinates are floats, in which element i lies at i.
#pragma once

#include "ops/network.h"

enum { OP_MOST_TAPS = 4 };

typedef enum op_filter_kind { OP_NEAREST, OP_LINEAR, OP_CUBIC } op_filter_kind;

typedef struct op_filter {
    op_filter_kind kind;
    double cubic_slope; // at a distance of 1
} op_filter;

// The elements of one axis that make up a sample. A lone tap may have a null weight.
typedef struct op_taps {
    int count;
    graph_value *indices[OP_MOST_TAPS], *weights[OP_MOST_TAPS];
} op_taps;

static inline int op_filter_width(op_filter filter) { return 1 << filter.kind; }

// The weight of an element at any distance from the sample, for a linear or cubic filter.
graph_value *op_filter_weight(graph_builder *builder, op_filter filter, graph_value *distance);

// The indices are floats, which a GPU is quicker with than with int64, and may lie outside the
// tensor. The nearest filter rounds halves to even.
op_taps op_filter_taps(graph_builder *builder, op_filter filter, graph_value *coordinate);

static inline op_taps op_one_tap(graph_value *index) { return (op_taps){1, {index}}; }

// An index moved to the nearest of `extent` elements.
graph_value *op_clamp_index(graph_builder *builder, graph_value *index, int64_t extent);

// The weighted sum over every combination of taps, of which there is a set for each axis of x.
// Elements outside x are zero. The result has the type of the weights, if there are any.
graph_value *op_sample(graph_builder *builder, graph_value *x, const op_taps *taps);

// The float type that samples of `type` are blended in, and a blend as a `type` again.
brazen_type op_blend_type(brazen_type type);
graph_value *op_round_blend(graph_builder *builder, graph_value *blend, brazen_type type);
