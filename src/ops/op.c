// What a lowering can ask of its node.
#include "ops/op.h"

#include <string.h>

#include "base/text.h"
#include "ops/prepared.h"

// Up to this size a tensor is known by its content, so that equal ones are one value.
enum { SMALL_TENSOR_BYTES = 128 };

static const char *const attribute_kinds[] = {
    [MODEL_FLOAT] = "a float",
    [MODEL_INTEGER] = "an integer",
    [MODEL_STRING] = "a string",
    [MODEL_TENSOR] = "a tensor",
    [MODEL_GRAPH] = "a graph",
    [MODEL_FLOATS] = "a list of floats",
    [MODEL_INTEGERS] = "a list of integers",
    [MODEL_STRINGS] = "a list of strings",
    [MODEL_TYPE] = "a type",
};

const model_attribute *op_attribute(const op_node *node, const char *name,
                                    model_attribute_kind kind) {
    for (size_t index = 0; index < node->attribute_count; index++) {
        const model_attribute *attribute = &node->attributes[index];
        if (strcmp(attribute->name, name) != 0) continue;
        if (attribute->kind == kind) return attribute;
        graph_fail(node->builder, BRAZEN_INVALID_MODEL,
                   "the attribute '%s' is of the wrong kind; make it %s", name,
                   attribute_kinds[kind]);
    }
    return NULL;
}

int64_t op_integer(const op_node *node, const char *name, int64_t fallback) {
    const model_attribute *attribute = op_attribute(node, name, MODEL_INTEGER);
    return attribute ? attribute->integers[0] : fallback;
}

