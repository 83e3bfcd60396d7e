// How kernels/gemm_operands.cuh reads an operand of a matmul.
#pragma once

#include "cuda/tensor_core.h"

// An operand of a matmul, as lines along the depth.
typedef struct lines_operand {
    const buffer *buffer; // if its lines can be copied as they lie
    int64_t layout[3];    // then its offset, and its strides by batch and by line
    bool across;          // else, whether it is contiguous along the lines' axis
} lines_operand;

// `index` is 0 for the left operand, and 1 for the right one.
lines_operand lines_describe(const kernel *kernel, int index);
void lines_add(cuda_launch *launch, const kernel *kernel, const lines_operand *operand, int index);
