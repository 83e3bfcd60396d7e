// Values whose elements each depend on many: reductions, scans, sorts and products.
#include <string.h>

#include "graph/codes.h"
#include "graph/draft.h"
#include "graph/evaluate.h"

graph_value *graph_reduce(graph_builder *builder, graph_function function, graph_value *x,
                          uint32_t axes) {
    if (!graph_check_function(builder, function, x->type)) return &builder->failed;
    graph_value draft = {GRAPH_REDUCE,     x->type,      .shape = x->shape,
                         .input_count = 1, .inputs = &x, .function = function};
    for (int axis = 0; axis < 32 && axes >> axis; axis++) {
        if (!(axes >> axis & 1)) continue;
        if (!graph_check_axis(builder, x, axis)) return &builder->failed;
        if (x->shape.extents[axis] != 1) draft.reduced_axes |= 1U << axis;
        draft.shape.extents[axis] = 1;
    }
    if (!draft.reduced_axes) return x;
    if (graph_count(x) > 0) return graph_commit(builder, &draft);
    uint64_t identity = 0;
    graph_reduction_identity(function, x->type, &identity);
    return graph_fill(builder, x, &draft.shape, &identity);
}

// Applies a primitive that works along the last axis to another.
static graph_value *graph_along(graph_builder *builder, graph_value draft, graph_value *x,
                                int axis) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    const int last = x->shape.rank - 1;
    graph_axes there = {last + 1}, back = {last + 1};
    for (int source = 0; source <= last; source++) {
        back.order[source] = source == axis ? last : source - (source > axis);
        there.order[back.order[source]] = source;
    }
    graph_value *rows = graph_permute(builder, x, there);
    draft.shape = rows->shape;
    draft.input_count = 1;
    draft.inputs = &rows;
    return graph_permute(builder, graph_commit(builder, &draft), back);
}

graph_value *graph_scan(graph_builder *builder, graph_function function, graph_value *x, int axis) {
    graph_check_function(builder, function, x->type);
    return graph_along(builder, (graph_value){GRAPH_SCAN, x->type, .function = function}, x, axis);
}

graph_value *graph_sort_first(graph_builder *builder, graph_value *x, int axis, bool descending,
                              int64_t count) {
    graph_check_function(builder, GRAPH_LESS, x->type);
    const graph_value draft = {GRAPH_SORT, BRAZEN_INT64, .descending = descending, .wanted = count};
    return graph_slice(builder, graph_along(builder, draft, x, axis), axis, 0, count, 1);
}

graph_value *graph_sort(graph_builder *builder, graph_value *x, int axis, bool descending) {
    if (!graph_check_axis(builder, x, axis)) return &builder->failed;
    return graph_sort_first(builder, x, axis, descending, x->shape.extents[axis]);
}

// --- Products ---

bool graph_are_codes(brazen_type a, brazen_type b) {
    return (number_is_8_bit_integer(a) && number_is_8_bit_integer(b)) ||
           (number_is_8_bit_float(a) && number_is_8_bit_float(b));
}

static graph_value *graph_product(graph_builder *builder, graph_value draft, graph_value *a,
                                  graph_value *b) {
    const bool are_codes = graph_are_codes(a->type, b->type);
    if (!(are_codes || graph_check_same_type(builder, a, b)) ||
        !graph_check_function(builder, GRAPH_MULTIPLY, a->type))
        return &builder->failed;
    draft.type = !are_codes ? a->type : number_is_float(a->type) ? BRAZEN_FLOAT32 : BRAZEN_INT32;
    if (graph_count(a) == 0 || graph_count(b) == 0)
        return graph_fill(builder, graph_cast(builder, a->origin > b->origin ? a : b, draft.type),
                          &draft.shape, NULL);
    graph_value *inputs[] = {a, b};
    draft.input_count = 2;
    draft.inputs = inputs;
    return graph_commit(builder, &draft);
}

static graph_shape graph_matrices(graph_shape batch, int64_t rows, int64_t columns) {
    batch.extents[batch.rank++] = rows;
    batch.extents[batch.rank++] = columns;
    return batch;
}

// As [batch, rows, columns].
static graph_value *graph_batched(graph_builder *builder, graph_value *x,
                                  const graph_shape *batch) {
    const int64_t *matrix = x->shape.extents + x->shape.rank - 2;
    const graph_shape full = graph_matrices(*batch, matrix[0], matrix[1]);
    return graph_reshape(builder, graph_broadcast(builder, x, &full, GRAPH_FROM_WEIGHTS),
                         GRAPH_SHAPE(graph_shape_count(batch), matrix[0], matrix[1]));
}

