// Which experts each token goes to, and the batches in which that makes them multiply. All of it
// is computed on the device, in shapes that follow from the number of tokens alone.
#pragma once

#include "ops/network.h"

typedef enum op_routing_rule {
    OP_ROUTE_BY_SOFTMAX,    // over all the experts
    OP_ROUTE_NORMALIZED,    // over the chosen ones
    OP_ROUTE_SPARSELY_MIXED // each over those after it that come close to it
} op_routing_rule;

// Each [tokens, count]: the experts with the greatest logits, and their shares of the result.
typedef struct op_routes {
    graph_value *experts, *shares;
} op_routes;

op_routes op_route(graph_builder *builder, graph_value *logits, int64_t count,
                   op_routing_rule rule);

typedef struct op_batches {
    graph_value *rows;    // [batch, height, size]: copies of tokens, and zeros after them
    graph_value *experts; // [batch]; one of a batch without tokens is none of them
    graph_value *places;  // [tokens, count], among all the rows; null if they lie in that order
} op_batches;

// Gives each of the `experts` of `tokens` [tokens, size] a row. Only those from 0 up to `present`
// are wanted, of `total` that share the tokens.
op_batches op_dispatch(graph_builder *builder, graph_value *tokens, graph_value *experts,
                       int64_t present, int64_t total);

// Sums each token's rows of `results`, which lie as those of the batches do, by their shares.
graph_value *op_combine(graph_builder *builder, graph_value *results, const op_batches *batches,
                        graph_value *shares);
