#include "engine/ep_context.h"

#include <string.h>

#include "engine/bundle.h"
#include "engine/file.h"
#include "model/external_data.h"

bool ep_context_is_node(const char *domain, const char *type) {
    return strcmp(type, EP_CONTEXT_OPERATOR) == 0 && strcmp(domain, EP_CONTEXT_DOMAIN) == 0;
}

// --- One node ---

static brazen_status *ep_context_read_bundled(const ep_context_node *node, model_options options,
                                              model *outer, model **inner) {
    external_data external = {outer, &options, options.path, .files = {.arena = &outer->arena}};
    const char *location = (const char *)node->context.bytes;
    os_mapping bundle, engine;
    STATUS_TRY(external_data_open(&external, location, &bundle));
    STATUS_TRY_AT(bundle_find_engine(bundle, node->notes, &engine), "%s", location);
    STATUS_TRY_AT(bundle_check_weights(bundle), "%s", location);
    options.lent_files = &(model_lent_file){BUNDLE_LOCATION, bundle.bytes, bundle.size};
    options.lent_file_count = 1;
    return status_at(file_read_model(engine.bytes, engine.size, &options, inner), "%s", location);
}

brazen_status *ep_context_open(const ep_context_node *node, const model_options *options,
                               model **outer) {
    model *inner = NULL;
    STATUS_TRY(node->is_embedded
                   ? file_read_model(node->context.bytes, node->context.size, options, &inner)
                   : ep_context_read_bundled(node, *options, *outer, &inner));
    inner->container = *outer;
    *outer = inner;
    return NULL;
}

// --- A whole model ---

static const model_attribute *ep_context_attribute(const model_node *node, const char *name,
                                                   model_attribute_kind kind) {
    for (size_t index = 0; index < node->attribute_count; index++) {
        const model_attribute *attribute = &node->attributes[index];
        if (strcmp(attribute->name, name) == 0 && attribute->kind == kind && !attribute->reference)
            return attribute;
    }
    return NULL;
}

static os_mapping ep_context_bytes(const model_node *node, const char *name) {
    const model_attribute *attribute = ep_context_attribute(node, name, MODEL_STRING);
    if (!attribute) return (os_mapping){(const uint8_t *)"", 0};
    return (os_mapping){(const uint8_t *)attribute->strings[0], attribute->string_size};
}

static brazen_status *ep_context_check(const model_graph *graph, const model_node *node) {
    const char *source = (const char *)ep_context_bytes(node, "source").bytes;
    if (strcmp(source, EP_CONTEXT_SOURCE) != 0)
        return status_create(BRAZEN_UNSUPPORTED,
                             "it was compiled by another provider, '%s'; open the original model",
                             source);
    if (graph->node_count == 1) return NULL;
    return status_create(BRAZEN_UNSUPPORTED,
                         "it is only a part of the model; run that in ONNX Runtime, with brazen's "
                         "provider");
}

// The outer graph has the ports in the user's order, and the defaults of inputs.
static brazen_status *ep_context_adopt(model *inner, const model *outer) {
    model_graph *graph = &inner->graph;
    for (size_t index = 0; index < outer->graph.weight_count; index++) {
        model_tensor *weight = ARENA_APPEND(&inner->arena, graph->weights, graph->weight_count);
        STATUS_TRY_MEMORY(weight);
        *weight = outer->graph.weights[index];
    }
    graph->name = outer->graph.name;
    graph->inputs = outer->graph.inputs;
    graph->input_count = outer->graph.input_count;
    graph->outputs = outer->graph.outputs;
    graph->output_count = outer->graph.output_count;
    inner->metadata = outer->metadata;
    inner->metadata_count = outer->metadata_count;
    inner->producer = outer->producer;
    inner->domain = outer->domain;
    inner->description = outer->description;
    inner->version = outer->version;
    return model_sort(inner);
}

static brazen_status *ep_context_unwrap(const model_options *options, model **model) {
    const struct model *outer = *model;
    const model_node *node = outer->graph.nodes;
    size_t left = outer->graph.node_count;
    for (; left > 0 && !ep_context_is_node(node->domain, node->type); left--) node++;
    if (left == 0) return NULL;
    STATUS_TRY(model_at_node(ep_context_check(&outer->graph, node), node));
    const model_attribute *mode = ep_context_attribute(node, "embed_mode", MODEL_INTEGER);
    const ep_context_node attributes = {!mode || mode->integers[0],
                                        ep_context_bytes(node, "ep_cache_context"),
                                        (const char *)ep_context_bytes(node, "notes").bytes};
    STATUS_TRY(model_at_node(ep_context_open(&attributes, options, model), node));
    return ep_context_adopt(*model, outer);
}

brazen_status *ep_context_read(const void *bytes, size_t size, const model_options *options,
                               model **model) {
    STATUS_TRY(file_read_model(bytes, size, options, model));
    brazen_status *status = ep_context_unwrap(options, model);
    if (status) {
        model_destroy(*model);
        *model = NULL;
    }
    return status;
}
