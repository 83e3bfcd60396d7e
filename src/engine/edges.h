// The edges of a graph, where callers' tensors become the model's values and its values theirs.
// Packed types are unpacked and packed here, and `input_type` and `output_type` are casts.
#pragma once

#include "engine/plan.h"

typedef struct edges_inputs {
    op_value *values; // in the model's order
    graph_value *seed;
    bool has_strings; // as constants, so the graph serves these strings only
} edges_inputs;

// The bound tensors take the slots from PLAN_FIRST_INPUT_SLOT on, in the order of their ports.
brazen_status *edges_import(const brazen_engine *engine, const ports_binding *bindings,
                            graph_builder *builder, edges_inputs *inputs);

typedef struct edges_outputs {
    plan_output *by_port;
    graph_value **values; // of the tensors that are not empty, by slot
    size_t value_count;
} edges_outputs;

// `results` are in the model's order.
brazen_status *edges_export(const brazen_engine *engine, const op_value *results, size_t first_slot,
                            graph_builder *builder, edges_outputs *outputs);
