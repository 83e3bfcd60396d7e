// Mixtures of experts across ranks. Every rank routes all the tokens, and they add up what their
// parts of the experts give.
#include "graph/shares.h"
#include "ops/experts.h"
#include "ops/families.h"
#include "ops/network.h"

enum { GATE_BIAS = 3, DOWN_WEIGHTS, DOWN_BIAS };
enum { LEAST_UNIT = 16 };

// Only one rank adds the last bias, if each has a part of every expert.
static graph_value *sum_over_ranks(op_node *node, op_experts *experts, bool splits_tensors) {
    graph_builder *builder = node->builder;
    if (splits_tensors && builder->ranks.own > 0) experts->layers[OP_EXPERT_DOWN].bias = NULL;
    return graph_cast(builder, graph_all_reduce(builder, op_mix_experts(node, experts)),
                      node->inputs[0]->type);
}

// --- ShardedMoE, whose file holds one rank's part ---

static void arrange_inputs(op_node *node, int64_t first) {
    graph_value **inputs = node->inputs, *bias = inputs[GATE_BIAS];
    if (bias && bias->shape.rank == 3) { // the first revision has both weights before the biases
        inputs[GATE_BIAS] = inputs[DOWN_WEIGHTS];
        inputs[DOWN_WEIGHTS] = bias;
    }
    // ONNX Runtime gives each rank the last bias of all the experts.
    const graph_value *weights = inputs[DOWN_WEIGHTS];
    bias = inputs[DOWN_BIAS];
    if (first >= 0 && weights && weights->shape.rank == 3 && bias && bias->shape.rank == 2 &&
        bias->shape.extents[0] > weights->shape.extents[0])
        inputs[DOWN_BIAS] =
            graph_slice(node->builder, bias, 0, first, weights->shape.extents[0], 1);
}

static graph_value *sharded_lower(graph_builder *builder, op_node *node) {
    const int rank_count = builder->ranks.count;
    const int64_t first = op_integer(node, "local_experts_start_index", -1);
    const int64_t shards = op_integer(node, "tensor_shards", 1);
    arrange_inputs(node, first);
    op_experts experts = op_read_experts(node);
    if (!op_check_rank(node, node->inputs[1], "the router's logits", 2, 2)) return NULL;
    const int64_t count = experts.layers[OP_EXPERT_DOWN].weights->shape.extents[0];
    const int64_t total = node->inputs[1]->shape.extents[1];
    if (shards == rank_count && count == total && first <= 0)
        return sum_over_ranks(node, &experts, true);
    if (shards != 1 || count * rank_count != total)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "it has %" PRId64 " of %" PRId64 " experts and %" PRId64
                          " tensor_shards, for %d ranks; give each rank an equal number of the "
                          "experts, or else a shard of every one",
                          count, total, shards, rank_count);
    // In any other order, no rank could tell that another has been given the same experts.
    experts.first = builder->ranks.own * count;
    if (first != experts.first)
        return graph_fail(
            builder, BRAZEN_INVALID_ARGUMENT,
            "its local_experts_start_index is %" PRId64 ", not %" PRId64
            "; give each rank its own file, with the experts in the order of the ranks",
            first, experts.first);
    return sum_over_ranks(node, &experts, false);
}

// --- MoE and QMoE, of which a rank takes its share. Parts of every expert keep all ranks equally
// busy, whichever experts a token goes to. ---

// Of weights or a bias, whose rows may be those of the gate and of what it scales together.
static graph_value *share_rows(const op_node *node, graph_value *x, graph_range own,
                               int64_t inner) {
    graph_builder *builder = node->builder;
    if (!x) return NULL;
    if (x->shape.extents[1] == inner) return graph_share_weights(builder, x, 1, own);
    if (op_integer(node, "swiglu_fusion", 0) != OP_EXPERTS_IN_HALVES)
        return graph_share_weights(builder, x, 1, (graph_range){2 * own.first, 2 * own.count});
    graph_value *gate = graph_share_weights(builder, x, 1, own);
    own.first += inner;
    return graph_concat(builder, (graph_value *[]){gate, graph_share_weights(builder, x, 1, own)},
                        2, 1);
}

static graph_value *shared_lower(graph_builder *builder, op_node *node) {
    const bool is_quantized = node->definition->variant;
    op_experts experts = is_quantized ? op_read_quantized_experts(node) : op_read_experts(node);
    if (graph_failed(builder)) return NULL;
    op_expert_layer *down = &experts.layers[OP_EXPERT_DOWN];
    const int64_t count = down->weights->shape.extents[0], inner = down->weights->shape.extents[2];
    op_check_shape(builder, node->inputs[1], "the router's logits", GRAPH_SHAPE(OP_ANY, count));
    const int64_t block = graph_block_along(builder, down->weights, 2);
    const int64_t unit = block < inner ? round_up(LEAST_UNIT, block) : LEAST_UNIT;
    if (divide_up(inner, unit) < builder->ranks.count)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "experts that are %" PRId64 " wide do not divide among %d ranks; start "
                          "at most %" PRId64,
                          inner, builder->ranks.count, divide_up(inner, unit));
    const graph_range own = graph_own_range(builder, inner, unit);
    for (op_expert_layer *layer = experts.layers; layer < experts.layers + OP_EXPERT_LAYERS;
         layer++)
        if (layer != down)
            *layer = (op_expert_layer){share_rows(node, layer->weights, own, inner),
                                       share_rows(node, layer->bias, own, inner)};
    down->weights = graph_share_weights(builder, down->weights, 2, own);
    return sum_over_ranks(node, &experts, true);
}

const op_definition op_sharded_experts_family[] = {
    {"ShardedMoE", sharded_lower, 3, OP_MOE_INPUTS, .domain = OP_MICROSOFT, .needs_ranks = true},
    {"MoE", shared_lower, 3, OP_MOE_INPUTS, .domain = OP_OWN, .needs_ranks = true},
    {"QMoE", shared_lower, 3, OP_QMOE_INPUTS, .variant = true, .domain = OP_OWN,
     .needs_ranks = true},
    {0},
};
