#include "generate/identity.h"

#include "base/number.h"

enum { SAMPLED_BYTES = 256 };

static hash identify_node(hash identity, const model_node *node) {
    identity = hash_string(identity, node->type);
    for (size_t index = 0; index < node->input_count; index++)
        identity = hash_string(identity, node->inputs[index]);
    for (size_t index = 0; index < node->attribute_count; index++) {
        const model_attribute *value = &node->attributes[index];
        if (value->kind == MODEL_INTEGER)
            identity = hash_bytes(identity, value->integers, sizeof(int64_t));
        if (value->kind == MODEL_FLOAT)
            identity = hash_bytes(identity, value->floats, sizeof(float));
    }
    return identity;
}

static hash identify_weight(hash identity, const model *model, const model_tensor *weight) {
    const size_t size = number_packed_size(weight->type, weight->count);
    const size_t sampled = weight->type == BRAZEN_STRING ? 0 : MIN(size, SAMPLED_BYTES);
    identity = hash_bytes(identity, &size, sizeof size);
    if (sampled == 0) return identity;
    identity = hash_bytes(identity, weight->data, sampled);
    identity = hash_bytes(identity, (const char *)weight->data + size - sampled, sampled);
    model_release_pages(model, weight->data, size);
    return identity;
}

hash generate_identify(const model *model) {
    const model_graph *graph = &model->graph;
    hash identity = {0};
    for (size_t index = 0; index < graph->node_count; index++)
        identity = identify_node(identity, &graph->nodes[index]);
    for (size_t index = 0; index < graph->weight_count; index++)
        identity = identify_weight(identity, model, &graph->weights[index]);
    return identity;
}
