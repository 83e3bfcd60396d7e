// ONNX Runtime's functions, and the bridge between its failures and ours. Inside the plugin, all
// failures are ours; they are converted where ONNX Runtime calls in.
#pragma once

#include <onnxruntime_c_api.h>

#include "base/hash.h"
#include "engine/ep_context.h"

// The oldest release that we work with. The plugin uses nothing newer, whatever its headers have.
enum { ORT_OLDEST_API = 24, ORT_NVIDIA = 0x10DE };

// Sets the two tables that follow. False if this ONNX Runtime is too old.
bool ort_start(const OrtApiBase *base);
extern const OrtApi *ort;
extern const OrtEpApi *ort_ep;

// Whether a fused node's inputs include the values that only its subgraphs read: from 1.27 on.
bool ort_passes_captures(void);

// Each takes the status over. Success stays success.
brazen_status *ort_take_status(OrtStatus *status);
OrtStatus *ort_give_status(brazen_status *status);

#define ORT_CALL(function, ...) ort_take_status(ort->function(__VA_ARGS__))
#define ORT_TRY(function, ...) STATUS_TRY(ORT_CALL(function, __VA_ARGS__))

brazen_logger ort_logger(const OrtLogger *logger);

// ONNX Runtime gives a list in two calls: one for its length, and one that fills an array.
#define ORT_LIST(arena, owner, Owner, Items, items, count)                                         \
    do {                                                                                           \
        ORT_TRY(Owner##_GetNum##Items, owner, &(count));                                           \
        STATUS_TRY_MEMORY((items) = arena_allocate(arena, count, sizeof *(items)));                \
        ORT_TRY(Owner##_Get##Items, owner, items, count);                                          \
    } while (0)

// In UTF-8; "" for a model that was given as bytes.
brazen_status *ort_read_model_path(arena *arena, const OrtGraph *graph, const char **path);

// An omitted input or output is a null value.
typedef struct ort_values {
    const OrtValueInfo **items;
    size_t count;
} ort_values;

// Copies their names, with "" for an omitted one.
brazen_status *ort_read_names(arena *arena, ort_values values, const char ***names);

// Sets the table's entry for each of their names.
brazen_status *ort_enter_names(hash_table *table, ort_values values, void *entry);

// A node, with the answers to the usual questions. It is valid as long as the node.
typedef struct ort_node {
    const OrtNode *handle;
    const char *name, *type, *domain;
    ort_values inputs, outputs;
    ort_values captures; // what its subgraphs read from around it
    const OrtGraph **bodies;
    const char **body_names;
    size_t body_count;
} ort_node;

brazen_status *ort_read_node(arena *arena, const OrtNode *handle, ort_node *node);

// In an order in which they can run.
brazen_status *ort_read_nodes(arena *arena, const OrtGraph *graph, ort_node **nodes, size_t *count);

// The bytes of an attribute's value, followed by a zero.
brazen_status *ort_read_attribute(arena *arena, const OrtOpAttr *attribute, OrtOpAttrType type,
                                  void **bytes, size_t *size);

// Null if the node has none of that name.
const OrtOpAttr *ort_find_attribute(const ort_node *node, const char *name);

brazen_type ort_our_type(ONNXTensorElementDataType type);

// A view of the value's tensor; only strings are copied, to the arena.
brazen_status *ort_read_tensor(arena *arena, const OrtValue *value, brazen_tensor *tensor);
size_t ort_element_count(const brazen_tensor *tensor);

brazen_memory ort_memory_of(const OrtMemoryDevice *device);
