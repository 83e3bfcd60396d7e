// ONNX Runtime's operators across ranks. Each computes in a sharding that suits it, and leaves the
// rest to resharding.
#include <string.h>

#include "ops/families.h"
#include "ops/matmul.h"
#include "ops/sharding.h"

enum { SLICE_STARTS = 1, SLICE_AXES = 3, SLICE_INPUTS = 5 };

// --- Plain collectives ---

static bool check_group(const op_node *node) {
    const int count = node->builder->ranks.count;
    const int64_t size = op_integer(node, "group_size", 1);
    if (size != count)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
                   "its group_size is %" PRId64 ", but the ranks number %d; start as many as the "
                   "model was made for, with mpirun -n",
                   size, count);
    return !graph_failed(node->builder);
}

static graph_value *all_reduce_lower(graph_builder *builder, op_node *node) {
    return graph_all_reduce(builder, node->inputs[0]);
}

static graph_value *all_gather_lower(graph_builder *builder, op_node *node) {
    const int axis = op_axis(node, op_integer(node, "axis", 1), node->inputs[0]->shape.rank);
    return check_group(node) ? op_gather_ranks(builder, node->inputs[0], axis) : NULL;
}

static graph_value *all_to_all_lower(graph_builder *builder, op_node *node) {
    return check_group(node) ? graph_all_to_all(builder, node->inputs[0]) : NULL;
}

// --- Operators on shards ---

// What the operator that this one is named after gives for x, in place of the first input.
static graph_value *lower_plainly(const op_node *node, graph_value *x) {
    graph_value *inputs[SLICE_INPUTS] = {x};
    for (int input = 1; input < node->definition->most_inputs; input++)
        inputs[input] = node->inputs[input];
    op_node plain = *node;
    plain.inputs = inputs;
    plain.definition = op_find("", node->definition->name + strlen("Distributed"), INT32_MAX);
    return graph_failed(node->builder) ? x : plain.definition->lower(node->builder, &plain);
}

// The shape of that, for the whole of the first input.
static graph_shape whole_result(const op_node *node, op_shard x) {
    return lower_plainly(node, op_zeros(node->builder, x.local->type, op_whole_shape(x)))->shape;
}

static op_shard replicate(graph_builder *builder, op_shard x) {
    return (op_shard){op_reshard(builder, x, OP_REPLICATED), OP_REPLICATED};
}

static graph_value *deliver(const op_node *node, op_shard y, graph_shape whole) {
    return op_reshard_as(node->builder, y, whole, op_output_sharding(node, whole.rank));
}

static graph_value *reshape_lower(graph_builder *builder, op_node *node) {
    (void)builder;
    const op_shard x = op_input_shard(node, 0);
    return deliver(node, x, whole_result(node, x));
}

static graph_value *slice_lower(graph_builder *builder, op_node *node) {
    op_shard x = op_input_shard(node, 0);
    const graph_shape whole = whole_result(node, x);
    if (graph_failed(builder)) return NULL;
    const op_list listed = op_integers(node, NULL, SLICE_AXES);
    const uint32_t axes = listed.items
                              ? op_axes_of_list(node, listed, whole.rank)
                              : op_axis_bits(0, (int)graph_count(node->inputs[SLICE_STARTS]));
    if (x.sharding.axis != OP_WHOLE && axes >> x.sharding.axis & 1) x = replicate(builder, x);
    return deliver(node, (op_shard){lower_plainly(node, x.local), x.sharding}, whole);
}

// How an operand must lie, if the result that it broadcasts to lies so.
static op_sharding sharding_of_operand(op_sharding result, int rank, const graph_shape *operand) {
    const int axis = result.axis - (rank - operand->rank);
    return op_sharding_on(
        result,
        axis >= 0 && result.axis != OP_WHOLE && operand->extents[axis] != 1 ? axis : OP_WHOLE);
}

static graph_value *expand_lower(graph_builder *builder, op_node *node) {
    const op_shard x = op_input_shard(node, 0);
    const graph_shape given = op_whole_shape(x), whole = whole_result(node, x);
    const op_sharding wanted = op_output_sharding(node, whole.rank);
    const graph_shape local = op_local_shape(builder, whole, wanted);
    if (graph_failed(builder)) return NULL;
    return graph_expand(
        builder, op_reshard(builder, x, sharding_of_operand(wanted, whole.rank, &given)), local);
}

// Libraries differ on the maximum of a NaN, so the ranks' maxima are gathered and compared here.
static graph_value *reduce_across_ranks(graph_builder *builder, graph_function function,
                                        graph_value *x) {
    if (function == GRAPH_ADD) return graph_all_reduce(builder, x);
    return graph_reshape(
        builder, graph_reduce(builder, function, graph_all_gather(builder, x), 1 << 0), x->shape);
}

enum { REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX };

