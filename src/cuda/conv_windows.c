// The host's side of kernels/conv_windows.cuh.
#include "cuda/conv.h"

bool conv_describe_windows(const kernel *kernel, const cuda_limits *limits, conv_problem *problem) {
    for (int source = 0; source < kernel->source_count; source++)
        if (kernel->sources[source]->count >= INT32_MAX / 2) return false;
    return kernel->source_count > 0 && !conv_is_depthwise(kernel->anchor) &&
           kernel->anchor->shape.rank < KERNEL_CONV_AXES &&
           conv_describe_any(kernel, limits, CONV_STEP, problem);
}

void conv_add_windows(cuda_launch *launch, const kernel *kernel, const conv_problem *problem) {
    const conv_axis *y = &problem->y, *x = &problem->x;
    cuda_add_buffers(launch, "sources", kernel->sources, kernel->source_count);
    conv_add_source_table(launch, kernel);
    cuda_add_space(launch, "pixels", &GRAPH_SHAPE(problem->batch, y->output, x->output),
                   UINT32_MAX);
    cuda_add_space(launch, "taps", &GRAPH_SHAPE(y->taps, x->taps, problem->inputs), UINT32_MAX);
    cuda_add_int(launch, "area", y->input * x->input);
    cuda_add_int(launch, "height", y->input);
    cuda_add_int(launch, "width", x->input);
    cuda_add_int(launch, "stride_y", y->stride);
    cuda_add_int(launch, "stride_x", x->stride);
    cuda_add_int(launch, "dilation_y", y->dilation);
    cuda_add_int(launch, "dilation_x", x->dilation);
    cuda_add_int(launch, "pad_y", y->pad);
    cuda_add_int(launch, "pad_x", x->pad);
}
