// Random tensors. An element is a hash of its position and of a key, so any kernel can draw it.
#include "ops/compose.h"

static graph_value *op_bits(graph_builder *builder, uint64_t bits) {
    return graph_constant(builder, BRAZEN_UINT64, (graph_shape){0}, &bits, GRAPH_FROM_WEIGHTS);
}

// The output function of SplitMix64.
static graph_value *op_mix(graph_builder *builder, graph_value *bits) {
    static const struct {
        uint64_t factor;
        int shift;
    } rounds[] = {{0x9e3779b97f4a7c15, 30}, {0xbf58476d1ce4e5b9, 27}, {0x94d049bb133111eb, 31}};
    for (size_t round = 0; round < ARRAY_COUNT(rounds); round++) {
        bits = graph_multiply(builder, bits, op_bits(builder, rounds[round].factor));
        bits = graph_binary(
            builder, GRAPH_XOR, bits,
            graph_binary_scalar(builder, GRAPH_SHIFT_RIGHT, bits, rounds[round].shift));
    }
    return bits;
}

// Differs from run to run, and from call to call. With the attribute `seed`, the keys repeat in
// every new context, as in every new session of ONNX Runtime.
static graph_value *op_random_key(graph_builder *builder, const op_node *node) {
    const bool is_integer = node->definition->variant;
    const double seed =
        is_integer ? (double)op_integer(node, "seed", 0) : op_float(node, "seed", 0);
    graph_value *key = op_seed(node);
    if (op_attribute(node, "seed", is_integer ? MODEL_INTEGER : MODEL_FLOAT)) {
        const uint64_t stream = hash_bytes((hash){0}, &seed, sizeof seed).low;
        key = graph_add(builder, graph_binary_scalar(builder, GRAPH_AND, key, UINT32_MAX),
                        op_bits(builder, stream));
    }
    return op_mix(builder, key);
}

// Uniform in [0, 1): float64 if `type` is, else float32.
static graph_value *op_draw(graph_builder *builder, const op_node *node, graph_shape shape,
                            brazen_type type) {
    if (type != BRAZEN_FLOAT64) type = BRAZEN_FLOAT32;
    const int digits = type == BRAZEN_FLOAT64 ? 53 : 24;
    // The builder checks the shape before it is counted.
    const int64_t count = graph_count(graph_expand(builder, op_zero(builder, type), shape));
    graph_value *counter = graph_reshape(builder, op_positions(builder, count, 0, 1), shape);
    counter = graph_cast(builder, counter, BRAZEN_UINT64);
    graph_value *bits = op_mix(builder, graph_add(builder, counter, op_random_key(builder, node)));
    bits = graph_binary_scalar(builder, GRAPH_SHIFT_RIGHT, bits, 64 - digits);
    return op_affine(builder, graph_cast(builder, bits, type), 1 / (double)(1ull << digits), 0);
}

// The operators with "Like" in their name take their shape and default type from an input.
static graph_shape op_random_shape(const op_node *node, brazen_type *type) {
    const graph_value *like = node->input_count ? node->inputs[0] : NULL;
    *type = op_type_attribute(node, "dtype", like ? like->type : BRAZEN_FLOAT32);
    return like ? like->shape : op_shape_of_list(node->builder, op_integers(node, "shape", -1));
}

static graph_value *op_lower_uniform(graph_builder *builder, op_node *node) {
    brazen_type type;
    const graph_shape shape = op_random_shape(node, &type);
    const double low = op_float(node, "low", 0), high = op_float(node, "high", 1);
    graph_value *y = op_affine(builder, op_draw(builder, node, shape, type), high - low, low);
    return graph_cast(builder, y, type);
}

// By the Box-Muller transform.
static graph_value *op_lower_normal(graph_builder *builder, op_node *node) {
    const double full_turn = 6.283185307179586;
    brazen_type type;
    const graph_shape shape = op_random_shape(node, &type);
    graph_value *radius = op_affine(builder, op_draw(builder, node, shape, type), -1, 1);
    radius = op_affine(builder, graph_unary(builder, GRAPH_LOG, radius), -2, 0);
    graph_value *angle = op_affine(builder, op_draw(builder, node, shape, type), full_turn, 0);
    radius = graph_unary(builder, GRAPH_SQRT, radius);
    graph_value *y = graph_multiply(builder, radius, graph_unary(builder, GRAPH_COS, angle));
    y = op_affine(builder, y, op_float(node, "scale", 1), op_float(node, "mean", 0));
    return graph_cast(builder, y, type);
}

