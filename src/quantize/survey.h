// What each name in a model stands for, and the means to write its graphs anew.
#pragma once

#include <string.h>

#include "base/hash.h"
#include "model/edit.h"
#include "ops/op.h"

typedef enum quantize_fate {
    QUANTIZE_KEPT,
    QUANTIZE_REPLACED,  // a constant that goes unless something still reads it
    QUANTIZE_REDEFINED, // a weight that goes, as a node has taken its name
} quantize_fate;

typedef struct quantize_value {
    const char *name;
    size_t index; // counts the values of all graphs, for tables of notes on them
    struct quantize_scope *scope;
    const model_node *producer; // null for an input or a weight
    model_tensor weight;        // zeroed for any other value
    size_t reads;               // by nodes, in subgraphs too, and as an output
    bool is_output;
    brazen_type type; // of a weight; of another tensor once `quantize_find_types` has run
    int rank;
    quantize_fate fate;
} quantize_value;

typedef struct quantize_scope {
    model_graph *graph;
    hash_table by_name;
    quantize_value **values; // weights, inputs, and then in the order of the nodes
    size_t value_count;
    struct quantize_scope *outer;
} quantize_scope;

// It keeps its first failure in its editor, so its calls nest without checks.
typedef struct quantize_survey {
    model *model;
    quantize_scope **scopes; // the main graph's first
    size_t scope_count, value_count;
    hash_table names; // of all values and nodes
    model_editor editor;
} quantize_survey;

brazen_status *quantize_survey_model(model *model, quantize_survey *survey);

// Null for "".
quantize_value *quantize_look_up(const quantize_scope *scope, const char *name);

// Null if the node has none there.
quantize_value *quantize_input(const quantize_scope *scope, const model_node *node, size_t index);

// A weight, or the tensor of a Constant node; else null. `value` may be null.
const model_tensor *quantize_constant(const quantize_value *value);

// Whether its type is one that QuantizeLinear takes everywhere. `value` may be null.
static inline bool quantize_is_real(const quantize_value *value) {
    return value && (value->type == BRAZEN_FLOAT32 || value->type == BRAZEN_FLOAT16);
}

// Of ONNX's own domain. `node` may be null.
static inline bool quantize_node_is(const model_node *node, const char *type) {
    return node && !*node->domain && strcmp(node->type, type) == 0;
}

// A node's input that is a constant of one number, or the fallback if the node has none there. NaN
// for any other.
double quantize_number_input(const quantize_scope *scope, const model_node *node, size_t index,
                             double fallback);

// An attribute that is one integer or one float.
double quantize_attribute(const model_node *node, const char *name, double fallback);

// --- Writing ---

// The two joined, and numbered if the model has that name already.
const char *quantize_name(quantize_survey *survey, const char *stem, const char *ending);

// Adds a weight under such a name, and returns that. Null data are a lack of memory.
const char *quantize_add_weight(quantize_survey *survey, const quantize_scope *scope,
                                const char *stem, const char *ending, model_tensor tensor);

// Adds a node of ONNX's own, which has no name. Attributes are set through the editor.
#define QUANTIZE_NODE(survey, type, output, ...)                                                   \
    quantize_add_node(survey, type, output, (const char *const[]){__VA_ARGS__, NULL})
const char *quantize_add_node(quantize_survey *survey, const char *type, const char *output,
                              const char *const *inputs);

// Adds a copy of a node, whose lists of names may be changed. Null if memory ran out.
model_node *quantize_keep_node(quantize_survey *survey, const model_node *node);

// The nodes that were added since the last call become the graph's. Its old ones stay readable.
brazen_status *quantize_replace_nodes(quantize_survey *survey, const quantize_scope *scope);

// Carries out the values' fates. A weight that was replaced can no longer be fed.
void quantize_remove_replaced(const quantize_survey *survey);
