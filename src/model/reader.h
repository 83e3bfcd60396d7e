// What the parts of the ONNX reader share.
#pragma once

#include "model/external_data.h"
#include "model/fields.h"

typedef struct reader {
    arena *arena;
    external_data *external; // null for a lone tensor
    int depth;               // of graphs in graphs
    size_t sparse_bytes;     // of the sparse tensors so far, filled in
} reader;

// Reads one field of a message into `target`, and passes over those that it does not know.
typedef brazen_status *reader_step(reader *reader, const wire_field *field, void *target);

brazen_status *reader_message(reader *reader, wire_span message, reader_step *step, void *target);

// For a message whose fields are then picked out with `wire_find`.
brazen_status *reader_check(wire_span message);

brazen_status *reader_string(reader *reader, wire_span span, const char **string);
brazen_status *reader_domain(reader *reader, wire_span span, const char **domain);

// These gather a repeated field from the whole of its message. The array is never null.
brazen_status *reader_strings(reader *reader, wire_span message, uint32_t tag,
                              const char ***strings, size_t *count);
brazen_status *reader_numbers(reader *reader, wire_span message, uint32_t tag, size_t width,
                              const void **numbers, size_t *count);

brazen_status *reader_element_type(uint64_t number, brazen_type *type);
brazen_status *reader_check_rank(size_t rank);

// --- ONNX's messages ---

brazen_status *reader_tensor(reader *reader, wire_span message, model_tensor *tensor);
brazen_status *reader_sparse_tensor(reader *reader, wire_span message, model_tensor *tensor);
brazen_status *reader_type(reader *reader, wire_span message, brazen_port *port);
brazen_status *reader_port(reader *reader, wire_span message, brazen_port *port);
brazen_status *reader_attribute(reader *reader, wire_span message, model_attribute *attribute);
brazen_status *reader_node(reader *reader, wire_span message, model_node *node);
brazen_status *reader_graph(reader *reader, wire_span message, model_graph *graph);

// Appends an item to an array, and has `read` fill it from the message.
#define READER_APPEND(reader, read, message, items, count)                                         \
    (ARENA_APPEND((reader)->arena, items, count) ? read(reader, message, &(items)[(count)-1])      \
                                                 : status_no_memory())

// The remedy for a file that breaks the rules of ONNX.
#define READER_EXPORT_AGAIN "; export the model again"
