// Evaluates the primitives that compute. Elements are widened to 64 bits, worked on there and
// narrowed again, so integers are exact and floats are rounded once.
#include <stdlib.h>
#include <string.h>
#include <tgmath.h>

#include "base/wide.h"
#include "graph/evaluate.h"

typedef wide wide_function(graph_function function, wide left, wide right);

#define PLAIN_CASE(name, operands, expression)                                                     \
    case GRAPH_##name:                                                                             \
        return (T)(expression);
#define FLOAT_CASE(name, operands, floats, integers) PLAIN_CASE(name, operands, floats)
#define INTEGER_CASE(name, operands, floats, integers) PLAIN_CASE(name, operands, integers)
#define FLOAT_CASES GRAPH_FLOAT_FUNCTIONS(PLAIN_CASE) GRAPH_ARITHMETIC_FUNCTIONS(FLOAT_CASE)
#define INTEGER_CASES GRAPH_INTEGER_FUNCTIONS(PLAIN_CASE) GRAPH_ARITHMETIC_FUNCTIONS(INTEGER_CASE)

#define DEFINE_APPLY(name, type, field, cases)                                                     \
    static type compute_##name(graph_function function, type a, type b) {                          \
        typedef type T;                                                                            \
        switch (function) {                                                                        \
        default:                                                                                   \
            return b; /* a scatter that replaces */                                                \
            cases GRAPH_COMPARISONS(PLAIN_CASE)                                                    \
        }                                                                                          \
    }                                                                                              \
    static wide apply_##name(graph_function function, wide left, wide right) {                     \
        return (wide){.field = compute_##name(function, left.field, right.field)};                 \
    }

// NOLINTBEGIN(misc-redundant-expression): each expression is written for all its types
DEFINE_APPLY(real, double, real, FLOAT_CASES)
DEFINE_APPLY(integer, int64_t, integer, INTEGER_CASES)
DEFINE_APPLY(natural, uint64_t, natural, INTEGER_CASES)
// NOLINTEND(misc-redundant-expression)

typedef struct arithmetic {
    brazen_type type;
    wide_function *apply;
} arithmetic;

static arithmetic arithmetic_of(brazen_type type) {
    switch (number_format_of(type)->class) {
    case NUMBER_FLOAT: return (arithmetic){BRAZEN_FLOAT64, apply_real};
    case NUMBER_SIGNED: return (arithmetic){BRAZEN_INT64, apply_integer};
    default: return (arithmetic){BRAZEN_UINT64, apply_natural};
    }
}

static wide load(const graph_value *x, int64_t index) {
    const void *element = (const unsigned char *)x->data + (size_t)index * number_bytes(x->type);
    wide number = {0};
    if (x->type == BRAZEN_STRING)
        memcpy(&number, element, sizeof(const char *));
    else
        number_convert(arithmetic_of(x->type).type, &number, x->type, element, 1);
    return number;
}

// Stores a number that was computed in the arithmetic of `from`.
static void store(const graph_evaluation *evaluation, int64_t index, brazen_type from,
                  wide number) {
    const brazen_type type = evaluation->value->type;
    void *element = evaluation->result + (size_t)index * number_bytes(type);
    if (type == BRAZEN_STRING)
        memcpy(element, &number, sizeof(const char *));
    else
        number_convert(type, element, arithmetic_of(from).type, &number, 1);
}

// --- Maps ---

static brazen_status *graph_evaluate_choice(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value;
    const unsigned char *conditions = value->inputs[0]->data;
    const size_t size = number_bytes(value->type), count = (size_t)graph_count(value);
    for (size_t index = 0; index < count; index++) {
        if (!conditions[index] && value->function == GRAPH_REQUIRE)
            return status_create(BRAZEN_INVALID_ARGUMENT, "%s", value->complaint);
        const unsigned char *chosen = value->inputs[conditions[index] ? 1 : 2]->data;
        memcpy(evaluation->result + index * size, chosen + index * size, size);
    }
    return NULL;
}

static void graph_evaluate_expression(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value;
    const graph_value *a = value->inputs[0], *b = value->inputs[value->input_count - 1];
    wide_function *apply = arithmetic_of(a->type).apply;
    const uint64_t width = 8 * number_bytes(a->type);
    for (int64_t index = 0, count = graph_count(value); index < count; index++) {
        const wide right = load(b, index);
        // The one function that depends on how wide its operands were.
        if (value->function == GRAPH_SHIFT_RIGHT && right.natural >= width) continue;
        store(evaluation, index, a->type, apply(value->function, load(a, index), right));
    }
}

brazen_status *graph_evaluate_map(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *a = value->inputs[0];
    const size_t count = (size_t)graph_count(value);
    switch (value->function) {
    case GRAPH_SELECT:
    case GRAPH_REQUIRE: return graph_evaluate_choice(evaluation);
    case GRAPH_CAST:
        number_convert(value->type, evaluation->result, a->type, a->data, count);
        break;
    case GRAPH_BITCAST: memcpy(evaluation->result, a->data, count * number_bytes(a->type)); break;
    default: graph_evaluate_expression(evaluation);
    }
    return NULL;
}

// --- Reductions, scans and scatters ---

