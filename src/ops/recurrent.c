// RNN, GRU and LSTM. One product projects the inputs of all steps, and the steps are unrolled.
#include "ops/families.h"
#include "ops/network.h"
#include "ops/quantized.h"

typedef enum recurrent_kind { RECURRENT_PLAIN, RECURRENT_GRU, RECURRENT_LSTM } recurrent_kind;

typedef enum recurrent_input {
    RECURRENT_X,
    RECURRENT_WEIGHTS,
    RECURRENT_FEEDBACK,
    RECURRENT_BIAS,
    RECURRENT_LENGTHS,
    RECURRENT_FIRST_STATE, // the hidden state, then an LSTM's cell
    RECURRENT_PEEPHOLES = RECURRENT_FIRST_STATE + 2,
    RECURRENT_INPUTS,
} recurrent_input;

enum { RECURRENT_MOST_ACTIVATIONS = 3, RECURRENT_MOST_STATES = 2 };

// One direction of a layer. Steps compute in a wide float, and only products see the model's type.
typedef struct recurrent_pass {
    graph_builder *builder;
    const op_node *node;
    int64_t hidden;
    graph_value *feedback;                  // [hidden, gates * hidden]
    graph_value *feedback_bias, *peepholes; // [gates * hidden] and [3 * hidden], or null
    const op_activation *activations;
    graph_value *states[RECURRENT_MOST_STATES]; // [batch, hidden]
} recurrent_pass;

static graph_value *recurrent_gates(const recurrent_pass *pass, graph_value *all, int first,
                                    int count) {
    return graph_slice(pass->builder, all, MAX(all->shape.rank - 1, 0), first * pass->hidden,
                       count * pass->hidden, 1);
}

// What a state adds to `count` gates from `first` on.
static graph_value *recurrent_feed_back(const recurrent_pass *pass, graph_value *state, int first,
                                        int count) {
    graph_builder *builder = pass->builder;
    graph_value *sums = graph_matmul(builder, graph_cast(builder, state, pass->feedback->type),
                                     recurrent_gates(pass, pass->feedback, first, count));
    sums = op_widen(builder, sums);
    if (!pass->feedback_bias) return sums;
    return graph_add(builder, sums, recurrent_gates(pass, pass->feedback_bias, first, count));
}

static graph_value *recurrent_activate(const recurrent_pass *pass, int which, graph_value *x) {
    const op_activation *activation = &pass->activations[which];
    return activation->apply(pass->builder, x, activation->alpha, activation->beta);
}

static graph_value *recurrent_open_gate(const recurrent_pass *pass, int which, graph_value *sums) {
    const double limit = op_float(pass->node, "clip", 0);
    if (limit > 0)
        sums = op_clamp(pass->builder, sums, graph_scalar(pass->builder, sums->type, -limit),
                        graph_scalar(pass->builder, sums->type, limit));
    return recurrent_activate(pass, which, sums);
}

static void recurrent_plain_step(recurrent_pass *pass, graph_value *projected) {
    graph_value *fed = recurrent_feed_back(pass, pass->states[0], 0, 1);
    pass->states[0] = recurrent_open_gate(pass, 0, graph_add(pass->builder, projected, fed));
}

// The gates are update, reset and candidate.
static void recurrent_gru_step(recurrent_pass *pass, graph_value *projected) {
    graph_builder *builder = pass->builder;
    const bool resets_late = op_integer(pass->node, "linear_before_reset", 0) != 0;
    graph_value *state = pass->states[0];
    graph_value *fed = recurrent_feed_back(pass, state, 0, resets_late ? 3 : 2);
    graph_value *gates[2];
    for (int gate = 0; gate < 2; gate++)
        gates[gate] =
            recurrent_open_gate(pass, 0,
                                graph_add(builder, recurrent_gates(pass, projected, gate, 1),
                                          recurrent_gates(pass, fed, gate, 1)));
    graph_value *candidate =
        resets_late ? graph_multiply(builder, gates[1], recurrent_gates(pass, fed, 2, 1))
                    : recurrent_feed_back(pass, graph_multiply(builder, gates[1], state), 2, 1);
    candidate = recurrent_open_gate(
        pass, 1, graph_add(builder, recurrent_gates(pass, projected, 2, 1), candidate));
    pass->states[0] =
        graph_add(builder, graph_multiply(builder, op_affine(builder, gates[0], -1, 1), candidate),
                  graph_multiply(builder, gates[0], state));
}

enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_GATES };

