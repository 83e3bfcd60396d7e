// Context models: ONNX models in which our provider has replaced what it compiled by EPContext
// nodes. Each holds an engine, or names one in a bundle beside the model.
#pragma once

#include "model/model.h"

// The provider's name, and the `source` of its nodes.
#define EP_CONTEXT_SOURCE "BrazenExecutionProvider"
#define EP_CONTEXT_DOMAIN "com.microsoft"
#define EP_CONTEXT_OPERATOR "EPContext"

bool ep_context_is_node(const char *domain, const char *type);

// The attributes of one of our nodes.
typedef struct ep_context_node {
    bool is_embedded;
    os_mapping context; // an engine, or the bundle's relative path; a zero follows it
    const char *notes;  // the engine's key in the bundle
} ep_context_node;

// Replaces `*model`, which holds the node's attributes, by the engine's model, which then keeps it.
// After a failure, `*model` is as it was.
brazen_status *ep_context_open(const ep_context_node *node, const model_options *options,
                               model **model);

// Reads as `file_read_model` does, and opens a model that is one such node and nothing else.
model_reader ep_context_read;
