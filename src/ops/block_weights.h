// How ONNX Runtime's operators store codes of fewer than 8 bits.
#pragma once

#include "ops/op.h"

// The codes of `shape`, from bytes in which each row of the last axis starts on a new one, low bits
// first. `role` names the bytes in a message.
graph_value *op_unpack_codes(graph_builder *builder, graph_value *bytes, const char *role, int bits,
                             graph_shape shape);
