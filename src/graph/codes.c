#include "graph/codes.h"

#include <string.h>

#include "graph/draft.h"

// How many casts, views and concats may lie between a value and its codes.
enum { CODES_MOST_STEPS = 8 };

static const graph_codes *codes_note(graph_builder *builder, graph_value *value,
                                     const graph_codes *codes) {
    graph_codes *note = graph_allocate(builder, 1, sizeof *note);
    if (graph_failed(builder)) return NULL;
    *note = *codes;
    note->rounds_input &= !value->codes || value->codes->rounds_input;
    return value->codes = note;
}

// The shape of a scale or a zero that has an element for each block.
static graph_shape codes_grid(const graph_codes *codes) {
    graph_shape grid = codes->codes->shape;
    if (codes->block > 1)
        grid.extents[codes->axis] = divide_up(grid.extents[codes->axis], codes->block);
    return grid;
}

// A scale or a zero, as float32 that broadcasts to the codes.
static graph_value *codes_spread(graph_builder *builder, const graph_codes *codes, graph_value *x) {
    const int axis = codes->axis;
    x = graph_cast(builder, x, BRAZEN_FLOAT32);
    if (codes->block == 1 || x->shape.rank == 0 || x->shape.extents[axis] == 1) return x;
    graph_shape shape = x->shape;
    const int64_t outer = graph_shape_span(&shape, 0, axis + 1), inner = graph_count(x) / outer;
    x = graph_reshape(builder, x, GRAPH_SHAPE(outer, 1, inner));
    x = graph_broadcast(builder, x, &GRAPH_SHAPE(outer, codes->block, inner), x->origin);
    shape.extents[axis] *= codes->block;
    return graph_slice(builder, graph_reshape(builder, x, shape), axis, 0,
                       codes->codes->shape.extents[axis], 1);
}

graph_value *graph_dequantize(graph_builder *builder, graph_codes codes) {
    graph_value *x = codes.codes;
    if (graph_failed(builder) || graph_count(x) == 0) return graph_cast(builder, x, BRAZEN_FLOAT32);
    codes.block = codes.block > 1 ? MIN(codes.block, x->shape.extents[codes.axis]) : 1;
    if (!codes.bits) codes.bits = number_format_of(x->type)->bits;
    if (codes.levels) {
        graph_value *levels =
            graph_constant(builder, BRAZEN_FLOAT32, GRAPH_SHAPE(GRAPH_CODE_LEVELS), codes.levels,
                           GRAPH_FROM_WEIGHTS);
        x = graph_take(builder, levels, 0, graph_cast(builder, x, BRAZEN_INT64));
    }
    x = graph_cast(builder, x, BRAZEN_FLOAT32);
    if (codes.offset) x = graph_binary_scalar(builder, GRAPH_SUBTRACT, x, codes.offset);
    if (codes.zeros) x = graph_subtract(builder, x, codes_spread(builder, &codes, codes.zeros));
    x = graph_multiply(builder, x, codes_spread(builder, &codes, codes.scales));
    codes_note(builder, x, &codes);
    return x;
}

// --- Following codes through views ---

// Shows a scale or a zero as `view` shows the codes. Null if that would cut across blocks.
static graph_value *codes_view_parameter(graph_builder *builder, const graph_codes *codes,
                                         const graph_value *view, graph_value *x) {
    if (x->shape.rank == 0) return x;
    graph_view steps = view->view;
    graph_shape shape = view->shape;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        const int64_t block = axis == codes->axis ? codes->block : 1;
        const bool is_shared = x->shape.extents[axis] == 1;
        int uses = 0;
        for (int place = 0; place < shape.rank; place++) {
            if (steps.sources[place] != axis) continue;
            if (!is_shared && block > 1 &&
                (steps.steps[place] != 1 || steps.starts[axis] % block || uses++))
                return NULL;
            shape.extents[place] = is_shared ? 1 : divide_up(shape.extents[place], block);
        }
        steps.starts[axis] = is_shared ? 0 : steps.starts[axis] / block;
    }
    for (int place = 0; place < shape.rank; place++)
        if (steps.sources[place] < 0) shape.extents[place] = 1;
    return graph_view_of(builder, x, &steps, &shape);
}

static bool codes_follow_view(graph_builder *builder, const graph_value *view, graph_codes *codes) {
    const graph_codes inner = *codes;
    codes->codes = graph_view_of(builder, inner.codes, &view->view, &view->shape);
    codes->scales = codes_view_parameter(builder, &inner, view, inner.scales);
    if (inner.zeros) codes->zeros = codes_view_parameter(builder, &inner, view, inner.zeros);
    codes->axis = 0, codes->block = 1;
    for (int place = 0; place < view->shape.rank; place++)
        if (view->view.sources[place] == inner.axis)
            codes->axis = place, codes->block = inner.block;
    return codes->scales && (codes->zeros || !inner.zeros);
}

