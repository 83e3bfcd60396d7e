// Attention is the one pattern that is looked for: a matmul of the softmax of maps over another
// matmul. Whatever those maps do (scale, mask, bias, cap) is kept, as the program of the scores.
#pragma once

#include "passes/placement.h"

// Turns a matmul into GRAPH_ATTENTION or its transpose, if it is one and the target has a kernel
// for it.
void attention_recognise(scheduler *scheduler, graph_value *mix);

// What an attention asks of its queries, keys or values.
demand attention_demand(const scheduler *scheduler, const graph_value *attention, int operand);

// Emits a score, given a point in the product's shape.
int attention_inline_scores(scheduler *scheduler, const graph_attention *attention,
                            const emitter_point *point);

// Whether a value is known to be one number everywhere: any, which it gives, or this one.
bool attention_read_filling(graph_builder *builder, graph_value *value, double *number);
bool attention_is_filled_with(graph_builder *builder, graph_value *value, double number);

// The same scores. If they end in a mask, the range of keys that it leaves is one more.
graph_value *attention_show_range(graph_builder *builder, const graph_attention *attention);

// Moves the outermost masks of the scores to `ranges`, and gives the values that those read.
enum { ATTENTION_MAX_LIMITS = 4 };
typedef struct attention_limits {
    graph_value *values[ATTENTION_MAX_LIMITS];
    int count;
} attention_limits;
attention_limits attention_take_ranges(graph_builder *builder, graph_attention *attention);

// Emits the first key or the end of the keys that a query sees, as a kernel's programs give them.
int attention_inline_bound(scheduler *scheduler, const graph_attention *attention, bool is_end,
                           const emitter_point *query);
int attention_clamp_key(emitter *emitter, int key, int64_t keys);

// Whether a value only swaps the last two axes of its input.
bool attention_is_transpose(const graph_value *view);

// Whether an operand shows a cache that has been appended to.
bool attention_is_cache(const graph_value *operand);

bool attention_has_few_queries(const scheduler *scheduler, const graph_value *attention);

// Whether a value is attention that appends to its keys and values, and for which scatters.
bool attention_find_appends(const scheduler *scheduler, const graph_value *attention,
                            graph_value *appends[KERNEL_CACHES]);

// Emit a kernel's `fresh`, over that space, and its `fill`.
graph_shape attention_fresh_space(const graph_value *append);
int attention_inline_fresh(scheduler *scheduler, graph_value *append, const emitter_point *point);
int attention_inline_fill(scheduler *scheduler, const graph_value *append,
                          const emitter_point *batch);
