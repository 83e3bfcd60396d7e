// Values that the ranks make together.
#include "graph/draft.h"

// Only a run gives one, whatever it is made from, and no two are one value: else what a rank knows
// of its own operands would change which collectives it takes part in.
static graph_value *graph_commit_collective(graph_builder *builder, graph_exchange exchange,
                                            graph_value *x, graph_shape shape) {
    if (x->type == BRAZEN_STRING)
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "ranks cannot exchange strings; give it numbers");
    if (!builder->ranks.are_joined) return graph_reshape(builder, x, shape);
    graph_value draft = {GRAPH_COLLECTIVE, x->type,          GRAPH_FROM_RUN,
                         .shape = shape,   .input_count = 1, .inputs = &x};
    draft.exchange = exchange;
    draft.turn = builder->collective_count++;
    return graph_commit(builder, &draft);
}

graph_value *graph_all_reduce(graph_builder *builder, graph_value *x) {
    if (!graph_check_function(builder, GRAPH_ADD, x->type)) return &builder->failed;
    const brazen_type type = number_is_float(x->type)    ? number_compute_type(x->type)
                             : number_bytes(x->type) > 4 ? BRAZEN_INT64
                                                         : BRAZEN_INT32;
    graph_value *wide = graph_cast(builder, x, type);
    return graph_cast(builder, graph_commit_collective(builder, GRAPH_ALL_REDUCE, wide, x->shape),
                      x->type);
}

graph_value *graph_all_gather(graph_builder *builder, graph_value *x) {
    return graph_commit_collective(builder, GRAPH_ALL_GATHER, x,
                                   GRAPH_SHAPE(builder->ranks.count, graph_count(x)));
}

graph_value *graph_all_to_all(graph_builder *builder, graph_value *x) {
    if (graph_count(x) % builder->ranks.count != 0)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the %" PRId64 " elements of %s do not divide among %d ranks; give a "
                          "multiple of that",
                          graph_count(x), graph_shape_text(&x->shape).characters,
                          builder->ranks.count);
    return graph_commit_collective(builder, GRAPH_ALL_TO_ALL, x, x->shape);
}
