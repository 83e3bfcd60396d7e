// Chooses the nodes that we take, and groups them.
#pragma once

#include "ort.h"

// What partitioning remembers of a session, since ONNX Runtime asks several times.
typedef struct partition_state {
    bool on_gpu;
    bool gets_captures; // a partition can have inputs that only its subgraphs read
    brazen_logger logger;
    hash_table reported; // the lines that the log has had
    const char **inputs; // of the model
    size_t input_count;
} partition_state;

brazen_status *partition_graph(partition_state *state, const OrtGraph *graph,
                               OrtEpGraphSupportInfo *claims);
