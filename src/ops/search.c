// GreedySearch: ONNX Runtime's loop around a decoder of GPT-2's kind. As any loop, it is unrolled
// as it runs.
#include <math.h>

#include "ops/control.h"
#include "ops/families.h"
#include "ops/network.h"

enum {
    SEARCH_TOKENS,
    SEARCH_MAX_LENGTH,
    SEARCH_MIN_LENGTH,
    SEARCH_PENALTY,
    SEARCH_ALLOWED,
    SEARCH_ALLOWED_FIRST,
    SEARCH_MASK,
    SEARCH_INPUTS,
};

// The decoder's inputs. Its outputs are the logits, and then a present for each past.
enum { DECODER_TOKENS, DECODER_POSITIONS, DECODER_MASK, DECODER_PASTS };

// Asking whether all have ended cuts the graph, and each cut keeps a copy of the cache.
enum { SEARCH_STEPS_BETWEEN_CUTS = 16 };

// The values are those that the next step takes. All are [batch, ...], and the integers int32.
typedef struct search {
    op_node *node;
    op_subgraph first, later;
    size_t layers;
    int64_t batch, prompt_length, end, padding;
    graph_value *sequences, *mask, *next_positions, *has_ended;
} search;

// --- The decoder ---

static bool search_open_decoders(search *search) {
    const op_node *node = search->node;
    const model_attribute *decoder = op_required_attribute(node, "decoder", MODEL_GRAPH);
    if (!decoder) return false;
    if (op_integer(node, "model_type", 0) != 0) {
        graph_fail(node->builder, BRAZEN_UNSUPPORTED,
                   "it is for a model with an encoder; export a decoder alone, as GPT-2 is");
        return false;
    }
    search->layers = MAX(decoder->graph->output_count, 1) - 1;
    const size_t inputs = DECODER_PASTS + search->layers, outputs = 1 + search->layers;
    const bool has_first = op_attribute(node, "init_decoder", MODEL_GRAPH);
    return op_open_subgraph(node, "decoder", inputs, outputs, &search->later) &&
           op_open_subgraph(node, has_first ? "init_decoder" : "decoder", inputs, outputs,
                            &search->first);
}

// As [2, batch, heads, 0, head size].
static graph_value *search_empty_past(const search *search, const brazen_port *port) {
    graph_builder *builder = search->node->builder;
    if (port->rank != 5 || port->shape[2] < 0 || port->shape[4] < 0 || !number_is_float(port->type))
        return graph_fail(
            builder, BRAZEN_INVALID_MODEL,
            "its decoder's '%s' is no past; declare it as floats of the shape "
            "[2, batch, heads, length, size], with numbers for the heads and the size",
            port->name);
    return op_zeros(builder, port->type,
                    GRAPH_SHAPE(2, search->batch, port->shape[2], 0, port->shape[4]));
}

static graph_value *search_integer(const search *search, int64_t value) {
    return graph_scalar(search->node->builder, BRAZEN_INT32, (double)value);
}

// Padding takes no position, wherever it stands.
static void search_feed_prompt(search *search) {
    graph_builder *builder = search->node->builder;
    graph_value *tokens = search->sequences, *given = search->node->inputs[SEARCH_MASK];
    graph_value *is_padding =
        graph_binary(builder, GRAPH_EQUAL, tokens, search_integer(search, search->padding));
    graph_value *counts = graph_cast(builder, op_not(builder, is_padding), BRAZEN_INT32);
    graph_value *positions = op_affine(builder, graph_scan(builder, GRAPH_ADD, counts, 1), 1, -1);
    op_check_shape(builder, given, "attention_mask", tokens->shape);
    search->mask = given ? graph_cast(builder, given, BRAZEN_INT32) : counts;
    search->next_positions = graph_reduce(builder, GRAPH_ADD, counts, 1 << 1);
    search->has_ended = op_zeros(builder, BRAZEN_BOOL, GRAPH_SHAPE(search->batch, 1));

    op_value *inputs = search->first.inputs;
    inputs[DECODER_TOKENS] = (op_value){OP_TENSOR, tokens};
    inputs[DECODER_POSITIONS] = (op_value){OP_TENSOR, graph_multiply(builder, positions, counts)};
    inputs[DECODER_MASK] = (op_value){OP_TENSOR, search->mask};
    for (size_t past = DECODER_PASTS; past < DECODER_PASTS + search->layers; past++)
        inputs[past] =
            (op_value){OP_TENSOR, search_empty_past(search, &search->first.graph->inputs[past])};
}