static graph_value *recurrent_lstm_gate(const recurrent_pass *pass, graph_value *sums, int gate) {
    graph_builder *builder = pass->builder;
    sums = recurrent_gates(pass, sums, gate, 1);
    if (gate == LSTM_CANDIDATE) return recurrent_open_gate(pass, 1, sums);
    if (pass->peepholes)
        sums = graph_add(builder, sums,
                         graph_multiply(builder, pass->states[1],
                                        recurrent_gates(pass, pass->peepholes, gate, 1)));
    return recurrent_open_gate(pass, 0, sums);
}

static void recurrent_lstm_step(recurrent_pass *pass, graph_value *projected) {
    graph_builder *builder = pass->builder;
    graph_value *sums =
        graph_add(builder, projected, recurrent_feed_back(pass, pass->states[0], 0, LSTM_GATES));
    graph_value *input = recurrent_lstm_gate(pass, sums, LSTM_INPUT);
    graph_value *forget = op_integer(pass->node, "input_forget", 0)
                              ? op_affine(builder, input, -1, 1)
                              : recurrent_lstm_gate(pass, sums, LSTM_FORGET);
    graph_value *candidate = recurrent_lstm_gate(pass, sums, LSTM_CANDIDATE);
    pass->states[1] = graph_add(builder, graph_multiply(builder, forget, pass->states[1]),
                                graph_multiply(builder, input, candidate));
    pass->states[0] = graph_multiply(builder, recurrent_lstm_gate(pass, sums, LSTM_OUTPUT),
                                     recurrent_activate(pass, 2, pass->states[1]));
}

typedef struct recurrent_cell {
    void (*step)(recurrent_pass *pass, graph_value *projected);
    int gate_count, state_count, activation_count;
    const char *activations[RECURRENT_MOST_ACTIVATIONS]; // the defaults
} recurrent_cell;

