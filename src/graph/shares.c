#include "graph/shares.h"

#include "graph/codes.h"
#include "graph/draft.h"

// So many values are built anew for one share. The rest is computed whole, and sliced.
enum { SHARES_MOST_STEPS = 256, SHARES_MOST_OPERANDS = 3 };

// Products of such widths can be merged, and heads are no narrower.
enum { SHARES_DEPTH_UNIT = 8 };

graph_range graph_own_range(const graph_builder *builder, int64_t extent, int64_t unit) {
    const graph_ranks *ranks = &builder->ranks;
    const int64_t each = divide_up(extent, unit) / ranks->count;
    const int64_t longer = divide_up(extent, unit) % ranks->count;
    const int64_t first = MIN((ranks->own * each + MIN(ranks->own, longer)) * unit, extent);
    return (graph_range){first, MIN((each + (ranks->own < longer)) * unit, extent - first)};
}

// A cast that changes nothing makes a recipe of the slice.
graph_value *graph_share_weights(graph_builder *builder, graph_value *weights, int axis,
                                 graph_range range) {
    graph_value *slice = graph_slice(builder, weights, axis, range.first, range.count, 1);
    if (slice == weights) return weights;
    return graph_commit(builder,
                        &(graph_value){GRAPH_MAP, slice->type, .shape = slice->shape,
                                       .input_count = 1, .inputs = &slice, .function = GRAPH_CAST});
}

int64_t graph_block_along(graph_builder *builder, graph_value *weights, int axis) {
    const graph_codes *codes = graph_find_codes(builder, weights);
    return codes && codes->axis == axis ? codes->block : 1;
}

typedef struct sharer {
    graph_builder *builder;
    int steps;
} sharer;

// A share belongs to the node of its whole, which messages and `fp32_nodes` know it by. Returns the
// node that new values belonged to.
static const char *shares_speak_for(graph_builder *builder, const char *node) {
    const char *before = builder->node;
    builder->node = node;
    return before;
}

// The same map, reshape or reduction, of other inputs.
static graph_value *shares_repeat(graph_builder *builder, const graph_value *value,
                                  graph_value **inputs, graph_shape shape) {
    if (value->primitive == GRAPH_RESHAPE) return graph_reshape(builder, inputs[0], shape);
    if (value->primitive == GRAPH_REDUCE)
        return graph_reduce(builder, value->function, inputs[0], value->reduced_axes);
    return graph_commit(builder,
                        &(graph_value){GRAPH_MAP, value->type, value->origin, .shape = shape,
                                       .input_count = value->input_count, .inputs = inputs,
                                       .function = value->function, .complaint = value->complaint});
}

// --- Columns: a cut goes up from a value to the weights ---

// Keeps `range` out of each `period` of an axis. That may have been merged with earlier axes, as
// the heads are with the positions before a norm.
typedef struct cut {
    int axis;
    int64_t period;
    graph_range range;
} cut;

static graph_value *cut_value(sharer *sharer, graph_value *value, cut cut);

static graph_shape cut_shape(graph_shape shape, cut cut) {
    shape.extents[cut.axis] = shape.extents[cut.axis] / cut.period * cut.range.count;
    return shape;
}

static graph_value *cut_by_slicing(graph_builder *builder, graph_value *value, cut cut) {
    const graph_shape *shape = &value->shape;
    if (cut.period == shape->extents[cut.axis])
        return graph_slice(builder, value, cut.axis, cut.range.first, cut.range.count, 1);
    const int64_t inner = graph_shape_span(shape, cut.axis + 1, shape->rank);
    graph_value *periods = graph_reshape(
        builder, value, GRAPH_SHAPE(graph_count(value) / inner / cut.period, cut.period, inner));
    return graph_reshape(builder,
                         graph_slice(builder, periods, 1, cut.range.first, cut.range.count, 1),
                         cut_shape(*shape, cut));
}

// The same elements, in another shape. False if they are no cut of it.
static bool cut_reshape(const graph_shape *from, const graph_shape *to, cut *cut) {
    const int64_t scale = graph_shape_span(from, cut->axis + 1, from->rank);
    const int64_t period = cut->period * scale, first = cut->range.first * scale,
                  count = cut->range.count * scale;
    int axis = to->rank - 1;
    while (axis > 0 && graph_shape_span(to, axis, to->rank) < period) axis--;
    const int64_t inner = graph_shape_span(to, axis + 1, to->rank);
    *cut = (struct cut){axis, period / inner, {first / inner, count / inner}};
    return axis >= 0 && period % inner == 0 && first % inner == 0 && count % inner == 0 &&
           to->extents[axis] % cut->period == 0;
}

// Each of these gives null if the cut cannot pass.

static graph_value *cut_view(sharer *sharer, const graph_value *value, cut cut) {
    graph_value *x = value->inputs[0];
    graph_view view = value->view;
    const graph_shape shape = cut_shape(value->shape, cut);
    const int source = view.sources[cut.axis];
    if (source < 0) return graph_view_of(sharer->builder, x, &view, &shape);
    for (int axis = 0; axis < shape.rank; axis++)
        if (view.sources[axis] == source && (axis != cut.axis || view.steps[axis] != 1))
            return NULL;
    const int64_t extent = value->shape.extents[cut.axis];
    if (cut.period < extent && x->shape.extents[source] != extent) return NULL;
    if (cut.period == extent) cut.period = x->shape.extents[source];
    cut.axis = source;
    cut.range.first += view.starts[source];
    view.starts[source] = 0;
    return graph_view_of(sharer->builder, cut_value(sharer, x, cut), &view, &shape);
}

