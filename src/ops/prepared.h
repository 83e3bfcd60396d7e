// A prepared model: what prepare.c makes and lower.c follows. Calls of functions are inlined, and
// each name, in whichever subgraph, has a place in one frame.
#pragma once

#include "ops/op.h"

// The place that omitted inputs and outputs have. It stays absent.
enum { OP_OMITTED = 0 };

typedef struct op_name {
    size_t place;
    const model_tensor *weight; // its value, or its default
    struct op_body *body;       // that defines it
    size_t last_step;           // of that body, to read it, if only in a subgraph
    struct op_name *next;       // among those that the same step reads last
} op_name;

typedef struct op_step {
    const char *label;
    const op_definition *definition;
    int opset;
    op_name **inputs, **outputs;
    const model_attribute *attributes; // with the references replaced
    struct op_body **bodies;
    size_t input_count, output_count, attribute_count, body_count;
    op_name *finished; // the names that no later step reads
} op_step;

typedef struct op_body {
    const model_graph *source;
    op_step *steps;
    op_name **inputs, **outputs; // by the source's ports
    size_t step_count;
    op_name *finished; // the names that last until its end
    // Its steps, one at a time, have `width` places from `first_place` on for their operands, and
    // as many after those for their results.
    size_t first_place, width;
} op_body;

struct op_model {
    op_body main;
    size_t place_count;
};

// How many operands a lowering may look at.
static inline size_t op_operand_count(const op_step *step) {
    return MAX(step->input_count, (size_t)MAX(step->definition->most_inputs, 0));
}

// The state of one lowering.
typedef struct op_scope {
    graph_builder *builder;
    op_value *frame;
    graph_value **tensors; // as many as the frame has places
    const op_step *step;   // in progress
    graph_value *seed;
    uint64_t seeds_drawn;
    int subgraphs_lowered;
} op_scope;
