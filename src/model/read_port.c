// ValueInfoProto and TypeProto. What a port cannot describe, such as a map or a sequence of
// sequences, has an undefined element type; the operators that use it are then the ones refused.
#include "model/reader.h"

typedef struct axis_list {
    int64_t extents[MODEL_MAX_RANK];
    const char *names[MODEL_MAX_RANK];
    size_t count;
} axis_list;

static brazen_status *read_shape_field(reader *reader, const wire_field *field, void *target) {
    axis_list *axes = target;
    if (field->tag != SHAPE_AXIS) return NULL;
    const size_t axis = axes->count++;
    if (axis >= MODEL_MAX_RANK) return NULL;
    STATUS_TRY(reader_check(field->span));
    const wire_field extent = wire_find(field->span, AXIS_EXTENT);
    axes->extents[axis] = extent.tag ? MAX((int64_t)extent.value, -1) : -1;
    return reader_string(reader, wire_find(field->span, AXIS_NAME).span, &axes->names[axis]);
}

static brazen_status *read_shape(reader *reader, wire_span message, brazen_port *port) {
    axis_list axes = {0};
    STATUS_TRY(reader_message(reader, message, read_shape_field, &axes));
    STATUS_TRY(reader_check_rank(axes.count));
    port->rank = (int32_t)axes.count;
    port->shape = arena_copy(reader->arena, axes.extents, axes.count, sizeof *axes.extents);
    port->dimensions = arena_copy(reader->arena, axes.names, axes.count, sizeof *axes.names);
    STATUS_TRY_MEMORY(port->shape && port->dimensions);
    return NULL;
}

static brazen_status *read_tensor_field(reader *reader, const wire_field *field, void *target) {
    brazen_port *port = target;
    switch (field->tag) {
    case TENSOR_ELEMENT_TYPE: return reader_element_type(field->value, &port->type);
    case TENSOR_SHAPE: return read_shape(reader, field->span, port);
    default: return NULL;
    }
}

static reader_step read_type_field;

// An optional may hold a sequence, and nothing else nests, which bounds the recursion.
static brazen_status *read_container(reader *reader, wire_span message, int32_t flag,
                                     brazen_port *port) {
    if (port->flags & (flag | BRAZEN_PORT_SEQUENCE)) return NULL;
    port->flags |= flag;
    STATUS_TRY(reader_check(message));
    return reader_message(reader, wire_find(message, CONTAINER_CONTENT).span, read_type_field,
                          port);
}

static brazen_status *read_type_field(reader *reader, const wire_field *field, void *target) {
    switch (field->tag) {
    case TYPE_TENSOR:
    case TYPE_SPARSE_TENSOR: return reader_message(reader, field->span, read_tensor_field, target);
    case TYPE_SEQUENCE: return read_container(reader, field->span, BRAZEN_PORT_SEQUENCE, target);
    case TYPE_OPTIONAL: return read_container(reader, field->span, BRAZEN_PORT_OPTIONAL, target);
    default: return NULL;
    }
}

brazen_status *reader_type(reader *reader, wire_span message, brazen_port *port) {
    *port = (brazen_port){.name = "", .rank = -1};
    return reader_message(reader, message, read_type_field, port);
}

brazen_status *reader_port(reader *reader, wire_span message, brazen_port *port) {
    const char *name;
    STATUS_TRY(reader_check(message));
    STATUS_TRY(reader_string(reader, wire_find(message, PORT_NAME).span, &name));
    STATUS_TRY_AT(reader_type(reader, wire_find(message, PORT_TYPE).span, port), "tensor '%s'",
                  name);
    port->name = name;
    return NULL;
}
