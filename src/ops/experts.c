// MoE and QMoE. Each batch of tokens multiplies by its expert's weights where those lie.
#include "ops/experts.h"

#include <math.h>
#include <string.h>

#include "graph/codes.h"
#include "ops/block_weights.h"
#include "ops/families.h"
#include "ops/routing.h"

enum { EXPERTS_RELU, EXPERTS_GELU, EXPERTS_SILU, EXPERTS_IDENTITY, EXPERTS_SWIGLU };
enum { MOE_FIRST_LAYER = 2, QMOE_FIRST_ZEROS = 11, QMOE_FIRST_UNKNOWN = 14 };

// Tokens go through in parts whose widest result has about so many elements.
enum { EXPERTS_MOST_ELEMENTS = 1 << 29 };

static const struct {
    const char *weights, *bias, *scales, *zeros;
} roles[OP_EXPERT_LAYERS] = {
    {"fc1's weights", "fc1's bias", "fc1's scales", "fc1's zero points"},
    {"fc2's weights", "fc2's bias", "fc2's scales", "fc2's zero points"},
    {"fc3's weights", "fc3's bias", "fc3's scales", "fc3's zero points"},
};

static int experts_activation(const op_node *node) {
    return OP_CHOICE(node, "activation_type", "relu", "gelu", "silu", "identity", "swiglu");
}

// --- Reading the weights ---

// Sets the layers' shapes, given their weights as stored, `per_element` to each element.
static bool experts_find_shapes(op_node *node, graph_value *const *stored, int64_t per_element,
                                graph_shape *shapes) {
    graph_builder *builder = node->builder;
    const graph_value *x = node->inputs[0], *down = stored[OP_EXPERT_DOWN];
    if (!stored[OP_EXPERT_GATE] || !down)
        graph_fail(builder, BRAZEN_INVALID_MODEL, "it lacks fc1's or fc2's weights; give both");
    if (!number_is_float(x->type))
        graph_fail(builder, BRAZEN_INVALID_MODEL, "the input is %s; cast it to a float type",
                   number_name(x->type));
    if (graph_failed(builder) || !op_check_rank(node, x, "the input", 2, 3) ||
        !op_check_rank(node, down, roles[OP_EXPERT_DOWN].weights, 3, 3))
        return false;
    const int64_t count = down->shape.extents[0], hidden = x->shape.extents[x->shape.rank - 1];
    const int64_t inner = graph_shape_span(&down->shape, 1, 3) * per_element / MAX(hidden, 1);
    if (graph_count(down) == 0 || hidden == 0 || inner == 0)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "the input %s does not fit fc2's weights %s; check its last axis",
                   graph_shape_text(&x->shape).characters,
                   graph_shape_text(&down->shape).characters);
    const bool is_fused = experts_activation(node) == EXPERTS_SWIGLU && !stored[OP_EXPERT_UP];
    shapes[OP_EXPERT_GATE] = GRAPH_SHAPE(count, is_fused ? 2 * inner : inner, hidden);
    shapes[OP_EXPERT_DOWN] = GRAPH_SHAPE(count, hidden, inner);
    shapes[OP_EXPERT_UP] = GRAPH_SHAPE(count, inner, hidden);
    for (int layer = 0; layer < OP_EXPERT_LAYERS; layer++) {
        // Older files declare the last two extents swapped, over the same bytes.
        const int64_t outputs = shapes[layer].extents[1], inputs = shapes[layer].extents[2];
        const graph_shape swapped = GRAPH_SHAPE(count, inputs, outputs / per_element);
        if (stored[layer] && !graph_shape_equal(&stored[layer]->shape, &swapped))
            op_check_shape(builder, stored[layer], roles[layer].weights,
                           GRAPH_SHAPE(count, outputs, divide_up(inputs, per_element)));
    }
    return !graph_failed(builder);
}

static op_expert_layer experts_layer(op_node *node, int layer, graph_value *weights,
                                     graph_value *bias) {
    const int64_t *extents = weights->shape.extents;
    op_check_shape(node->builder, bias, roles[layer].bias, GRAPH_SHAPE(extents[0], extents[1]));
    graph_check_same_type(node->builder, node->inputs[0], weights);
    return (op_expert_layer){weights, bias};
}

