// The part of NVIDIA's driver API that we call. It is loaded at run time, and declared here so that
// building needs no toolkit; tests/standin/declarations.cpp compares it with NVIDIA's header.
#pragma once

#include "base/status.h"

typedef enum driver_result {
    DRIVER_SUCCESS = 0,
    DRIVER_INVALID_VALUE = 1,
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NO_DEVICE = 100,
    DRIVER_INVALID_IMAGE = 200,
    DRIVER_INVALID_CONTEXT = 201,
    DRIVER_NOT_READY = 600,
    DRIVER_ILLEGAL_ADDRESS = 700,
    DRIVER_LAUNCH_FAILED = 719,
    DRIVER_SYSTEM_DRIVER_MISMATCH = 803,
} driver_result;

enum {
    DRIVER_MULTIPROCESSOR_COUNT = 16,
    DRIVER_COMPUTE_CAPABILITY_MAJOR = 75,
    DRIVER_COMPUTE_CAPABILITY_MINOR = 76,
    DRIVER_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    DRIVER_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    DRIVER_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
    DRIVER_MEMHOSTALLOC_DEVICEMAP = 2,
    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_CAPTURE_RELAXED = 2,
    DRIVER_EVENT_DISABLE_TIMING = 2,
    DRIVER_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    DRIVER_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
    DRIVER_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
    DRIVER_TENSOR_MAP_UINT8 = 0,
    DRIVER_TENSOR_MAP_FLOAT16 = 6,
    DRIVER_TENSOR_MAP_TFLOAT32 = 11,
    DRIVER_TENSOR_MAP_INTERLEAVE_NONE = 0,
    DRIVER_TENSOR_MAP_SWIZZLE_NONE = 0,
    DRIVER_TENSOR_MAP_SWIZZLE_32B = 1,
    DRIVER_TENSOR_MAP_SWIZZLE_64B = 2,
    DRIVER_TENSOR_MAP_SWIZZLE_128B = 3,
    DRIVER_TENSOR_MAP_L2_PROMOTION_128B = 2,
    DRIVER_TENSOR_MAP_FILL_ZEROS = 0,
};

typedef struct driver_context driver_context;
typedef struct driver_stream driver_stream;
typedef struct driver_event driver_event;
typedef struct driver_module driver_module;
typedef struct driver_function driver_function;
typedef struct driver_graph driver_graph;
typedef struct driver_node driver_node;
typedef struct driver_executable driver_executable;

typedef struct driver_uuid {
    char bytes[16];
} driver_uuid;

typedef struct driver_launch_attribute {
    int id;
    union {
        int flag;
        uint64_t padding[8];
    } value;
} driver_launch_attribute;

typedef struct driver_launch {
    unsigned grid[3], block[3], shared_bytes;
    driver_stream *stream;
    driver_launch_attribute *attributes;
    unsigned attribute_count;
} driver_launch;

typedef struct driver_kernel_node {
    driver_function *function;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
    void *library_kernel;
    driver_context *context;
} driver_kernel_node;

typedef struct driver_edge {
    unsigned char from_port, to_port, type, reserved[5];
} driver_edge;

typedef struct driver_tensor_map {
    __attribute__((aligned(128))) uint64_t opaque[16];
} driver_tensor_map;

