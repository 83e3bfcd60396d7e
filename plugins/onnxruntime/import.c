// Graphs, nodes, attributes and weights.
#include "import.h"

#include <string.h>

#include "base/number.h"
#include "model/external_data.h"

typedef struct importer {
    arena *arena; // the model's
    arena *scratch;
    external_data external;
} importer;

static brazen_status *import_body(importer *importer, const OrtGraph *source, model_graph *graph);

static brazen_status *import_text(importer *importer, const char *text, const char **copy) {
    STATUS_TRY_MEMORY(*copy = arena_copy_string(importer->arena, text));
    return NULL;
}

static brazen_status *import_ports(importer *importer, ort_values values, brazen_port **ports,
                                   size_t *count) {
    for (size_t index = 0; index < values.count; index++) {
        if (!values.items[index]) continue;
        brazen_port *port = ARENA_APPEND(importer->arena, *ports, *count);
        STATUS_TRY_MEMORY(port);
        STATUS_TRY(import_port(importer->arena, values.items[index], port));
    }
    return NULL;
}

// --- Tensors ---

static size_t import_describe(brazen_type type, int rank, const int64_t *extents,
                              model_tensor *tensor) {
    *tensor = (model_tensor){"", type, rank, extents, .count = 1};
    for (int axis = 0; axis < rank; axis++) tensor->count *= extents[axis];
    return number_packed_size(type, tensor->count);
}

static brazen_status *import_tensor(importer *importer, const OrtValue *value,
                                    model_tensor *tensor) {
    arena *arena = importer->arena;
    brazen_tensor view;
    STATUS_TRY(ort_read_tensor(arena, value, &view));
    const int64_t *extents = arena_copy(arena, view.shape, (size_t)view.rank, sizeof *view.shape);
    STATUS_TRY_MEMORY(extents);
    const size_t size = import_describe(view.type, view.rank, extents, tensor);
    tensor->data = view.type == BRAZEN_STRING ? view.data : arena_copy(arena, view.data, size, 1);
    STATUS_TRY_MEMORY(tensor->data);
    return NULL;
}

// Leaves the tensor without data if the weight is in no file that our own rules let us map.
static brazen_status *import_mapped(importer *importer, const OrtValueInfo *value,
                                    const brazen_port *port, model_tensor *tensor) {
    OrtExternalInitializerInfo *info = NULL;
    if (port->rank >= 0) ORT_TRY(ValueInfo_GetExternalInitializerInfo, value, &info);
    if (!info) return NULL;
    arena *scratch = importer->scratch;
    const external_reference reference = {
        os_copy_native_text(scratch, ort->ExternalInitializerInfo_GetFilePath(info)),
        arena_print(scratch, "%" PRId64, ort->ExternalInitializerInfo_GetFileOffset(info)),
        arena_print(scratch, "%zu", ort->ExternalInitializerInfo_GetByteSize(info)),
    };
    ort->ReleaseExternalInitializerInfo(info);
    STATUS_TRY_MEMORY(reference.location && reference.offset && reference.length);
    const size_t size = import_describe(port->type, port->rank, port->shape, tensor);
    brazen_status_destroy(external_data_find(&importer->external, reference, size, &tensor->data));
    return NULL;
}

static brazen_status *import_weight(importer *importer, const OrtValueInfo *value,
                                    model_graph *graph) {
    model_tensor *weight = ARENA_APPEND(importer->arena, graph->weights, graph->weight_count);
    STATUS_TRY_MEMORY(weight);
    brazen_port port;
    STATUS_TRY(import_port(importer->arena, value, &port));
    STATUS_TRY(import_mapped(importer, value, &port, weight));
    if (!weight->data) {
        const OrtValue *tensor;
        STATUS_TRY_AT(ORT_CALL(ValueInfo_GetInitializerValue, value, &tensor), "weight '%s'",
                      port.name);
        STATUS_TRY(import_tensor(importer, tensor, weight));
    }
    weight->name = port.name;
    return NULL;
}

// --- Attributes ---

static brazen_status *import_tensor_attribute(importer *importer, const OrtOpAttr *source,
                                              model_attribute *attribute) {
    model_tensor *tensor = ARENA_NEW(importer->arena, model_tensor, 1);
    STATUS_TRY_MEMORY(attribute->tensor = tensor);
    OrtValue *value;
    ORT_TRY(OpAttr_GetTensorAttributeAsOrtValue, source, &value);
    brazen_status *status = import_tensor(importer, value, tensor);
    ort->ReleaseValue(value);
    return status;
}

