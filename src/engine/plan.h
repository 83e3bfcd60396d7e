// A plan is one lowering of the model: a chain of steps, each but the last of which ends in a cut,
// where a value is read that decides what follows. A context's plans form a tree. The root's
// children are keyed by the inputs' shapes, and every other step's by the bytes that it reads.
#pragma once

#include "engine/rehearsal.h"
#include "engine/run.h"

enum { PLAN_SEED_SLOT, PLAN_FIRST_INPUT_SLOT };

typedef struct plan_key {
    const void *bytes;
    size_t size;
} plan_key;

// One tensor of an output.
typedef struct plan_tensor {
    brazen_type type;
    graph_shape shape;
    size_t size, slot; // an empty one has no slot
    bool is_in_place;  // kernels write it over the input that it shares its memory with
} plan_tensor;

typedef struct plan_output {
    op_value_kind kind;
    plan_tensor *tensors;
    size_t count;
} plan_output;

// A value that is computed before a cut, for the steps after it.
typedef struct plan_crossing {
    hash identity;
    size_t size;
} plan_crossing;

typedef struct plan_step {
    struct plan *plan;
    struct plan_step *parent, *first_child, *next_sibling;
    plan_key key;
    segment segment;
    size_t first_slot; // of the segment's outputs

    plan_output *outputs; // of the last step, by port; else null

    plan_crossing *crossings; // of a cut
    size_t crossing_count, read_slot;
} plan_step;

typedef struct plan {
    arena arena;
    graph_builder builder;
    weights_claim weights;
    plan_step *first_step, *last_step; // its own: those before belong to earlier plans
    bool is_reusable;
    uint64_t last_use;
    struct plan *older;
} plan;

// How all the plans of a context are made.
typedef struct plan_style {
    bool is_wide;               // in float32, as float16 has overflowed
    const rehearsal *rehearsal; // null for plans that will run
    const int *shared_inputs;   // as in `sharing`, for the run in progress; null if there are none
    size_t cut_count;           // of all plans so far
} plan_style;

// Where a walk down the tree found no child.
typedef struct plan_request {
    const brazen_engine *engine;
    const ports_binding *inputs;
    run *run;
    plan_step *parent;
    plan_key key;
    plan_style *style;
} plan_request;

// Lowers the model, and runs the new steps that end in cuts; the last step is left to the caller.
brazen_status *plan_create(const plan_request *request, plan **plan);

// The stream must have been waited for.
void plan_destroy(plan *plan);

// Runs a step that ends in a cut, and gives the key of the step that follows.
brazen_status *plan_run_cut(run *run, plan_step *step, plan_key *key);