static graph_value *op_lower_bernoulli(graph_builder *builder, op_node *node) {
    brazen_type type;
    const graph_shape shape = op_random_shape(node, &type);
    graph_value *chance = op_widen(builder, node->inputs[0]);
    graph_value *draw = op_draw(builder, node, shape, chance->type);
    return graph_cast(builder, graph_binary(builder, GRAPH_LESS, draw, chance), type);
}

// A sample's class is the number of cumulative probabilities that its draw has passed.
static graph_value *op_lower_multinomial(graph_builder *builder, op_node *node) {
    graph_value *logits = op_widen(builder, node->inputs[0]);
    if (!op_check_rank(node, logits, "the input", 2, 2)) return &builder->failed;
    const int64_t batch = logits->shape.extents[0], classes = logits->shape.extents[1];
    if (classes == 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "it has no classes; give it at least one");
    graph_value *bounds = graph_scan(builder, GRAPH_ADD, op_softmax(builder, logits, 1u << 1), 1);
    bounds = op_insert_axes(builder, bounds, 1u << 1);
    graph_value *draws = op_draw(
        builder, node, GRAPH_SHAPE(batch, op_integer(node, "sample_size", 1), 1), logits->type);
    draws = graph_multiply(builder, draws, graph_slice(builder, bounds, 2, classes - 1, 1, 1));
    graph_value *passed = graph_binary(builder, GRAPH_LESS_EQUAL,
                                       graph_slice(builder, bounds, 2, 0, classes - 1, 1), draws);
    passed = graph_cast(builder, passed, op_type_attribute(node, "dtype", BRAZEN_INT32));
    return op_remove_axes(builder, graph_reduce(builder, GRAPH_ADD, passed, 1u << 2), 1u << 2);
}

// The share of elements to drop, as float32; null if the file rules out training.
static graph_value *op_dropout_ratio(graph_builder *builder, const op_node *node) {
    if (!node->inputs[2]) return NULL;
    graph_value *training = op_as_scalar(builder, node->inputs[2], "training_mode");
    if (training->origin == GRAPH_FROM_WEIGHTS) {
        const int64_t *on =
            graph_read_integers(builder, graph_cast(builder, training, BRAZEN_INT64));
        if (!on || !*on) return NULL;
    }
    graph_value *ratio = node->inputs[1] ? op_as_scalar(builder, node->inputs[1], "ratio")
                                         : graph_scalar(builder, BRAZEN_FLOAT32, 0.5);
    ratio = graph_cast(builder, ratio, BRAZEN_FLOAT32);
    return graph_select(builder, training, ratio, op_zero(builder, BRAZEN_FLOAT32));
}

static graph_value *op_lower_dropout(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *ratio = op_dropout_ratio(builder, node);
    if (!ratio) {
        graph_value *kept = graph_scalar(builder, node->opset < 10 ? x->type : BRAZEN_BOOL, 1);
        if (op_wants(node, 1)) op_set_output(node, 1, graph_expand(builder, kept, x->shape));
        return x;
    }
    graph_value *kept = graph_binary(builder, GRAPH_LESS_EQUAL, ratio,
                                     op_draw(builder, node, x->shape, BRAZEN_FLOAT32));
    op_set_output(node, 1, kept);
    graph_value *y = op_widen(builder, x);
    y = graph_divide(builder, y, graph_cast(builder, op_affine(builder, ratio, -1, 1), y->type));
    return graph_cast(builder, graph_select(builder, kept, y, op_zero(builder, y->type)), x->type);
}

const op_definition op_random_family[] = {
    {"Bernoulli", op_lower_bernoulli, 1, 1, .since = 15},
    {"Dropout", op_lower_dropout, 1, 3, .variant = true}, // its seed is an integer
    {"Multinomial", op_lower_multinomial, 1, 1, .since = 7},
    {"RandomNormal", op_lower_normal, 0, 0},
    {"RandomNormalLike", op_lower_normal, 1, 1},
    {"RandomUniform", op_lower_uniform, 0, 0},
    {"RandomUniformLike", op_lower_uniform, 1, 1},
    {0},
};
