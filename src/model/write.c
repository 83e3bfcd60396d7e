#include "model/write.h"

#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "model/fields.h"

enum { WRITTEN_IR_VERSION = 10 }; // the first that has overloads of functions

// It keeps its first failure, so its calls need no checks.
typedef struct writer {
    text *file;
    model_placer placer;
    brazen_status *status;
} writer;

static void write_graph(writer *writer, uint32_t tag, const model_graph *graph);

// ONNX reads a name that is left out as an empty one.
static void write_name(text *file, uint32_t tag, const char *name) {
    if (name && *name) wire_put_string(file, tag, name);
}

static void write_pair(text *file, uint32_t tag, const char *key, const char *value) {
    const size_t pair = wire_begin(file, tag);
    write_name(file, PROPERTY_KEY, key);
    write_name(file, PROPERTY_VALUE, value);
    wire_end(file, pair);
}

// --- Tensors and ports ---

static void write_place(text *file, model_place place, size_t size) {
    char digits[24];
    write_pair(file, TENSOR_EXTERNAL_DATA, "location", place.location);
    snprintf(digits, sizeof digits, "%" PRIu64, place.offset);
    write_pair(file, TENSOR_EXTERNAL_DATA, "offset", digits);
    snprintf(digits, sizeof digits, "%zu", size);
    write_pair(file, TENSOR_EXTERNAL_DATA, "length", digits);
    wire_put_number(file, TENSOR_IS_EXTERNAL, 1);
}

static void write_numbers(writer *writer, const model_tensor *tensor) {
    const size_t size = number_packed_size(tensor->type, tensor->count);
    if (size == 0 || writer->status) return;
    model_place place = {0};
    if (writer->placer.place)
        writer->status = writer->placer.place(writer->placer.self, tensor->data, size, &place);
    if (place.location)
        write_place(writer->file, place, size);
    else if (!writer->status)
        wire_put_bytes(writer->file, TENSOR_RAW_DATA, tensor->data, size);
}

static void write_tensor(writer *writer, uint32_t tag, const model_tensor *tensor) {
    text *file = writer->file;
    const size_t message = wire_begin(file, tag);
    for (int axis = 0; axis < tensor->rank; axis++)
        wire_put_number(file, TENSOR_EXTENTS, (uint64_t)tensor->extents[axis]);
    wire_put_number(file, TENSOR_TYPE, tensor->type);
    write_name(file, TENSOR_NAME, tensor->name);
    if (tensor->type == BRAZEN_STRING)
        for (int64_t index = 0; index < tensor->count; index++)
            wire_put_string(file, TENSOR_STRINGS, ((const char *const *)tensor->data)[index]);
    else
        write_numbers(writer, tensor);
    wire_end(file, message);
}

static void write_shape(text *file, const brazen_port *port) {
    const size_t shape = wire_begin(file, TENSOR_SHAPE);
    for (int index = 0; index < port->rank; index++) {
        const size_t axis = wire_begin(file, SHAPE_AXIS);
        if (port->shape[index] >= 0)
            wire_put_number(file, AXIS_EXTENT, (uint64_t)port->shape[index]);
        else if (port->dimensions)
            write_name(file, AXIS_NAME, port->dimensions[index]);
        wire_end(file, axis);
    }
    wire_end(file, shape);
}

// `flags` are the containers that are yet to be opened.
static void write_type(text *file, uint32_t tag, const brazen_port *port, int32_t flags) {
    const size_t type = wire_begin(file, tag);
    if (flags & (BRAZEN_PORT_OPTIONAL | BRAZEN_PORT_SEQUENCE)) {
        const bool is_optional = flags & BRAZEN_PORT_OPTIONAL;
        const size_t container = wire_begin(file, is_optional ? TYPE_OPTIONAL : TYPE_SEQUENCE);
        write_type(file, CONTAINER_CONTENT, port, is_optional ? flags & BRAZEN_PORT_SEQUENCE : 0);
        wire_end(file, container);
    } else if (port->type != BRAZEN_UNDEFINED || port->rank >= 0) {
        const size_t tensor = wire_begin(file, TYPE_TENSOR);
        wire_put_number(file, TENSOR_ELEMENT_TYPE, port->type);
        if (port->rank >= 0) write_shape(file, port);
        wire_end(file, tensor);
    }
    wire_end(file, type);
}

static void write_ports(text *file, uint32_t tag, const brazen_port *ports, size_t count) {
    for (size_t index = 0; index < count; index++) {
        const size_t message = wire_begin(file, tag);
        write_name(file, PORT_NAME, ports[index].name);
        write_type(file, PORT_TYPE, &ports[index], ports[index].flags);
        wire_end(file, message);
    }
}

// --- Nodes and graphs ---

