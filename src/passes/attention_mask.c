// Exporters spell a causal mask, a window or padding as a tensor. Whatever it holds, one pass over
// it finds the first and the last key that each query sees, and that serves all heads and layers.
#include <math.h>

#include "passes/attention.h"

// Below this many queries or keys, there is too little to skip.
enum { LEAST_TOKENS = 256 };

// A key is hidden if its mask is this far below the row's highest. The weight is 0 from about 100
// on, which leaves the products a wide range; float16's lowest number is twice as far.
static const double hiding_distance = 32768;

// A view without its repetitions.
static graph_value *without_copies(graph_builder *builder, graph_value *view) {
    graph_value *x = view;
    for (int axis = 0; view->primitive == GRAPH_VIEW && axis < view->shape.rank; axis++)
        if (view->view.steps[axis] == 0) x = graph_slice(builder, x, axis, 0, 1, 1);
    return x;
}

static bool is_shared_mask(const graph_value *x) {
    if (x->primitive != GRAPH_VIEW || x->view.steps[x->shape.rank - 1] == 0) return false;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.extents[axis] > 1 && x->view.steps[axis] == 0) return true;
    return false;
}

static bool is_very_low(graph_builder *builder, graph_value *x) {
    double number;
    return attention_read_filling(builder, x, &number) && number < -hiding_distance;
}

// What the last step of the scores adds to them, or as good as adds; null if that is no mask.
static graph_value *find_mask(graph_builder *builder, const graph_value *scores) {
    while (scores->primitive == GRAPH_MAP && scores->function == GRAPH_CAST)
        scores = scores->inputs[0];
    if (scores->primitive != GRAPH_MAP) return NULL;
    graph_value *const *inputs = scores->inputs;
    for (int side = 0; side < 2; side++) {
        if (scores->function == GRAPH_ADD && is_shared_mask(inputs[side]))
            return graph_cast(builder, without_copies(builder, inputs[side]), BRAZEN_FLOAT32);
        if (scores->function != GRAPH_SELECT || !is_shared_mask(inputs[0]) ||
            !is_very_low(builder, inputs[1 + side]))
            continue;
        graph_value *low = graph_scalar(builder, BRAZEN_FLOAT32, -INFINITY),
                    *zero = graph_scalar(builder, BRAZEN_FLOAT32, 0);
        return graph_select(builder, without_copies(builder, inputs[0]), side ? zero : low,
                            side ? low : zero);
    }
    return NULL;
}

// Whether each key lies between the first and the last that the mask does not hide.
static graph_value *is_in_reach(graph_builder *builder, graph_value *mask, graph_shape shape) {
    const int last = shape.rank - 1;
    graph_value *highest = graph_reduce(builder, GRAPH_MAXIMUM, mask, 1U << last);
    graph_value *is_hidden =
        graph_binary(builder, GRAPH_LESS, mask,
                     graph_binary_scalar(builder, GRAPH_SUBTRACT, highest, hiding_distance));
    graph_value *own = graph_coordinates(builder, mask->shape, last);
    graph_value *keys = graph_coordinates(builder, shape, last), *bounds[2];
    for (int side = 0; side < 2; side++) {
        graph_value *seen =
            graph_select(builder, is_hidden, graph_integer(builder, side ? 0 : INT32_MAX), own);
        bounds[side] =
            graph_reduce(builder, side ? GRAPH_MAXIMUM : GRAPH_MINIMUM, seen, 1U << last);
    }
    return graph_binary(builder, GRAPH_AND,
                        graph_binary(builder, GRAPH_LESS_EQUAL, bounds[0], keys),
                        graph_binary(builder, GRAPH_LESS_EQUAL, keys, bounds[1]));
}

graph_value *attention_show_range(graph_builder *builder, const graph_attention *attention) {
    graph_value *scores = attention->scores;
    const int64_t *extents = attention->product->shape.extents;
    if (MIN(extents[1], extents[2]) < LEAST_TOKENS) return scores;
    graph_value *mask = find_mask(builder, scores);
    if (!mask) return scores;
    return graph_select(builder, is_in_reach(builder, mask, scores->shape), scores,
                        graph_scalar(builder, scores->type, -INFINITY));
}
