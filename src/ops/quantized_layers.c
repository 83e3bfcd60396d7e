// ONNX Runtime's operators over codes. Each is a float operator between a dequantization and a
// quantization, which is how it is lowered: the passes then fuse the three.
#include <string.h>

#include "ops/families.h"
#include "ops/quantized.h"

enum { LAYER_MOST_INPUTS = 9, LAYER_TRIPLE = 3, LAYER_OLDEST_OPSET = 11, LAYER_OPSET = 17 };

// The node as another operator, with its own attributes and outputs. `inputs` has room for as many
// as that operator takes.
static graph_value *layer_lower_as(const op_node *node, const char *domain, const char *name,
                                   graph_value **inputs, size_t count) {
    if (graph_failed(node->builder)) return &node->builder->failed;
    op_node other = *node;
    const int64_t opset = op_integer(node, "opset", LAYER_OPSET); // of a softmax
    other.opset = domain[0] ? 1 : (int)MIN(MAX(opset, LAYER_OLDEST_OPSET), LAYER_OPSET);
    other.definition = op_find(domain, name, other.opset);
    other.inputs = inputs;
    other.input_count = count;
    graph_value *y = other.definition->lower(node->builder, &other);
    return y ? y : &node->builder->failed;
}

static bool layer_check_present(const op_node *node, size_t input) {
    if (!node->inputs[input])
        graph_fail(node->builder, BRAZEN_INVALID_MODEL, "input %zu is absent; give it a tensor",
                   input);
    return !graph_failed(node->builder);
}

// A scale or a zero point, which may be null: one number, or one for each element of the last axis.
static graph_value *layer_parameter(graph_builder *builder, graph_value *x) {
    return x && graph_count(x) == 1 ? graph_reshape(builder, x, (graph_shape){0}) : x;
}

// Given the positions of its three inputs.
static graph_value *layer_operand(const op_node *node, size_t codes, size_t scale, size_t zero) {
    graph_builder *builder = node->builder;
    if (!layer_check_present(node, codes) || !layer_check_present(node, scale))
        return &builder->failed;
    return op_dequantize(builder, (op_quantized){node->inputs[codes],
                                                 layer_parameter(builder, node->inputs[scale]),
                                                 layer_parameter(builder, node->inputs[zero])});
}

static graph_value *layer_triple(const op_node *node, size_t first) {
    return layer_operand(node, first, first + 1, first + 2);
}

// By the scale in input `scale` and the zero point after it, to the type of input `like`.
static graph_value *layer_result(const op_node *node, graph_value *y, size_t scale, size_t like) {
    graph_builder *builder = node->builder;
    if (!layer_check_present(node, scale)) return &builder->failed;
    graph_value *zero_point = layer_parameter(builder, node->inputs[scale + 1]);
    return op_quantize(builder, y, op_as_scalar(builder, node->inputs[scale], "the output's scale"),
                       zero_point, (zero_point ? zero_point : node->inputs[like])->type);
}

// QLinearNAME is NAME. The variant is the number of its operands.
static graph_value *layer_linear_lower(graph_builder *builder, op_node *node) {
    const size_t count = (size_t)node->definition->variant;
    const bool channels_last = op_integer(node, "channels_last", 0) != 0;
    graph_value *inputs[LAYER_MOST_INPUTS] = {0};
    for (size_t index = 0; index < count; index++)
        inputs[index] = layer_triple(node, LAYER_TRIPLE * index);
    if (channels_last) inputs[0] = op_channels_first(builder, inputs[0]);
    graph_value *y =
        layer_lower_as(node, "", node->definition->name + strlen("QLinear"), inputs, count);
    y = layer_result(node, y, LAYER_TRIPLE * count, 0);
    return channels_last ? op_channels_last(builder, y) : y;
}

static graph_value *layer_where_lower(graph_builder *builder, op_node *node) {
    graph_value *y =
        graph_select(builder, node->inputs[0], layer_triple(node, 1), layer_triple(node, 4));
    return layer_result(node, y, 7, 1);
}

static graph_value *layer_concat_lower(graph_builder *builder, op_node *node) {
    const size_t count = node->input_count / LAYER_TRIPLE;
    if (node->input_count % LAYER_TRIPLE != 2)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it has %zu inputs; give two, and then three for each tensor",
                          node->input_count);
    graph_value **pieces = graph_allocate(builder, count, sizeof(graph_value *));
    for (size_t index = 0; pieces && index < count; index++)
        pieces[index] = layer_triple(node, 2 + LAYER_TRIPLE * index);
    return layer_result(node, layer_lower_as(node, "", "Concat", pieces, count), 0, 2);
}

static graph_value *layer_max_pool_lower(graph_builder *builder, op_node *node) {
    graph_value *x = op_channels_first(builder, node->inputs[0]);
    return op_channels_last(builder, layer_lower_as(node, "", "MaxPool", &x, 1));
}

static graph_value *layer_attention_lower(graph_builder *builder, op_node *node) {
    graph_value *const *given = node->inputs;
    const brazen_type type = given[2]->type;
    graph_value *inputs[LAYER_MOST_INPUTS] = {
        graph_cast(builder, layer_operand(node, 0, 3, 6), type),
        graph_cast(builder, layer_operand(node, 1, 4, 7), type), given[2], given[5], given[8]};
    return layer_lower_as(node, OP_MICROSOFT, "Attention", inputs, 5);
}

// Its three tables, its gain and its bias are codes. Their scales follow, then their zero points.
static graph_value *layer_embedding_lower(graph_builder *builder, op_node *node) {
    enum { FIRST = 2, COUNT = 5, SEGMENTS = 4, MASK = 7, SCALES = 8, ZERO_POINTS = 13 };
    (void)builder;
    graph_value *inputs[LAYER_MOST_INPUTS] = {node->inputs[0], node->inputs[1]};
    for (size_t index = 0; index < COUNT; index++)
        if (FIRST + index != SEGMENTS || node->inputs[SEGMENTS])
            inputs[FIRST + index] =
                layer_operand(node, FIRST + index, SCALES + index, ZERO_POINTS + index);
    inputs[MASK] = node->inputs[MASK];
    return layer_lower_as(node, OP_MICROSOFT, "EmbedLayerNormalization", inputs, MASK + 1);
}

#define LINEAR_LAYER(name, count)                                                                  \
    {                                                                                              \
        "QLinear" name, layer_linear_lower, 2, LAYER_TRIPLE *(count) + 2, .variant = (count),      \
                                                                          .domain = OP_MICROSOFT   \
    }

const op_definition op_quantized_layers_family[] = {
    LINEAR_LAYER("Add", 2),
    LINEAR_LAYER("Mul", 2),
    LINEAR_LAYER("LeakyRelu", 1),
    LINEAR_LAYER("Sigmoid", 1),
    LINEAR_LAYER("Softmax", 1),
    LINEAR_LAYER("ReduceMean", 1),
    LINEAR_LAYER("AveragePool", 1),
    LINEAR_LAYER("GlobalAveragePool", 1),
    {"QLinearWhere", layer_where_lower, 3, 9, .domain = OP_MICROSOFT},
    {"QLinearConcat", layer_concat_lower, 5, OP_MANY, .domain = OP_MICROSOFT},
    {"NhwcMaxPool", layer_max_pool_lower, 1, 1, .domain = OP_MICROSOFT},
    {"QAttention", layer_attention_lower, 5, 9, .domain = OP_MICROSOFT},
    {"QEmbedLayerNormalization", layer_embedding_lower, 1, 18, .domain = OP_MICROSOFT},
    {0},
};
