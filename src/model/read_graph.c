// GraphProto, NodeProto and AttributeProto.
#include "model/reader.h"

// Whatever walks a model recurses as deep as this. Protobuf's own readers stop at about 30.
enum { DEEPEST_SUBGRAPH = 48 };

// --- Attributes ---

// The oldest files declare no kind, which then follows from the field that is present.
static int attribute_kind(wire_span message) {
    const uint64_t declared = wire_find(message, ATTRIBUTE_KIND).value;
    if (declared > 0 && declared <= LAST_KIND) return (int)declared;
    for (wire_field field; wire_take_field(&message, &field) == WIRE_FIELD;)
        for (int kind = 1; kind <= LAST_KIND; kind++)
            if (attribute_value_tags[kind] >> 3 == field.tag >> 3) return kind;
    return MODEL_INTEGERS;
}

static brazen_status *read_list(reader *reader, wire_span message, model_attribute *attribute) {
    const uint32_t tag = attribute_value_tags[attribute->kind];
    if (attribute->kind == MODEL_STRINGS) {
        const char **strings = NULL;
        STATUS_TRY(reader_strings(reader, message, tag, &strings, &attribute->count));
        attribute->strings = strings;
        return NULL;
    }
    const size_t width = attribute->kind == MODEL_FLOATS ? sizeof(float) : sizeof(int64_t);
    const void *numbers;
    STATUS_TRY(reader_numbers(reader, message, tag, width, &numbers, &attribute->count));
    attribute->integers = numbers;
    return NULL;
}

// A writer may leave out a zero or an empty string, which the zeroed field then stands for.
static brazen_status *read_single(reader *reader, int kind, wire_field field,
                                  model_attribute *attribute) {
    attribute->count = 1;
    if (kind == MODEL_FLOAT || kind == MODEL_INTEGER) {
        attribute->integers = arena_copy(reader->arena, &field.value, 1, sizeof field.value);
        STATUS_TRY_MEMORY(attribute->integers);
        return NULL;
    }
    if (kind == MODEL_STRING) {
        const char **string = ARENA_NEW(reader->arena, const char *, 1);
        STATUS_TRY_MEMORY(attribute->strings = string);
        attribute->string_size = field.span.size;
        return reader_string(reader, field.span, string);
    }
    if (kind == MODEL_GRAPH) {
        model_graph *graph = ARENA_NEW(reader->arena, model_graph, 1);
        STATUS_TRY_MEMORY(attribute->graph = graph);
        return reader_graph(reader, field.span, graph);
    }
    if (kind == MODEL_TYPE) {
        brazen_port *type = ARENA_NEW(reader->arena, brazen_port, 1);
        STATUS_TRY_MEMORY(attribute->type = type);
        return reader_type(reader, field.span, type);
    }
    model_tensor *tensor = ARENA_NEW(reader->arena, model_tensor, 1);
    STATUS_TRY_MEMORY(attribute->tensor = tensor);
    return (kind == MODEL_TENSOR ? reader_tensor : reader_sparse_tensor)(reader, field.span,
                                                                         tensor);
}

brazen_status *reader_attribute(reader *reader, wire_span message, model_attribute *attribute) {
    STATUS_TRY(reader_check(message));
    STATUS_TRY(reader_string(reader, wire_find(message, ATTRIBUTE_NAME).span, &attribute->name));
    const int kind = attribute_kind(message);
    attribute->kind = kind == KIND_SPARSE_TENSOR ? MODEL_TENSOR : (model_attribute_kind)kind;
    const wire_span reference = wire_find(message, ATTRIBUTE_REFERENCE).span;
    if (reference.size) return reader_string(reader, reference, &attribute->reference);
    if (!attribute_value_tags[kind]) return NULL;

    const bool is_list = kind == MODEL_FLOATS || kind == MODEL_INTEGERS || kind == MODEL_STRINGS;
    return status_at(
        is_list
            ? read_list(reader, message, attribute)
            : read_single(reader, kind, wire_find(message, attribute_value_tags[kind]), attribute),
        "attribute '%s'", attribute->name);
}

// --- Nodes ---

static brazen_status *read_node_field(reader *reader, const wire_field *field, void *target) {
    model_node *node = target;
    const wire_span span = field->span;
    switch (field->tag) {
    case NODE_INPUT:
        return READER_APPEND(reader, reader_string, span, node->inputs, node->input_count);
    case NODE_OUTPUT:
        return READER_APPEND(reader, reader_string, span, node->outputs, node->output_count);
    case NODE_NAME: return reader_string(reader, span, &node->name);
    case NODE_TYPE: return reader_string(reader, span, &node->type);
    case NODE_DOMAIN: return reader_domain(reader, span, &node->domain);
    case NODE_OVERLOAD: return reader_string(reader, span, &node->overload);
    case NODE_ATTRIBUTE:
        return READER_APPEND(reader, reader_attribute, span, node->attributes,
                             node->attribute_count);
    default: return NULL;
    }
}

brazen_status *reader_node(reader *reader, wire_span message, model_node *node) {
    *node = (model_node){.name = "", .type = "", .domain = "", .overload = ""};
    brazen_status *status = reader_message(reader, message, read_node_field, node);
    return *node->type ? model_at_node(status, node) : status;
}

// --- Graphs ---

static brazen_status *read_graph_field(reader *reader, const wire_field *field, void *target) {
    model_graph *graph = target;
    const wire_span span = field->span;
    switch (field->tag) {
    case GRAPH_NAME: return reader_string(reader, span, &graph->name);
    case GRAPH_NODE:
        return READER_APPEND(reader, reader_node, span, graph->nodes, graph->node_count);
    case GRAPH_INPUT:
        return READER_APPEND(reader, reader_port, span, graph->inputs, graph->input_count);
    case GRAPH_OUTPUT:
        return READER_APPEND(reader, reader_port, span, graph->outputs, graph->output_count);
    case GRAPH_WEIGHT:
        return READER_APPEND(reader, reader_tensor, span, graph->weights, graph->weight_count);
    case GRAPH_SPARSE_WEIGHT:
        return READER_APPEND(reader, reader_sparse_tensor, span, graph->weights,
                             graph->weight_count);
    default: return NULL;
    }
}

brazen_status *reader_graph(reader *reader, wire_span message, model_graph *graph) {
    if (reader->depth > DEEPEST_SUBGRAPH)
        return status_create(BRAZEN_UNSUPPORTED,
                             "subgraphs nest more than %d deep; flatten the model's control flow",
                             DEEPEST_SUBGRAPH);
    if (!graph->name) graph->name = "";
    reader->depth++;
    brazen_status *status = reader_message(reader, message, read_graph_field, graph);
    reader->depth--;
    return status;
}