op_experts op_read_experts(op_node *node) {
    graph_value *const *inputs = node->inputs + MOE_FIRST_LAYER; // weights and bias, by turns
    graph_value *const stored[] = {inputs[0], inputs[2], inputs[4]};
    graph_shape shapes[OP_EXPERT_LAYERS];
    op_experts experts = {0};
    if (!experts_find_shapes(node, stored, 1, shapes)) return experts;
    for (int layer = 0; layer < OP_EXPERT_LAYERS && stored[layer]; layer++, inputs += 2)
        experts.layers[layer] = experts_layer(
            node, layer, graph_reshape(node->builder, stored[layer], shapes[layer]), inputs[1]);
    return experts;
}

// ONNX Runtime's CUDA kernel reads bytes in CUTLASS's order unless the node says otherwise, and its
// other kernels read plain ones. Nothing tells the two apart, but CUDA's has no float32.
static bool experts_check_layout(op_node *node) {
    graph_builder *builder = node->builder;
    const char *kind = op_string(node, "quant_type", "int");
    // A version of ONNX Runtime that does not know the attribute lets the second spelling through.
    const int64_t prepacked =
        op_integer(node, "weights_prepacked", op_integer(node, "__weights_prepacked", -1));
    if (strcmp(kind, "int") != 0)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "its quant_type is '%s'; build the model with int4 or int8 experts", kind);
    if (prepacked > 0)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "its weights are in CUTLASS's order; build the model with `brazen convert`, or "
                   "without prepacking");
    if (prepacked < 0 && node->inputs[0]->type != BRAZEN_FLOAT32)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "its weights may be in CUTLASS's order, which leaves no mark; if the model was "
                   "built for CUDA, build it again with `brazen convert`, and else give the node "
                   "the attribute weights_prepacked=0");
    for (int input = QMOE_FIRST_UNKNOWN; input < OP_QMOE_INPUTS; input++)
        if (node->inputs[input])
            graph_fail(builder, BRAZEN_UNSUPPORTED,
                       "input %d is not supported; build the model with int4 or int8 experts that "
                       "the logits alone route",
                       input);
    return !graph_failed(builder);
}

// There is a scale for each row, or for each block of one.
static graph_value *experts_dequantize(op_node *node, int layer, int bits, graph_shape shape) {
    graph_builder *builder = node->builder;
    graph_value *const *inputs = &node->inputs[MOE_FIRST_LAYER + 3 * layer];
    graph_value *scales = inputs[1], *zeros = node->inputs[QMOE_FIRST_ZEROS + layer];
    if (!scales)
        return graph_fail(builder, BRAZEN_INVALID_MODEL, "it lacks %s; give them",
                          roles[layer].scales);
    const int64_t depth = shape.extents[2];
    const bool in_blocks = scales->shape.rank == 3 && scales->shape.extents[2] > 1;
    int64_t block = in_blocks ? op_integer(node, "block_size", 0) : depth;
    if (block < 1) block = divide_up(depth, scales->shape.extents[2]);
    const graph_shape grid =
        GRAPH_SHAPE(shape.extents[0], shape.extents[1], divide_up(depth, MIN(block, depth)));
    graph_shape given = grid;
    given.rank = scales->shape.rank == 3 ? 3 : 2;
    if (!op_check_shape(builder, scales, roles[layer].scales, given)) return &builder->failed;
    graph_codes codes = {
        .codes = op_unpack_codes(builder, inputs[0], roles[layer].weights, bits, shape),
        .scales = graph_reshape(builder, scales, grid),
        .axis = 2,
        .block = block,
        .bits = bits,
        .offset = zeros ? 0 : 1 << (bits - 1),
    };
    if (zeros)
        codes.zeros = graph_reshape(
            builder, op_unpack_codes(builder, zeros, roles[layer].zeros, bits, given), grid);
    return graph_cast(builder, graph_dequantize(builder, codes), node->inputs[0]->type);
}

op_experts op_read_quantized_experts(op_node *node) {
    graph_builder *builder = node->builder;
    graph_value *const *inputs = node->inputs + MOE_FIRST_LAYER; // weights, scales and bias
    graph_value *const stored[] = {inputs[0], inputs[3], inputs[6]};
    const int64_t bits = op_integer(node, "expert_weight_bits", 4);
    graph_shape shapes[OP_EXPERT_LAYERS];
    op_experts experts = {0};
    if (bits != 2 && bits != 4 && bits != 8) {
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "its expert_weight_bits is %" PRId64 "; quantize to 2, 4 or 8", bits);
        return experts;
    }
    if (!experts_check_layout(node) || !experts_find_shapes(node, stored, 8 / bits, shapes))
        return experts;
    for (int layer = 0; layer < OP_EXPERT_LAYERS && stored[layer]; layer++, inputs += 3)
        experts.layers[layer] = experts_layer(
            node, layer, experts_dequantize(node, layer, (int)bits, shapes[layer]), inputs[2]);
    return experts;
}

