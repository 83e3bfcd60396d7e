#include "cuda/cublas.h"

#include "base/format.h"
#include "base/number.h"
#include "base/os.h"
#include "cuda/toolkit.h"

enum { CUBLAS_ALIGNMENT = 16 };

static bool cublas_find_functions(cublas_library *library, void *file) {
    bool complete = true;
#define CUBLAS_FIND(name, parameters)                                                              \
    library->name = (int(*) parameters)os_find_function(file, #name);                              \
    complete &= library->name != NULL;
    CUBLAS_FUNCTIONS(CUBLAS_FIND)
#undef CUBLAS_FIND
    return complete;
}

static void cublas_seek(cublas_library *library, const cuda_driver *driver, arena *scratch) {
    for (int major = MIN(driver->version / 1000, TOOLKIT_NEWEST_MAJOR);
         major >= TOOLKIT_OLDEST_MAJOR; major--) {
        char name[32];
        format_into(name, sizeof name, TOOLKIT_CUBLAS, major);
        for (int place = 0; place < TOOLKIT_PLACES; place++) {
            void *file = cuda_toolkit_open(scratch, place, major, "cublas", name);
            if (!file || !cublas_find_functions(library, file)) continue;
            if (library->cublasLtCreate(&library->handle)) library->handle = NULL;
            return;
        }
    }
}

void cublas_close(cublas_library *library) {
    if (library->handle) library->cublasLtDestroy(library->handle);
}

// A product in the library's terms. Its matrices are column-major, so it is given the transpose of
// ours: the right operand comes first. Making one takes microseconds, so none is kept.
typedef struct cublas_call {
    cublas_object *operation, *layouts[CUBLAS_MATRICES], *preference;
    cublas_heuristic heuristic;
} cublas_call;

static bool cublas_lay_out(const cublas_library *library, const cublas_matrix *matrix,
                           int32_t batch, cublas_object **layout) {
    const int type = matrix->type == BRAZEN_FLOAT16    ? CUBLAS_FLOAT16
                     : matrix->type == BRAZEN_BFLOAT16 ? CUBLAS_BFLOAT16
                                                       : CUBLAS_FLOAT32;
    return !library->cublasLtMatrixLayoutCreate(layout, type, (uint64_t)matrix->length,
                                                (uint64_t)matrix->lines, matrix->stride) &&
           !library->cublasLtMatrixLayoutSetAttribute(*layout, CUBLAS_BATCH, &batch,
                                                      sizeof batch) &&
           !library->cublasLtMatrixLayoutSetAttribute(
               *layout, CUBLAS_BATCH_STRIDE, &matrix->batch_stride, sizeof matrix->batch_stride);
}

static bool cublas_describe(const cublas_library *library, const cublas_product *product,
                            cublas_call *call) {
    const int sums = product->allows_tf32 ? CUBLAS_SUMS_TF32 : CUBLAS_SUMS_FLOAT32;
    const int32_t first = product->matrices[CUBLAS_RIGHT].is_transposed,
                  second = product->matrices[CUBLAS_LEFT].is_transposed;
    bool works = !library->cublasLtMatmulDescCreate(&call->operation, sums, CUBLAS_FLOAT32) &&
                 !library->cublasLtMatmulDescSetAttribute(call->operation, CUBLAS_TRANSPOSES_FIRST,
                                                          &first, sizeof first) &&
                 !library->cublasLtMatmulDescSetAttribute(call->operation, CUBLAS_TRANSPOSES_SECOND,
                                                          &second, sizeof second);
    for (int index = 0; works && index < CUBLAS_MATRICES; index++)
        works = cublas_lay_out(library, &product->matrices[index], product->batch,
                               &call->layouts[index]);
    return works;
}

// It gets no workspace, and so sums in float32 throughout.
static bool cublas_choose(const cublas_library *library, cublas_call *call) {
    const uint32_t alignment = CUBLAS_ALIGNMENT;
    bool works = !library->cublasLtMatmulPreferenceCreate(&call->preference);
    for (int index = 0; works && index <= CUBLAS_MATRICES; index++)
        works = !library->cublasLtMatmulPreferenceSetAttribute(
            call->preference, CUBLAS_FIRST_ALIGNMENT + index, &alignment, sizeof alignment);
    cublas_object *const *layouts = call->layouts;
    int count = 0;
    return works &&
           !library->cublasLtMatmulAlgoGetHeuristic(
               library->handle, call->operation, layouts[CUBLAS_RIGHT], layouts[CUBLAS_LEFT],
               layouts[CUBLAS_RESULT], layouts[CUBLAS_RESULT], call->preference, 1,
               &call->heuristic, &count) &&
           count > 0;
}

static void cublas_release(const cublas_library *library, const cublas_call *call) {
    if (call->preference) library->cublasLtMatmulPreferenceDestroy(call->preference);
    for (int index = 0; index < CUBLAS_MATRICES; index++)
        if (call->layouts[index]) library->cublasLtMatrixLayoutDestroy(call->layouts[index]);
    if (call->operation) library->cublasLtMatmulDescDestroy(call->operation);
}

bool cublas_runs(cublas_library *library, const cuda_driver *driver, const cublas_product *product,
                 arena *scratch) {
    if (!library->was_sought) cublas_seek(library, driver, scratch);
    library->was_sought = true;
    cublas_call call = {0};
    const bool runs = library->handle && cublas_describe(library, product, &call) &&
                      cublas_choose(library, &call);
    cublas_release(library, &call);
    return runs;
}

brazen_status *cublas_launch(const cublas_library *library, const cublas_product *product,
                             void *const *addresses, driver_stream *stream) {
    static const float one = 1, zero = 0;
    char *starts[CUBLAS_MATRICES];
    for (int index = 0; index < CUBLAS_MATRICES; index++) {
        const cublas_matrix *matrix = &product->matrices[index];
        starts[index] = (char *)addresses[index] + matrix->offset * number_bytes(matrix->type);
    }
    cublas_call call = {0};
    cublas_object *const *layouts = call.layouts;
    const bool has_run =
        cublas_describe(library, product, &call) && cublas_choose(library, &call) &&
        !library->cublasLtMatmul(library->handle, call.operation, &one, starts[CUBLAS_RIGHT],
                                 layouts[CUBLAS_RIGHT], starts[CUBLAS_LEFT], layouts[CUBLAS_LEFT],
                                 &zero, starts[CUBLAS_RESULT], layouts[CUBLAS_RESULT],
                                 starts[CUBLAS_RESULT], layouts[CUBLAS_RESULT],
                                 call.heuristic.algorithm, NULL, 0, stream);
    cublas_release(library, &call);
    return has_run
               ? NULL
               : status_create(BRAZEN_DEVICE_ERROR,
                               "cuBLASLt fails on a matmul that it had accepted; set the option "
                               "`vendor_libraries` to `ignore`");
}
