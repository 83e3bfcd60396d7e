// Control flow. It is decided while lowering: reading a condition or a trip count either folds it,
// or cuts the graph there. So a branch is inlined, and a loop is unrolled as it runs.
#include "ops/control.h"

#include "ops/network.h"
#include "ops/sequence.h"

bool op_is_true(graph_builder *builder, graph_value *condition) {
    const int64_t *truth =
        graph_read_integers(builder, op_as_scalar(builder, condition, "the condition"));
    return truth && *truth;
}

bool op_open_subgraph(const op_node *node, const char *name, size_t input_count,
                      size_t least_outputs, op_subgraph *subgraph) {
    graph_builder *builder = node->builder;
    const model_attribute *attribute = op_required_attribute(node, name, MODEL_GRAPH);
    if (!attribute) return false;
    const model_graph *graph = attribute->graph;
    size_t ports = 0;
    for (size_t index = 0; index < graph->input_count; index++)
        ports += !(graph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT);
    if (ports != input_count || graph->output_count < least_outputs)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "its %s has %zu inputs and %zu outputs; give it %zu and %zu", name, ports,
                   graph->output_count, input_count, least_outputs);
    *subgraph = (op_subgraph){graph, graph_allocate(builder, ports, sizeof(op_value)),
                              graph_allocate(builder, graph->output_count, sizeof(op_value))};
    return !graph_failed(builder);
}

static graph_value *op_lower_if(graph_builder *builder, op_node *node) {
    const bool taken = op_is_true(builder, op_tensor_operand(node, 0));
    op_subgraph branch;
    if (!op_open_subgraph(node, taken ? "then_branch" : "else_branch", 0, node->output_count,
                          &branch))
        return &builder->failed;
    op_lower_subgraph(node, branch.graph, branch.inputs, branch.outputs);
    for (size_t index = 0; index < node->output_count; index++)
        node->results[index] = branch.outputs[index];
    return NULL;
}

// --- What all loops share ---

// After `first_output` others, the body gives the next state and then the items to be gathered.
typedef struct op_loop {
    op_node *node;
    op_subgraph body;
    size_t first_output;
    op_value *state;    // among the body's inputs
    op_value *gathered; // sequences
    size_t state_count, gathered_count;
} op_loop;

static bool op_open_loop(op_node *node, size_t input_count, size_t state_count, op_loop *loop) {
    const size_t output_count = MAX(state_count, node->output_count);
    if (!op_open_subgraph(node, "body", input_count, loop->first_output + output_count,
                          &loop->body))
        return false;
    loop->node = node;
    loop->state = loop->body.inputs;
    loop->state_count = state_count;
    loop->gathered_count = output_count - state_count;
    loop->gathered = graph_allocate(node->builder, loop->gathered_count, sizeof(op_value));
    return !graph_failed(node->builder);
}

static void op_hold_all(const op_value *values, size_t count, int change) {
    for (size_t index = 0; index < count; index++) op_hold(&values[index], change);
}

static void op_begin_loop(op_loop *loop) {
    for (size_t index = 0; index < loop->gathered_count; index++)
        loop->gathered[index] = (op_value){OP_SEQUENCE};
}

static void op_iterate(op_loop *loop) {
    graph_builder *builder = loop->node->builder;
    op_lower_subgraph(loop->node, loop->body.graph, loop->body.inputs, loop->body.outputs);
    const op_value *output = loop->body.outputs + loop->first_output;
    for (size_t index = 0; index < loop->state_count; index++) loop->state[index] = *output++;
    for (size_t index = 0; index < loop->gathered_count; index++, output++) {
        if (output->kind != OP_TENSOR)
            graph_fail(builder, BRAZEN_INVALID_MODEL,
                       "its body gives something other than a tensor to gather; make that a "
                       "loop-carried value");
        if (graph_failed(builder)) return;
        loop->gathered[index] = op_append(builder, loop->gathered[index], output->tensor);
        op_hold(output, 1);
    }
}

static void op_end_loop(op_loop *loop) {
    for (const op_value *items = loop->gathered; items < loop->gathered + loop->gathered_count;
         items++)
        for (size_t index = 0; index < items->count; index++)
            op_hold(&(op_value){OP_TENSOR, items->items[index]}, -1);
}

// With no iteration, only the body's declaration says what an item would have been.
static graph_value *op_stack_nothing(const op_loop *loop, size_t index, int64_t axis) {
    graph_builder *builder = loop->node->builder;
    const brazen_port *port =
        &loop->body.graph->outputs[loop->first_output + loop->state_count + index];
    graph_shape shape = {MAX(port->rank, 0) + 1};
    if (!op_check_axis_count(builder, (size_t)shape.rank)) return &builder->failed;
    const int place = op_axis(loop->node, axis, shape.rank);
    for (int source = 0; source < port->rank; source++)
        shape.extents[source + (source >= place)] = MAX(port->shape[source], 0);
    return graph_constant(builder, port->type ? port->type : BRAZEN_FLOAT32, shape, NULL,
                          GRAPH_FROM_SHAPES);
}