// --- Computing ---

// One product gives both the gate and what it scales.
static op_expert_layer experts_join(graph_builder *builder, op_expert_layer gate,
                                    op_expert_layer up) {
    if (!up.weights) return gate;
    const int64_t inner = up.weights->shape.extents[1];
    op_expert_layer both = {
        graph_concat(builder, (graph_value *[]){gate.weights, up.weights}, 2, 1)};
    if (gate.bias && up.bias)
        both.bias = graph_concat(builder, (graph_value *[]){gate.bias, up.bias}, 2, 1);
    else if (gate.bias || up.bias)
        both.bias = gate.bias ? graph_pad(builder, gate.bias, 1, 0, inner, NULL)
                              : graph_pad(builder, up.bias, 1, inner, 0, NULL);
    return both;
}

static graph_value *experts_apply(graph_builder *builder, graph_value *rows, op_expert_layer layer,
                                  graph_value *choices) {
    graph_value *y =
        graph_matmul_chosen(builder, rows, op_transpose(builder, layer.weights), choices);
    if (!layer.bias) return y;
    return graph_add(builder, y,
                     graph_take(builder, layer.bias, 0, op_along_axis(builder, choices, 0, 2)));
}

static graph_value *experts_swiglu(op_node *node, graph_value *gate, graph_value *up) {
    graph_builder *builder = node->builder;
    const double limit = op_float(node, "swiglu_limit", INFINITY);
    if (isfinite(limit)) {
        graph_value *most = graph_scalar(builder, gate->type, limit);
        gate = op_clamp(builder, gate, NULL, most);
        up = op_clamp(builder, up, graph_scalar(builder, up->type, -limit), most);
    }
    return graph_multiply(builder, op_swish(builder, gate, op_float(node, "activation_alpha", 1)),
                          op_affine(builder, up, 1, op_float(node, "activation_beta", 0)));
}

// From the first product to the second one's operand.
static graph_value *experts_activate(op_node *node, const op_experts *experts, graph_value *y) {
    graph_builder *builder = node->builder;
    const int activation = experts_activation(node);
    const int64_t inner = experts->layers[OP_EXPERT_DOWN].weights->shape.extents[2];
    // Files from before `swiglu_fusion` are interleaved, and do not say so.
    const bool alternates = activation == EXPERTS_SWIGLU &&
                            !experts->layers[OP_EXPERT_UP].weights &&
                            op_integer(node, "swiglu_fusion", 0) != OP_EXPERTS_IN_HALVES;
    const int64_t step = alternates ? 2 : 1;
    graph_value *gate = op_widen(builder, graph_slice(builder, y, 2, 0, inner, step)), *up = NULL;
    if (y->shape.extents[2] > inner)
        up = op_widen(builder, graph_slice(builder, y, 2, alternates ? 1 : inner, inner, step));
    switch (activation) {
    case EXPERTS_RELU: gate = graph_binary_scalar(builder, GRAPH_MAXIMUM, gate, 0); break;
    case EXPERTS_GELU: gate = op_gelu(builder, gate, true); break;
    case EXPERTS_SILU: gate = op_swish(builder, gate, 1); break;
    case EXPERTS_SWIGLU: return up ? experts_swiglu(node, gate, up) : &builder->failed;
    default: break;
    }
    return up ? graph_multiply(builder, gate, up) : gate;
}

static op_routing_rule experts_routing_rule(const op_node *node) {
    if (op_integer(node, "use_sparse_mixer", 0)) return OP_ROUTE_SPARSELY_MIXED;
    return op_integer(node, "normalize_routing_weights", 0) ? OP_ROUTE_NORMALIZED
                                                            : OP_ROUTE_BY_SOFTMAX;
}