double op_float(const op_node *node, const char *name, double fallback) {
    const model_attribute *attribute = op_attribute(node, name, MODEL_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

const char *op_string(const op_node *node, const char *name, const char *fallback) {
    const model_attribute *attribute = op_attribute(node, name, MODEL_STRING);
    return attribute ? attribute->strings[0] : fallback;
}

const model_attribute *op_required_attribute(const op_node *node, const char *name,
                                             model_attribute_kind kind) {
    const model_attribute *attribute = op_attribute(node, name, kind);
    if (!attribute)
        graph_fail(node->builder, BRAZEN_INVALID_MODEL, "the attribute '%s' is missing; give it %s",
                   name, attribute_kinds[kind]);
    return attribute;
}

int64_t op_required_integer(const op_node *node, const char *name, int64_t least, int64_t most) {
    const model_attribute *attribute = op_required_attribute(node, name, MODEL_INTEGER);
    if (!attribute) return least;
    const int64_t value = attribute->integers[0];
    if (value >= least && value <= most) return value;
    graph_fail(node->builder, BRAZEN_INVALID_MODEL,
               "the attribute '%s' is %" PRId64 "; make it %" PRId64 " to %" PRId64, name, value,
               least, most);
    return least;
}

int op_choice(const op_node *node, const char *name, const char *const *choices) {
    const char *value = op_string(node, name, choices[0]);
    for (int index = 0; choices[index]; index++)
        if (strcmp(value, choices[index]) == 0) return index;
    text list = {.arena = node->builder->arena};
    for (int index = 0; choices[index]; index++)
        text_print(&list, "%s'%s'",
                   !index               ? ""
                   : choices[index + 1] ? ", "
                                        : " or ",
                   choices[index]);
    graph_fail(node->builder, BRAZEN_UNSUPPORTED, "the attribute '%s' is '%s'; make it %s", name,
               value, list.failed ? choices[0] : text_string(&list));
    return 0;
}

op_list op_integers(const op_node *node, const char *name, int input) {
    static const int64_t none[1];
    if (input >= 0 && (size_t)input < node->input_count && node->inputs[input]) {
        const int64_t *items = graph_read_integers(node->builder, node->inputs[input]);
        return (op_list){items, items ? (size_t)graph_count(node->inputs[input]) : 0};
    }
    const model_attribute *attribute = name ? op_attribute(node, name, MODEL_INTEGERS) : NULL;
    if (!attribute) return (op_list){0};
    return (op_list){attribute->count ? attribute->integers : none, attribute->count};
}

int op_axis(const op_node *node, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    graph_fail(node->builder, BRAZEN_INVALID_MODEL,
               "axis %" PRId64
               " is outside a rank of %d; check the axis and the ranks of the inputs",
               axis, rank);
    return 0;
}

bool op_check_rank(const op_node *node, const graph_value *x, const char *role, int least,
                   int most) {
    if (x->shape.rank < least || x->shape.rank > most)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT, "%s has the shape %s; give it %s%d axes",
                   role, graph_shape_text(&x->shape).characters,
                   least == most           ? ""
                   : x->shape.rank < least ? "at least "
                                           : "at most ",
                   x->shape.rank < least ? least : most);
    return !graph_failed(node->builder);
}

bool op_wants(const op_node *node, size_t output) {
    return output < node->output_count && node->scope->step->outputs[output]->place != OP_OMITTED;
}

void op_set_output(op_node *node, size_t output, graph_value *value) {
    if (value && op_wants(node, output)) node->results[output] = (op_value){OP_TENSOR, value};
}

graph_value *op_tensor(graph_builder *builder, const model_tensor *tensor) {
    _Static_assert((int)MODEL_MAX_RANK <= (int)GRAPH_MAX_RANK, "a graph holds any tensor");
    graph_shape shape = {tensor->rank};
    for (int axis = 0; axis < tensor->rank; axis++) shape.extents[axis] = tensor->extents[axis];
    const size_t size = number_packed_size(tensor->type, tensor->count);
    const bool packed = number_format_of(tensor->type)->bits < 8 && tensor->type != BRAZEN_BOOL;
    const brazen_type type = packed ? BRAZEN_UINT8 : tensor->type;
    const graph_shape stored = packed ? GRAPH_SHAPE((int64_t)size) : shape;
    graph_value *value =
        size <= SMALL_TENSOR_BYTES
            ? graph_constant(builder, type, stored, tensor->data, GRAPH_FROM_WEIGHTS)
            : graph_weight(builder, type, stored, tensor->data);
    return packed ? graph_unpack(builder, value, tensor->type, shape) : value;
}

graph_value *op_attribute_value(graph_builder *builder, const model_attribute *attribute) {
    static const struct {
        brazen_type type;
        bool is_list;
    } forms[] = {
        [MODEL_FLOAT] = {BRAZEN_FLOAT32}, [MODEL_FLOATS] = {BRAZEN_FLOAT32, true},
        [MODEL_INTEGER] = {BRAZEN_INT64}, [MODEL_INTEGERS] = {BRAZEN_INT64, true},
        [MODEL_STRING] = {BRAZEN_STRING}, [MODEL_STRINGS] = {BRAZEN_STRING, true},
    };
    const model_attribute_kind kind = attribute->kind;
    if (kind == MODEL_TENSOR) return op_tensor(builder, attribute->tensor);
    if ((size_t)kind >= ARRAY_COUNT(forms) || !forms[kind].type) return NULL;
    const graph_shape shape = {forms[kind].is_list, {(int64_t)attribute->count}};
    const void *items = attribute->integers; // or whichever member of the union it has
    return graph_constant(builder, forms[kind].type, shape, items, GRAPH_FROM_WEIGHTS);
}

graph_value *op_seed(const op_node *node) {
    // Multiples of the golden ratio lie far apart, so the streams that start at them do too.
    const uint64_t offset = ++node->scope->seeds_drawn * UINT64_C(0x9e3779b97f4a7c15);
    return graph_add(
        node->builder, node->scope->seed,
        graph_constant(node->builder, BRAZEN_UINT64, (graph_shape){0}, &offset, GRAPH_FROM_SHAPES));
}