// The strings of a list follow each other, and each ends in a zero.
static brazen_status *import_strings(importer *importer, const char *bytes, size_t size,
                                     model_attribute *attribute) {
    const char **strings = NULL;
    const char *end = attribute->kind == MODEL_STRING ? bytes + 1 : bytes + size;
    attribute->count = 0;
    for (const char *string = bytes; string < end; string += strlen(string) + 1) {
        STATUS_TRY_MEMORY(ARENA_APPEND(importer->arena, strings, attribute->count));
        strings[attribute->count - 1] = string;
    }
    STATUS_TRY_MEMORY(attribute->strings =
                          strings ? strings : ARENA_NEW(importer->arena, const char *, 0));
    return NULL;
}

static brazen_status *import_value(importer *importer, const OrtOpAttr *source, OrtOpAttrType type,
                                   model_attribute *attribute) {
    if (attribute->kind == MODEL_TENSOR)
        return import_tensor_attribute(importer, source, attribute);
    void *bytes;
    size_t size;
    STATUS_TRY(ort_read_attribute(importer->arena, source, type, &bytes, &size));
    if (attribute->kind == MODEL_STRING || attribute->kind == MODEL_STRINGS)
        return import_strings(importer, bytes, size, attribute);
    const bool floats = attribute->kind == MODEL_FLOAT || attribute->kind == MODEL_FLOATS;
    attribute->count = size / (floats ? sizeof(float) : sizeof(int64_t));
    attribute->integers = bytes;
    return NULL;
}

static brazen_status *import_add_attribute(importer *importer, model_node *node, const char *name,
                                           model_attribute_kind kind, model_attribute **added) {
    STATUS_TRY_MEMORY(*added =
                          ARENA_APPEND(importer->arena, node->attributes, node->attribute_count));
    **added = (model_attribute){.kind = kind, .count = 1};
    return import_text(importer, name, &(*added)->name);
}

// Graphs come by another way. Types do not come at all, and no lowering needs one.
static brazen_status *import_attribute(importer *importer, const OrtOpAttr *source,
                                       model_node *node) {
    static const model_attribute_kind kinds[] = {
        [ORT_OP_ATTR_INT] = MODEL_INTEGER,   [ORT_OP_ATTR_INTS] = MODEL_INTEGERS,
        [ORT_OP_ATTR_FLOAT] = MODEL_FLOAT,   [ORT_OP_ATTR_FLOATS] = MODEL_FLOATS,
        [ORT_OP_ATTR_STRING] = MODEL_STRING, [ORT_OP_ATTR_STRINGS] = MODEL_STRINGS,
        [ORT_OP_ATTR_TENSOR] = MODEL_TENSOR,
    };
    OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
    ort->ReleaseStatus(ort->OpAttr_GetType(source, &type));
    if ((size_t)type >= ARRAY_COUNT(kinds) || !kinds[type]) return NULL;
    const char *name;
    ORT_TRY(OpAttr_GetName, source, &name);
    model_attribute *attribute;
    STATUS_TRY(import_add_attribute(importer, node, name, kinds[type], &attribute));
    return status_at(import_value(importer, source, type, attribute), "attribute '%s'", name);
}

// --- Nodes and graphs ---

static brazen_status *import_node(importer *importer, const ort_node *source, model_node *node) {
    node->overload = "";
    STATUS_TRY(import_text(importer, source->name, &node->name));
    STATUS_TRY(import_text(importer, source->type, &node->type));
    STATUS_TRY(import_text(importer, source->domain, &node->domain));
    STATUS_TRY(ort_read_names(importer->arena, source->inputs, &node->inputs));
    STATUS_TRY(ort_read_names(importer->arena, source->outputs, &node->outputs));
    node->input_count = source->inputs.count;
    node->output_count = source->outputs.count;
    const OrtOpAttr **attributes;
    size_t count;
    ORT_LIST(importer->scratch, source->handle, Node, Attributes, attributes, count);
    for (size_t index = 0; index < count; index++)
        STATUS_TRY(import_attribute(importer, attributes[index], node));
    for (size_t index = 0; index < source->body_count; index++) {
        model_attribute *attribute;
        STATUS_TRY(import_add_attribute(importer, node, source->body_names[index], MODEL_GRAPH,
                                        &attribute));
        model_graph *body = ARENA_NEW(importer->arena, model_graph, 1);
        STATUS_TRY_MEMORY(attribute->graph = body);
        STATUS_TRY(import_body(importer, source->bodies[index], body));
    }
    return NULL;
}

// In the main graph, a weight that callers may replace arrives as an input instead.
static brazen_status *import_weights(importer *importer, const OrtGraph *source,
                                     model_graph *graph) {
    const bool is_main = graph == &importer->external.model->graph;
    ort_values weights;
    ORT_LIST(importer->scratch, source, Graph, Initializers, weights.items, weights.count);
    for (size_t index = 0; index < weights.count; index++) {
        bool is_constant;
        ORT_TRY(ValueInfo_IsConstantInitializer, weights.items[index], &is_constant);
        if (is_constant || !is_main)
            STATUS_TRY(import_weight(importer, weights.items[index], graph));
    }
    return NULL;
}

