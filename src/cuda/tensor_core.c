#include "cuda/tensor_core.h"

enum { MEMORY_BYTES_PER_CYCLE = 12 };  // of one multiprocessor's share, roughly, on any of our GPUs
enum { RESERVED_SHARED_BYTES = 1024 }; // by the driver, for each block

bool tensor_core_takes(const cuda_limits *limits, brazen_type type) {
    return limits->has_mma &&
           (type == BRAZEN_FLOAT16 || (type == BRAZEN_BFLOAT16 && !limits->is_turing));
}

bool tensor_core_sums_narrow(const cuda_limits *limits, const kernel *kernel) {
    return limits->accumulates_narrow && !limits->has_wgmma && kernel->kind != KERNEL_ATTENTION &&
           kernel->operand_type == BRAZEN_FLOAT16;
}

void tensor_core_define(cuda_launch *launch, const kernel *kernel) {
    cuda_define_text(launch, "OPERAND", cuda_type_name(kernel->operand_type));
    cuda_define(launch, "WGMMA", launch->limits->has_wgmma);
    cuda_define(launch, "NARROW_SUMS", tensor_core_sums_narrow(launch->limits, kernel));
    if (launch->limits->is_turing) cuda_define(launch, "TURING", 1);
}

double tensor_core_memory_cycles(const kernel *kernel, const cuda_limits *limits) {
    return kernel_bytes(kernel) / (MEMORY_BYTES_PER_CYCLE * limits->multiprocessors);
}

int64_t tensor_core_shared_budget(const cuda_limits *limits, int64_t blocks) {
    return ((limits->shared_bytes + RESERVED_SHARED_BYTES) / blocks - RESERVED_SHARED_BYTES) / 128 *
           128;
}

graph_value *tensor_core_pad(graph_builder *builder, graph_value *x, int axis, int64_t multiple) {
    const int64_t extent = x->shape.extents[axis];
    return graph_pad(builder, x, axis, 0, round_up(extent, multiple) - extent, NULL);
}
