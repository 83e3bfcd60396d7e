// Where ONNX Runtime has no GroupQueryAttention, as for fp32 on CUDA, onnxruntime-genai's builder
// writes MultiHeadAttention, with a causal mask and a cache that is copied at every step.
#pragma once

#include "model/model.h"

// Turns each such node into a GroupQueryAttention that still lacks its lengths.
brazen_status *generate_regroup(model *model);
