// The tactic that leaves a matmul's product to cuBLASLt.
#pragma once

#include "cuda/cublas.h"
#include "cuda/tactic.h"

extern const cuda_tactic cuda_vendor_tactics[];

// What the library is asked for. False if the kernel's buffers do not lie as it needs them.
bool cuda_vendor_product(const kernel *kernel, cublas_product *product);
