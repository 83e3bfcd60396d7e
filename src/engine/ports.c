#include "engine/ports.h"

#include <string.h>

#include "base/text.h"

enum { PORTS_MOST_NAMES_SHOWN = 12 };

static const int64_t ports_most_elements = INT64_C(1) << 56;

brazen_type ports_outer_type(brazen_type type, brazen_type io_type) {
    const bool follows = number_is_float(type) && number_format_of(type)->bits >= 16;
    return io_type != BRAZEN_UNDEFINED && follows ? io_type : type;
}

static brazen_status *ports_add(ports *ports, const brazen_port *declared, size_t position,
                                brazen_type io_type) {
    brazen_port *port = &ports->items[ports->count];
    *port = declared[position];
    port->type = ports_outer_type(port->type, io_type);
    ports->positions[ports->count++] = position;
    void **named = hash_table_insert(&ports->by_name, port->name, strlen(port->name));
    STATUS_TRY_MEMORY(named);
    if (!*named) *named = port;
    return NULL;
}

brazen_status *ports_create(const char *role, const brazen_port *declared, size_t count,
                            brazen_type io_type, arena *arena, ports *ports) {
    *ports = (struct ports){.role = role, .by_name = {.arena = arena}};
    STATUS_TRY_MEMORY(ports->items = ARENA_NEW(arena, brazen_port, count));
    STATUS_TRY_MEMORY(ports->positions = ARENA_NEW(arena, size_t, count));
    for (size_t position = 0; position < count; position++)
        if (!(declared[position].flags & BRAZEN_PORT_HAS_DEFAULT))
            STATUS_TRY(ports_add(ports, declared, position, io_type));
    for (size_t position = 0; position < count; position++)
        if (declared[position].flags & BRAZEN_PORT_HAS_DEFAULT)
            STATUS_TRY(ports_add(ports, declared, position, io_type));
    return NULL;
}

static brazen_status *ports_unknown_name(const ports *ports, const char *name) {
    if (ports->count == 0)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "there is no %s '%s', nor any other; leave it out", ports->role, name);
    arena arena = {.allocator = ports->by_name.arena->allocator};
    text names = {.arena = &arena};
    for (size_t index = 0; index < MIN(ports->count, (size_t)PORTS_MOST_NAMES_SHOWN); index++)
        text_print(&names, "%s'%s'", index ? ", " : "", ports->items[index].name);
    if (ports->count > PORTS_MOST_NAMES_SHOWN) text_append(&names, "...");
    brazen_status *status =
        text_string(&names)
            ? status_create(BRAZEN_INVALID_ARGUMENT, "there is no %s '%s'; choose among %s",
                            ports->role, name, text_string(&names))
            : status_no_memory();
    arena_release(&arena);
    return status;
}

brazen_status *ports_find(const ports *ports, const char *name, size_t *index) {
    if (!name) name = "";
    const brazen_port *port = hash_table_find(&ports->by_name, name, strlen(name));
    *index = port ? (size_t)(port - ports->items) : 0;
    return port ? NULL : ports_unknown_name(ports, name);
}

brazen_status *ports_check_memory(brazen_memory memory, brazen_type type,
                                  brazen_memory device_memory) {
    if (memory == BRAZEN_HOST) return NULL;
    if (memory != BRAZEN_CUDA)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "%d is no kind of memory; give BRAZEN_HOST or BRAZEN_CUDA", memory);
    if (device_memory != BRAZEN_CUDA)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "an engine on the CPU cannot reach GPU memory; use host memory, or "
                             "open the model on the GPU");
    if (type == BRAZEN_STRING)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "strings cannot be in GPU memory; use host memory");
    return NULL;
}

static brazen_status *ports_read_shape(const brazen_tensor *given, graph_shape *shape) {
    if (given->rank < 0 || given->rank > GRAPH_MAX_RANK)
        return status_create(BRAZEN_INVALID_ARGUMENT, "its rank is %d; give one from 0 to %d",
                             given->rank, GRAPH_MAX_RANK);
    if (given->rank > 0 && !given->shape)
        return status_create(BRAZEN_INVALID_ARGUMENT, "its shape is null; give %d extents",
                             given->rank);
    shape->rank = given->rank;
    int64_t span = 1;
    for (int axis = 0; axis < given->rank; axis++) {
        const int64_t extent = shape->extents[axis] = given->shape[axis];
        if (extent < 0 || extent > ports_most_elements / span)
            return status_create(BRAZEN_INVALID_ARGUMENT,
                                 "no tensor can have the extent %" PRId64
                                 " on axis %d; give the shape that the data have",
                                 extent, axis);
        span *= MAX(extent, 1);
    }
    return NULL;
}

brazen_status *ports_read_tensor(const brazen_tensor *given, brazen_memory device_memory,
                                 ports_tensor *tensor) {
    *tensor = (ports_tensor){given->data, given->memory, given->type};
    if (number_format_of(given->type)->class == NUMBER_INVALID)
        return status_create(BRAZEN_INVALID_ARGUMENT, "%d is no element type; give a brazen_type",
                             given->type);
    STATUS_TRY(ports_check_memory(given->memory, given->type, device_memory));
    STATUS_TRY(ports_read_shape(given, &tensor->shape));
    tensor->size = number_packed_size(tensor->type, graph_shape_count(&tensor->shape));
    if (tensor->size > 0 && !tensor->data)
        return status_create(BRAZEN_INVALID_ARGUMENT, "its data are null; give %zu bytes",
                             tensor->size);
    return NULL;
}

static bool ports_shape_fits(const brazen_port *port, const graph_shape *shape) {
    if (port->rank < 0) return true;
    if (port->rank != shape->rank) return false;
    for (int axis = 0; axis < shape->rank; axis++)
        if (port->shape[axis] >= 0 && port->shape[axis] != shape->extents[axis]) return false;
    return true;
}

static brazen_status *ports_wrong_shape(const brazen_port *port, const graph_shape *shape,
                                        brazen_allocator allocator) {
    arena arena = {.allocator = allocator};
    text declared = {.arena = &arena};
    text_append(&declared, port->rank == 0 ? "scalar" : "");
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dimensions ? port->dimensions[axis] : "";
        text_append(&declared, axis ? "x" : "");
        if (port->shape[axis] >= 0)
            text_print(&declared, "%" PRId64, port->shape[axis]);
        else
            text_print(&declared, *name ? "[%s]" : "?%s", name);
    }
    brazen_status *status =
        text_string(&declared)
            ? status_create(BRAZEN_INVALID_ARGUMENT,
                            "its shape is %s, but the model takes %s; give it that shape",
                            graph_shape_text(shape).characters, text_string(&declared))
            : status_no_memory();
    arena_release(&arena);
    return status;
}

brazen_status *ports_check_shape(const ports *inputs, size_t index, const graph_shape *shape) {
    const brazen_port *port = &inputs->items[index];
    // Exporters declare one shape for a sequence whose tensors differ, and runtimes allow it.
    if (port->flags & BRAZEN_PORT_SEQUENCE || ports_shape_fits(port, shape)) return NULL;
    return ports_wrong_shape(port, shape, inputs->by_name.arena->allocator);
}

brazen_status *ports_check_input(const ports *inputs, size_t index, const ports_tensor *tensor) {
    const brazen_port *port = &inputs->items[index];
    if (port->type != BRAZEN_UNDEFINED && port->type != tensor->type)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "its type is %s, but the model takes %s; convert it",
                             number_name(tensor->type), number_name(port->type));
    return ports_check_shape(inputs, index, &tensor->shape);
}
