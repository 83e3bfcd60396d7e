// An ONNX model as plain data. Names are never null, and "" stands for an omitted one. Tensors
// point into mapped files or the caller's memory; all else lives in the model's arena.
#pragma once

#include "base/os.h"

enum { MODEL_MAX_RANK = 12 };

typedef struct model_tensor {
    const char *name;
    brazen_type type;
    int rank;
    const int64_t *extents;
    int64_t count;
    const void *data; // as the public API lays tensors out, but perhaps not aligned
} model_tensor;

// Numbered as in ONNX. A sparse tensor is read as a dense one.
typedef enum model_attribute_kind {
    MODEL_FLOAT = 1,
    MODEL_INTEGER = 2,
    MODEL_STRING = 3,
    MODEL_TENSOR = 4,
    MODEL_GRAPH = 5,
    MODEL_FLOATS = 6,
    MODEL_INTEGERS = 7,
    MODEL_STRINGS = 8,
    MODEL_TYPE = 13,
} model_attribute_kind;

// A single value is a list of one.
typedef struct model_attribute {
    const char *name;
    const char *reference; // in a function, the caller's attribute that gives the value; or null
    model_attribute_kind kind;
    size_t count;
    size_t string_size; // of a MODEL_STRING from a file, which may hold zeros
    union {
        const float *floats;
        const int64_t *integers;
        const char *const *strings;
        const model_tensor *tensor;
        const struct model_graph *graph;
        const brazen_port *type;
    };
} model_attribute;

typedef struct model_node {
    const char *name, *type;
    const char *domain; // "" for ONNX's own, however the file spells it
    const char *overload;
    const char **inputs, **outputs;
    model_attribute *attributes;
    size_t input_count, output_count, attribute_count;
} model_node;

typedef struct model_graph {
    const char *name;
    model_node *nodes; // each after those that it or its subgraphs read from
    model_tensor *weights;
    brazen_port *inputs, *outputs; // in the file's order; BRAZEN_PORT_HAS_DEFAULT marks a weight
    size_t node_count, weight_count, input_count, output_count;
} model_graph;

typedef struct model_opset {
    const char *domain;
    int version;
} model_opset;

typedef struct model_function {
    const char *name, *domain, *overload;
    model_graph body; // its ports have names only
    model_attribute *defaults;
    model_opset *opsets;
    size_t default_count, opset_count;
} model_function;

typedef struct model_property {
    const char *key, *value;
} model_property;

// A file that stays mapped for as long as its model lives.
typedef struct model_file {
    os_mapping mapping;
    const char *path; // resolved; null for a pipe
} model_file;

typedef struct model {
    arena arena;
    model_graph graph;
    model_opset *opsets;
    model_function *functions;
    model_property *metadata;
    model_file *files; // in runs by address, one for each bit of their count
    size_t opset_count, function_count, metadata_count, file_count;
    const char *producer, *domain, *description;
    int64_t version;
    os_mapping engine_file;  // that it was read from; else empty
    struct model *container; // the model whose bytes hold this one, and which goes with it; or null
} model;

// A buffer that stands in for an external-data file.
typedef struct model_lent_file {
    const char *name;
    const void *bytes;
    size_t size;
} model_lent_file;

typedef struct model_options {
    brazen_allocator allocator;
    int threads;             // that a reader may use; 0 is one for each core
    const char *path;        // of the file that the bytes are from; or null
    const char *data_folder; // of external data; null means the model's own folder
    const model_lent_file *lent_files;
    size_t lent_file_count;
} model_options;

// `options` may be null. The bytes must outlive the model.
typedef brazen_status *model_reader(const void *bytes, size_t size, const model_options *options,
                                    model **model);
model_reader model_read_bytes;

// These map the file for the model's life. A failure's message starts with the path, or quotes it.
brazen_status *model_read_file(const char *path, const model_options *options, model **model);
brazen_status *model_read_file_with(model_reader *read, const char *path,
                                    const model_options *options, model **model);

// An empty model. ARENA_APPEND can grow the arrays of a model, but not after edit.h has grown them.
brazen_status *model_create(brazen_allocator allocator, model **model);
void model_destroy(model *model);

// Maps a file for as long as the model lives.
brazen_status *model_map_file(model *model, const char *path, os_mapping *mapping);

// Takes over the mapping of the file at `path`, even if it fails.
brazen_status *model_keep_file(model *model, const char *path, os_mapping mapping);

// The model's own file that holds an address, or null.
const model_file *model_file_at(const model *model, const void *address);

// As `os_release_pages`, for bytes that may lie in any of the model's files, or in none.
void model_release_pages(const model *model, const void *bytes, size_t size);

// Whether a resolved path is that of the model's ONNX file or of its external data.
bool model_has_source(const model *model, const char *path);

// Orders the nodes of every graph, marks the inputs that have a default, and checks that each name
// that is read is defined once. Nodes that are in order keep it. Reading a model does this.
brazen_status *model_sort(model *model);

// A node with no name goes by its first output.
static inline const char *model_node_label(const model_node *node) {
    return *node->name || node->output_count == 0 ? node->name : node->outputs[0];
}

// Of a tensor whose elements take whole bytes.
double model_element(const model_tensor *tensor, int64_t index);

// Null if there is none of that name.
const model_attribute *model_attribute_named(const model_attribute *attributes, size_t count,
                                             const char *name);
const model_attribute *model_find_attribute(const model_node *node, const char *name);

// Puts "node 'name' (Type): " before the message.
brazen_status *model_at_node(brazen_status *status, const model_node *node);

// The opset of a domain, inside `function` if that is not null. Where the model does not say, it is
// 0 for ONNX's own domain and 1 for any other.
int model_opset_version(const model *model, const model_function *function, const char *domain);

// Reads a lone TensorProto, as in ONNX's test data. The tensor may point into the bytes.
brazen_status *model_read_tensor(const void *bytes, size_t size, arena *arena,
                                 model_tensor *tensor);