static void write_value(writer *writer, const model_attribute *attribute, size_t index) {
    text *file = writer->file;
    const uint32_t tag = attribute_value_tags[attribute->kind];
    uint32_t bits;
    switch (attribute->kind) {
    case MODEL_FLOAT:
    case MODEL_FLOATS:
        memcpy(&bits, &attribute->floats[index], sizeof bits);
        wire_put_number(file, tag, bits);
        break;
    case MODEL_INTEGER:
    case MODEL_INTEGERS: wire_put_number(file, tag, (uint64_t)attribute->integers[index]); break;
    case MODEL_STRING:
        wire_put_bytes(file, tag, attribute->strings[0],
                       MAX(attribute->string_size, strlen(attribute->strings[0])));
        break;
    case MODEL_STRINGS: wire_put_string(file, tag, attribute->strings[index]); break;
    case MODEL_TENSOR: write_tensor(writer, tag, attribute->tensor); break;
    case MODEL_GRAPH: write_graph(writer, tag, attribute->graph); break;
    case MODEL_TYPE: write_type(file, tag, attribute->type, attribute->type->flags); break;
    }
}

static void write_attributes(writer *writer, uint32_t tag, const model_attribute *attributes,
                             size_t count) {
    text *file = writer->file;
    for (size_t index = 0; index < count; index++) {
        const model_attribute *attribute = &attributes[index];
        const size_t message = wire_begin(file, tag);
        write_name(file, ATTRIBUTE_NAME, attribute->name);
        for (size_t item = 0; !attribute->reference && item < attribute->count; item++)
            write_value(writer, attribute, item);
        wire_put_number(file, ATTRIBUTE_KIND, attribute->kind);
        write_name(file, ATTRIBUTE_REFERENCE, attribute->reference);
        wire_end(file, message);
    }
}

static void write_nodes(writer *writer, uint32_t tag, const model_graph *graph) {
    text *file = writer->file;
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        const size_t message = wire_begin(file, tag);
        for (size_t input = 0; input < node->input_count; input++)
            wire_put_string(file, NODE_INPUT, node->inputs[input]);
        for (size_t output = 0; output < node->output_count; output++)
            wire_put_string(file, NODE_OUTPUT, node->outputs[output]);
        write_name(file, NODE_NAME, node->name);
        write_name(file, NODE_TYPE, node->type);
        write_attributes(writer, NODE_ATTRIBUTE, node->attributes, node->attribute_count);
        write_name(file, NODE_DOMAIN, node->domain);
        write_name(file, NODE_OVERLOAD, node->overload);
        wire_end(file, message);
    }
}

static void write_graph(writer *writer, uint32_t tag, const model_graph *graph) {
    text *file = writer->file;
    const size_t message = wire_begin(file, tag);
    write_nodes(writer, GRAPH_NODE, graph);
    write_name(file, GRAPH_NAME, graph->name);
    for (size_t index = 0; index < graph->weight_count; index++)
        write_tensor(writer, GRAPH_WEIGHT, &graph->weights[index]);
    write_ports(file, GRAPH_INPUT, graph->inputs, graph->input_count);
    write_ports(file, GRAPH_OUTPUT, graph->outputs, graph->output_count);
    wire_end(file, message);
}

// --- Functions and models ---

static void write_opsets(text *file, uint32_t tag, const model_opset *opsets, size_t count) {
    for (size_t index = 0; index < count; index++) {
        const size_t message = wire_begin(file, tag);
        write_name(file, OPSET_DOMAIN, opsets[index].domain);
        wire_put_number(file, OPSET_VERSION, (uint64_t)opsets[index].version);
        wire_end(file, message);
    }
}

static void write_function(writer *writer, const model_function *function) {
    text *file = writer->file;
    const model_graph *body = &function->body;
    const size_t message = wire_begin(file, MODEL_FUNCTION);
    write_name(file, FUNCTION_NAME, function->name);
    for (size_t index = 0; index < body->input_count; index++)
        wire_put_string(file, FUNCTION_INPUT, body->inputs[index].name);
    for (size_t index = 0; index < body->output_count; index++)
        wire_put_string(file, FUNCTION_OUTPUT, body->outputs[index].name);
    write_nodes(writer, FUNCTION_NODE, body);
    write_opsets(file, FUNCTION_OPSET, function->opsets, function->opset_count);
    write_name(file, FUNCTION_DOMAIN, function->domain);
    write_attributes(writer, FUNCTION_DEFAULT, function->defaults, function->default_count);
    write_name(file, FUNCTION_OVERLOAD, function->overload);
    wire_end(file, message);
}

brazen_status *model_write(const model *model, model_placer placer, text *file) {
    writer writer = {file, placer};
    wire_put_number(file, MODEL_IR_VERSION, WRITTEN_IR_VERSION);
    write_name(file, MODEL_PRODUCER, model->producer);
    write_name(file, MODEL_DOMAIN, model->domain);
    wire_put_number(file, MODEL_VERSION, (uint64_t)model->version);
    write_name(file, MODEL_DESCRIPTION, model->description);
    write_graph(&writer, MODEL_MAIN_GRAPH, &model->graph);
    write_opsets(file, MODEL_OPSET, model->opsets, model->opset_count);
    // A file must name an opset. The number 0 reads as none.
    if (model->opset_count == 0) write_opsets(file, MODEL_OPSET, &(model_opset){""}, 1);
    for (size_t index = 0; index < model->metadata_count; index++)
        write_pair(file, MODEL_PROPERTY, model->metadata[index].key, model->metadata[index].value);
    for (size_t index = 0; index < model->function_count; index++)
        write_function(&writer, &model->functions[index]);
    STATUS_TRY(writer.status);
    STATUS_TRY_MEMORY(text_string(file));
    return NULL;
}