static graph_value *op_stack_gathered(const op_loop *loop, size_t index, int64_t axis) {
    if (loop->gathered[index].count == 0) return op_stack_nothing(loop, index, axis);
    return op_stack(loop->node, loop->gathered[index], axis);
}

static void op_give_state(const op_loop *loop) {
    for (size_t index = 0; index < MIN(loop->state_count, loop->node->output_count); index++)
        loop->node->results[index] = loop->state[index];
}

// --- Loop ---

// A scalar for an input of the body, which some exporters declare as a vector of one.
static op_value op_loop_scalar(const op_loop *loop, size_t input, brazen_type type,
                               const void *element, graph_origin origin) {
    const graph_shape shape = {loop->body.graph->inputs[input].rank == 1, {1}};
    return (op_value){OP_TENSOR, graph_constant(loop->node->builder, type, shape, element, origin)};
}

static bool op_loop_goes_on(const op_loop *loop, const op_value *condition) {
    if (condition->kind == OP_ABSENT) return true;
    graph_builder *builder = loop->node->builder;
    if (condition->kind != OP_TENSOR) {
        graph_fail(builder, BRAZEN_INVALID_MODEL, "the condition is a sequence; make it a boolean");
        return false;
    }
    op_hold_all(loop->state, loop->state_count, 1);
    const bool goes_on = op_is_true(builder, condition->tensor);
    op_hold_all(loop->state, loop->state_count, -1);
    return goes_on;
}

static graph_value *op_lower_loop(graph_builder *builder, op_node *node) {
    enum { ITERATION, CONDITION, STATE };
    const size_t given = node->input_count;
    op_loop loop = {.first_output = 1};
    if (!op_open_loop(node, MAX(given, STATE), MAX(given, STATE) - STATE, &loop))
        return &builder->failed;
    loop.state += STATE;
    for (size_t index = STATE; index < given; index++)
        loop.body.inputs[index] = node->operands[index];
    const int64_t *trips = &(int64_t){INT64_MAX};
    if (given > ITERATION && node->operands[ITERATION].kind != OP_ABSENT)
        trips = graph_read_integers(
            builder, op_as_scalar(builder, op_tensor_operand(node, ITERATION), "the trip count"));

    // As ONNX Runtime does, it heeds the body's condition even if the node has none.
    op_value condition = given > CONDITION ? node->operands[CONDITION] : (op_value){OP_ABSENT};
    op_begin_loop(&loop);
    for (int64_t trip = 0;
         !graph_failed(builder) && trip < *trips && op_loop_goes_on(&loop, &condition); trip++) {
        loop.body.inputs[ITERATION] =
            op_loop_scalar(&loop, ITERATION, BRAZEN_INT64, &trip, GRAPH_FROM_SHAPES);
        loop.body.inputs[CONDITION] =
            op_loop_scalar(&loop, CONDITION, BRAZEN_BOOL, &(bool){true}, GRAPH_FROM_WEIGHTS);
        op_iterate(&loop);
        condition = loop.body.outputs[0];
    }
    op_end_loop(&loop);
    op_give_state(&loop);
    for (size_t index = 0; index < loop.gathered_count; index++)
        op_set_output(node, loop.state_count + index, op_stack_gathered(&loop, index, 0));
    return NULL;
}

// --- Scan ---

static int64_t op_list_item(op_list list, size_t index) {
    return index < list.count ? list.items[index] : 0;
}

// Scans `tensors`: the first state, and then the inputs to be taken apart along `axes`.
static void op_scan(op_loop *loop, graph_value *const *tensors, size_t count, op_list axes,
                    op_list directions) {
    const op_node *node = loop->node;
    graph_builder *builder = node->builder;
    graph_value *const *scanned = tensors + loop->state_count;
    for (size_t index = 0; index < loop->state_count; index++)
        loop->state[index] = (op_value){OP_TENSOR, tensors[index]};
    const int64_t length =
        scanned[0]->shape.extents[op_axis(node, op_list_item(axes, 0), scanned[0]->shape.rank)];
    op_begin_loop(loop);
    for (int64_t step = 0; step < length && !graph_failed(builder); step++) {
        for (size_t index = 0; index < count - loop->state_count; index++) {
            graph_value *x = scanned[index];
            const int axis = op_axis(node, op_list_item(axes, index), x->shape.rank);
            if (x->shape.extents[axis] != length)
                graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                           "its scanned inputs have the lengths %" PRId64 " and %" PRId64
                           "; give them the same",
                           length, x->shape.extents[axis]);
            const int64_t position = op_list_item(directions, index) ? length - 1 - step : step;
            loop->body.inputs[loop->state_count + index] =
                (op_value){OP_TENSOR, op_pick(builder, x, axis, position)};
        }
        op_iterate(loop);
    }
    op_end_loop(loop);
}

static bool op_open_scan(op_node *node, size_t count, op_loop *loop) {
    const int64_t scanned = op_required_integer(node, "num_scan_inputs", 1, (int64_t)count);
    return !graph_failed(node->builder) && op_open_loop(node, count, count - (size_t)scanned, loop);
}

