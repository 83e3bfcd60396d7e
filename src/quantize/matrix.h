// Turns the weight of a MatMul into the tensors of MatMulNBits, MatMulBnb4 or DequantizeLinear.
#pragma once

#include "base/thread_pool.h"
#include "model/model.h"
#include "quantize/settings.h"

// In the order of those operators' inputs.
enum { QUANTIZE_CODES, QUANTIZE_SCALES, QUANTIZE_ZERO_POINTS, QUANTIZE_PARTS };

// Whether it is a matrix of float32, float16 or bfloat16, and not empty.
bool quantize_matrix_accepts(const model_tensor *weight);

// The parts live in `arena`, and have no names yet. One that the form lacks is zeroed.
brazen_status *quantize_matrix(const model_tensor *weight, const quantize_settings *settings,
                               thread_pool *pool, arena *arena, model_tensor parts[QUANTIZE_PARTS]);

// The error of a weight that no finite scale fits.
brazen_status *quantize_refuse_weight(const model_tensor *weight);
