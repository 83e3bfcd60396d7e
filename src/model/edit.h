// Adds nodes around a model. They go into model-local functions, which have names and an opset of
// their own, so the same nodes suit a model of any age.
#pragma once

#include "model/model.h"

enum { MODEL_EDIT_OPSET = 19 };

// Writes one function. It keeps its first failure, so its calls nest without checks. Values are
// their names. Names of operators and attributes are not copied.
typedef struct model_editor {
    model *model;
    model_function function;
    bool failed;
    size_t nodes_made; // those in branches too
} model_editor;

model_editor model_edit_begin(model *model, const char *name);

// Adds the function's next parameter.
const char *model_edit_parameter(model_editor *editor);

// Adds a node with one output. "" leaves an input out.
#define MODEL_NODE(editor, type, ...)                                                              \
    model_edit_node(editor, type, (const char *const[]){__VA_ARGS__, NULL})
const char *model_edit_node(model_editor *editor, const char *type, const char *const *inputs);

// Each sets an attribute of the latest node.
void model_set_integer(model_editor *editor, const char *name, int64_t value);
void model_set_integers(model_editor *editor, const char *name, const int64_t *values,
                        size_t count);
void model_set_float(model_editor *editor, const char *name, float value);
void model_set_string(model_editor *editor, const char *name, const char *value);
void model_set_graph(model_editor *editor, const char *name, const model_graph *value);

// These change the latest node. The names are not copied.
void model_set_name(model_editor *editor, const char *name);
void model_set_domain(model_editor *editor, const char *name);
#define MODEL_SET_OUTPUTS(editor, ...)                                                             \
    model_set_outputs(editor, (const char *const[]){__VA_ARGS__, NULL})
void model_set_outputs(model_editor *editor, const char *const *outputs);

// Constants: a list of int64, a float32 scalar, and a list of those.
#define MODEL_INTEGERS_OF(editor, ...)                                                             \
    model_edit_integers(editor, (int64_t[]){__VA_ARGS__}, ARRAY_COUNT(((int64_t[]){__VA_ARGS__})))
const char *model_edit_integers(model_editor *editor, const int64_t *values, size_t count);
const char *model_edit_float(model_editor *editor, float value);
const char *model_edit_floats(model_editor *editor, const float *values, size_t count);

const char *model_edit_cast(model_editor *editor, const char *x, brazen_type type);
#define MODEL_JOIN(editor, axis, ...)                                                              \
    model_edit_join(editor, axis, (const char *const[]){__VA_ARGS__, NULL})
const char *model_edit_join(model_editor *editor, int axis, const char *const *pieces);
const char *model_edit_slice(model_editor *editor, const char *x, int axis, int64_t start,
                             int64_t end, int64_t step);

// A branch of an If is written as any other nodes are, and then taken out of the function: all
// those since the mark, which may be none. What they define is known only inside it.
static inline size_t model_edit_mark(const model_editor *editor) {
    return editor->function.body.node_count;
}
model_graph model_edit_branch(model_editor *editor, size_t mark, const char *result);
const char *model_edit_if(model_editor *editor, const char *condition, model_graph then_branch,
                          model_graph else_branch);

// Adds to the model's inputs or outputs.
void model_add_input(model_editor *editor, brazen_port port);
void model_add_output(model_editor *editor, brazen_port port);

// Ends a function of `count` results, and adds a call after the model's last node, which takes
// `arguments` and defines `names`. These are not copied.
brazen_status *model_edit_call(model_editor *editor, const char *const *arguments,
                               const char *const *results, const char *const *names, size_t count);

// Ends a function, and has it compute the model's input number `index`. Each parameter gets one of
// `ports`: the first in place of that input, and the others after the last. They are renamed if the
// model uses their names.
brazen_status *model_wrap_input(model_editor *editor, const char *result, size_t index,
                                brazen_port *ports);

// Ends a function of `count` results, which replace the model's output number `index` likewise. Its
// first parameter is that output; further ones are the model's values named in `others`.
brazen_status *model_wrap_output(model_editor *editor, const char *const *results,
                                 const brazen_port *ports, size_t count, size_t index,
                                 const char *const *others);

// Whether a node, named as "CALL/NODE", is in such a function, and so is none that the user knows.
bool model_edit_added(const model *model, const char *node);
