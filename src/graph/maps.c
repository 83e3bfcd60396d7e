// Values that apply a scalar function to each element.
#include "graph/draft.h"

#define COMPARISON_BIT(name, ...) | UINT64_C(1) << GRAPH_##name
static const uint64_t comparisons = 0 GRAPH_COMPARISONS(COMPARISON_BIT);

bool graph_check_function(graph_builder *builder, graph_function function, brazen_type type) {
    const graph_function_row *row = &graph_functions[function];
    bool defined = number_is_float(type) ? row->takes_floats : row->takes_integers;
    if (type == BRAZEN_STRING) defined = function == GRAPH_EQUAL;
    if (!defined)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "%s is not defined for %s; add a Cast to the model", row->name,
                   number_name(type));
    return !graph_failed(builder);
}

static bool graph_check_condition(graph_builder *builder, const graph_value *condition) {
    if (condition->type != BRAZEN_BOOL)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "the condition is %s; add a Cast to bool to the model",
                   number_name(condition->type));
    return !graph_failed(builder);
}

// Broadcasts the operands in place.
static graph_value *graph_map(graph_builder *builder, graph_function function, brazen_type type,
                              graph_value **operands, const char *complaint) {
    const int count = graph_functions[function].operand_count;
    graph_value draft = {GRAPH_MAP,
                         type,
                         .shape = operands[0]->shape,
                         .input_count = count,
                         .inputs = operands,
                         .function = function,
                         .complaint = complaint};
    for (int index = 1; index < count; index++)
        if (!graph_join_shapes(builder, &draft.shape, &operands[index]->shape))
            return &builder->failed;
    for (int index = 0; index < count; index++)
        operands[index] =
            graph_broadcast(builder, operands[index], &draft.shape, GRAPH_FROM_WEIGHTS);
    return graph_commit(builder, &draft);
}

static bool graph_check_arity(graph_builder *builder, graph_function function, int count) {
    if (graph_functions[function].operand_count != count)
        graph_fail(builder, BRAZEN_INTERNAL_ERROR, "%s was given %d operands; report this fault",
                   graph_functions[function].name, count);
    return !graph_failed(builder);
}

graph_value *graph_unary(graph_builder *builder, graph_function function, graph_value *a) {
    if (!graph_check_arity(builder, function, 1) ||
        !graph_check_function(builder, function, a->type))
        return &builder->failed;
    return graph_map(builder, function, a->type, (graph_value *[]){a}, NULL);
}

graph_value *graph_binary(graph_builder *builder, graph_function function, graph_value *a,
                          graph_value *b) {
    if (!graph_check_arity(builder, function, 2) || !graph_check_same_type(builder, a, b) ||
        !graph_check_function(builder, function, a->type))
        return &builder->failed;
    const brazen_type type = comparisons >> function & 1 ? BRAZEN_BOOL : a->type;
    return graph_map(builder, function, type, (graph_value *[]){a, b}, NULL);
}

graph_value *graph_binary_scalar(graph_builder *builder, graph_function function, graph_value *a,
                                 double b) {
    return graph_binary(builder, function, a, graph_scalar(builder, a->type, b));
}

graph_value *graph_select(graph_builder *builder, graph_value *condition, graph_value *a,
                          graph_value *b) {
    if (!graph_check_condition(builder, condition) || !graph_check_same_type(builder, a, b))
        return &builder->failed;
    return graph_map(builder, GRAPH_SELECT, a->type, (graph_value *[]){condition, a, b}, NULL);
}

graph_value *graph_require(graph_builder *builder, graph_value *condition, graph_value *x,
                           const char *complaint) {
    if (!graph_check_condition(builder, condition)) return &builder->failed;
    return graph_map(builder, GRAPH_REQUIRE, x->type, (graph_value *[]){condition, x}, complaint);
}

// Whether a cast keeps every number, and leaves later casts to round or wrap it as they would have.
static bool graph_cast_is_exact(brazen_type from, brazen_type to) {
    if (number_is_float(from) != number_is_float(to)) return false;
    if (number_is_float(from)) return to == BRAZEN_FLOAT64 || to == number_compute_type(from);
    return number_lowest(to) <= number_lowest(from) && number_highest(to) >= number_highest(from);
}

graph_value *graph_cast(graph_builder *builder, graph_value *x, brazen_type type) {
    if (x->type == type) return x;
    if (x->type == BRAZEN_STRING || type == BRAZEN_STRING)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it has %s where it needs %s; add a Cast to the model",
                          number_name(x->type), number_name(type));
    if (x->primitive == GRAPH_MAP && x->function == GRAPH_CAST &&
        graph_cast_is_exact(x->inputs[0]->type, x->type))
        x = x->inputs[0];
    return x->type == type ? x : graph_map(builder, GRAPH_CAST, type, (graph_value *[]){x}, NULL);
}

graph_value *graph_bitcast(graph_builder *builder, graph_value *x, brazen_type type) {
    if (x->type == type) return x;
    if (number_bytes(x->type) != number_bytes(type) || x->type == BRAZEN_STRING ||
        type == BRAZEN_STRING)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "the bits of %s do not make a %s; use a type of the same size",
                          number_name(x->type), number_name(type));
    return graph_map(builder, GRAPH_BITCAST, type, (graph_value *[]){x}, NULL);
}
