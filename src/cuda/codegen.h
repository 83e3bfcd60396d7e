// Prints a program as a CUDA struct, for a kernel's template to call; see kernels/program.cuh.
#pragma once

#include "cuda/launch.h"

// Indices up to here are 32-bit, which leaves a template room to round them up.
enum { CUDA_NARROW_INDEX_LIMIT = INT32_MAX - (1 << 20) };

// Which of a program's loads are `Steady`, and which its template makes before it waits for earlier
// kernels.
typedef enum cuda_timing {
    CUDA_LATE,               // none is early; the steady ones vary along the lane axis alone
    CUDA_LANE_WEIGHTS_EARLY, // the weights among those are steady, and early
    CUDA_WEIGHTS_EARLY,      // all weights are
    CUDA_STEADY_EARLY,       // and so are the buffers that follow no product
    CUDA_ALL_EARLY,
} cuda_timing;

typedef struct cuda_program_form {
    const char *name; // of the struct
    // One call handles `lanes` neighbours along `lane_axis`, from a multiple of `lanes` on. That
    // is 0 or a power of two that divides the axis' extent.
    int lane_axis, lanes;
    uint32_t fixed_axes; // those whose extents the weights fix, so that they may be literals
    bool is_quick;       // its product is of narrow operands, so what follows need not be exact
    cuda_timing timing;
    const buffer *hands_on; // what it stores there is also its result
} cuda_program_form;

void cuda_generate(cuda_launch *launch, const program *program, cuda_program_form form);

// The largest power of two, up to `most`, that divides an extent.
static inline int cuda_lanes_dividing(int64_t extent, int most) {
    return (int)MIN(extent & -extent, most);
}

int cuda_count_loads(const program *program);

// The most lanes along `axis` that divide its extent and keep each access within 16 bytes.
int cuda_widest_lanes(const program *program, int axis);
