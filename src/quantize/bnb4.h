// Rounds a block of weights to the 4-bit floats of MatMulBnb4.
#pragma once

#include "base/common.h"
#include "ops/bnb4.h"

// Packs two codes into a byte, the first in the high bits. Returns the block's largest magnitude,
// which is not finite if a weight is not.
float quantize_bnb4_block(op_bnb4_type type, const float *weights, int64_t count, uint8_t *packed);
