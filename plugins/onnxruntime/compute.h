// Runs one partition.
#pragma once

#include "ort.h"

// Takes the engine over, even if it fails. The engine's ports have the names of the fused node's.
// `stream` is the one to use when ONNX Runtime names none, and may be null.
brazen_status *compute_create(brazen_engine *engine, const ort_node *fused, void *stream,
                              OrtNodeComputeInfo **info);
void compute_destroy(OrtNodeComputeInfo *info);
