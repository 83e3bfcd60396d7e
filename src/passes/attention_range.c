// The range of keys that a query sees. A mask that compares each key's position with limits of the
// query, as a causal one, a window and a cache's fill do, becomes those limits. Kernels then skip
// the keys outside them.
#include <math.h>

#include "passes/attention.h"
#include "passes/index.h"
#include "passes/inline.h"

enum { MAX_CONDITION_DEPTH = 4 };

static int last_axis(const graph_value *value) { return value->shape.rank - 1; }

static bool is_same_for_all_keys(const graph_value *value) {
    return value->primitive == GRAPH_VIEW && value->view.steps[last_axis(value)] == 0;
}

// Whether a view leaves the keys where they are, on the last axis.
static bool keeps_keys(const graph_value *view) {
    if (view->primitive != GRAPH_VIEW) return false;
    const int last = last_axis(view), source = last_axis(view->inputs[0]);
    for (int axis = 0; axis < last; axis++)
        if (view->view.sources[axis] == source) return false;
    return source >= 0 && view->view.sources[last] == source && view->view.steps[last] == 1 &&
           view->view.starts[source] == 0;
}

static bool is_key_position(const graph_value *value) {
    return keeps_keys(value) && value->inputs[0]->primitive == GRAPH_IOTA;
}

// If a value compares the key's position with a limit, says which of its inputs that is.
static int side_of_limit(const graph_value *test) {
    if (test->primitive != GRAPH_MAP ||
        (test->function != GRAPH_LESS && test->function != GRAPH_LESS_EQUAL))
        return PLACEMENT_NONE;
    for (int side = 0; side < 2; side++)
        if (is_same_for_all_keys(test->inputs[side]) && is_key_position(test->inputs[!side]))
            return side;
    return PLACEMENT_NONE;
}

// Returns false if the condition is not a range, or has too many limits.
static bool list_limits(const graph_value *condition, int depth, attention_limits *limits) {
    if (depth > MAX_CONDITION_DEPTH) return false;
    if (keeps_keys(condition)) return list_limits(condition->inputs[0], depth + 1, limits);
    if (condition->primitive == GRAPH_MAP && condition->function == GRAPH_AND)
        return list_limits(condition->inputs[0], depth + 1, limits) &&
               list_limits(condition->inputs[1], depth + 1, limits);
    const int side = side_of_limit(condition);
    if (side == PLACEMENT_NONE || limits->count == ATTENTION_MAX_LIMITS) return false;
    limits->values[limits->count++] = condition->inputs[side];
    return true;
}

attention_limits attention_take_ranges(graph_builder *builder, graph_attention *attention) {
    attention_limits limits = {0};
    while (attention->range_count < GRAPH_ATTENTION_RANGES) {
        const graph_value *mask = attention->scores;
        attention_limits more = limits;
        if (mask->primitive != GRAPH_MAP || mask->function != GRAPH_SELECT ||
            !list_limits(mask->inputs[0], 0, &more) ||
            !attention_is_filled_with(builder, mask->inputs[2], -INFINITY))
            break;
        limits = more;
        attention->ranges[attention->range_count++] = mask->inputs[0];
        attention->scores = mask->inputs[1];
    }
    return limits;
}

// --- Programs ---

static int combine(emitter *emitter, graph_function function, int a, int b) {
    return emitter_apply(emitter, function, BRAZEN_INT64, a, b, PROGRAM_NONE);
}

// Narrows `bound`, which is the first key or the end, by a condition's limits on that side.
static int narrow_bound(scheduler *scheduler, const graph_value *condition, bool is_end, int bound,
                        const emitter_point *point) {
    emitter *emitter = &scheduler->emitter;
    if (condition->primitive == GRAPH_VIEW) {
        const emitter_point inner = index_through_view(emitter, point, condition);
        return narrow_bound(scheduler, condition->inputs[0], is_end, bound, &inner);
    }
    if (condition->function == GRAPH_AND) {
        bound = narrow_bound(scheduler, condition->inputs[0], is_end, bound, point);
        return narrow_bound(scheduler, condition->inputs[1], is_end, bound, point);
    }
    if (side_of_limit(condition) != is_end) return bound;
    int limit = inline_value(scheduler, condition->inputs[is_end], point);
    if ((condition->function == GRAPH_LESS_EQUAL) == is_end) {
        // Clamped first, so that one more does not overflow.
        limit = combine(emitter, GRAPH_MINIMUM, limit, index_constant(emitter, INT32_MAX / 2));
        limit = combine(emitter, GRAPH_ADD, limit, index_constant(emitter, 1));
    }
    return combine(emitter, is_end ? GRAPH_MINIMUM : GRAPH_MAXIMUM, bound, limit);
}

int attention_clamp_key(emitter *emitter, int key, int64_t keys) {
    key = combine(emitter, GRAPH_MAXIMUM, key, EMITTER_ZERO);
    key = combine(emitter, GRAPH_MINIMUM, key, index_constant(emitter, keys));
    return emitter_apply(emitter, GRAPH_CAST, BRAZEN_INT32, key, PROGRAM_NONE, PROGRAM_NONE);
}

int attention_inline_bound(scheduler *scheduler, const graph_attention *attention, bool is_end,
                           const emitter_point *query) {
    emitter *emitter = &scheduler->emitter;
    const graph_shape *shape = &attention->product->shape;
    const emitter_point point = index_reshape(emitter, query, shape, &attention->scores->shape);
    int bound = index_constant(emitter, is_end ? shape->extents[2] : 0);
    for (int range = 0; range < attention->range_count; range++)
        bound = narrow_bound(scheduler, attention->ranges[range], is_end, bound, &point);
    return attention_clamp_key(emitter, bound, shape->extents[2]);
}