graph_value *graph_matmul(graph_builder *builder, graph_value *a, graph_value *b) {
    graph_shape batch = a->shape, b_batch = b->shape;
    batch.rank -= 2;
    b_batch.rank -= 2;
    if (batch.rank < 0 || b_batch.rank < 0 ||
        a->shape.extents[batch.rank + 1] != b->shape.extents[b_batch.rank])
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the shapes %s and %s cannot be multiplied; the first needs as many "
                          "columns as the second has rows",
                          graph_shape_text(&a->shape).characters,
                          graph_shape_text(&b->shape).characters);
    const int64_t m = a->shape.extents[batch.rank], k = b->shape.extents[b_batch.rank],
                  n = b->shape.extents[b_batch.rank + 1];
    if (!graph_join_shapes(builder, &batch, &b_batch)) return &builder->failed;
    if (graph_shape_count(&b_batch) == 1) {
        a = graph_reshape(builder, a, GRAPH_SHAPE(1, graph_shape_count(&batch) * m, k));
        b = graph_reshape(builder, b, GRAPH_SHAPE(1, k, n));
    } else {
        a = graph_batched(builder, a, &batch);
        b = graph_batched(builder, b, &batch);
    }
    if (b->origin == GRAPH_FROM_WEIGHTS) graph_find_codes(builder, b);
    const graph_shape shape = GRAPH_SHAPE(a->shape.extents[0], a->shape.extents[1], n);
    graph_value *product =
        graph_product(builder, (graph_value){GRAPH_MATMUL, .shape = shape}, a, b);
    return graph_reshape(builder, product, graph_matrices(batch, m, n));
}

graph_value *graph_matmul_chosen(graph_builder *builder, graph_value *a, graph_value *weights,
                                 graph_value *choices) {
    graph_value *b = graph_take(builder, weights, 0, choices);
    if (b->primitive == GRAPH_GATHER && b->origin == GRAPH_FROM_RUN &&
        weights->origin == GRAPH_FROM_WEIGHTS) {
        b->chooses_matrices = true;
        graph_find_codes(builder, weights);
    }
    return graph_matmul(builder, a, b);
}

static bool graph_check_conv(graph_builder *builder, const graph_shape *x,
                             const graph_shape *weights, int64_t groups, const graph_shape *shape) {
    if (x->rank < 3 || x->rank > 2 + GRAPH_SPATIAL_AXES)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "the shape %s cannot be convolved; give a batch, channels and 1 to 3 more axes",
                   graph_shape_text(x).characters);
    else if (weights->rank != x->rank || shape->rank != x->rank || groups < 1 ||
             x->extents[1] % groups || x->extents[1] / groups != weights->extents[1] ||
             weights->extents[0] % groups || shape->extents[0] != x->extents[0] ||
             shape->extents[1] != weights->extents[0])
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "the input %s does not fit the weights %s in %" PRId64
                   " group(s); check its rank and its channels",
                   graph_shape_text(x).characters, graph_shape_text(weights).characters, groups);
    else if (graph_shape_span(weights, 2, weights->rank) > INT32_MAX)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "the weights %s have over %d taps; use a smaller window",
                   graph_shape_text(weights).characters, INT32_MAX);
    return graph_check_shape(builder, shape);
}

static bool graph_is_spatial_zero_pad(graph_builder *builder, const graph_value *x) {
    if (x->primitive != GRAPH_PAD || x->inputs[1]->origin == GRAPH_FROM_RUN) return false;
    const int64_t *inner = x->inputs[0]->shape.extents;
    if (inner[0] != x->shape.extents[0] || inner[1] != x->shape.extents[1]) return false;
    return graph_evaluate(builder, x->inputs[1]) &&
           memcmp(x->inputs[1]->data, &(uint64_t){0}, number_bytes(x->type)) == 0;
}

// Whether kernels can work out the input's coordinates on one axis without overflow. They may count
// in 32 bits unless the input is longer than that.
static bool graph_conv_axis_is_sane(const graph_conv_geometry *geometry, int place, int64_t inputs,
                                    int64_t outputs, int64_t taps) {
    const int64_t stride = geometry->strides[place], dilation = geometry->dilations[place];
    const int64_t limit = INT32_MAX, span = inputs > limit ? INT64_MAX / 2 : limit;
    if (stride < 1 || stride > limit || dilation < 1 || dilation > limit ||
        taps > limit / dilation + 1 || geometry->pads[place] < -limit ||
        geometry->pads[place] > limit)
        return false;
    return outputs - 1 <= (span - (taps - 1) * dilation) / stride;
}

graph_value *graph_conv(graph_builder *builder, graph_value *x, graph_value *weights,
                        graph_conv_geometry geometry, graph_shape shape) {
    if (!graph_check_conv(builder, &x->shape, &weights->shape, geometry.groups, &shape))
        return &builder->failed;
    graph_value draft = {GRAPH_CONV, .origin = x->origin, .shape = shape,
                         .conv = {geometry.groups, {1, 1, 1}, {1, 1, 1}}};
    const graph_value *pad = graph_is_spatial_zero_pad(builder, x) ? x : NULL;
    if (pad) x = pad->inputs[0];
    for (int axis = 2; axis < shape.rank; axis++) {
        const int place = GRAPH_SPATIAL_AXES - shape.rank + axis;
        if (pad) geometry.pads[place] += pad->pad_before[axis];
        if (!graph_conv_axis_is_sane(&geometry, place, x->shape.extents[axis], shape.extents[axis],
                                     weights->shape.extents[axis]))
            return graph_fail(builder, BRAZEN_INVALID_MODEL,
                              "a stride, dilation or padding of axis %d is out of range; check "
                              "the node's attributes",
                              axis);
        const int64_t cropped = MIN(-geometry.pads[place], x->shape.extents[axis]);
        if (cropped > 0) x = graph_pad(builder, x, axis, -cropped, 0, NULL);
        draft.conv.strides[place] = geometry.strides[place];
        draft.conv.dilations[place] = geometry.dilations[place];
        draft.conv.pads[place] = MAX(geometry.pads[place], 0);
    }
    return graph_product(builder, draft, x, weights);
}