static void search_feed_tokens(search *search, graph_value *tokens, const op_value *presents) {
    graph_builder *builder = search->node->builder;
    const int64_t generated = search->sequences->shape.extents[1] - search->prompt_length;
    op_value *inputs = search->later.inputs;
    inputs[DECODER_TOKENS] = (op_value){OP_TENSOR, tokens};
    inputs[DECODER_POSITIONS] =
        (op_value){OP_TENSOR, op_with_extent(builder, GRAPH_ADD, search->next_positions,
                                             (double)generated - 1)};
    inputs[DECODER_MASK] = (op_value){
        OP_TENSOR, graph_pad(builder, search->mask, 1, 0, generated, search_integer(search, 1))};
    for (size_t layer = 0; layer < search->layers; layer++)
        inputs[DECODER_PASTS + layer] = presents[layer];
}

// --- Scores, as [batch, vocabulary] ---

static graph_value *search_last_logits(const search *search, const op_value *logits) {
    graph_builder *builder = search->node->builder;
    if (logits->kind != OP_TENSOR)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its decoder gives no logits; put them first");
    graph_value *all = logits->tensor;
    if (!op_check_shape(builder, all, "the logits", GRAPH_SHAPE(search->batch, OP_ANY, OP_ANY)))
        return &builder->failed;
    graph_value *last = op_widen(builder, op_pick(builder, all, 1, all->shape.extents[1] - 1));
    // The head may be padded beyond the vocabulary.
    const int64_t size = op_integer(search->node, "vocab_size", -1);
    return size > 0 ? graph_slice(builder, last, 1, 0, size, 1) : last;
}

// Which tokens would complete a run of `size` tokens that the sequence has already.
static graph_value *search_repeats(const search *search, const graph_value *scores, int64_t size) {
    graph_builder *builder = search->node->builder;
    graph_value *sequences = search->sequences;
    const int64_t count = sequences->shape.extents[1] - size + 1;
    graph_value *matches =
        graph_expand(builder, search_integer(search, 1), GRAPH_SHAPE(search->batch, count));
    if (size > 1) {
        graph_value *starts = graph_window(builder, sequences, 1, count, 1, size - 1, 1);
        graph_value *latest = graph_slice(builder, sequences, 1, count, size - 1, 1);
        matches =
            graph_binary(builder, GRAPH_EQUAL, starts, op_insert_axes(builder, latest, 1 << 1));
        matches = graph_reduce(builder, GRAPH_MINIMUM, graph_cast(builder, matches, BRAZEN_INT32),
                               1 << 2);
        matches = op_remove_axes(builder, matches, 1 << 2);
    }
    graph_value *ends = graph_slice(builder, sequences, 1, size - 1, count, 1);
    graph_value *places[] = {op_positions(builder, search->batch, 0, 2),
                             graph_cast(builder, ends, BRAZEN_INT64)};
    graph_value *none = op_zeros(builder, BRAZEN_INT32, scores->shape);
    return graph_cast(builder, graph_scatter(builder, GRAPH_MAXIMUM, none, matches, places),
                      BRAZEN_BOOL);
}

static graph_value *search_penalize(const search *search, graph_value *scores) {
    graph_builder *builder = search->node->builder;
    graph_value *penalty = search->node->inputs[SEARCH_PENALTY];
    if (!penalty) return scores;
    penalty =
        graph_cast(builder, op_as_scalar(builder, penalty, "repetition_penalty"), scores->type);
    graph_value *lowered = graph_select(
        builder, graph_binary_scalar(builder, GRAPH_LESS, scores, 0),
        graph_multiply(builder, scores, penalty), graph_divide(builder, scores, penalty));
    return graph_select(builder, search_repeats(search, scores, 1), lowered, scores);
}

static graph_value *search_allow(const search *search, graph_value *scores, graph_value *allowed) {
    graph_builder *builder = search->node->builder;
    if (!allowed) return scores;
    allowed = graph_expand(builder, graph_cast(builder, allowed, BRAZEN_BOOL), scores->shape);
    return op_where(builder, allowed, scores, -INFINITY);
}