static void op_reverse_items(op_value *sequence) {
    for (size_t index = 0; index < sequence->count / 2; index++) {
        graph_value *item = sequence->items[index];
        sequence->items[index] = sequence->items[sequence->count - 1 - index];
        sequence->items[sequence->count - 1 - index] = item;
    }
}

static graph_value *op_lower_scan(graph_builder *builder, op_node *node) {
    op_loop loop = {0};
    if (!op_open_scan(node, node->input_count, &loop)) return &builder->failed;
    op_scan(&loop, node->inputs, node->input_count, op_integers(node, "scan_input_axes", -1),
            op_integers(node, "scan_input_directions", -1));
    op_give_state(&loop);
    const op_list axes = op_integers(node, "scan_output_axes", -1);
    const op_list directions = op_integers(node, "scan_output_directions", -1);
    for (size_t index = 0; index < loop.gathered_count; index++) {
        if (op_list_item(directions, index)) op_reverse_items(&loop.gathered[index]);
        op_set_output(node, loop.state_count + index,
                      op_stack_gathered(&loop, index, op_list_item(axes, index)));
    }
    return NULL;
}

// Scans one row of a batch, and appends its results, padded to the full length, to the node's.
static void op_scan_row(op_loop *loop, graph_value **tensors, int64_t row, op_list lengths) {
    op_node *node = loop->node;
    graph_builder *builder = node->builder;
    const size_t count = node->input_count - 1;
    const int64_t full = op_tensor_operand(node, count)->shape.extents[1];
    const int64_t length = (size_t)row < lengths.count ? lengths.items[row] : full;
    for (size_t index = 0; index < count; index++) {
        tensors[index] = op_pick(builder, op_tensor_operand(node, 1 + index), 0, row);
        if (index >= loop->state_count)
            tensors[index] = graph_slice(builder, tensors[index], 0, 0, length, 1);
    }
    op_scan(loop, tensors, count, (op_list){0}, op_integers(node, "directions", -1));
    for (size_t index = 0; index < node->output_count && !graph_failed(builder); index++) {
        graph_value *result =
            index < loop->state_count
                ? loop->state[index].tensor
                : graph_pad(builder, op_stack_gathered(loop, index - loop->state_count, 0), 0, 0,
                            full - length, NULL);
        if (!result)
            result = graph_fail(builder, BRAZEN_INVALID_MODEL,
                                "its body gives a state that is no tensor; use Loop instead");
        node->results[index] = op_append(builder, node->results[index], result);
    }
}

// In opset 8 everything has a batch axis first, and each row has a length of its own.
static graph_value *op_lower_batched_scan(graph_builder *builder, op_node *node) {
    const size_t count = node->input_count - 1;
    op_loop loop = {0};
    graph_value **tensors = graph_allocate(builder, count, sizeof(graph_value *));
    const graph_value *last = op_tensor_operand(node, count);
    const op_list lengths = op_integers(node, NULL, 0);
    if (!op_check_rank(node, last, "the scanned input", 2, GRAPH_MAX_RANK) ||
        !op_open_scan(node, count, &loop))
        return &builder->failed;
    for (int64_t row = 0; row < last->shape.extents[0] && !graph_failed(builder); row++)
        op_scan_row(&loop, tensors, row, lengths);
    for (size_t index = 0; index < node->output_count; index++)
        op_set_output(node, index, op_stack(node, node->results[index], 0));
    return NULL;
}

// --- SequenceMap ---

static graph_value *op_lower_sequence_map(graph_builder *builder, op_node *node) {
    const size_t length = op_sequence_operand(node, 0).count;
    op_loop loop = {0};
    if (!op_open_loop(node, node->input_count, 0, &loop)) return &builder->failed;
    op_begin_loop(&loop);
    for (size_t item = 0; item < length && !graph_failed(builder); item++) {
        for (size_t index = 0; index < node->input_count; index++) {
            op_value operand = node->operands[index];
            if (operand.kind == OP_SEQUENCE && operand.count != length)
                return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                                  "its sequences have the lengths %zu and %zu; give them the same",
                                  length, operand.count);
            if (operand.kind == OP_SEQUENCE) operand = (op_value){OP_TENSOR, operand.items[item]};
            loop.body.inputs[index] = operand;
        }
        op_iterate(&loop);
    }
    op_end_loop(&loop);
    for (size_t index = 0; index < node->output_count; index++)
        node->results[index] = loop.gathered[index];
    return NULL;
}

const op_definition op_control_family[] = {
    {"If", op_lower_if, 1, 1, .takes_any_kind = true},
    {"Loop", op_lower_loop, 0, OP_MANY, .takes_any_kind = true},
    {"Scan", op_lower_batched_scan, 2, OP_MANY, .since = 8, .takes_any_kind = true},
    {"Scan", op_lower_scan, 1, OP_MANY, .since = 9},
    {"SequenceMap", op_lower_sequence_map, 1, OP_MANY, .since = 17, .takes_any_kind = true},
    {0},
};
