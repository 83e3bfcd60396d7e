#include "model/edit.h"

#include <string.h>

#include "base/text.h"

static const char domain[] = "brazen";

// A copy of an array with a zeroed item inserted at `position`. It has no room to spare, so
// ARENA_APPEND must not grow it afterwards.
static void *inserted(model_editor *editor, const void *items, size_t count, size_t size,
                      size_t position) {
    char *copy = arena_allocate(&editor->model->arena, count + 1, size);
    editor->failed |= !copy;
    if (!copy || count == 0) return copy;
    memcpy(copy, items, position * size);
    memcpy(copy + (position + 1) * size, (const char *)items + position * size,
           (count - position) * size);
    return copy;
}

#define INSERT(editor, items, count, position, item)                                               \
    do {                                                                                           \
        void *grown_ = inserted(editor, items, count, sizeof *(items), position);                  \
        if (!grown_) break;                                                                        \
        (items) = grown_;                                                                          \
        (items)[position] = (item);                                                                \
        (count)++;                                                                                 \
    } while (0)

#define APPEND(editor, items, count, item) INSERT(editor, items, count, count, item)

static void *copied(model_editor *editor, const void *items, size_t count, size_t size) {
    void *copy = arena_copy(&editor->model->arena, items, count, size);
    editor->failed |= !copy;
    return copy;
}

static const char *numbered(model_editor *editor, const char *stem, size_t number) {
    const char *name = arena_print(&editor->model->arena, "%s_%zu", stem, number);
    editor->failed |= !name;
    return name ? name : "";
}

static brazen_port untyped_port(const char *name) { return (brazen_port){name, .rank = -1}; }

model_editor model_edit_begin(model *model, const char *name) {
    model_editor editor = {model, {name, domain, "", .body = {.name = name}}};
    const model_opset opset = {"", MODEL_EDIT_OPSET};
    APPEND(&editor, editor.function.opsets, editor.function.opset_count, opset);
    return editor;
}

const char *model_edit_parameter(model_editor *editor) {
    model_graph *body = &editor->function.body;
    const char *name = numbered(editor, "parameter", body->input_count);
    APPEND(editor, body->inputs, body->input_count, untyped_port(name));
    return name;
}

static model_node make_node(model_editor *editor, const char *type, const char *const *inputs,
                            const char *output) {
    model_node node = {output, type, "", "", .output_count = 1};
    while (inputs[node.input_count]) node.input_count++;
    node.inputs = copied(editor, inputs, node.input_count, sizeof *inputs);
    node.outputs = copied(editor, &output, 1, sizeof output);
    return node;
}

const char *model_edit_node(model_editor *editor, const char *type, const char *const *inputs) {
    model_graph *body = &editor->function.body;
    const char *output = numbered(editor, type, editor->nodes_made++);
    model_node *node = ARENA_APPEND(&editor->model->arena, body->nodes, body->node_count);
    if (node) *node = make_node(editor, type, inputs, output);
    editor->failed |= !node;
    return output;
}

static model_node *latest_node(model_editor *editor) {
    return &editor->function.body.nodes[editor->function.body.node_count - 1];
}

void model_set_name(model_editor *editor, const char *name) {
    if (!editor->failed) latest_node(editor)->name = name;
}

void model_set_domain(model_editor *editor, const char *name) {
    if (!editor->failed) latest_node(editor)->domain = name;
}

void model_set_outputs(model_editor *editor, const char *const *outputs) {
    if (editor->failed) return;
    model_node *node = latest_node(editor);
    for (node->output_count = 0; outputs[node->output_count];) node->output_count++;
    node->outputs = copied(editor, outputs, node->output_count, sizeof *outputs);
}

static void set_attribute(model_editor *editor, model_attribute attribute) {
    if (editor->failed) return;
    model_node *node = latest_node(editor);
    APPEND(editor, node->attributes, node->attribute_count, attribute);
}

void model_set_integer(model_editor *editor, const char *name, int64_t value) {
    set_attribute(editor, (model_attribute){name, NULL, MODEL_INTEGER, 1,
                                            .integers = copied(editor, &value, 1, sizeof value)});
}

