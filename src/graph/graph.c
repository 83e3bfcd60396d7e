// Facts about shapes, functions and values.
#include "graph/graph.h"

#include <math.h>
#include <stdio.h>

#define FLOAT_ROW(name, operands, ...) [GRAPH_##name] = {#name, operands, true, false},
#define INTEGER_ROW(name, operands, ...) [GRAPH_##name] = {#name, operands, false, true},
#define NUMBER_ROW(name, operands, ...) [GRAPH_##name] = {#name, operands, true, true},

// clang-format off
const graph_function_row graph_functions[GRAPH_FUNCTION_COUNT] = {
    [GRAPH_CAST] = {"CAST", 1},
    [GRAPH_BITCAST] = {"BITCAST", 1},
    [GRAPH_SELECT] = {"SELECT", 3},
    [GRAPH_REQUIRE] = {"REQUIRE", 2},
    GRAPH_FLOAT_FUNCTIONS(FLOAT_ROW)
    GRAPH_INTEGER_FUNCTIONS(INTEGER_ROW)
    GRAPH_ARITHMETIC_FUNCTIONS(NUMBER_ROW)
    GRAPH_COMPARISONS(NUMBER_ROW)
};
// clang-format on

int64_t graph_shape_span(const graph_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product *= shape->extents[axis];
    return product;
}

int64_t graph_shape_count(const graph_shape *shape) {
    return graph_shape_span(shape, 0, shape->rank);
}

bool graph_shape_equal(const graph_shape *a, const graph_shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->extents[axis] != b->extents[axis]) return false;
    return true;
}

graph_shape_spelling graph_shape_text(const graph_shape *shape) {
    graph_shape_spelling spelling = {"scalar"};
    size_t length = 0;
    for (int axis = 0; axis < MIN(shape->rank, GRAPH_MAX_RANK); axis++)
        length += (size_t)snprintf(spelling.characters + length, sizeof spelling - length,
                                   "%s%" PRId64, axis ? "x" : "", shape->extents[axis]);
    return spelling;
}

bool graph_is_rearrangement(const graph_value *value) {
    if (value->primitive != GRAPH_VIEW) return value->primitive == GRAPH_RESHAPE;
    const graph_value *x = value->inputs[0];
    for (int axis = 0; axis < value->shape.rank; axis++) {
        const int64_t extent = value->shape.extents[axis];
        if (extent == 1) continue;
        if (value->view.steps[axis] != 1 || x->shape.extents[value->view.sources[axis]] != extent)
            return false;
    }
    return graph_count(value) == graph_count(x);
}

static void graph_integer_extreme(brazen_type type, bool highest, void *element) {
    const number_format *format = number_format_of(type);
    const uint64_t ones = UINT64_MAX >> (64 - format->bits);
    uint64_t bits = highest ? ones : 0;
    if (format->class == NUMBER_SIGNED) bits = highest ? ones >> 1 : ~(ones >> 1);
    number_convert(type, element, BRAZEN_INT64, &bits, 1);
}

static void graph_float_extreme(brazen_type type, bool highest, void *element) {
    double number = highest ? INFINITY : -INFINITY;
    number_convert(type, element, BRAZEN_FLOAT64, &number, 1);
    number_convert(BRAZEN_FLOAT64, &number, type, element, 1);
    if (isinf(number)) return;
    number = highest ? number_highest(type) : number_lowest(type);
    number_convert(type, element, BRAZEN_FLOAT64, &number, 1);
}

void graph_reduction_identity(graph_function function, brazen_type type, void *element) {
    if (function == GRAPH_ADD || function == GRAPH_MULTIPLY)
        number_convert(type, element, BRAZEN_INT64, &(int64_t){function == GRAPH_MULTIPLY}, 1);
    else if (number_is_float(type))
        graph_float_extreme(type, function == GRAPH_MINIMUM, element);
    else
        graph_integer_extreme(type, function == GRAPH_MINIMUM, element);
}
