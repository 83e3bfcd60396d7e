#include "ops/sample.h"

// The two pieces of Keys's cubic, for distances up to 1 and from 1 to 2.
static graph_value *sample_cubic(graph_builder *builder, double slope, graph_value *distance,
                                 bool near) {
    const double pieces[2][4] = {{slope, -5 * slope, 8 * slope, -4 * slope},
                                 {slope + 2, -slope - 3, 0, 1}};
    graph_value *sum = graph_scalar(builder, distance->type, pieces[near][0]);
    for (int power = 1; power < 4; power++)
        sum = graph_binary_scalar(builder, GRAPH_ADD, graph_multiply(builder, sum, distance),
                                  pieces[near][power]);
    return sum;
}

graph_value *op_filter_weight(graph_builder *builder, op_filter filter, graph_value *distance) {
    graph_value *one = graph_scalar(builder, distance->type, 1);
    distance =
        graph_binary_scalar(builder, GRAPH_MINIMUM, graph_unary(builder, GRAPH_ABS, distance),
                            op_filter_width(filter) / 2.0);
    if (filter.kind == OP_LINEAR) return graph_subtract(builder, one, distance);
    return graph_select(builder, graph_binary(builder, GRAPH_LESS_EQUAL, distance, one),
                        sample_cubic(builder, filter.cubic_slope, distance, true),
                        sample_cubic(builder, filter.cubic_slope, distance, false));
}

op_taps op_filter_taps(graph_builder *builder, op_filter filter, graph_value *coordinate) {
    if (filter.kind == OP_NEAREST) return op_one_tap(graph_unary(builder, GRAPH_ROUND, coordinate));

    graph_value *left = graph_unary(builder, GRAPH_FLOOR, coordinate);
    graph_value *past = graph_subtract(builder, coordinate, left);
    graph_value *ahead = graph_subtract(builder, graph_scalar(builder, past->type, 1), past);
    graph_value *right = graph_binary_scalar(builder, GRAPH_ADD, left, 1);
    if (filter.kind == OP_LINEAR) return (op_taps){2, {left, right}, {ahead, past}};

    const double slope = filter.cubic_slope;
    op_taps taps = {4, {NULL, left, right}};
    taps.indices[0] = graph_binary_scalar(builder, GRAPH_ADD, left, -1);
    taps.indices[3] = graph_binary_scalar(builder, GRAPH_ADD, left, 2);
    taps.weights[0] =
        sample_cubic(builder, slope, graph_binary_scalar(builder, GRAPH_ADD, past, 1), false);
    taps.weights[1] = sample_cubic(builder, slope, past, true);
    taps.weights[2] = sample_cubic(builder, slope, ahead, true);
    taps.weights[3] =
        sample_cubic(builder, slope, graph_binary_scalar(builder, GRAPH_ADD, ahead, 1), false);
    return taps;
}

graph_value *op_clamp_index(graph_builder *builder, graph_value *index, int64_t extent) {
    return op_clamp(builder, index, graph_scalar(builder, index->type, 0),
                    graph_extent(builder, index->type, (double)(extent - 1)));
}

// Blends the axes from `axis` on, at the `indices` already chosen for those before it.
static graph_value *sample_from(graph_builder *builder, graph_value *x, const op_taps *taps,
                                graph_value **indices, int axis) {
    if (axis == x->shape.rank) return graph_gather(builder, x, indices);
    graph_value *sum = NULL;
    for (int tap = 0; tap < taps[axis].count; tap++) {
        indices[axis] = taps[axis].indices[tap];
        graph_value *term = sample_from(builder, x, taps, indices, axis + 1);
        graph_value *weight = taps[axis].weights[tap];
        if (weight) term = graph_multiply(builder, graph_cast(builder, term, weight->type), weight);
        sum = sum ? graph_add(builder, sum, term) : term;
    }
    return sum;
}

graph_value *op_sample(graph_builder *builder, graph_value *x, const op_taps *taps) {
    graph_value *indices[GRAPH_MAX_RANK] = {0};
    op_taps whole[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        whole[axis] = taps[axis];
        for (int tap = 0; tap < taps[axis].count; tap++)
            whole[axis].indices[tap] = graph_cast(builder, taps[axis].indices[tap], BRAZEN_INT64);
    }
    return sample_from(builder, x, whole, indices, 0);
}

brazen_type op_blend_type(brazen_type type) {
    if (number_is_float(type)) return number_compute_type(type);
    return number_bytes(type) > 2 ? BRAZEN_FLOAT64 : BRAZEN_FLOAT32;
}

graph_value *op_round_blend(graph_builder *builder, graph_value *blend, brazen_type type) {
    if (blend->type == type || number_is_float(type)) return graph_cast(builder, blend, type);
    return op_saturate(builder, graph_unary(builder, GRAPH_ROUND, blend), type);
}