brazen_status *graph_evaluate_reduce(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    wide_function *apply = arithmetic_of(x->type).apply;
    graph_shape reduced = x->shape;
    for (int axis = 0; axis < reduced.rank; axis++)
        if (!(value->reduced_axes >> axis & 1)) reduced.extents[axis] = 1;
    int64_t point[GRAPH_MAX_RANK] = {0}, offset[GRAPH_MAX_RANK] = {0}, index = 0;
    do {
        const int64_t first = graph_position(&x->shape, point);
        wide total = load(x, first);
        while (graph_next_point(&reduced, offset))
            total =
                apply(value->function, total, load(x, first + graph_position(&x->shape, offset)));
        store(evaluation, index++, x->type, total);
    } while (graph_next_point(&value->shape, point));
    return NULL;
}

brazen_status *graph_evaluate_scan(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    wide_function *apply = arithmetic_of(x->type).apply;
    const int64_t length = x->shape.extents[x->shape.rank - 1];
    wide total = {0};
    for (int64_t index = 0, count = graph_count(x); index < count; index++) {
        total = index % length ? apply(value->function, total, load(x, index)) : load(x, index);
        store(evaluation, index, x->type, total);
    }
    return NULL;
}

brazen_status *graph_evaluate_scatter(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    const graph_value *updates = value->inputs[1];
    const graph_value result = {.type = x->type, .data = evaluation->result};
    wide_function *apply = arithmetic_of(x->type).apply;
    memcpy(evaluation->result, x->data, (size_t)graph_count(x) * number_bytes(x->type));
    for (int64_t index = 0, count = graph_count(updates); index < count; index++) {
        const int64_t position = graph_indexed_position(x, value->inputs + 2, index);
        if (position < 0) continue;
        store(evaluation, position, x->type,
              apply(value->function, load(&result, position), load(updates, index)));
    }
    return NULL;
}

// --- Sorts ---

typedef struct sort_entry {
    uint64_t key;
    int64_t index;
} sort_entry;

static int sort_compare(const void *left, const void *right) {
    const sort_entry *a = left, *b = right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

brazen_status *graph_evaluate_sort(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value, *x = value->inputs[0];
    const int64_t length = x->shape.extents[x->shape.rank - 1];
    sort_entry *entries = ARENA_NEW(evaluation->scratch, sort_entry, (size_t)length);
    STATUS_TRY_MEMORY(entries);
    int64_t *result = (void *)evaluation->result;
    for (int64_t first = 0, count = graph_count(x); first < count; first += length) {
        for (int64_t index = 0; index < length; index++) {
            const uint64_t key = wide_sort_key(load(x, first + index), arithmetic_of(x->type).type);
            entries[index] = (sort_entry){value->descending ? ~key : key, index};
        }
        qsort(entries, (size_t)length, sizeof *entries, sort_compare);
        for (int64_t index = 0; index < length; index++)
            result[first + index] = entries[index].index;
    }
    return NULL;
}

// --- Products ---

// Adds the product of an element of each input.
static wide multiply_add(const graph_value *value, wide sum, int64_t left, int64_t right) {
    wide_function *apply = arithmetic_of(value->type).apply;
    return apply(
        GRAPH_ADD, sum,
        apply(GRAPH_MULTIPLY, load(value->inputs[0], left), load(value->inputs[1], right)));
}

brazen_status *graph_evaluate_matmul(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value;
    const int64_t m = value->shape.extents[1], n = value->shape.extents[2];
    const int64_t k = value->inputs[0]->shape.extents[2];
    for (int64_t index = 0, count = graph_count(value); index < count; index++) {
        const int64_t row = index / n, batch = row / m;
        wide sum = {0};
        for (int64_t step = 0; step < k; step++)
            sum = multiply_add(value, sum, row * k + step, (batch * k + step) * n + index % n);
        store(evaluation, index, value->type, sum);
    }
    return NULL;
}

static wide convolve_at(const graph_value *value, const int64_t *point) {
    const graph_value *x = value->inputs[0], *weights = value->inputs[1];
    const graph_conv_geometry *conv = &value->conv;
    const int64_t group = point[1] / (value->shape.extents[1] / conv->groups);
    graph_shape filter = weights->shape;
    filter.extents[0] = 1;
    int64_t tap[GRAPH_MAX_RANK] = {0}, source[GRAPH_MAX_RANK] = {point[0]};
    int64_t weight = point[1] * graph_shape_count(&filter);
    wide sum = {0};
    do {
        source[1] = group * filter.extents[1] + tap[1];
        for (int axis = 2; axis < filter.rank; axis++) {
            const int place = GRAPH_SPATIAL_AXES - filter.rank + axis;
            source[axis] = point[axis] * conv->strides[place] + tap[axis] * conv->dilations[place] -
                           conv->pads[place];
        }
        const int64_t position = graph_position(&x->shape, source);
        if (position >= 0) sum = multiply_add(value, sum, position, weight);
        weight++;
    } while (graph_next_point(&filter, tap));
    return sum;
}

brazen_status *graph_evaluate_conv(const graph_evaluation *evaluation) {
    const graph_value *value = evaluation->value;
    int64_t point[GRAPH_MAX_RANK] = {0}, index = 0;
    do {
        store(evaluation, index++, value->type, convolve_at(value, point));
    } while (graph_next_point(&value->shape, point));
    return NULL;
}
