// Compiles only if our declarations of NVIDIA's driver and libraries agree with their headers.
#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#endif
#include <cuda.h>
#if __has_include(<nccl.h>)
#include <nccl.h>
#endif
#include <nvrtc.h>

#include <type_traits>

#include "collective/module.h"
#include "collective/nccl.h"
#include "cuda/compiler.h"
#include "cuda/cublas.h"
#include "cuda/driver.h"

// The registers that a parameter is passed in; addresses on the device count as pointers.
template <class T> constexpr bool is_plain = std::is_integral_v<T> || std::is_enum_v<T>;
template <class A, class B> constexpr bool passed_alike() {
    using PointeeA = std::remove_pointer_t<A>;
    using PointeeB = std::remove_pointer_t<B>;
    if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B> && is_plain<PointeeB>)
        return sizeof(PointeeA) == sizeof(PointeeB);
    else
        return sizeof(A) == sizeof(B) && !std::is_floating_point_v<B>;
}

template <class R, class... A, class S, class... B>
constexpr bool called_alike(R (*)(A...), S (*)(B...)) {
    return passed_alike<R, S>() && (passed_alike<A, B>() && ...);
}

// NVIDIA's macros turn each name into its current symbol, which must be the one that we load.
// Only of cuEventElapsedTime do we take the first version, as the second needs CUDA 12.8.
#define TEXT(name) #name
#define SYMBOL_OF(name) TEXT(name)
#define CHECK_DRIVER(name, suffix, parameters)                                                     \
    static_assert(called_alike((driver_result(*) parameters) nullptr, &name), #name);              \
    static_assert(!__builtin_strcmp(#name #suffix, SYMBOL_OF(name)) ||                             \
                      !__builtin_strcmp(#name, "cuEventElapsedTime"),                              \
                  #name);
#define CHECK_PLAIN(name, parameters)                                                              \
    static_assert(called_alike((int(*) parameters) nullptr, &name), #name);
DRIVER_FUNCTIONS(CHECK_DRIVER)
COMPILER_FUNCTIONS(CHECK_PLAIN)

#define SAME_VALUE(ours, theirs) static_assert(int(DRIVER_##ours) == int(theirs))
SAME_VALUE(SUCCESS, CUDA_SUCCESS);
SAME_VALUE(INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
SAME_VALUE(OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME_VALUE(NO_DEVICE, CUDA_ERROR_NO_DEVICE);
SAME_VALUE(INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE);
SAME_VALUE(INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT);
SAME_VALUE(NOT_READY, CUDA_ERROR_NOT_READY);
SAME_VALUE(ILLEGAL_ADDRESS, CUDA_ERROR_ILLEGAL_ADDRESS);
SAME_VALUE(LAUNCH_FAILED, CUDA_ERROR_LAUNCH_FAILED);
SAME_VALUE(SYSTEM_DRIVER_MISMATCH, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
SAME_VALUE(MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME_VALUE(COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME_VALUE(COMPUTE_CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
SAME_VALUE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
           CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
SAME_VALUE(MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
SAME_VALUE(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME_VALUE(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME_VALUE(EVENT_DISABLE_TIMING, CU_EVENT_DISABLE_TIMING);
SAME_VALUE(MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_DEVICEMAP);
SAME_VALUE(PROGRAMMATIC_STREAM_SERIALIZATION,
           CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
SAME_VALUE(KERNEL_NODE_PORT_PROGRAMMATIC, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
SAME_VALUE(DEPENDENCY_TYPE_PROGRAMMATIC, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
SAME_VALUE(TENSOR_MAP_FLOAT16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
SAME_VALUE(TENSOR_MAP_TFLOAT32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
SAME_VALUE(TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_INTERLEAVE_NONE);
SAME_VALUE(TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE);
SAME_VALUE(TENSOR_MAP_SWIZZLE_32B, CU_TENSOR_MAP_SWIZZLE_32B);
SAME_VALUE(TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_64B);
SAME_VALUE(TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_SWIZZLE_128B);
SAME_VALUE(TENSOR_MAP_L2_PROMOTION_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
SAME_VALUE(TENSOR_MAP_FILL_ZEROS, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

#define SAME_SIZE(ours, theirs)                                                                    \
    static_assert(sizeof(ours) == sizeof(theirs) && alignof(ours) >= alignof(theirs))
#define SAME_PLACE(ours, our_field, theirs, their_field)                                           \
    static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field))
SAME_SIZE(driver_tensor_map, CUtensorMap);
SAME_SIZE(driver_launch_attribute, CUlaunchAttribute);
SAME_PLACE(driver_launch_attribute, value.flag, CUlaunchAttribute,
           value.programmaticStreamSerializationAllowed);
SAME_SIZE(driver_launch, CUlaunchConfig);
SAME_PLACE(driver_launch, block, CUlaunchConfig, blockDimX);
SAME_PLACE(driver_launch, shared_bytes, CUlaunchConfig, sharedMemBytes);
SAME_PLACE(driver_launch, stream, CUlaunchConfig, hStream);
SAME_PLACE(driver_launch, attributes, CUlaunchConfig, attrs);
SAME_PLACE(driver_launch, attribute_count, CUlaunchConfig, numAttrs);
SAME_SIZE(driver_kernel_node, CUDA_KERNEL_NODE_PARAMS);
SAME_PLACE(driver_kernel_node, grid, CUDA_KERNEL_NODE_PARAMS, gridDimX);
SAME_PLACE(driver_kernel_node, block, CUDA_KERNEL_NODE_PARAMS, blockDimX);
SAME_PLACE(driver_kernel_node, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
SAME_PLACE(driver_kernel_node, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
SAME_SIZE(driver_edge, CUgraphEdgeData);
SAME_PLACE(driver_edge, from_port, CUgraphEdgeData, from_port);
SAME_PLACE(driver_edge, type, CUgraphEdgeData, type);

#if __has_include(<cublasLt.h>)
CUBLAS_FUNCTIONS(CHECK_PLAIN)
SAME_SIZE(cublas_heuristic, cublasLtMatmulHeuristicResult_t);
#define SAME_NUMBER(ours, theirs) static_assert(int(CUBLAS_##ours) == int(theirs))
SAME_NUMBER(FLOAT32, CUDA_R_32F);
SAME_NUMBER(FLOAT16, CUDA_R_16F);
SAME_NUMBER(BFLOAT16, CUDA_R_16BF);
SAME_NUMBER(SUMS_FLOAT32, CUBLAS_COMPUTE_32F);
SAME_NUMBER(SUMS_TF32, CUBLAS_COMPUTE_32F_FAST_TF32);
SAME_NUMBER(TRANSPOSES_FIRST, CUBLASLT_MATMUL_DESC_TRANSA);
SAME_NUMBER(TRANSPOSES_SECOND, CUBLASLT_MATMUL_DESC_TRANSB);
SAME_NUMBER(BATCH, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
SAME_NUMBER(BATCH_STRIDE, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
SAME_NUMBER(FIRST_ALIGNMENT, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
SAME_NUMBER(FIRST_ALIGNMENT + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
#endif

#if __has_include(<nccl.h>)
NCCL_FUNCTIONS(CHECK_PLAIN)
SAME_SIZE(nccl_id, ncclUniqueId);
static_assert(int(NCCL_BYTE) == int(ncclUint8) && int(NCCL_SUM) == int(ncclSum));
constexpr int MPI_INT32_T = ncclInt32, MPI_INT64_T = ncclInt64, MPI_FLOAT = ncclFloat32,
              MPI_DOUBLE = ncclFloat64;
#define SAME_TYPE(ours, twin, number) static_assert(twin == number);
MODULE_SUMMED_TYPES(SAME_TYPE)
#endif
