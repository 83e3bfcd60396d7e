// Attention and rotary embeddings, for the operators that spell them in their several ways.
// Heads are [batch, heads, sequence, size].
#pragma once

#include "ops/network.h"

// From and to [batch, sequence, heads * size].
graph_value *op_split_heads(graph_builder *builder, graph_value *x, int64_t heads);
graph_value *op_join_heads(graph_builder *builder, graph_value *x);

// The heads of `past`, which may be null, followed by the new ones.
graph_value *op_append_heads(graph_builder *builder, graph_value *past, graph_value *heads);

// Scaled products of queries and keys, as wide floats of [batch, heads, queries, keys].
// Neighbouring query heads may share a key head. A scale of 0 is one over the root of the size.
graph_value *op_attention_scores(graph_builder *builder, graph_value *query, graph_value *key,
                                 double scale);

// cap * tanh(scores / cap), if the cap is above 0. Hidden keys stay hidden.
graph_value *op_cap_scores(graph_builder *builder, graph_value *scores, double cap);

// The values, averaged by weights of the scores' shape.
graph_value *op_attention_mix(graph_builder *builder, graph_value *weights, graph_value *value);

// Which keys each query may see, if the queries follow `past` keys and look only backwards.
graph_value *op_causal_mask(graph_builder *builder, const graph_value *scores, int64_t past);

// Which keys lie before each sequence's limit.
graph_value *op_keys_before(graph_builder *builder, const graph_value *scores, graph_value *limits);

// Turns pairs of each head's leading elements by angles of [batch or 1, sequence, pairs].
// A pair is two neighbours if `interleaved`, and else one element from each half.
graph_value *op_rotate_heads(graph_builder *builder, graph_value *x, graph_value *cosines,
                             graph_value *sines, bool interleaved);

// Over the last axis, in the type of x.
graph_value *op_root_mean_square_norm(graph_builder *builder, graph_value *x, graph_value *gain,
                                      double epsilon);
