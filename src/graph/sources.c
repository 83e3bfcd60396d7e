// Values that have no inputs.
#include <string.h>

#include "graph/draft.h"

graph_value *graph_input(graph_builder *builder, int slot, brazen_type type, graph_shape shape) {
    return graph_commit(
        builder, &(graph_value){GRAPH_INPUT, type, GRAPH_FROM_RUN, .shape = shape, .slot = slot});
}

void graph_replace_by_input(graph_builder *builder, graph_value *value, int slot) {
    if (value == &builder->failed) return;
    value->primitive = GRAPH_INPUT;
    value->origin = GRAPH_FROM_RUN;
    value->input_count = 0;
    value->slot = slot;
    value->codes = NULL; // which the earlier segment has not kept
}

void graph_replace_by_constant(graph_value *value, const void *data) {
    value->primitive = GRAPH_CONSTANT;
    value->input_count = 0;
    value->is_mapped = false;
    value->data = data;
}

graph_value *graph_weight(graph_builder *builder, brazen_type type, graph_shape shape,
                          const void *data) {
    if (type == BRAZEN_STRING)
        return graph_constant(builder, type, shape, data, GRAPH_FROM_WEIGHTS);
    return graph_commit(builder,
                        &(graph_value){GRAPH_CONSTANT, type, .shape = shape, .data = data,
                                       .is_mapped = true, .identity = {.low = (uintptr_t)data}});
}

static const char *graph_intern(graph_builder *builder, const char *string) {
    const size_t length = strlen(string);
    if (!graph_spend(builder, length)) return "";
    char *known = hash_table_find(&builder->strings, string, length);
    if (known) return known;
    char *copy = arena_copy_text(builder->arena, string, length);
    void **entry = copy ? hash_table_insert(&builder->strings, copy, length) : NULL;
    if (entry) return *entry = copy;
    graph_fail_with(builder, status_no_memory());
    return "";
}

static const void *graph_intern_all(graph_builder *builder, const void *data, size_t count) {
    const char **strings = graph_allocate(builder, count, sizeof *strings);
    if (!strings) return NULL;
    memcpy(strings, data, count * sizeof *strings);
    for (size_t index = 0; index < count && !graph_failed(builder); index++)
        strings[index] = graph_intern(builder, strings[index] ? strings[index] : "");
    return strings;
}

graph_value *graph_constant(graph_builder *builder, brazen_type type, graph_shape shape,
                            const void *data, graph_origin origin) {
    if (!graph_check_shape(builder, &shape) ||
        !graph_spend(builder, (uint64_t)graph_shape_count(&shape)))
        return &builder->failed;
    const size_t count = (size_t)graph_shape_count(&shape), size = count * number_bytes(type);
    graph_value draft = {GRAPH_CONSTANT, type, origin, .shape = shape};
    if (size == 0) return graph_commit(builder, &draft);
    if (type == BRAZEN_STRING) data = draft.data = graph_intern_all(builder, data, count);
    if (graph_failed(builder)) return &builder->failed;
    draft.identity = hash_bytes((hash){0}, data, size);
    graph_value *value = graph_commit(builder, &draft);
    if (!value->data) value->data = arena_copy(builder->arena, data, size, 1);
    return value->data ? value : graph_fail_with(builder, status_no_memory());
}

static graph_value *graph_number(graph_builder *builder, brazen_type type, double value,
                                 graph_origin origin) {
    if (type == BRAZEN_STRING)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it needs numbers, and has strings; add a Cast to the model");
    uint64_t element = 0;
    if (number_bytes(type)) number_convert(type, &element, BRAZEN_FLOAT64, &value, 1);
    return graph_constant(builder, type, (graph_shape){0}, &element, origin);
}

graph_value *graph_scalar(graph_builder *builder, brazen_type type, double value) {
    return graph_number(builder, type, value, GRAPH_FROM_WEIGHTS);
}

graph_value *graph_extent(graph_builder *builder, brazen_type type, double value) {
    return graph_number(builder, type, value, builder->extent_origin);
}

graph_value *graph_integer(graph_builder *builder, int64_t value) {
    return graph_constant(builder, BRAZEN_INT64, (graph_shape){0}, &value, GRAPH_FROM_WEIGHTS);
}

graph_value *graph_fill(graph_builder *builder, const graph_value *x, const graph_shape *shape,
                        const void *element) {
    const uint64_t zero = 0;
    graph_value *scalar = graph_constant(builder, x->type, (graph_shape){0},
                                         element ? element : &zero, GRAPH_FROM_WEIGHTS);
    return graph_broadcast(builder, scalar, shape, MIN(x->origin, GRAPH_FROM_SHAPES));
}

graph_value *graph_iota(graph_builder *builder, int64_t count, graph_origin origin) {
    return graph_commit(
        builder, &(graph_value){GRAPH_IOTA, BRAZEN_INT64, origin, .shape = GRAPH_SHAPE(count)});
}

graph_value *graph_coordinates(graph_builder *builder, graph_shape shape, int axis) {
    if (!graph_check_shape(builder, &shape) ||
        !graph_check_axis(builder, &(graph_value){.shape = shape}, axis))
        return &builder->failed;
    graph_value *iota = graph_iota(builder, shape.extents[axis], builder->extent_origin);
    return graph_spread(builder, iota, &shape, axis, builder->extent_origin);
}
