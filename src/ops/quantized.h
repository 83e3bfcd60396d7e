// Linearly quantized tensors, for the operators that make them or work on their codes.
#pragma once

#include "ops/sliding.h"

// It stands for (codes - zero_point) * scale. Those two broadcast to the codes, and the zero point
// may be null.
typedef struct op_quantized {
    graph_value *codes, *scale, *zero_point;
} op_quantized;

// round(x / scale) + zero_point as `type`, saturated. The zero point may be null.
graph_value *op_quantize(graph_builder *builder, graph_value *x, graph_value *scale,
                         graph_value *zero_point, brazen_type type);

// To uint8, with the scale and the zero point that span the range of x.
op_quantized op_quantize_dynamically(graph_builder *builder, graph_value *x);

// In float32, with a note of its codes.
graph_value *op_dequantize(graph_builder *builder, op_quantized x);

// Whether x was dequantized from codes that a product can take, and without blocks.
bool op_find_quantized(graph_builder *builder, graph_value *x, op_quantized *found);

// The same numbers without a zero point, where that is known to be 0, or other codes make it so.
op_quantized op_recentre(graph_builder *builder, op_quantized x);

// Whether a value is a constant, perhaps cast and broadcast, that holds one number throughout.
bool op_is_uniform(const graph_value *x, double *number);

// --- Products ---

// The codes less their zero point, in int32 or float32.
graph_value *op_centre_codes(graph_builder *builder, op_quantized x);

// sums - zero_point * totals. A null zero point takes nothing off.
graph_value *op_take_off(graph_builder *builder, graph_value *sums, graph_value *zero_point,
                         graph_value *totals);

// Sums whose operands had these scales, in float32.
graph_value *op_scale_sums(graph_builder *builder, graph_value *sums, graph_value *first,
                           graph_value *second);

// The product of two dequantized tensors, computed from their codes. Null unless both are such, and
// their scales stay the same throughout each sum. The matrices have two axes or more.
graph_value *op_matmul_of_codes(graph_builder *builder, graph_value *a, graph_value *b);
graph_value *op_conv_of_codes(graph_builder *builder, graph_value *x, graph_value *weights,
                              const op_sliding *sliding, int64_t groups);
