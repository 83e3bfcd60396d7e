// The families of operators. `X(NAME)` stands for the table `op_NAME_family`.
#pragma once

#include "ops/op.h"

// clang-format off
#define OP_FAMILIES(X) \
    /* Control flow, containers and text */ \
    X(control) X(search) X(sequence) X(string) X(feature) X(tree) \
    /* Tensors */ \
    X(elementwise) \
    X(activation) \
    X(cast) \
    X(constant) \
    X(layout) \
    X(slicing) \
    X(indexing) \
    X(selection) \
    X(reduce) \
    X(quantize) \
    X(random) \
    X(optimizer) \
    /* Networks */ \
    X(conv) \
    X(conv_transpose) \
    X(matmul) \
    X(determinant) \
    X(integer_conv) \
    X(integer_product) \
    X(quantized_layers) \
    X(block_weights) \
    X(experts) \
    X(einsum) \
    X(pool) \
    X(normalization) \
    X(resize) \
    X(warp) \
    X(region) \
    X(suppression) \
    X(recurrent) \
    X(attention) \
    X(rotary) \
    X(fused_attention) \
    X(grouped_attention) \
    X(signal) \
    X(loss) \
    /* Several ranks */ \
    X(distributed) X(sharded_experts) X(shares)
// clang-format on

#define OP_DECLARE_FAMILY(name) extern const op_definition op_##name##_family[];
OP_FAMILIES(OP_DECLARE_FAMILY)
#undef OP_DECLARE_FAMILY
