#include "ops/routing.h"

enum { ROUTING_LEAST_HEIGHT = 16, ROUTING_LEAST_CPU_HEIGHT = 4, ROUTING_MOST_HEIGHT = 128 };

// How far below a chosen logit another may lie, relative to the larger of the two, and still count.
static const double sparse_margin = 0.02;

// --- Choosing ---

static op_routes route_sparsely(graph_builder *builder, graph_value *logits, int64_t count) {
    graph_value *order = graph_sort(builder, logits, 1, true);
    graph_value *sorted = op_gather_along(builder, logits, 1, order);
    graph_value *chosen =
        op_insert_axes(builder, graph_slice(builder, sorted, 1, 0, count, 1), 1 << 2);
    graph_value *rivals = op_insert_axes(builder, sorted, 1 << 1);
    graph_value *lead = graph_subtract(builder, chosen, rivals);
    graph_value *size =
        graph_binary(builder, GRAPH_MAXIMUM, graph_unary(builder, GRAPH_ABS, rivals), chosen);
    graph_value *is_close =
        graph_binary(builder, GRAPH_LESS_EQUAL, lead, op_affine(builder, size, sparse_margin, 0));
    graph_value *is_left =
        graph_binary(builder, GRAPH_LESS_EQUAL, op_positions(builder, count, 0, 2),
                     op_positions(builder, logits->shape.extents[1], 1, 2));
    graph_value *odds = graph_unary(builder, GRAPH_EXP, graph_unary(builder, GRAPH_NEGATE, lead));
    odds = op_where(builder, graph_binary(builder, GRAPH_AND, is_close, is_left), odds, 0);
    graph_value *total =
        op_remove_axes(builder, graph_reduce(builder, GRAPH_ADD, odds, 1 << 2), 1 << 2);
    return (op_routes){graph_slice(builder, order, 1, 0, count, 1),
                       graph_divide(builder, graph_scalar(builder, total->type, 1), total)};
}

op_routes op_route(graph_builder *builder, graph_value *logits, int64_t count,
                   op_routing_rule rule) {
    logits = op_widen(builder, logits);
    if (rule == OP_ROUTE_SPARSELY_MIXED) return route_sparsely(builder, logits, count);
    graph_value *experts = graph_sort_first(builder, logits, 1, true, count);
    if (rule == OP_ROUTE_NORMALIZED)
        return (op_routes){
            experts, op_softmax(builder, op_gather_along(builder, logits, 1, experts), 1 << 1)};
    return (op_routes){experts,
                       op_gather_along(builder, op_softmax(builder, logits, 1 << 1), 1, experts)};
}

// --- Batching ---

// About an expert's load. A GPU multiplies a few rows of zeros for free, but a CPU does not.
static int64_t batch_height(const graph_builder *builder, int64_t tokens, int64_t load) {
    int64_t height = builder->avoids_copies ? ROUTING_LEAST_HEIGHT : ROUTING_LEAST_CPU_HEIGHT;
    while (height < (builder->avoids_copies ? load : load / 4) && height < ROUTING_MOST_HEIGHT)
        height *= 2;
    return MIN(height, tokens);
}

// A counting sort of the (token, expert) pairs. Each expert starts a new batch.
typedef struct pair_order {
    graph_value *places; // [pairs], or -1 for an expert that is not present
    graph_value *ends;   // [experts, 1]: of each one's batches
} pair_order;