static graph_value *search_forbid(const search *search, graph_value *scores) {
    graph_builder *builder = search->node->builder;
    graph_value *const *inputs = search->node->inputs;
    const int64_t length = search->sequences->shape.extents[1];
    const int64_t run = op_integer(search->node, "no_repeat_ngram_size", 0);
    if (run > 0 && run <= length)
        scores = search_allow(search, scores, op_not(builder, search_repeats(search, scores, run)));
    scores = search_allow(search, scores, inputs[SEARCH_ALLOWED]);
    if (length == search->prompt_length)
        scores = search_allow(search, scores, inputs[SEARCH_ALLOWED_FIRST]);
    if (!inputs[SEARCH_MIN_LENGTH]) return scores;
    graph_value *least = op_as_scalar(builder, inputs[SEARCH_MIN_LENGTH], "min_length");
    graph_value *may_end = op_with_extent(builder, GRAPH_LESS_EQUAL, least, (double)length);
    graph_value *is_end = graph_binary_scalar(builder, GRAPH_EQUAL,
                                              op_positions(builder, scores->shape.extents[1], 1, 2),
                                              (double)search->end);
    return search_allow(search, scores,
                        graph_binary(builder, GRAPH_OR, may_end, op_not(builder, is_end)));
}

// --- The loop ---

// The token that ends a sequence, and all after it, become padding.
static void search_step(search *search, const op_subgraph *decoder) {
    graph_builder *builder = search->node->builder;
    op_lower_subgraph(search->node, decoder->graph, decoder->inputs, decoder->outputs);
    if (graph_failed(builder)) return;
    graph_value *scores = search_last_logits(search, &decoder->outputs[0]);
    scores = search_forbid(search, search_penalize(search, scores));
    graph_value *tokens = graph_cast(
        builder, op_find_extreme(builder, GRAPH_MAXIMUM, scores, 1, false), BRAZEN_INT32);
    graph_value *ends =
        graph_binary(builder, GRAPH_EQUAL, tokens, search_integer(search, search->end));
    search->has_ended = graph_binary(builder, GRAPH_OR, search->has_ended, ends);
    tokens =
        graph_select(builder, search->has_ended, search_integer(search, search->padding), tokens);
    search->sequences = graph_concat(builder, (graph_value *[]){search->sequences, tokens}, 2, 1);
    search_feed_tokens(search, tokens, decoder->outputs + 1);
}

static void search_hold(const search *search, int change) {
    graph_value *const state[] = {search->sequences, search->has_ended};
    for (size_t index = 0; index < ARRAY_COUNT(state); index++)
        op_hold(&(op_value){OP_TENSOR, state[index]}, change);
    for (size_t index = 0; index < DECODER_PASTS + search->layers; index++)
        op_hold(&search->later.inputs[index], change);
}

static bool search_has_ended(const search *search) {
    graph_builder *builder = search->node->builder;
    graph_value *flags = graph_cast(builder, search->has_ended, BRAZEN_INT32);
    search_hold(search, 1);
    const bool all_have = op_is_true(builder, graph_reduce(builder, GRAPH_MINIMUM, flags, 1 << 0));
    search_hold(search, -1);
    return all_have;
}

static graph_value *search_lower(graph_builder *builder, op_node *node) {
    graph_value *prompt = graph_cast(builder, node->inputs[SEARCH_TOKENS], BRAZEN_INT32);
    search search = {node, .sequences = prompt,
                     .end = op_required_integer(node, "eos_token_id", 0, INT32_MAX),
                     .padding = op_required_integer(node, "pad_token_id", 0, INT32_MAX)};
    if (!op_check_rank(node, prompt, "input_ids", 2, 2) || !search_open_decoders(&search))
        return &builder->failed;
    search.batch = prompt->shape.extents[0];
    search.prompt_length = prompt->shape.extents[1];
    const int64_t steps = op_read_count(builder, node->inputs[SEARCH_MAX_LENGTH], "max_length",
                                        search.prompt_length + 1, INT32_MAX) -
                          search.prompt_length;
    search_feed_prompt(&search);
    int64_t step = 0;
    while (step < steps && !graph_failed(builder)) {
        search_step(&search, step++ == 0 ? &search.first : &search.later);
        if (step < steps && step % SEARCH_STEPS_BETWEEN_CUTS == 0 && search_has_ended(&search))
            break;
    }
    return graph_pad(builder, search.sequences, 1, 0, steps - step,
                     search_integer(&search, search.padding));
}

const op_definition op_search_family[] = {
    {"GreedySearch", search_lower, 2, SEARCH_INPUTS, .domain = OP_MICROSOFT},
    {0},
};