static brazen_status *import_graph(importer *importer, const OrtGraph *source, ort_values inputs,
                                   ort_values outputs, model_graph *graph) {
    const char *name;
    ORT_TRY(Graph_GetName, source, &name);
    STATUS_TRY(import_text(importer, name, &graph->name));
    STATUS_TRY(import_ports(importer, inputs, &graph->inputs, &graph->input_count));
    STATUS_TRY(import_ports(importer, outputs, &graph->outputs, &graph->output_count));
    STATUS_TRY(import_weights(importer, source, graph));
    ort_node *nodes;
    size_t count;
    STATUS_TRY(ort_read_nodes(importer->scratch, source, &nodes, &count));
    for (const ort_node *node = nodes; node < nodes + count; node++) {
        model_node *added = ARENA_APPEND(importer->arena, graph->nodes, graph->node_count);
        STATUS_TRY_MEMORY(added);
        STATUS_TRY_AT(import_node(importer, node, added), "node '%s' (%s)", node->name, node->type);
    }
    return NULL;
}

static brazen_status *import_body(importer *importer, const OrtGraph *source, model_graph *graph) {
    ort_values inputs, outputs;
    ORT_LIST(importer->scratch, source, Graph, Inputs, inputs.items, inputs.count);
    ORT_LIST(importer->scratch, source, Graph, Outputs, outputs.items, outputs.count);
    return import_graph(importer, source, inputs, outputs, graph);
}

brazen_status *import_opsets(const OrtGraph *graph, model *model) {
    arena *arena = &model->arena;
    size_t count;
    ORT_TRY(Graph_GetNumOperatorSets, graph, &count);
    const char **domains = ARENA_NEW(arena, const char *, count);
    int64_t *versions = ARENA_NEW(arena, int64_t, count);
    STATUS_TRY_MEMORY(domains && versions);
    ORT_TRY(Graph_GetOperatorSets, graph, domains, versions, count);
    for (size_t index = 0; index < count; index++) {
        model_opset *opset = ARENA_APPEND(arena, model->opsets, model->opset_count);
        STATUS_TRY_MEMORY(opset && (opset->domain = arena_copy_string(arena, domains[index])));
        opset->version = (int)MIN(versions[index], INT32_MAX);
    }
    return NULL;
}

static brazen_status *import_captures(importer *importer, const OrtGraph *source, ort_values inputs,
                                      model_graph *graph) {
    hash_table defined = {.arena = importer->scratch};
    STATUS_TRY(ort_enter_names(&defined, inputs, graph));
    ort_node *nodes;
    size_t count;
    STATUS_TRY(ort_read_nodes(importer->scratch, source, &nodes, &count));
    for (const ort_node *node = nodes; node < nodes + count; node++) {
        for (size_t index = 0; index < node->captures.count; index++) {
            const ort_values capture = {&node->captures.items[index], 1};
            const char *name;
            bool is_weight;
            ORT_TRY(GetValueInfoName, *capture.items, &name);
            ORT_TRY(ValueInfo_IsConstantInitializer, *capture.items, &is_weight);
            if (is_weight || hash_table_find(&defined, name, strlen(name))) continue;
            STATUS_TRY(import_ports(importer, capture, &graph->inputs, &graph->input_count));
            STATUS_TRY(ort_enter_names(&defined, capture, graph));
        }
        STATUS_TRY(ort_enter_names(&defined, node->outputs, graph));
    }
    return NULL;
}

static brazen_status *import_model(const OrtGraph *graph, const ort_node *fused, arena *scratch,
                                   model *model) {
    const char *path;
    STATUS_TRY(ort_read_model_path(scratch, graph, &path));
    const model_options options = {.path = *path ? path : NULL};
    importer importer = {
        &model->arena, scratch, {model, &options, options.path, .files = {.arena = scratch}}};
    STATUS_TRY(import_opsets(graph, model));
    STATUS_TRY(import_graph(&importer, graph, fused->inputs, fused->outputs, &model->graph));
    STATUS_TRY(import_captures(&importer, graph, fused->inputs, &model->graph));
    return model_sort(model);
}

brazen_status *import_partition(const OrtGraph *graph, const ort_node *fused, model **model) {
    STATUS_TRY(model_create((brazen_allocator){0}, model));
    arena scratch = {0};
    brazen_status *status = import_model(graph, fused, &scratch, *model);
    arena_release(&scratch);
    if (status) model_destroy(*model);
    return status;
}
