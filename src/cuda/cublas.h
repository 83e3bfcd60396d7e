// The part of cuBLASLt that we call. It is looked for when a kernel first has a use for it, and
// nothing requires it. tests/standin/declarations.cpp compares this with NVIDIA's header.
#pragma once

#include "base/memory.h"
#include "cuda/driver.h"

enum {
    CUBLAS_FLOAT32 = 0,
    CUBLAS_FLOAT16 = 2,
    CUBLAS_BFLOAT16 = 14,
    CUBLAS_SUMS_FLOAT32 = 68,
    CUBLAS_SUMS_TF32 = 77,
    CUBLAS_TRANSPOSES_FIRST = 3,
    CUBLAS_TRANSPOSES_SECOND = 4,
    CUBLAS_BATCH = 5,
    CUBLAS_BATCH_STRIDE = 6,
    CUBLAS_FIRST_ALIGNMENT = 5, // the other three matrices follow
};

typedef struct cublas_object cublas_object; // a handle, or any of the descriptions

typedef struct cublas_heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state, rest[5];
} cublas_heuristic;

// X(name, parameters). Each returns 0 for success.
#define CUBLAS_FUNCTIONS(X)                                                                        \
    X(cublasLtCreate, (cublas_object **))                                                          \
    X(cublasLtDestroy, (cublas_object *))                                                          \
    X(cublasLtMatmulDescCreate, (cublas_object **, int, int))                                      \
    X(cublasLtMatmulDescSetAttribute, (cublas_object *, int, const void *, size_t))                \
    X(cublasLtMatmulDescDestroy, (cublas_object *))                                                \
    X(cublasLtMatrixLayoutCreate, (cublas_object **, int, uint64_t, uint64_t, int64_t))            \
    X(cublasLtMatrixLayoutSetAttribute, (cublas_object *, int, const void *, size_t))              \
    X(cublasLtMatrixLayoutDestroy, (cublas_object *))                                              \
    X(cublasLtMatmulPreferenceCreate, (cublas_object **))                                          \
    X(cublasLtMatmulPreferenceSetAttribute, (cublas_object *, int, const void *, size_t))          \
    X(cublasLtMatmulPreferenceDestroy, (cublas_object *))                                          \
    X(cublasLtMatmulAlgoGetHeuristic,                                                              \
      (cublas_object *, cublas_object *, cublas_object *, cublas_object *, cublas_object *,        \
       cublas_object *, cublas_object *, int, cublas_heuristic *, int *))                          \
    X(cublasLtMatmul,                                                                              \
      (cublas_object *, cublas_object *, const void *, const void *, cublas_object *,              \
       const void *, cublas_object *, const void *, const void *, cublas_object *, void *,         \
       cublas_object *, const void *, void *, size_t, driver_stream *))

// Ready for use when zeroed.
typedef struct cublas_library {
    bool was_sought;
    cublas_object *handle; // null unless it was found
#define CUBLAS_FIELD(name, parameters) int(*name) parameters;
    CUBLAS_FUNCTIONS(CUBLAS_FIELD)
#undef CUBLAS_FIELD
} cublas_library;

// A batch of matrices, each of `lines` that are `stride` apart. All counts are in elements.
typedef struct cublas_matrix {
    brazen_type type;
    int64_t lines, length, offset, stride, batch_stride;
    bool is_transposed; // its lines are columns
} cublas_matrix;

enum { CUBLAS_LEFT, CUBLAS_RIGHT, CUBLAS_RESULT, CUBLAS_MATRICES };

typedef struct cublas_product {
    cublas_matrix matrices[CUBLAS_MATRICES];
    int32_t batch;
    bool allows_tf32;
} cublas_product;

// These need the GPU's context to be current.

// Whether the library is installed, and has a kernel for the product. One thread at a time may ask.
bool cublas_runs(cublas_library *library, const cuda_driver *driver, const cublas_product *product,
                 arena *scratch);
// The addresses are aligned to 16 bytes.
brazen_status *cublas_launch(const cublas_library *library, const cublas_product *product,
                             void *const *addresses, driver_stream *stream);
void cublas_close(cublas_library *library);
