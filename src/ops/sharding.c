#include "ops/sharding.h"

bool op_is_partition(const graph_builder *builder, op_sharding sharding) {
    return sharding.axis != OP_WHOLE && sharding.held * builder->ranks.count == sharding.pieces;
}

graph_shape op_whole_shape(op_shard shard) {
    graph_shape shape = shard.local->shape;
    const op_sharding *sharding = &shard.sharding;
    if (sharding->axis != OP_WHOLE)
        shape.extents[sharding->axis] =
            shape.extents[sharding->axis] / sharding->held * sharding->pieces;
    return shape;
}

graph_shape op_local_shape(graph_builder *builder, graph_shape whole, op_sharding sharding) {
    if (sharding.axis == OP_WHOLE) return whole;
    int64_t *extent = &whole.extents[sharding.axis];
    if (*extent % sharding.pieces != 0)
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "axis %d of %s does not divide into %" PRId64 " pieces; make it a multiple of "
                   "that, or split another axis",
                   sharding.axis, graph_shape_text(&whole).characters, sharding.pieces);
    *extent = *extent / sharding.pieces * sharding.held;
    return whole;
}

// --- Whether anything has to move ---

// The elements in their order, which a reshape keeps, as runs that each lie in one piece.
typedef struct stripes {
    op_sharding sharding;
    int64_t run;
} stripes;

static stripes stripes_of(const graph_shape *whole, op_sharding sharding) {
    return (stripes){sharding,
                     graph_shape_span(whole, sharding.axis, whole->rank) / sharding.pieces};
}

static bool stripes_give(const stripes *stripes, int rank, int64_t element) {
    const op_sharding *sharding = &stripes->sharding;
    for (int64_t place = 0; place < sharding->held; place++)
        if (sharding->holdings[rank * sharding->held + place] ==
            element / stripes->run % sharding->pieces)
            return true;
    return false;
}

// Two periodic patterns that agree for the sum of their periods agree for ever.
static bool stripes_agree(int rank_count, stripes a, stripes b) {
    const int64_t end = a.run * a.sharding.pieces + b.run * b.sharding.pieces;
    for (int64_t at = 0; at < end; at = MIN(round_up(at + 1, a.run), round_up(at + 1, b.run)))
        for (int rank = 0; rank < rank_count; rank++)
            if (stripes_give(&a, rank, at) != stripes_give(&b, rank, at)) return false;
    return true;
}

// --- Moving ---

// Of [outer, pieces, run].
static graph_value *pick_pieces(graph_builder *builder, graph_value *x, const int64_t *numbers,
                                int64_t count) {
    if (numbers[count - 1] - numbers[0] == count - 1) {
        int64_t next = 1;
        while (next < count && numbers[next] == numbers[0] + next) next++;
        if (next == count) return graph_slice(builder, x, 1, numbers[0], count, 1);
    }
    return graph_take(
        builder, x, 1,
        graph_constant(builder, BRAZEN_INT64, GRAPH_SHAPE(count), numbers, GRAPH_FROM_WEIGHTS));
}

// What a rank is to hold of x, which has all of the sharding's axis.
static graph_value *split(graph_builder *builder, graph_value *x, op_sharding sharding, int rank) {
    if (sharding.axis == OP_WHOLE || graph_failed(builder)) return x;
    const graph_shape local = op_local_shape(builder, x->shape, sharding);
    const int64_t outer = graph_shape_span(&local, 0, sharding.axis);
    x = graph_reshape(
        builder, x, GRAPH_SHAPE(outer, sharding.pieces, graph_count(x) / outer / sharding.pieces));
    x = pick_pieces(builder, x, sharding.holdings + rank * sharding.held, sharding.held);
    return graph_reshape(builder, x, local);
}

// From a part of this shape from each rank, to [outer, ranks, inner] around the axis.
static graph_value *line_up(graph_builder *builder, graph_value *parts, const graph_shape *part,
                            int axis) {
    const graph_shape shape = GRAPH_SHAPE(builder->ranks.count, graph_shape_span(part, 0, axis),
                                          graph_shape_span(part, axis, part->rank));
    return graph_permute(builder, graph_reshape(builder, parts, shape), GRAPH_AXES(1, 0, 2));
}

// The reverse of `split`, given what it gives each rank.
static graph_value *assemble(graph_builder *builder, graph_value *parts, graph_shape part,
                             op_sharding sharding) {
    const int64_t count = builder->ranks.count * sharding.held;
    int64_t *places = graph_allocate(builder, (size_t)sharding.pieces, sizeof *places);
    if (graph_failed(builder)) return &builder->failed;
    for (int64_t place = count - 1; place >= 0; place--) places[sharding.holdings[place]] = place;
    const int64_t outer = graph_shape_span(&part, 0, sharding.axis);
    parts = graph_reshape(builder, line_up(builder, parts, &part, sharding.axis),
                          GRAPH_SHAPE(outer, count, graph_count(parts) / outer / count));
    part.extents[sharding.axis] = part.extents[sharding.axis] / sharding.held * sharding.pieces;
    return graph_reshape(builder, pick_pieces(builder, parts, places, sharding.pieces), part);
}

// From one axis to another: each rank sends each other only what that will hold.
static graph_value *trade(graph_builder *builder, op_shard shard, op_sharding wanted) {
    const size_t count = (size_t)builder->ranks.count;
    graph_value **parts = graph_allocate(builder, count, sizeof(graph_value *));
    if (!parts) return &builder->failed;
    for (size_t rank = 0; rank < count; rank++)
        parts[rank] = split(builder, shard.local, wanted, (int)rank);
    return assemble(builder, graph_all_to_all(builder, graph_concat(builder, parts, count, 0)),
                    parts[0]->shape, shard.sharding);
}

graph_value *op_reshard_as(graph_builder *builder, op_shard shard, graph_shape whole,
                           op_sharding wanted) {
    if (graph_failed(builder)) return &builder->failed;
    const graph_shape before = op_whole_shape(shard),
                      local = op_local_shape(builder, whole, wanted);
    const op_sharding given = shard.sharding;
    graph_value *x = shard.local;
    if (!graph_check_shape(builder, &before)) return &builder->failed;
    if (graph_count(x) == 0) return graph_reshape(builder, x, local);
    if (given.axis != OP_WHOLE && wanted.axis != OP_WHOLE) {
        if (stripes_agree(builder->ranks.count, stripes_of(&before, given),
                          stripes_of(&whole, wanted)))
            return graph_reshape(builder, x, local);
        if (given.axis != wanted.axis && graph_shape_equal(&before, &whole))
            return trade(builder, shard, wanted);
    }
    if (given.axis != OP_WHOLE)
        x = assemble(builder, graph_all_gather(builder, x), x->shape, given);
    return split(builder, graph_reshape(builder, x, whole), wanted, builder->ranks.own);
}

graph_value *op_gather_ranks(graph_builder *builder, graph_value *x, int axis) {
    graph_shape shape = x->shape;
    if (__builtin_mul_overflow(shape.extents[axis], builder->ranks.count, &shape.extents[axis]))
        shape.extents[axis] = INT64_MAX;
    return graph_reshape(builder, line_up(builder, graph_all_gather(builder, x), &x->shape, axis),
                         shape);
}
