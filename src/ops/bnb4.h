// The two 4-bit floats of MatMulBnb4: weight = level of the code * largest magnitude of the block.
#pragma once

typedef enum op_bnb4_type { OP_BNB4_FP4, OP_BNB4_NF4 } op_bnb4_type; // as `quant_type` has them

enum { OP_BNB4_CODES = 16 };

// FP4 here is not ONNX's E2M1.
static const float op_bnb4_levels[][OP_BNB4_CODES] = {
    [OP_BNB4_FP4] = {0, 1.f / 192, 2.f / 3, 1, 1.f / 3, 0.5f, 1.f / 6, 0.25f, -0.f, -1.f / 192,
                     -2.f / 3, -1, -1.f / 3, -0.5f, -1.f / 6, -0.25f},
    [OP_BNB4_NF4] = {-1, -0.6961928f, -0.52507305f, -0.3949175f, -0.28444138f, -0.18477343f,
                     -0.091050036f, 0, 0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f,
                     0.562617f, 0.72295684f, 1},
};
