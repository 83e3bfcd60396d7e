// A launch is what a tactic makes of a kernel: its source, its grid and its arguments.
//
// The source is the defines, `#include "prelude.cuh"`, a struct `Arguments` with the fields added
// here, the generated code, and `#include` of the template. The template defines
//     extern "C" __global__ void ENTRY(const __grid_constant__ Arguments arguments)
// where ENTRY is its file's name without ".cu". Nothing from the model's text enters the source.
#pragma once

#include "backend/backend.h"
#include "base/text.h"

// The GPU as tactics may use it: a forced family lowers these.
typedef struct cuda_limits {
    int architecture; // 75, 86, 90, 120...
    int multiprocessors;
    int shared_bytes;            // of one block
    bool has_mma;                // products of 16-bit floats and 8-bit integers on the tensor cores
    bool is_turing;              // but not of bfloat16, and with no asynchronous copies
    bool has_float8;             // and those of 8-bit floats
    bool has_wgmma;              // and the tensor copy engine
    bool is_lowered;             // a multiprocessor has more room than `shared_bytes` says
    bool accumulates_narrow;     // the user allows sums of float16 products in float16
    bool allows_vendor;          // cuBLASLt may be tried
    const char *favoured_tactic; // runs every kernel that it can, so that it is tested; or null
} cuda_limits;

// Of each block: the driver's, and what our kernels' static arrays take up, with their alignment.
enum {
    CUDA_RESERVED_SHARED_BYTES = 1024,
    CUDA_STATIC_SHARED_BYTES = 1024,
    CUDA_HALF_MARGIN = 1280
};
enum { CUDA_MAX_ARGUMENT_BYTES = 4096, CUDA_TENSOR_MAP_RANK = 5 };

// A tiled tensor map, innermost axis first; zeros lie outside it.
typedef struct cuda_tensor_map {
    uint64_t extents[CUDA_TENSOR_MAP_RANK];
    uint64_t strides[CUDA_TENSOR_MAP_RANK - 1]; // in bytes, of all axes but the innermost
    uint32_t box[CUDA_TENSOR_MAP_RANK];
    int swizzle_bytes; // 32, 64 or 128
    int element_bytes; // 1, 2, or 4 for floats, which are rounded to TF32; 0 counts as 2
    uint32_t skips[CUDA_TENSOR_MAP_RANK]; // the elements of a box left out after each one copied
} cuda_tensor_map;

// Builds the views of a kernel's weights that a tactic reads.
typedef struct cuda_packing {
    graph_value *(*pack)(graph_builder *builder, const kernel *kernel, int variant);
    int variant;
} cuda_packing;

typedef enum cuda_binding_kind {
    CUDA_BIND_BUFFER,
    CUDA_BIND_FAULT_WORD,
    CUDA_BIND_WORKSPACE,
    CUDA_BIND_WEIGHTS,
    CUDA_BIND_FAULT_NUMBER,
} cuda_binding_kind;

// A field of the arguments that is filled in later, as it differs between the runs of a launch or
// between the kernels that share it.
typedef struct cuda_binding {
    size_t offset;
    cuda_binding_kind kind;
    const buffer *buffer;
    const cuda_tensor_map *map; // over the buffer; null for a plain pointer
    cuda_packing packing;
    uint32_t fault;
    bool is_read_early;
} cuda_binding;

// It keeps its first failure, so its calls need no checks.
typedef struct cuda_launch {
    arena *arena;
    const cuda_limits *limits;
    brazen_status *status;

    const char *entry;
    text defines, fields, generated;
    int64_t blocks;
    uint32_t threads, shared_bytes;
    // The template calls `wait_for_earlier_kernels()` before it touches any memory but weights,
    // so it may start while they finish.
    bool starts_early;
    // It needs at most `cuda_half_bytes`, and half of the registers, and is best run with a block
    // on each multiprocessor, beside one of the kernel before or after it.
    bool takes_half;
    bool uses_workspace;
    // What cuBLASLt computes first, from the three pointers that the arguments start with. Then
    // there may be no blocks.
    const struct cublas_product *vendor_product;

    unsigned char *arguments; // the bytes of `Arguments`
    size_t argument_bytes, argument_alignment;
    size_t field_bytes, argument_capacity;
    cuda_binding *bindings;
    size_t binding_count;
} cuda_launch;

// The dynamic shared memory with which two blocks fit on a multiprocessor, and a margin is left.
static inline int cuda_half_bytes(const cuda_limits *limits) {
    return (limits->shared_bytes - CUDA_RESERVED_SHARED_BYTES) / 2 - CUDA_STATIC_SHARED_BYTES -
           CUDA_HALF_MARGIN;
}

void cuda_launch_init(cuda_launch *launch, arena *arena, const cuda_limits *limits);
brazen_status *cuda_launch_source(cuda_launch *launch, const char **source);

// A null status changes nothing.
void cuda_launch_fail(cuda_launch *launch, brazen_status *status);
// Zeroed. Null, and a failed launch, if there is no memory.
void *cuda_launch_allocate(cuda_launch *launch, size_t count, size_t size);

void cuda_define(cuda_launch *launch, const char *name, int64_t value);
void cuda_define_text(cuda_launch *launch, const char *name, const char *value);
void cuda_define_list(cuda_launch *launch, const char *name, const int64_t *values, int count);

// Each adds a field to `Arguments`.
void cuda_add_field(cuda_launch *launch, const char *type, const char *name, const void *bytes,
                    size_t size);
void cuda_add_int(cuda_launch *launch, const char *name, int64_t value);
void cuda_add_long(cuda_launch *launch, const char *name, int64_t value);
void cuda_add_divisor(cuda_launch *launch, const char *name, int64_t value);
// A `Space`, which turns a flat index into coordinates on those of the `axes` that have their bit.
void cuda_add_space(cuda_launch *launch, const char *name, const graph_shape *space, uint32_t axes);
// A pointer to the buffer's elements, in their storage type.
void cuda_add_buffer(cuda_launch *launch, const char *name, const buffer *buffer);
// Says of a buffer that has been added that the template reads it before its wait. The launch then
// starts early only if whatever wrote the buffer is sure to have finished.
void cuda_read_early(cuda_launch *launch, const buffer *buffer);
// An array of such pointers, for buffers of one type.
void cuda_add_buffers(cuda_launch *launch, const char *name, const buffer *const *buffers,
                      int count);
void cuda_add_weights(cuda_launch *launch, const char *name, brazen_type type,
                      cuda_packing packing);
// An array of `TensorMap`.
void cuda_add_tensor_maps(cuda_launch *launch, const char *name, const buffer *const *buffers,
                          const cuda_tensor_map *maps, int count);
// An array of one, over packed weights.
void cuda_add_weights_map(cuda_launch *launch, const char *name, cuda_packing packing,
                          const cuda_tensor_map *map);
// A `Fault`, which reports the schedule's fault of that number.
void cuda_add_fault(cuda_launch *launch, const char *name, uint32_t fault);
// An `unsigned *` to memory in which a kernel's blocks can meet. It starts with counters, which
// are zero and must be left so; the rest holds anything. After it lies the mailbox of
// kernels/mailbox.cuh.
enum { CUDA_MAILBOX_BYTES = 1 << 20 };
enum { CUDA_WORKSPACE_BYTES = 1 << 20, CUDA_WORKSPACE_COUNTERS = 1024 };
void cuda_add_workspace(cuda_launch *launch, const char *name);

// In kernel source, the type of an element in memory, and of one in a register.
const char *cuda_type_name(brazen_type type);
const char *cuda_compute_type_name(brazen_type type);
