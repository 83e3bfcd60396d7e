// Elements of 2 and 4 bits, and the bytes that hold them packed.
#include "graph/draft.h"

// How many casts, views and concats may lie between bytes and their packing anew.
enum { PACKING_MOST_STEPS = 24 };

// How many bits an element has; 0, and a failed builder, unless several share a byte.
static int graph_packed_bits(graph_builder *builder, brazen_type type) {
    const int bits = number_format_of(type)->bits;
    if (bits != 2 && bits != 4)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "%s elements are not packed; use a type of 2 or 4 bits", number_name(type));
    return graph_failed(builder) ? 0 : bits;
}

// A byte holds an integer's value, but a float's code.
static graph_value *graph_recode(graph_builder *builder, graph_value *x, brazen_type type) {
    const bool codes = number_is_float(type) || number_is_float(x->type);
    return codes ? graph_bitcast(builder, x, type) : graph_cast(builder, x, type);
}

// As uint8 [byte, field].
static graph_value *graph_fields(graph_builder *builder, graph_value *bytes, int bits) {
    const uint8_t shifts[] = {0, (uint8_t)bits, (uint8_t)(2 * bits), (uint8_t)(3 * bits)};
    graph_value *fields = graph_binary(
        builder, GRAPH_SHIFT_RIGHT,
        graph_reshape(builder, bytes, GRAPH_SHAPE(graph_count(bytes), 1)),
        graph_constant(builder, BRAZEN_UINT8, GRAPH_SHAPE(8 / bits), shifts, GRAPH_FROM_WEIGHTS));
    return graph_binary_scalar(builder, GRAPH_AND, fields, (1 << bits) - 1);
}

graph_value *graph_unpack(graph_builder *builder, graph_value *bytes, brazen_type type,
                          graph_shape shape) {
    const int bits = graph_packed_bits(builder, type);
    if (!bits || !graph_check_shape(builder, &shape)) return &builder->failed;
    graph_value *fields = graph_fields(builder, bytes, bits);
    fields = graph_reshape(builder, fields, GRAPH_SHAPE(graph_count(fields)));
    fields = graph_slice(builder, fields, 0, 0, graph_shape_count(&shape), 1);
    return graph_recode(builder, graph_reshape(builder, fields, shape), type);
}

// --- Finding the bytes that elements came from ---

// Each of these gives x packed along `axis`, if that only rearranges such bytes; else null.
typedef struct graph_search {
    graph_builder *builder;
    int bits, steps;
    bool is_in_concat; // of which it follows only one, as each multiplies the paths
} graph_search;

static graph_value *graph_find_bytes(graph_search search, graph_value *x, int axis);

static graph_shape graph_packed_shape(graph_shape shape, int axis, int bits) {
    shape.extents[axis] /= 8 / bits;
    return shape;
}

static graph_value *graph_bytes_of_map(graph_search search, graph_value *x, int axis) {
    graph_value *operand = x->inputs[0];
    if (x->function == GRAPH_CAST && !number_is_float(x->type) && x->type != BRAZEN_BOOL &&
        number_format_of(x->type)->bits >= search.bits)
        return graph_find_bytes(search, operand, axis);
    if (x->function != GRAPH_AND || x->type != BRAZEN_UINT8 || x->shape.rank != 2 || axis != 1 ||
        operand->primitive != GRAPH_MAP || operand->function != GRAPH_SHIFT_RIGHT)
        return NULL;
    graph_value *bytes = graph_slice(search.builder, operand->inputs[0], 1, 0, 1, 1);
    return graph_fields(search.builder, bytes, search.bits) == x ? bytes : NULL;
}

static graph_value *graph_bytes_of_reshape(graph_search search, graph_value *x, int axis) {
    const graph_shape *from = &x->inputs[0]->shape;
    const int64_t stride = graph_shape_span(&x->shape, axis + 1, x->shape.rank);
    int place = 0;
    while (graph_shape_span(from, place + 1, from->rank) > stride) place++;
    if (graph_shape_span(from, place + 1, from->rank) != stride) return NULL;
    graph_value *bytes = graph_find_bytes(search, x->inputs[0], place);
    return bytes ? graph_reshape(search.builder, bytes,
                                 graph_packed_shape(x->shape, axis, search.bits))
                 : NULL;
}

static graph_value *graph_bytes_of_view(graph_search search, graph_value *x, int axis) {
    graph_view view = x->view;
    const int source = view.sources[axis], per_byte = 8 / search.bits;
    if (view.steps[axis] != 1 || view.starts[source] % per_byte) return NULL;
    for (int other = 0; other < x->shape.rank; other++)
        if (other != axis && view.sources[other] == source) return NULL;
    view.starts[source] /= per_byte;
    const graph_shape shape = graph_packed_shape(x->shape, axis, search.bits);
    graph_value *bytes = graph_find_bytes(search, x->inputs[0], source);
    return bytes ? graph_view_of(search.builder, bytes, &view, &shape) : NULL;
}

static graph_value *graph_bytes_of_concat(graph_search search, graph_value *x, int axis) {
    const size_t count = (size_t)x->input_count;
    graph_value **pieces = graph_allocate(search.builder, count, sizeof(graph_value *));
    search.is_in_concat = true;
    for (size_t index = 0; pieces && index < count; index++) {
        pieces[index] = graph_find_bytes(search, x->inputs[index], axis);
        if (!pieces[index]) return NULL;
    }
    return pieces ? graph_concat(search.builder, pieces, count, x->axis) : NULL;
}

static graph_value *graph_find_bytes(graph_search search, graph_value *x, int axis) {
    if (search.steps++ == PACKING_MOST_STEPS || x->shape.extents[axis] % (8 / search.bits))
        return NULL;
    switch (x->primitive) {
    case GRAPH_MAP: return graph_bytes_of_map(search, x, axis);
    case GRAPH_RESHAPE: return graph_bytes_of_reshape(search, x, axis);
    case GRAPH_VIEW: return graph_bytes_of_view(search, x, axis);
    case GRAPH_CONCAT: return search.is_in_concat ? NULL : graph_bytes_of_concat(search, x, axis);
    default: return NULL;
    }
}

graph_value *graph_pack(graph_builder *builder, graph_value *x) {
    const int bits = graph_packed_bits(builder, x->type);
    if (!bits) return &builder->failed;
    const int per_byte = 8 / bits;
    const int64_t count = graph_count(x), size = divide_up(count, per_byte);
    graph_value *found = x->shape.rank
                             ? graph_find_bytes((graph_search){builder, bits}, x, x->shape.rank - 1)
                             : NULL;
    if (found) return graph_reshape(builder, found, GRAPH_SHAPE(size));
    graph_value *fields =
        graph_recode(builder, graph_reshape(builder, x, GRAPH_SHAPE(count)), BRAZEN_UINT8);
    fields = graph_binary_scalar(builder, GRAPH_AND, fields, (1 << bits) - 1);
    fields = graph_pad(builder, fields, 0, 0, size * per_byte - count, NULL);
    graph_value *bytes = graph_slice(builder, fields, 0, 0, size, per_byte);
    for (int place = 1; place < per_byte; place++) {
        graph_value *field = graph_slice(builder, fields, 0, place, size, per_byte);
        bytes = graph_binary(builder, GRAPH_OR, bytes,
                             graph_binary_scalar(builder, GRAPH_SHIFT_LEFT, field, place * bits));
    }
    return bytes;
}
