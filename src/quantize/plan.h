// What static quantization decides for the main graph, in three steps. Marking says which tensors
// are quantized, fitting gives them grids, and writing adds the nodes.
#pragma once

#include "quantize/job.h"
#include "quantize/overrides.h"

typedef enum quantize_role { QUANTIZE_FLOAT, QUANTIZE_ACTIVATION, QUANTIZE_WEIGHT } quantize_role;

typedef struct quantize_tensor {
    quantize_role role;        // says which type it gets; a constant may have either
    int axis;                  // of a weight's channels, as its reader sees them
    quantize_value *lender;    // whose grid it shares, as its producer only moves values; or null
    quantize_value *activated; // the result of the Relu or Clip that alone reads it; or null
    bool is_merged;            // that node goes, as quantizing clips as well
    bool is_fraction;          // it lies between 0 and 1 whatever the samples
    size_t readers;            // among the chosen nodes
    quantize_grid *grid, *converted;
} quantize_tensor;

typedef struct quantize_step {
    bool is_chosen;
    quantize_value *bias; // to be stored in the scale of the node's sums; or null
} quantize_step;

typedef struct quantize_plan {
    quantize_job *job;
    const quantize_settings *settings;
    const quantize_scope *scope;
    quantize_tensor *tensors;     // by value
    quantize_override *overrides; // likewise
    quantize_step *steps;         // by node
} quantize_plan;

static inline quantize_tensor *quantize_tensor_of(const quantize_plan *plan,
                                                  const quantize_value *value) {
    return &plan->tensors[value->index];
}

static inline quantize_step *quantize_step_of(const quantize_plan *plan, const model_node *node) {
    return &plan->steps[node - plan->scope->graph->nodes];
}

void quantize_mark_tensors(const quantize_plan *plan);
brazen_status *quantize_fit_tensors(const quantize_plan *plan);
brazen_status *quantize_write_pairs(const quantize_plan *plan);

// Whether a node reads an activation in its converted form.
bool quantize_receives_converted(const quantize_plan *plan, const quantize_value *value,
                                 const model_node *node);

// The grid in which a node reads a value, which may be null; null if it reads floats.
quantize_grid *quantize_grid_read(const quantize_plan *plan, const quantize_value *value,
                                  const model_node *node);