static graph_value *experts_mix_tokens(op_node *node, const op_experts *experts,
                                       graph_value *tokens, graph_value *logits) {
    graph_builder *builder = node->builder;
    const op_expert_layer *layers = experts->layers;
    const op_routes routes =
        op_route(builder, logits, op_integer(node, "k", 1), experts_routing_rule(node));
    const op_batches batches =
        op_dispatch(builder, tokens, op_affine(builder, routes.experts, 1, (double)-experts->first),
                    layers[OP_EXPERT_DOWN].weights->shape.extents[0], logits->shape.extents[1]);
    const op_expert_layer first =
        experts_join(builder, layers[OP_EXPERT_GATE], layers[OP_EXPERT_UP]);
    graph_value *y = experts_apply(builder, batches.rows, first, batches.experts);
    y = graph_cast(builder, experts_activate(node, experts, y), tokens->type);
    y = experts_apply(builder, y, layers[OP_EXPERT_DOWN], batches.experts);
    return op_combine(builder, y, &batches, routes.shares);
}

static bool experts_check_attributes(op_node *node, const op_experts *experts, int64_t total) {
    graph_builder *builder = node->builder;
    const int64_t count = experts->layers[OP_EXPERT_DOWN].weights->shape.extents[0];
    const int64_t chosen = op_integer(node, "k", 1), fusion = op_integer(node, "swiglu_fusion", 0);
    if (experts->first < 0 || experts->first > total - count)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "it has %" PRId64 " experts from number %" PRId64 " on, and logits for %" PRId64
                   "; give one for each",
                   count, experts->first, total);
    if (chosen < 1 || chosen > total)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "its k is %" PRId64 "; choose between 1 and %" PRId64 " experts", chosen, total);
    if (fusion < 0 || fusion > OP_EXPERTS_IN_HALVES)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "its swiglu_fusion is %" PRId64 "; make it 0, 1 or 2", fusion);
    return !graph_failed(builder);
}

graph_value *op_mix_experts(op_node *node, const op_experts *experts) {
    graph_builder *builder = node->builder;
    graph_value *x = node->inputs[0], *logits = node->inputs[1];
    if (graph_failed(builder) || !op_check_rank(node, logits, "the router's logits", 2, 2))
        return &builder->failed;
    const int64_t count = graph_shape_span(&x->shape, 0, x->shape.rank - 1);
    const int64_t total = logits->shape.extents[1];
    if (!experts_check_attributes(node, experts, total)) return &builder->failed;
    if (count == 0) return op_widen(builder, x);
    const int64_t *down = experts->layers[OP_EXPERT_DOWN].weights->shape.extents;
    graph_value *tokens = graph_reshape(builder, x, GRAPH_SHAPE(count, down[1]));
    logits = graph_reshape(builder, logits, GRAPH_SHAPE(count, total));

    const int64_t widest = MAX(MAX(down[1], 2 * down[2]), total);
    const int64_t most = MAX(EXPERTS_MOST_ELEMENTS / widest / op_integer(node, "k", 1), 1);
    const int64_t part_count = divide_up(count, most);
    if (!op_check_steps(builder, part_count)) return &builder->failed;
    graph_value **parts = graph_allocate(builder, (size_t)part_count, sizeof(graph_value *));
    for (int64_t part = 0; part < part_count && !graph_failed(builder); part++) {
        const int64_t start = part * most, length = MIN(most, count - start);
        parts[part] =
            experts_mix_tokens(node, experts, graph_slice(builder, tokens, 0, start, length, 1),
                               graph_slice(builder, logits, 0, start, length, 1));
    }
    if (graph_failed(builder)) return &builder->failed;
    return graph_reshape(builder, graph_concat(builder, parts, (size_t)part_count, 0), x->shape);
}

static graph_value *experts_lower(graph_builder *builder, op_node *node) {
    const bool is_quantized = node->definition->variant;
    const op_experts experts =
        is_quantized ? op_read_quantized_experts(node) : op_read_experts(node);
    if (graph_failed(builder)) return NULL;
    const graph_value *logits = node->inputs[1];
    const int64_t count = experts.layers[OP_EXPERT_DOWN].weights->shape.extents[0];
    op_check_shape(builder, logits, "the router's logits", GRAPH_SHAPE(OP_ANY, count));
    return graph_cast(builder, op_mix_experts(node, &experts), node->inputs[0]->type);
}

const op_definition op_experts_family[] = {
    {"MoE", experts_lower, 3, OP_MOE_INPUTS, .domain = OP_MICROSOFT},
    {"QMoE", experts_lower, 3, OP_QMOE_INPUTS, .variant = true, .domain = OP_MICROSOFT},
    {0},
};