static graph_value *reduce_lower(graph_builder *builder, op_node *node) {
    op_shard x = op_input_shard(node, 0);
    const brazen_type type = x.local->type;
    const graph_shape given = op_whole_shape(x);
    const uint32_t axes = op_axes_of_list(node, op_integers(node, "axes", 1), given.rank);
    if (!graph_check_shape(builder, &given)) return NULL;
    const bool crosses = x.sharding.axis != OP_WHOLE && axes >> x.sharding.axis & 1;
    if (crosses && !op_is_partition(builder, x.sharding)) x = replicate(builder, x);

    const int variant = node->definition->variant;
    const graph_function function = variant == REDUCE_MAX ? GRAPH_MAXIMUM : GRAPH_ADD;
    op_shard y = {graph_reduce(builder, function, op_widen(builder, x.local), axes), x.sharding};
    if (crosses && x.sharding.axis != OP_WHOLE)
        y = (op_shard){reduce_across_ranks(builder, function, y.local), OP_REPLICATED};
    double count = 1;
    graph_shape whole = {0};
    const bool keeps_axes = op_integer(node, "keepdims", 1);
    for (int axis = 0; axis < given.rank; axis++) {
        const bool is_reduced = axes >> axis & 1;
        if (is_reduced) count *= (double)given.extents[axis];
        if (!is_reduced || keeps_axes)
            whole.extents[whole.rank++] = is_reduced ? 1 : given.extents[axis];
    }
    if (variant == REDUCE_MEAN) y.local = op_with_extent(builder, GRAPH_DIVIDE, y.local, count);
    y.local = graph_cast(builder, y.local, type);
    return deliver(node, y, whole);
}

// --- Products ---

// Each rank sums over its pieces of the depth.
static op_shard multiply_by_depth(graph_builder *builder, op_shard a, op_shard b,
                                  op_sharding pieces) {
    graph_value *left = op_reshard(builder, a, op_sharding_on(pieces, a.local->shape.rank - 1));
    graph_value *right = op_reshard(builder, b, op_sharding_on(pieces, b.local->shape.rank - 2));
    return (op_shard){graph_all_reduce(builder, op_matmul(builder, left, right)), OP_REPLICATED};
}

// Each rank computes its pieces of the result, which has `rank` axes.
static op_shard multiply_by_pieces(graph_builder *builder, op_shard a, op_shard b, int rank,
                                   op_sharding result) {
    const graph_shape left_shape = op_whole_shape(a), right_shape = op_whole_shape(b);
    graph_value *left = op_reshard(
        builder, a,
        result.axis == rank - 1 ? OP_REPLICATED : sharding_of_operand(result, rank, &left_shape));
    graph_value *right = op_reshard(
        builder, b,
        result.axis == rank - 2 ? OP_REPLICATED : sharding_of_operand(result, rank, &right_shape));
    return (op_shard){op_matmul(builder, left, right), result};
}

// `back` counts an operand's axes from its end.
static bool is_split_at(op_shard x, int back) {
    return x.sharding.axis == x.local->shape.rank - back;
}

// The result's sharding that leaves an operand where it is, if there is one.
static op_sharding sharding_after(op_shard x, int depth_from_end, int rank) {
    if (x.sharding.axis == OP_WHOLE || is_split_at(x, depth_from_end)) return OP_REPLICATED;
    return op_sharding_on(x.sharding, x.sharding.axis + rank - x.local->shape.rank);
}

static graph_value *matmul_lower(graph_builder *builder, op_node *node) {
    const op_shard a = op_input_shard(node, 0), b = op_input_shard(node, 1);
    if (!op_check_rank(node, a.local, "the first operand", 2, GRAPH_MAX_RANK) ||
        !op_check_rank(node, b.local, "the second operand", 2, GRAPH_MAX_RANK))
        return NULL;
    const brazen_type type = a.local->type;
    const graph_shape whole = op_matmul(builder, op_zeros(builder, type, op_whole_shape(a)),
                                        op_zeros(builder, type, op_whole_shape(b)))
                                  ->shape;
    op_sharding result = op_output_sharding(node, whole.rank);
    op_local_shape(builder, whole, result);
    if (graph_failed(builder)) return NULL;
    if (result.axis == OP_WHOLE) result = sharding_after(b, 2, whole.rank);
    if (result.axis == OP_WHOLE) result = sharding_after(a, 1, whole.rank);
    const op_sharding depth = is_split_at(b, 2)   ? b.sharding
                              : is_split_at(a, 1) ? a.sharding
                                                  : OP_REPLICATED;
    op_shard y = op_is_partition(builder, depth)
                     ? multiply_by_depth(builder, a, b, depth)
                     : multiply_by_pieces(builder, a, b, whole.rank, result);
    y.local = graph_cast(builder, y.local, type);
    return deliver(node, y, whole);
}

#define ACROSS_RANKS .domain = OP_MICROSOFT, .needs_ranks = true

const op_definition op_distributed_family[] = {
    {"AllGather", all_gather_lower, 1, 1, ACROSS_RANKS},
    {"AllReduce", all_reduce_lower, 1, 1, ACROSS_RANKS},
    {"AllToAll", all_to_all_lower, 1, 1, ACROSS_RANKS},
    {"DistributedExpand", expand_lower, 2, 2, ACROSS_RANKS},
    {"DistributedMatMul", matmul_lower, 2, 2, ACROSS_RANKS},
    {"DistributedReduceMax", reduce_lower, 1, 2, .variant = REDUCE_MAX, ACROSS_RANKS},
    {"DistributedReduceMean", reduce_lower, 1, 2, .variant = REDUCE_MEAN, ACROSS_RANKS},
    {"DistributedReduceSum", reduce_lower, 1, 2, .variant = REDUCE_SUM, ACROSS_RANKS},
    {"DistributedReshape", reshape_lower, 2, 2, ACROSS_RANKS},
    {"DistributedSlice", slice_lower, 3, SLICE_INPUTS, ACROSS_RANKS},
    {"DistributedSqueeze", reshape_lower, 1, 2, ACROSS_RANKS},
    {"DistributedUnsqueeze", reshape_lower, 2, 2, ACROSS_RANKS},
    {0},
};