// The axis of `to` that holds just what `axis` of `from` does, or -1.
static int codes_kept_axis(const graph_shape *from, int axis, const graph_shape *to) {
    for (int place = 0; place < to->rank; place++)
        if (to->extents[place] == from->extents[axis] &&
            graph_shape_span(to, 0, place) == graph_shape_span(from, 0, axis))
            return place;
    return -1;
}

// Null unless the reshape keeps each axis along which x varies.
static graph_value *codes_reshape_parameter(graph_builder *builder, const graph_shape *from,
                                            const graph_shape *to, graph_value *x) {
    if (x->shape.rank == 0) return x;
    graph_shape shape = *to;
    for (int place = 0; place < shape.rank; place++) shape.extents[place] = 1;
    for (int axis = 0; axis < from->rank; axis++) {
        if (x->shape.extents[axis] == 1) continue;
        const int place = codes_kept_axis(from, axis, to);
        if (place < 0) return NULL;
        shape.extents[place] = x->shape.extents[axis];
    }
    return graph_reshape(builder, x, shape);
}

static bool codes_follow_reshape(graph_builder *builder, const graph_shape *to,
                                 graph_codes *codes) {
    const graph_codes inner = *codes;
    const graph_shape *from = &inner.codes->shape;
    codes->codes = graph_reshape(builder, inner.codes, *to);
    codes->scales = codes_reshape_parameter(builder, from, to, inner.scales);
    if (inner.zeros) codes->zeros = codes_reshape_parameter(builder, from, to, inner.zeros);
    codes->axis = inner.block > 1 ? codes_kept_axis(from, inner.axis, to) : 0;
    return codes->axis >= 0 && codes->scales && (codes->zeros || !inner.zeros);
}

// --- And through concats ---

static bool codes_parameters_match(const graph_value *a, const graph_value *b) {
    return a && b ? a->type == b->type : a == b;
}

bool graph_codes_match(const graph_codes *a, const graph_codes *b) {
    if (!a || !b) return a == b;
    return a->codes->type == b->codes->type && codes_parameters_match(a->scales, b->scales) &&
           codes_parameters_match(a->zeros, b->zeros) && a->block == b->block &&
           (a->block == 1 || a->axis == b->axis) && a->bits == b->bits && a->offset == b->offset &&
           a->levels == b->levels && a->rounds_input == b->rounds_input;
}

// Joins one field of the pieces' notes, each broadcast as far as any of the others.
static graph_value *codes_join(graph_builder *builder, const graph_value *concat, size_t field) {
    const size_t count = (size_t)concat->input_count;
    graph_value **pieces = graph_allocate(builder, count, sizeof(graph_value *));
    if (!pieces) return &builder->failed;
    graph_shape shape = {concat->shape.rank};
    for (size_t index = 0; index < count; index++) {
        memcpy(&pieces[index], (const char *)concat->inputs[index]->codes + field,
               sizeof(graph_value *));
        const graph_shape *own = &pieces[index]->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.extents[axis] = MAX(shape.extents[axis], own->rank ? own->extents[axis] : 1);
    }
    for (size_t index = 0; index < count; index++) {
        shape.extents[concat->axis] = concat->inputs[index]->shape.extents[concat->axis];
        pieces[index] = graph_broadcast(builder, pieces[index], &shape, pieces[index]->origin);
    }
    return graph_concat(builder, pieces, count, concat->axis);
}

static const graph_codes *codes_find(graph_builder *builder, graph_value *value, int steps);

static bool codes_follow_concat(graph_builder *builder, const graph_value *concat, int steps,
                                graph_codes *codes) {
    if (codes->block > 1 && codes->axis == concat->axis) return false;
    for (int index = 1; index < concat->input_count; index++)
        if (!graph_codes_match(codes, codes_find(builder, concat->inputs[index], steps)))
            return false;
    codes->codes = codes_join(builder, concat, offsetof(graph_codes, codes));
    codes->scales = codes_join(builder, concat, offsetof(graph_codes, scales));
    if (codes->zeros) codes->zeros = codes_join(builder, concat, offsetof(graph_codes, zeros));
    return true;
}