static const recurrent_cell recurrent_cells[] = {
    [RECURRENT_PLAIN] = {recurrent_plain_step, 1, 1, 1, {"Tanh"}},
    [RECURRENT_GRU] = {recurrent_gru_step, 3, 1, 2, {"Sigmoid", "Tanh"}},
    [RECURRENT_LSTM] = {recurrent_lstm_step, LSTM_GATES, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

// A node's inputs, checked, and with the steps on the first axis whatever its layout.
typedef struct recurrent_layer {
    const recurrent_cell *cell;
    int64_t steps, batch, hidden;
    int directions;
    bool only_backwards, batch_first;
    graph_value *inputs[RECURRENT_INPUTS];
    op_activation activations[2 * RECURRENT_MOST_ACTIVATIONS];
} recurrent_layer;

// Each activation that has an alpha or a beta takes the next from the node's lists.
static void recurrent_read_activations(const op_node *node, recurrent_layer *layer) {
    const model_attribute *names = op_attribute(node, "activations", MODEL_STRINGS);
    const model_attribute *lists[] = {op_attribute(node, "activation_alpha", MODEL_FLOATS),
                                      op_attribute(node, "activation_beta", MODEL_FLOATS)};
    size_t taken[2] = {0};
    const size_t each = (size_t)layer->cell->activation_count;
    for (size_t index = 0; index < each * (size_t)layer->directions; index++) {
        const bool is_named = names && index < names->count;
        const op_activation *found =
            op_find_activation(node->builder, is_named ? names->strings[index]
                                                       : layer->cell->activations[index % each]);
        if (!found) return;
        op_activation *activation = &layer->activations[index];
        *activation = *found;
        double *parameters[] = {&activation->alpha, &activation->beta};
        for (int which = 0; which < MIN(found->parameter_count, 2); which++)
            if (lists[which] && taken[which] < lists[which]->count)
                *parameters[which] = lists[which]->floats[taken[which]++];
    }
}

static graph_value *recurrent_swap_layout(graph_builder *builder, const recurrent_layer *layer,
                                          graph_value *x) {
    return x && layer->batch_first ? graph_permute(builder, x, GRAPH_AXES(1, 0, 2)) : x;
}

static bool recurrent_read_layer(const op_node *node, recurrent_layer *layer) {
    graph_builder *builder = node->builder;
    const int direction = OP_CHOICE(node, "direction", "forward", "reverse", "bidirectional");
    *layer = (recurrent_layer){
        .cell = &recurrent_cells[node->definition->variant],
        .directions = direction == 2 ? 2 : 1,
        .only_backwards = direction == 1,
        .batch_first = op_integer(node, "layout", 0) != 0,
    };
    graph_value **inputs = layer->inputs;
    for (int input = 0; input < MIN(node->definition->most_inputs, RECURRENT_INPUTS); input++)
        inputs[input] = node->inputs[input];
    if (!op_check_rank(node, inputs[RECURRENT_X], "X", 3, 3) ||
        !op_check_rank(node, inputs[RECURRENT_WEIGHTS], "W", 3, 3) ||
        !op_check_rank(node, inputs[RECURRENT_FEEDBACK], "R", 3, 3))
        return false;
    layer->steps = inputs[RECURRENT_X]->shape.extents[layer->batch_first];
    layer->batch = inputs[RECURRENT_X]->shape.extents[!layer->batch_first];
    layer->hidden = inputs[RECURRENT_FEEDBACK]->shape.extents[2];

    const int64_t sides = layer->directions, hidden = layer->hidden;
    const int64_t width = layer->cell->gate_count * hidden;
    const graph_shape state = layer->batch_first ? GRAPH_SHAPE(layer->batch, sides, hidden)
                                                 : GRAPH_SHAPE(sides, layer->batch, hidden);
    const struct {
        const char *name;
        graph_shape shape;
    } expected[] = {
        {"X", GRAPH_SHAPE(OP_ANY, OP_ANY, inputs[RECURRENT_WEIGHTS]->shape.extents[2])},
        {"W", GRAPH_SHAPE(sides, width, OP_ANY)},
        {"R", GRAPH_SHAPE(sides, width, hidden)},
        {"B", GRAPH_SHAPE(sides, 2 * width)},
        {"sequence_lens", GRAPH_SHAPE(layer->batch)},
        {"initial_h", state},
        {"initial_c", state},
        {"P", GRAPH_SHAPE(sides, 3 * hidden)},
    };
    for (size_t input = 0; input < ARRAY_COUNT(expected); input++) {
        op_check_shape(builder, inputs[input], expected[input].name, expected[input].shape);
        if (input == RECURRENT_X || input == RECURRENT_FIRST_STATE ||
            input == RECURRENT_FIRST_STATE + 1)
            inputs[input] = recurrent_swap_layout(builder, layer, inputs[input]);
    }
    recurrent_read_activations(node, layer);
    return op_check_steps(builder, layer->steps);
}

// One direction's part of an optional input, as a wide float.
static graph_value *recurrent_part(graph_builder *builder, graph_value *input, int direction) {
    return input ? op_widen(builder, op_pick(builder, input, 0, direction)) : NULL;
}

// Sets up a direction, and returns its projected inputs: [steps, batch, gates * hidden].
static graph_value *recurrent_begin(const op_node *node, const recurrent_layer *layer,
                                    int direction, recurrent_pass *pass) {
    graph_builder *builder = node->builder;
    graph_value *const *inputs = layer->inputs;
    *pass = (recurrent_pass){
        builder,
        node,
        layer->hidden,
        .feedback =
            op_transpose(builder, op_pick(builder, inputs[RECURRENT_FEEDBACK], 0, direction)),
        .peepholes = recurrent_part(builder, inputs[RECURRENT_PEEPHOLES], direction),
        .activations = &layer->activations[direction ? layer->cell->activation_count : 0],
    };
    graph_value *weights =
        op_transpose(builder, op_pick(builder, inputs[RECURRENT_WEIGHTS], 0, direction));
    graph_value *projected = op_widen(builder, graph_matmul(builder, inputs[RECURRENT_X], weights));
    for (int state = 0; state < RECURRENT_MOST_STATES; state++) {
        graph_value *given =
            recurrent_part(builder, inputs[RECURRENT_FIRST_STATE + state], direction);
        pass->states[state] =
            given ? given
                  : op_zeros(builder, projected->type, GRAPH_SHAPE(layer->batch, layer->hidden));
    }
    graph_value *bias = recurrent_part(builder, inputs[RECURRENT_BIAS], direction);
    if (!bias) return projected;
    const int gates = layer->cell->gate_count;
    pass->feedback_bias = recurrent_gates(pass, bias, gates, gates);
    return graph_add(builder, projected, recurrent_gates(pass, bias, 0, gates));
}

// Takes one step, and returns its output. A sequence that has ended keeps its state, and gives 0.
static graph_value *recurrent_advance(const recurrent_layer *layer, recurrent_pass *pass,
                                      graph_value *projected, int64_t time) {
    graph_builder *builder = pass->builder;
    const recurrent_pass before = *pass;
    layer->cell->step(pass, op_pick(builder, projected, 0, time));
    graph_value *lengths = layer->inputs[RECURRENT_LENGTHS];
    if (!lengths) return pass->states[0];
    graph_value *goes_on =
        graph_binary(builder, GRAPH_LESS, graph_extent(builder, lengths->type, (double)time),
                     op_along_axis(builder, lengths, 0, 2));
    graph_value *output = op_where(builder, goes_on, pass->states[0], 0);
    for (int state = 0; state < layer->cell->state_count; state++)
        pass->states[state] =
            graph_select(builder, goes_on, pass->states[state], before.states[state]);
    return output;
}

// Stacks pieces of [batch, hidden] to `shape`, in the model's type.
static graph_value *recurrent_stack(const op_node *node, graph_value **pieces, size_t count,
                                    graph_shape shape) {
    graph_builder *builder = node->builder;
    const brazen_type type = node->inputs[RECURRENT_X]->type;
    if (count == 0) return op_zeros(builder, type, shape);
    for (size_t index = 0; index < count; index++)
        pieces[index] = graph_cast(builder, pieces[index], type);
    return graph_reshape(builder, graph_concat(builder, pieces, count, 0), shape);
}

static graph_value *recurrent_lower(graph_builder *builder, op_node *node) {
    recurrent_layer layer;
    if (!recurrent_read_layer(node, &layer)) return NULL;
    const size_t output_count = (size_t)(layer.steps * layer.directions);
    graph_value **outputs = graph_allocate(builder, output_count + 1, sizeof *outputs);
    graph_value *last_states[RECURRENT_MOST_STATES][2] = {0};
    if (!outputs) return NULL;
    for (int direction = 0; direction < layer.directions; direction++) {
        recurrent_pass pass;
        graph_value *projected = recurrent_begin(node, &layer, direction, &pass);
        for (int64_t step = 0; step < layer.steps; step++) {
            const int64_t time = direction || layer.only_backwards ? layer.steps - 1 - step : step;
            outputs[time * layer.directions + direction] =
                recurrent_advance(&layer, &pass, projected, time);
        }
        for (int state = 0; state < RECURRENT_MOST_STATES; state++)
            last_states[state][direction] = pass.states[state];
    }
    for (int state = 0; state < layer.cell->state_count; state++) {
        graph_value *last =
            recurrent_stack(node, last_states[state], (size_t)layer.directions,
                            GRAPH_SHAPE(layer.directions, layer.batch, layer.hidden));
        op_set_output(node, 1 + (size_t)state, recurrent_swap_layout(builder, &layer, last));
    }
    graph_value *y =
        recurrent_stack(node, outputs, output_count,
                        GRAPH_SHAPE(layer.steps, layer.directions, layer.batch, layer.hidden));
    return layer.batch_first ? graph_permute(builder, y, GRAPH_AXES(2, 0, 1, 3)) : y;
}

// W and R are transposed and quantized, and their scales and zero points follow the usual inputs.
// ONNX Runtime rounds the activations to 8 bits too, which would only cost us time.
static graph_value *recurrent_quantized_lower(graph_builder *builder, op_node *node) {
    graph_value *const *parameters = node->inputs + RECURRENT_INPUTS;
    for (int input = RECURRENT_WEIGHTS; input <= RECURRENT_FEEDBACK; input++, parameters += 2) {
        if (!parameters[0] || !parameters[1])
            return graph_fail(builder, BRAZEN_INVALID_MODEL,
                              "a scale or a zero point is absent; give W and R one of each");
        if (!op_check_rank(node, node->inputs[input], "the weights", 3, 3)) return NULL;
        graph_value *spread[2];
        for (int which = 0; which < 2; which++) { // for each direction, or for each of its columns
            if (!op_check_rank(node, parameters[which], "a scale or zero point", 1, 2)) return NULL;
            spread[which] = op_reshape_around(builder, parameters[which], 1, 1);
        }
        const op_quantized weights = {node->inputs[input], spread[0], spread[1]};
        node->inputs[input] = op_transpose(builder, op_dequantize(builder, weights));
    }
    return recurrent_lower(builder, node);
}

const op_definition op_recurrent_family[] = {
    {"RNN", recurrent_lower, 3, 6, .variant = RECURRENT_PLAIN},
    {"GRU", recurrent_lower, 3, 6, .variant = RECURRENT_GRU},
    {"LSTM", recurrent_lower, 3, 8, .variant = RECURRENT_LSTM},
    {"DynamicQuantizeLSTM", recurrent_quantized_lower, 3, 12, .variant = RECURRENT_LSTM,
     .domain = OP_MICROSOFT},
    {0},
};
