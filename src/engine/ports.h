// The inputs or the outputs of an engine, and the tensors that callers bind to them.
#pragma once

#include "graph/graph.h"

typedef struct ports {
    const char *role;   // "input" or "output"
    brazen_port *items; // as callers see them
    size_t *positions;  // of each among the model's
    size_t count;
    hash_table by_name;
} ports;

// A caller's tensor, with its shape copied and checked.
typedef struct ports_tensor {
    void *data;
    brazen_memory memory;
    brazen_type type;
    graph_shape shape;
    size_t size; // in bytes
} ports_tensor;

// What a caller has bound to one port.
typedef struct ports_binding {
    bool is_bound;
    ports_tensor *tensors;
    size_t count, capacity;
} ports_binding;

// The type that callers see in place of one of the model's.
brazen_type ports_outer_type(brazen_type type, brazen_type io_type);

brazen_status *ports_create(const char *role, const brazen_port *declared, size_t count,
                            brazen_type io_type, arena *arena, ports *ports);
brazen_status *ports_find(const ports *ports, const char *name, size_t *index);

// `device_memory` is the one that the engine can reach besides the host's.
brazen_status *ports_check_memory(brazen_memory memory, brazen_type type,
                                  brazen_memory device_memory);
brazen_status *ports_read_tensor(const brazen_tensor *given, brazen_memory device_memory,
                                 ports_tensor *tensor);

// These check the rank and the fixed extents, and the second also the type.
brazen_status *ports_check_shape(const ports *inputs, size_t index, const graph_shape *shape);
brazen_status *ports_check_input(const ports *inputs, size_t index, const ports_tensor *tensor);