static bool codes_pass_through(const graph_value *value) {
    if (value->primitive == GRAPH_MAP)
        return value->function == GRAPH_CAST && number_is_float(value->type) &&
               number_bytes(value->type) > 1;
    return graph_is_view(value) || value->primitive == GRAPH_CONCAT;
}

static const graph_codes *codes_find(graph_builder *builder, graph_value *value, int steps) {
    if (value->codes || steps-- == 0 || !codes_pass_through(value)) return value->codes;
    const graph_codes *inner = codes_find(builder, value->inputs[0], steps);
    if (!inner) return NULL;
    graph_codes codes = *inner;
    const bool follows =
        value->primitive == GRAPH_VIEW      ? codes_follow_view(builder, value, &codes)
        : value->primitive == GRAPH_RESHAPE ? codes_follow_reshape(builder, &value->shape, &codes)
        : value->primitive == GRAPH_CONCAT  ? codes_follow_concat(builder, value, steps, &codes)
                                            : true;
    return follows ? codes_note(builder, value, &codes) : NULL;
}

const graph_codes *graph_find_codes(graph_builder *builder, graph_value *value) {
    // The notes are no later than the value, whatever has been read since it was made.
    const graph_origin least_origin = builder->least_origin;
    builder->least_origin = GRAPH_FROM_WEIGHTS;
    const graph_codes *codes = codes_find(builder, value, CODES_MOST_STEPS);
    builder->least_origin = least_origin;
    return codes;
}

// --- Block matrices ---

enum { CODES_BATCH, CODES_DEPTH, CODES_COLUMNS };

static bool codes_vary_with_depth(const graph_value *x) {
    return x && x->shape.rank > 0 && x->shape.extents[CODES_DEPTH] > 1;
}

static bool codes_are_signed(const graph_codes *codes) {
    return number_format_of(codes->codes->type)->class == NUMBER_SIGNED;
}

// What the zero of unsigned codes is, beyond `zeros`.
static int codes_unsigned_offset(const graph_codes *codes) {
    return codes->offset + (codes_are_signed(codes) ? 1 << (codes->bits - 1) : 0);
}

static graph_block_format codes_format(const graph_value *weights) {
    const graph_codes *codes = weights->codes;
    const bool in_blocks =
        codes_vary_with_depth(codes->scales) || codes_vary_with_depth(codes->zeros);
    const bool is_centred = !codes->zeros && codes_unsigned_offset(codes) == 1 << (codes->bits - 1);
    return (graph_block_format){
        .bits = codes->bits,
        .block = in_blocks ? codes->block : weights->shape.extents[CODES_DEPTH],
        .has_zeros = !codes->levels && !is_centred,
        .levels = codes->levels,
        .scale_type = codes->scales->type,
        .rounds_input = codes->rounds_input,
    };
}

bool graph_is_block_matrix(const graph_value *weights, graph_block_format *format) {
    const graph_codes *codes = weights->codes;
    if (!codes || weights->origin != GRAPH_FROM_WEIGHTS || codes->bits > 8 ||
        number_is_float(codes->codes->type) || (codes->block > 1 && codes->axis != CODES_DEPTH))
        return false;
    *format = codes_format(weights);
    return true;
}

graph_block_matrix graph_find_block_matrix(graph_builder *builder, const graph_value *weights) {
    const graph_block_format format = codes_format(weights);
    graph_codes codes = *weights->codes;
    codes.axis = CODES_DEPTH, codes.block = format.block;
    const graph_shape grid = codes_grid(&codes);
    const graph_axes order = GRAPH_AXES(CODES_BATCH, CODES_COLUMNS, CODES_DEPTH);

    graph_value *bytes = graph_cast(builder, codes.codes, BRAZEN_UINT8);
    if (codes_are_signed(&codes))
        bytes = graph_binary_scalar(builder, GRAPH_ADD, bytes, 1 << (codes.bits - 1));
    graph_value *scales = graph_broadcast(builder, codes.scales, &grid, GRAPH_FROM_WEIGHTS);
    graph_block_matrix matrix = {graph_permute(builder, bytes, order),
                                 graph_permute(builder, scales, order)};
    if (!format.has_zeros) return matrix;
    graph_value *zeros = graph_scalar(builder, BRAZEN_FLOAT32, codes_unsigned_offset(&codes));
    if (codes.zeros)
        zeros = graph_add(builder, graph_cast(builder, codes.zeros, BRAZEN_FLOAT32), zeros);
    zeros = graph_broadcast(builder, zeros, &grid, GRAPH_FROM_WEIGHTS);
    matrix.zeros = graph_permute(builder, zeros, order);
    return matrix;
}
