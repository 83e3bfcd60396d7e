// Lowers a model to a graph, for one set of inputs.
#pragma once

#include "graph/builder.h"
#include "model/model.h"

typedef enum op_value_kind {
    OP_ABSENT, // an omitted input or an empty optional; a full optional is just its content
    OP_TENSOR,
    OP_SEQUENCE,
} op_value_kind;

// What a name in a model stands for. Sequences and optionals exist only while lowering.
typedef struct op_value {
    op_value_kind kind;
    graph_value *tensor;
    graph_value **items; // of a sequence; never changed once made
    size_t count;
    size_t spare; // how many places follow the items, for a longer sequence to claim; may be 0
} op_value;

// `domain` is "" for ONNX's own.
bool op_is_supported(const char *domain, const char *type, int opset);

// A model with its names resolved and its operators looked up, which makes each lowering quick.
// It is never changed, so threads may share it.
typedef struct op_model op_model;

// Fails with one message that lists every operator that is not supported.
brazen_status *op_model_prepare(const model *model, arena *arena, const op_model **prepared);

// Whether it has operators that work across ranks. `*specs` stands for those, and their shardings.
bool op_model_needs_ranks(const op_model *prepared, hash *specs);

// `inputs` and `outputs` follow the ports of the model's graph; an absent input takes its default.
// `seed` is a uint64 scalar whose low half counts a context's runs, and whose high half is random.
// Given the same inputs and the same answers from the builder's resolver, it makes the same values
// in the same order.
brazen_status *op_model_lower(const op_model *prepared, graph_builder *builder,
                              const op_value *inputs, graph_value *seed, op_value *outputs);