static pair_order sort_pairs(graph_builder *builder, graph_value *experts, int64_t present,
                             int64_t height) {
    const int64_t pairs = graph_count(experts);
    graph_value *hits =
        graph_binary(builder, GRAPH_EQUAL, experts, op_positions(builder, present, 0, 2));
    graph_value *seen = graph_scan(builder, GRAPH_ADD, graph_cast(builder, hits, BRAZEN_INT32), 1);
    graph_value *loads = graph_cast(builder, op_pick(builder, seen, 1, pairs - 1), BRAZEN_INT64);
    graph_value *counts = op_with_extent(builder, GRAPH_ADD, loads, (double)height - 1);
    counts = op_with_extent(builder, GRAPH_DIVIDE, counts, (double)height);
    graph_value *ends = graph_scan(builder, GRAPH_ADD, counts, 0);

    graph_value *earlier = graph_binary_scalar(builder, GRAPH_SUBTRACT, experts, 1);
    graph_value *starts = op_with_extent(builder, GRAPH_MULTIPLY,
                                         graph_take(builder, ends, 0, earlier), (double)height);
    graph_value *ranks =
        graph_gather(builder, seen, (graph_value *[]){experts, op_positions(builder, pairs, 0, 1)});
    graph_value *places = graph_add(builder, starts, graph_cast(builder, ranks, BRAZEN_INT64));
    places = op_where(builder, op_within(builder, experts, present), places, 0);
    return (pair_order){graph_binary_scalar(builder, GRAPH_SUBTRACT, places, 1),
                        op_along_axis(builder, ends, 0, 2)};
}

static op_batches dispatch_sorted(graph_builder *builder, graph_value *tokens, graph_value *experts,
                                  int64_t present, int64_t height) {
    const int64_t count = tokens->shape.extents[0], pairs = graph_count(experts);
    // However the tokens choose, they need no more.
    const int64_t batch = MIN((pairs + MIN(present, pairs) * (height - 1)) / height,
                              present * divide_up(count, height));
    const pair_order order =
        sort_pairs(builder, graph_reshape(builder, experts, GRAPH_SHAPE(pairs)), present, height);
    graph_value *places = graph_reshape(builder, order.places, experts->shape);
    graph_value *is_past =
        graph_binary(builder, GRAPH_LESS_EQUAL, order.ends, op_positions(builder, batch, 1, 2));
    graph_value *owners =
        graph_reduce(builder, GRAPH_ADD, graph_cast(builder, is_past, BRAZEN_INT64), 1 << 0);

    graph_value *sources =
        graph_expand(builder, graph_integer(builder, -1), GRAPH_SHAPE(batch * height));
    sources = graph_scatter(builder, GRAPH_CAST, sources,
                            graph_coordinates(builder, experts->shape, 0), &places);
    sources = graph_reshape(builder, sources, GRAPH_SHAPE(batch, height));
    return (op_batches){graph_take(builder, tokens, 0, sources),
                        graph_reshape(builder, owners, GRAPH_SHAPE(batch)), places};
}

op_batches op_dispatch(graph_builder *builder, graph_value *tokens, graph_value *experts,
                       int64_t present, int64_t total) {
    const int64_t count = tokens->shape.extents[0], pairs = graph_count(experts);
    if (graph_failed(builder)) return (op_batches){&builder->failed, &builder->failed};
    if (count > 1 && 2 * pairs > total)
        return dispatch_sorted(builder, tokens, experts, present,
                               batch_height(builder, count, pairs / total));
    // So few tokens seldom share an expert, and sorting them would take longer than it saves.
    graph_value *rows = op_repeat(builder, tokens, 0, pairs / count, true);
    return (op_batches){op_insert_axes(builder, rows, 1 << 1),
                        graph_reshape(builder, experts, GRAPH_SHAPE(pairs))};
}

graph_value *op_combine(graph_builder *builder, graph_value *results, const op_batches *batches,
                        graph_value *shares) {
    if (graph_failed(builder)) return &builder->failed;
    const int64_t size = results->shape.extents[2], *routes = shares->shape.extents;
    results = graph_reshape(builder, results, GRAPH_SHAPE(graph_count(results) / size, size));
    results = batches->places
                  ? graph_take(builder, results, 0, batches->places)
                  : graph_reshape(builder, results, GRAPH_SHAPE(routes[0], routes[1], size));
    results = op_widen(builder, results);
    shares = graph_cast(builder, op_insert_axes(builder, shares, 1 << 2), results->type);
    graph_value *sums =
        graph_reduce(builder, GRAPH_ADD, graph_multiply(builder, results, shares), 1 << 1);
    return op_remove_axes(builder, sums, 1 << 1);
}