// X(name, the version in its symbol, parameters). Addresses on the device are pointers here.
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuDriverGetVersion, , (int *))                                                               \
    X(cuGetErrorString, , (driver_result, const char **))                                          \
    X(cuInit, , (unsigned))                                                                        \
    X(cuDeviceGetCount, , (int *))                                                                 \
    X(cuDeviceGet, , (int *, int))                                                                 \
    X(cuDeviceGetName, , (char *, int, int))                                                       \
    X(cuDeviceGetUuid, _v2, (driver_uuid *, int))                                                  \
    X(cuDeviceGetAttribute, , (int *, int, int))                                                   \
    X(cuDevicePrimaryCtxRetain, , (driver_context **, int))                                        \
    X(cuDevicePrimaryCtxRelease, _v2, (int))                                                       \
    X(cuCtxPushCurrent, _v2, (driver_context *))                                                   \
    X(cuCtxPopCurrent, _v2, (driver_context **))                                                   \
    X(cuMemGetInfo, _v2, (size_t *, size_t *))                                                     \
    X(cuMemAlloc, _v2, (void **, size_t))                                                          \
    X(cuMemFree, _v2, (void *))                                                                    \
    X(cuMemHostAlloc, , (void **, size_t, unsigned))                                               \
    X(cuMemHostGetDevicePointer, _v2, (void **, void *, unsigned))                                 \
    X(cuMemFreeHost, , (void *))                                                                   \
    X(cuMemcpyAsync, , (void *, const void *, size_t, driver_stream *))                            \
    X(cuMemcpyHtoDAsync, _v2, (void *, const void *, size_t, driver_stream *))                     \
    X(cuMemcpyDtoHAsync, _v2, (void *, const void *, size_t, driver_stream *))                     \
    X(cuMemcpyDtoDAsync, _v2, (void *, const void *, size_t, driver_stream *))                     \
    X(cuMemsetD8Async, , (void *, unsigned char, size_t, driver_stream *))                         \
    X(cuStreamCreate, , (driver_stream **, unsigned))                                              \
    X(cuStreamDestroy, _v2, (driver_stream *))                                                     \
    X(cuStreamSynchronize, , (driver_stream *))                                                    \
    X(cuStreamIsCapturing, , (driver_stream *, int *))                                             \
    X(cuStreamBeginCapture, _v2, (driver_stream *, int))                                           \
    X(cuStreamEndCapture, , (driver_stream *, driver_graph **))                                    \
    X(cuEventCreate, , (driver_event **, unsigned))                                                \
    X(cuEventDestroy, _v2, (driver_event *))                                                       \
    X(cuEventRecord, , (driver_event *, driver_stream *))                                          \
    X(cuEventQuery, , (driver_event *))                                                            \
    X(cuEventSynchronize, , (driver_event *))                                                      \
    X(cuStreamWaitEvent, , (driver_stream *, driver_event *, unsigned))                            \
    X(cuEventElapsedTime, , (float *, driver_event *, driver_event *))                             \
    X(cuModuleLoadData, , (driver_module **, const void *))                                        \
    X(cuModuleUnload, , (driver_module *))                                                         \
    X(cuModuleGetFunction, , (driver_function **, driver_module *, const char *))                  \
    X(cuFuncSetAttribute, , (driver_function *, int, int))                                         \
    X(cuLaunchKernelEx, , (const driver_launch *, driver_function *, void **, void **))            \
    X(cuGraphCreate, , (driver_graph **, unsigned))                                                \
    X(cuGraphDestroy, , (driver_graph *))                                                          \
    X(cuGraphAddKernelNode, _v2,                                                                   \
      (driver_node **, driver_graph *, driver_node *const *, size_t, const driver_kernel_node *))  \
    X(cuGraphAddChildGraphNode, ,                                                                  \
      (driver_node **, driver_graph *, driver_node *const *, size_t, driver_graph *))              \
    X(cuGraphAddDependencies, _v2,                                                                 \
      (driver_graph *, driver_node *const *, driver_node *const *, const driver_edge *, size_t))   \
    X(cuGraphInstantiateWithFlags, , (driver_executable **, driver_graph *, unsigned long long))   \
    X(cuGraphExecKernelNodeSetParams, _v2,                                                         \
      (driver_executable *, driver_node *, const driver_kernel_node *))                            \
    X(cuGraphExecChildGraphNodeSetParams, , (driver_executable *, driver_node *, driver_graph *))  \
    X(cuGraphExecDestroy, , (driver_executable *))                                                 \
    X(cuGraphLaunch, , (driver_executable *, driver_stream *))                                     \
    X(cuTensorMapEncodeTiled, ,                                                                    \
      (driver_tensor_map *, int, uint32_t, void *, const uint64_t *, const uint64_t *,             \
       const uint32_t *, const uint32_t *, int, int, int, int))

typedef struct cuda_driver {
    int version; // of the CUDA that it supports: 12080 for 12.8
#define DRIVER_FIELD(name, suffix, parameters) driver_result(*name) parameters;
    DRIVER_FUNCTIONS(DRIVER_FIELD)
#undef DRIVER_FIELD
} cuda_driver;

// Loads the driver and starts it.
brazen_status *cuda_driver_load(cuda_driver *driver);

// Null for success.
brazen_status *cuda_driver_status(const cuda_driver *driver, driver_result result,
                                  const char *function);

#define DRIVER_CALL(driver, function, ...)                                                         \
    cuda_driver_status(driver, (driver)->function(__VA_ARGS__), #function)
#define DRIVER_TRY(driver, function, ...) STATUS_TRY(DRIVER_CALL(driver, function, __VA_ARGS__))
