// Mixtures of experts, for the operators that have MoE's attributes and its first two inputs.
#pragma once

#include "ops/op.h"

// In the order of ONNX Runtime's fc1, fc2 and fc3.
enum { OP_EXPERT_GATE, OP_EXPERT_DOWN, OP_EXPERT_UP, OP_EXPERT_LAYERS };

enum { OP_MOE_INPUTS = 8, OP_QMOE_INPUTS = 21 };
enum { OP_EXPERTS_IN_HALVES = 2 }; // the `swiglu_fusion` with the gates first, not interleaved

typedef struct op_expert_layer {
    graph_value *weights; // [experts, outputs, inputs]; null if there is no such layer
    graph_value *bias;    // [experts, outputs], or null
} op_expert_layer;

typedef struct op_experts {
    op_expert_layer layers[OP_EXPERT_LAYERS];
    int64_t first; // the router's number for the first of them; it may have others
} op_experts;

// Reads and checks the weights and biases of a node whose inputs lie as MoE's do.
op_experts op_read_experts(op_node *node);
// The same for QMoE's.
op_experts op_read_quantized_experts(op_node *node);

// What these experts add to the node's result, in the type that the input is computed in.
graph_value *op_mix_experts(op_node *node, const op_experts *experts);
