// Reads ONNX Runtime's graph into a model of ours.
#pragma once

#include "ort.h"

// The model has the fused node's ports, and an input for each value that ONNX Runtime has left out
// of those because only subgraphs read it. It keeps nothing of ONNX Runtime's: a weight in an
// external file is mapped again, and any other is copied.
brazen_status *import_partition(const OrtGraph *graph, const ort_node *fused, model **model);

brazen_status *import_opsets(const OrtGraph *graph, model *model);

// What a port cannot describe, such as a map or a complex number, has the type IMPORT_FOREIGN.
#define IMPORT_FOREIGN ((brazen_type)255)
brazen_status *import_port(arena *arena, const OrtValueInfo *value, brazen_port *port);
