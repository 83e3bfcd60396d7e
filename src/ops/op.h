// What an operator's definition consists of, and what its lowering can ask of its node.
#pragma once

#include "ops/lower.h"

typedef struct op_node {
    graph_builder *builder;
    const struct op_definition *definition;
    int opset; // of the operator's domain
    size_t input_count, output_count;
    // A null input is omitted, or no tensor. At least `definition->most_inputs` can be read.
    graph_value **inputs;
    const op_value *operands; // the inputs, of whatever kind
    op_value *results;
    const model_attribute *attributes;
    size_t attribute_count;
    struct op_scope *scope;
} op_node;

// Returns the first output, or null having set it in `results`. It reports a fault by returning
// `graph_fail`, and must stay safe on any attributes, shapes and types that a file can hold.
typedef graph_value *op_lowering(graph_builder *builder, op_node *node);

enum { OP_MANY = -1 };

typedef struct op_definition {
    const char *name;
    op_lowering *lower;
    int least_inputs, most_inputs; // the first `least_inputs` are present; OP_MANY has no limit
    int since;                     // the first opset that has it; 0 is 1
    int variant;                   // tells a lowering that several rows share which one this is
    bool takes_any_kind;           // its inputs may be sequences and empty optionals
    const char *domain;            // null for ONNX's own
    bool needs_ranks;              // under a launcher, a model that has it joins the others
} op_definition;

#define OP_MICROSOFT "com.microsoft"
#define OP_OWN "brazen" // of what only our own rewrites add
#define OP_ML "ai.onnx.ml"

// A family is a file's table, `const op_definition op_NAME_family[]`, which ends in `{0}`.
// Each is named in families.h. Of the rows for one operator, the latest that an opset has counts.
extern const op_definition *const op_families[]; // ends in null

const op_definition *op_find(const char *domain, const char *type, int opset);

// --- Attributes. One of another kind fails the builder and counts as missing. ---

const model_attribute *op_attribute(const op_node *node, const char *name,
                                    model_attribute_kind kind);
int64_t op_integer(const op_node *node, const char *name, int64_t fallback);
double op_float(const op_node *node, const char *name, double fallback);
const char *op_string(const op_node *node, const char *name, const char *fallback);

// Fails the builder, and returns null, if it is missing.
const model_attribute *op_required_attribute(const op_node *node, const char *name,
                                             model_attribute_kind kind);

// Fails the builder, and returns `least`, if it is missing or outside the range.
int64_t op_required_integer(const op_node *node, const char *name, int64_t least, int64_t most);

// The position of the attribute's value among the choices, the first of which is the default.
#define OP_CHOICE(node, name, ...) op_choice(node, name, (const char *const[]){__VA_ARGS__, NULL})
int op_choice(const op_node *node, const char *name, const char *const *choices);

typedef struct op_list {
    const int64_t *items; // null if the list was not given
    size_t count;
} op_list;

// A list that is the attribute `name` in old opsets, and input number `input` in new ones.
// Either may be left out, as null or -1.
op_list op_integers(const op_node *node, const char *name, int input);

// --- Operands and results ---

// Counts a negative axis from the end. One outside the rank fails the builder, and gives 0.
int op_axis(const op_node *node, int64_t axis, int rank);

// Fails the builder unless `least <= rank <= most`. `role` names the tensor in the message.
bool op_check_rank(const op_node *node, const graph_value *x, const char *role, int least,
                   int most);

// Whether the node has this output. Setting one that it has not does nothing.
bool op_wants(const op_node *node, size_t output);
void op_set_output(op_node *node, size_t output, graph_value *value);

graph_value *op_tensor(graph_builder *builder, const model_tensor *tensor);
// A tensor as it is, a list as a vector, and a number or a string as a scalar. Null for other
// kinds.
graph_value *op_attribute_value(graph_builder *builder, const model_attribute *attribute);

// A uint64 scalar that differs from call to call, and from run to run.
graph_value *op_seed(const op_node *node);

// Adds to the `holds` of its tensors. A lowering holds what it keeps across `graph_read`, beyond
// its inputs, lest the next segment compute that again.
void op_hold(const op_value *value, int change);

// Loops are unrolled, so each iteration takes memory.
enum { OP_MOST_SUBGRAPH_RUNS = 100000 };

// Lowers a subgraph of the node, which may read the values around it. `inputs` leaves out the
// ports that are weights, which files before IR version 4 list too.
void op_lower_subgraph(op_node *node, const model_graph *subgraph, const op_value *inputs,
                       op_value *outputs);