static graph_value *cut_inputs(sharer *sharer, const graph_value *value, cut cut) {
    const graph_shape shape = cut_shape(value->shape, cut);
    if (value->primitive == GRAPH_REDUCE && value->reduced_axes >> cut.axis & 1) return NULL;
    if (value->primitive == GRAPH_RESHAPE &&
        !cut_reshape(&value->shape, &value->inputs[0]->shape, &cut))
        return NULL;
    graph_value *inputs[SHARES_MOST_OPERANDS] = {0};
    for (int index = 0; index < value->input_count; index++)
        inputs[index] = cut_value(sharer, value->inputs[index], cut);
    return shares_repeat(sharer->builder, value, inputs, shape);
}

static graph_value *cut_product(graph_builder *builder, const graph_value *product, cut cut) {
    graph_value *weights = product->inputs[1];
    if (weights->origin != GRAPH_FROM_WEIGHTS || cut.axis != 2 ||
        cut.period != product->shape.extents[2])
        return NULL;
    return graph_matmul(builder, product->inputs[0],
                        graph_share_weights(builder, weights, 2, cut.range));
}

// A rank that takes back what it gave needs no exchange.
static graph_value *cut_collective(graph_builder *builder, const graph_value *value, cut cut) {
    if (value->exchange != GRAPH_ALL_GATHER || cut.axis != 0 ||
        cut.period != builder->ranks.count || cut.range.first != builder->ranks.own ||
        cut.range.count != 1)
        return NULL;
    return graph_reshape(builder, value->inputs[0], cut_shape(value->shape, cut));
}

static graph_value *cut_through(sharer *sharer, const graph_value *value, cut cut) {
    switch (value->primitive) {
    case GRAPH_VIEW: return cut_view(sharer, value, cut);
    case GRAPH_RESHAPE:
    case GRAPH_MAP:
    case GRAPH_REDUCE: return cut_inputs(sharer, value, cut);
    case GRAPH_MATMUL: return cut_product(sharer->builder, value, cut);
    case GRAPH_COLLECTIVE: return cut_collective(sharer->builder, value, cut);
    default: return NULL;
    }
}

static graph_value *cut_value(sharer *sharer, graph_value *value, cut cut) {
    if (graph_failed(sharer->builder) || cut.range.count == cut.period) return value;
    const bool may_pass = cut.range.count > 0 && sharer->steps++ < SHARES_MOST_STEPS &&
                          (value->origin == GRAPH_FROM_RUN || value->primitive == GRAPH_VIEW);
    const char *reader = shares_speak_for(sharer->builder, value->node);
    graph_value *share = may_pass ? cut_through(sharer, value, cut) : NULL;
    shares_speak_for(sharer->builder, reader);
    return share ? share : cut_by_slicing(sharer->builder, value, cut);
}

graph_value *graph_share_columns(graph_builder *builder, graph_value *x, graph_range columns) {
    const int last = x->shape.rank - 1;
    graph_value *slice = graph_slice(builder, x, last, columns.first, columns.count, 1);
    if (graph_failed(builder) || graph_count(slice) == 0) return slice;
    return cut_value(&(sharer){builder}, x, (cut){last, x->shape.extents[last], columns});
}

// --- Depth ---

// Both ranks keep a block of weights that their boundary crosses, and fill it out with zeros.
static graph_value *depth_of_product(graph_builder *builder, const graph_value *product) {
    graph_value *weights = product->inputs[1];
    const int64_t depth = weights->shape.extents[1], block = graph_block_along(builder, weights, 1);
    const graph_range own = graph_own_range(builder, depth, SHARES_DEPTH_UNIT);
    const int64_t first = own.first / block * block, own_end = own.first + own.count;
    const int64_t end = MIN(round_up(own_end, block), depth);
    graph_value *x = graph_pad(builder, graph_share_columns(builder, product->inputs[0], own), 2,
                               own.first - first, end - own_end, NULL);
    weights = graph_share_weights(builder, weights, 1, (graph_range){first, end - first});
    return graph_all_reduce(builder, graph_matmul(builder, x, weights));
}

static graph_value *depth_of_value(sharer *sharer, graph_value *value) {
    if (value->node != sharer->builder->node || value->origin != GRAPH_FROM_RUN ||
        sharer->steps++ >= SHARES_MOST_STEPS)
        return value;
    if (value->primitive == GRAPH_MATMUL && value->inputs[1]->origin == GRAPH_FROM_WEIGHTS)
        return depth_of_product(sharer->builder, value);
    if (value->primitive != GRAPH_MAP && value->primitive != GRAPH_RESHAPE) return value;
    graph_value *inputs[SHARES_MOST_OPERANDS] = {0};
    for (int index = 0; index < value->input_count; index++)
        inputs[index] = depth_of_value(sharer, value->inputs[index]);
    return shares_repeat(sharer->builder, value, inputs, value->shape);
}

graph_value *graph_share_depth(graph_builder *builder, graph_value *x) {
    const char *reader = shares_speak_for(builder, x->node);
    x = depth_of_value(&(sharer){builder}, x);
    shares_speak_for(builder, reader);
    return x;
}