void model_set_integers(model_editor *editor, const char *name, const int64_t *values,
                        size_t count) {
    const int64_t *copy = copied(editor, values, count, sizeof *values);
    set_attribute(editor, (model_attribute){name, NULL, MODEL_INTEGERS, count, .integers = copy});
}

void model_set_float(model_editor *editor, const char *name, float value) {
    set_attribute(editor, (model_attribute){name, NULL, MODEL_FLOAT, 1,
                                            .floats = copied(editor, &value, 1, sizeof value)});
}

void model_set_string(model_editor *editor, const char *name, const char *value) {
    const char *copy = copied(editor, value, strlen(value) + 1, 1);
    set_attribute(editor, (model_attribute){name, NULL, MODEL_STRING, 1,
                                            .strings = copied(editor, &copy, 1, sizeof copy)});
}

void model_set_graph(model_editor *editor, const char *name, const model_graph *value) {
    set_attribute(editor, (model_attribute){name, NULL, MODEL_GRAPH, 1,
                                            .graph = copied(editor, value, 1, sizeof *value)});
}

const char *model_edit_integers(model_editor *editor, const int64_t *values, size_t count) {
    const char *constant = model_edit_node(editor, "Constant", (const char *const[]){NULL});
    model_set_integers(editor, "value_ints", values, count);
    return constant;
}

const char *model_edit_float(model_editor *editor, float value) {
    const char *constant = model_edit_node(editor, "Constant", (const char *const[]){NULL});
    model_set_float(editor, "value_float", value);
    return constant;
}

const char *model_edit_floats(model_editor *editor, const float *values, size_t count) {
    const char *constant = model_edit_node(editor, "Constant", (const char *const[]){NULL});
    const float *copy = copied(editor, values, count, sizeof *values);
    set_attribute(editor,
                  (model_attribute){"value_floats", NULL, MODEL_FLOATS, count, .floats = copy});
    return constant;
}

const char *model_edit_cast(model_editor *editor, const char *x, brazen_type type) {
    const char *result = MODEL_NODE(editor, "Cast", x);
    model_set_integer(editor, "to", type);
    return result;
}

const char *model_edit_join(model_editor *editor, int axis, const char *const *pieces) {
    const char *joined = model_edit_node(editor, "Concat", pieces);
    model_set_integer(editor, "axis", axis);
    return joined;
}

const char *model_edit_slice(model_editor *editor, const char *x, int axis, int64_t start,
                             int64_t end, int64_t step) {
    const char *starts = MODEL_INTEGERS_OF(editor, start), *ends = MODEL_INTEGERS_OF(editor, end);
    const char *axes = MODEL_INTEGERS_OF(editor, axis), *steps = MODEL_INTEGERS_OF(editor, step);
    return MODEL_NODE(editor, "Slice", x, starts, ends, axes, steps);
}

model_graph model_edit_branch(model_editor *editor, size_t mark, const char *result) {
    model_graph *body = &editor->function.body, branch = {MODEL_NODE(editor, "Identity", result)};
    if (editor->failed) return branch;
    branch.node_count = body->node_count - mark;
    branch.nodes = copied(editor, body->nodes + mark, branch.node_count, sizeof *body->nodes);
    body->node_count = mark;
    APPEND(editor, branch.outputs, branch.output_count, untyped_port(branch.name));
    return branch;
}

const char *model_edit_if(model_editor *editor, const char *condition, model_graph then_branch,
                          model_graph else_branch) {
    const char *result = MODEL_NODE(editor, "If", condition);
    model_set_graph(editor, "then_branch", &then_branch);
    model_set_graph(editor, "else_branch", &else_branch);
    return result;
}

void model_add_input(model_editor *editor, brazen_port port) {
    APPEND(editor, editor->model->graph.inputs, editor->model->graph.input_count, port);
}

void model_add_output(model_editor *editor, brazen_port port) {
    APPEND(editor, editor->model->graph.outputs, editor->model->graph.output_count, port);
}

