#include "ort.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

const OrtApi *ort;
const OrtEpApi *ort_ep;
static long ort_release; // 24 for 1.24.2

bool ort_start(const OrtApiBase *base) {
    static os_mutex mutex;
    os_lock(&mutex);
    if (!ort) ort = base->GetApi(ORT_OLDEST_API);
    if (ort && !ort_ep) {
        char *rest;
        const long major = strtol(base->GetVersionString(), &rest, 10);
        ort_release = major == 1 && *rest ? strtol(rest + 1, NULL, 10) : LONG_MAX;
        ort_ep = ort->GetEpApi();
    }
    const bool is_ready = ort_ep;
    os_unlock(&mutex);
    return is_ready;
}

bool ort_passes_captures(void) { return ort_release >= 27; }

// --- Failures and the log ---

brazen_status *ort_take_status(OrtStatus *status) {
    if (!status) return NULL;
    brazen_status *ours =
        status_create(BRAZEN_INTERNAL_ERROR, "ONNX Runtime: %s", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    return ours;
}

// Never ORT_EP_FAIL, which Python answers by quietly running the model on the CPU.
static OrtErrorCode ort_code_of(brazen_code code) {
    switch (code) {
    case BRAZEN_INVALID_ARGUMENT: return ORT_INVALID_ARGUMENT;
    case BRAZEN_INVALID_MODEL: return ORT_INVALID_GRAPH;
    case BRAZEN_UNSUPPORTED: return ORT_NOT_IMPLEMENTED;
    default: return ORT_FAIL;
    }
}

OrtStatus *ort_give_status(brazen_status *status) {
    if (!status) return NULL;
    status = status_at(status, "brazen");
    OrtStatus *theirs =
        ort->CreateStatus(ort_code_of(brazen_status_code(status)), brazen_status_message(status));
    brazen_status_destroy(status);
    return theirs;
}

static void ort_log(void *logger, brazen_severity severity, const char *message) {
    static const OrtLoggingLevel levels[] = {[BRAZEN_DETAIL] = ORT_LOGGING_LEVEL_VERBOSE,
                                             [BRAZEN_NOTICE] = ORT_LOGGING_LEVEL_INFO,
                                             [BRAZEN_WARNING] = ORT_LOGGING_LEVEL_WARNING};
    ort->ReleaseStatus(
        ort->Logger_LogMessage(logger, levels[severity], message, ORT_TSTR("brazen"), 0, ""));
}

brazen_logger ort_logger(const OrtLogger *logger) {
    return (brazen_logger){ort_log, (void *)logger};
}

// --- Values and nodes ---

brazen_status *ort_read_model_path(arena *arena, const OrtGraph *graph, const char **path) {
    const ORTCHAR_T *native;
    ORT_TRY(Graph_GetModelPath, graph, &native);
    STATUS_TRY_MEMORY(*path = os_copy_native_text(arena, native));
    return NULL;
}

brazen_status *ort_read_names(arena *arena, ort_values values, const char ***names) {
    size_t count = 0;
    for (*names = NULL; count < values.count;) {
        const char *name = "";
        if (values.items[count]) ORT_TRY(GetValueInfoName, values.items[count], &name);
        const char **copy = ARENA_APPEND(arena, *names, count);
        STATUS_TRY_MEMORY(copy && (*copy = arena_copy_string(arena, name)));
    }
    return NULL;
}

brazen_status *ort_enter_names(hash_table *table, ort_values values, void *entry) {
    const char **names;
    STATUS_TRY(ort_read_names(table->arena, values, &names));
    for (size_t index = 0; index < values.count; index++) {
        STATUS_TRY(hash_table_put(table, names[index], strlen(names[index]), entry));
    }
    return NULL;
}

brazen_status *ort_read_node(arena *arena, const OrtNode *handle, ort_node *node) {
    *node = (ort_node){handle};
    ORT_TRY(Node_GetName, handle, &node->name);
    ORT_TRY(Node_GetOperatorType, handle, &node->type);
    ORT_TRY(Node_GetDomain, handle, &node->domain);
    if (strcmp(node->domain, "ai.onnx") == 0) node->domain = "";
    ORT_LIST(arena, handle, Node, Inputs, node->inputs.items, node->inputs.count);
    ORT_LIST(arena, handle, Node, Outputs, node->outputs.items, node->outputs.count);
    ORT_TRY(Node_GetNumSubgraphs, handle, &node->body_count);
    if (node->body_count == 0) return NULL;
    ORT_LIST(arena, handle, Node, ImplicitInputs, node->captures.items, node->captures.count);
    STATUS_TRY_MEMORY(node->bodies = ARENA_NEW(arena, const OrtGraph *, node->body_count));
    STATUS_TRY_MEMORY(node->body_names = ARENA_NEW(arena, const char *, node->body_count));
    return ORT_CALL(Node_GetSubgraphs, handle, node->bodies, node->body_count, node->body_names);
}

brazen_status *ort_read_nodes(arena *arena, const OrtGraph *graph, ort_node **nodes,
                              size_t *count) {
    const OrtNode **handles;
    ORT_LIST(arena, graph, Graph, Nodes, handles, *count);
    STATUS_TRY_MEMORY(*nodes = ARENA_NEW(arena, ort_node, *count));
    for (size_t index = 0; index < *count; index++)
        STATUS_TRY(ort_read_node(arena, handles[index], &(*nodes)[index]));
    return NULL;
}

// A call without room fails, and says how much is needed.
brazen_status *ort_read_attribute(arena *arena, const OrtOpAttr *attribute, OrtOpAttrType type,
                                  void **bytes, size_t *size) {
    *size = 0;
    ort->ReleaseStatus(ort->ReadOpAttr(attribute, type, NULL, 0, size));
    STATUS_TRY_MEMORY(*bytes = arena_allocate(arena, *size + 1, 1));
    return *size ? ORT_CALL(ReadOpAttr, attribute, type, *bytes, *size, size) : NULL;
}

const OrtOpAttr *ort_find_attribute(const ort_node *node, const char *name) {
    const OrtOpAttr *attribute = NULL;
    ort->ReleaseStatus(ort->Node_GetAttributeByName(node->handle, name, &attribute));
    return attribute;
}

// --- Tensors ---

// The numbers are ONNX's, but for three types that ONNX Runtime took up in another order.
brazen_type ort_our_type(ONNXTensorElementDataType type) {
    static const brazen_type late[] = {BRAZEN_UINT2, BRAZEN_INT2, BRAZEN_FLOAT8_E8M0};
    const size_t index = (size_t)type - ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2;
    return index < ARRAY_COUNT(late) ? late[index] : (brazen_type)type;
}

brazen_memory ort_memory_of(const OrtMemoryDevice *device) {
    const bool on_host =
        ort_ep->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
        ort_ep->MemoryDevice_GetMemoryType(device) == OrtDeviceMemoryType_HOST_ACCESSIBLE;
    return on_host ? BRAZEN_HOST : BRAZEN_CUDA;
}

size_t ort_element_count(const brazen_tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

static brazen_status *ort_read_strings(arena *arena, const OrtValue *value, brazen_tensor *tensor) {
    const size_t count = ort_element_count(tensor);
    char **strings = ARENA_NEW(arena, char *, count);
    STATUS_TRY_MEMORY(tensor->data = strings);
    for (size_t index = 0; index < count; index++) {
        size_t length;
        ORT_TRY(GetStringTensorElementLength, value, index, &length);
        STATUS_TRY_MEMORY(strings[index] = ARENA_NEW(arena, char, length + 1));
        ORT_TRY(GetStringTensorElement, value, length, index, strings[index]);
    }
    return NULL;
}

brazen_status *ort_read_tensor(arena *arena, const OrtValue *value, brazen_tensor *tensor) {
    ONNXTensorElementDataType type;
    const int64_t *shape;
    size_t rank;
    ORT_TRY(GetTensorElementTypeAndShapeDataReference, value, &type, &shape, &rank);
    *tensor = (brazen_tensor){NULL, ort_memory_of(ort_ep->Value_GetMemoryDevice(value)),
                              ort_our_type(type), (int32_t)rank, shape};
    if (tensor->type == BRAZEN_STRING) return ort_read_strings(arena, value, tensor);
    const void *data;
    ORT_TRY(GetTensorData, value, &data);
    tensor->data = (void *)data;
    // ONNX Runtime does not notice when our allocator has no memory for it.
    size_t size = 0;
    if (!data) ORT_TRY(GetTensorSizeInBytes, value, &size);
    if (size == 0) return NULL;
    return status_create(BRAZEN_OUT_OF_MEMORY,
                         "too little GPU memory for a tensor of %.1f MB; use smaller inputs, or "
                         "close other programs that use the GPU",
                         (double)size / 1e6);
}