static bool defines(const model_graph *graph, const char *name) {
    for (size_t index = 0; index < graph->input_count; index++)
        if (strcmp(graph->inputs[index].name, name) == 0) return true;
    for (size_t index = 0; index < graph->weight_count; index++)
        if (strcmp(graph->weights[index].name, name) == 0) return true;
    for (size_t node = 0; node < graph->node_count; node++)
        for (size_t index = 0; index < graph->nodes[node].output_count; index++)
            if (strcmp(graph->nodes[node].outputs[index], name) == 0) return true;
    return false;
}

static brazen_port new_port(model_editor *editor, brazen_port port) {
    const char *stem = port.name;
    for (size_t number = 2; !editor->failed && defines(&editor->model->graph, port.name); number++)
        port.name = numbered(editor, stem, number);
    return port;
}

static bool imports_domain(const model *model) {
    for (size_t index = 0; index < model->opset_count; index++)
        if (strcmp(model->opsets[index].domain, domain) == 0) return true;
    return false;
}

// A call of the function, with room for the names of its arguments and results.
static model_node end_function(model_editor *editor, const char *const *results, size_t count) {
    model_graph *body = &editor->function.body;
    for (size_t index = 0; index < count && !editor->failed; index++)
        APPEND(editor, body->outputs, body->output_count, untyped_port(results[index]));
    arena *arena = &editor->model->arena;
    const model_node call = {editor->function.name,
                             editor->function.name,
                             domain,
                             "",
                             ARENA_NEW(arena, const char *, body->input_count),
                             ARENA_NEW(arena, const char *, count),
                             .input_count = body->input_count,
                             .output_count = count};
    editor->failed |= !call.inputs || !call.outputs;
    return call;
}

// Makes the call the node at `position` in the model's graph.
static brazen_status *add_call(model_editor *editor, model_node call, size_t position) {
    model *model = editor->model;
    const model_opset opset = {domain, 1};
    if (!imports_domain(model)) APPEND(editor, model->opsets, model->opset_count, opset);
    APPEND(editor, model->functions, model->function_count, editor->function);
    INSERT(editor, model->graph.nodes, model->graph.node_count, position, call);
    return editor->failed ? status_no_memory() : NULL;
}

brazen_status *model_edit_call(model_editor *editor, const char *const *arguments,
                               const char *const *results, const char *const *names, size_t count) {
    const model_node call = end_function(editor, results, count);
    if (editor->failed) return status_no_memory();
    memcpy(call.inputs, arguments, call.input_count * sizeof *arguments);
    memcpy(call.outputs, names, count * sizeof *names);
    return add_call(editor, call, editor->model->graph.node_count);
}

brazen_status *model_wrap_input(model_editor *editor, const char *result, size_t index,
                                brazen_port *ports) {
    model_graph *graph = &editor->model->graph;
    const model_node call = end_function(editor, &result, 1);
    if (editor->failed) return status_no_memory();
    call.outputs[0] = graph->inputs[index].name;
    for (size_t input = 0; input < call.input_count; input++) {
        ports[input] = new_port(editor, ports[input]);
        call.inputs[input] = ports[input].name;
        if (input > 0) APPEND(editor, graph->inputs, graph->input_count, ports[input]);
    }
    graph->inputs[index] = ports[0];
    return add_call(editor, call, 0);
}

brazen_status *model_wrap_output(model_editor *editor, const char *const *results,
                                 const brazen_port *ports, size_t count, size_t index,
                                 const char *const *others) {
    model_graph *graph = &editor->model->graph;
    const model_node call = end_function(editor, results, count);
    if (editor->failed) return status_no_memory();
    for (size_t input = 0; input < call.input_count; input++)
        call.inputs[input] = input == 0 ? graph->outputs[index].name : others[input - 1];
    for (size_t output = 0; output < count; output++) {
        const brazen_port port = new_port(editor, ports[output]);
        call.outputs[output] = port.name;
        if (output == 0)
            graph->outputs[index] = port;
        else
            APPEND(editor, graph->outputs, graph->output_count, port);
    }
    return add_call(editor, call, graph->node_count);
}

bool model_edit_added(const model *model, const char *node) {
    for (size_t index = 0; index < model->function_count; index++) {
        const model_function *function = &model->functions[index];
        const char *rest = text_after(node, function->name);
        if (strcmp(function->domain, domain) == 0 && rest && *rest == '/') return true;
    }
    return false;
}
