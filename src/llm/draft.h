// An ONNX decoder while it is written. Weights go to the data file as the graph names them, so one
// at a time is in memory. A draft keeps its first failure, so its calls nest without checks.
// Values are their names.
#pragma once

#include "base/thread_pool.h"
#include "llm/architecture.h"
#include "llm/checkpoint.h"
#include "llm/settings.h"
#include "model/edit.h"
#include "ops/op.h"

#define LLM_NODE(draft, ...) MODEL_NODE(&(draft)->editor, __VA_ARGS__)

typedef struct llm_draft {
    model_editor editor; // whose function's body becomes the graph
    const llm_settings *settings;
    const llm_decoder *decoder;
    const llm_checkpoint *checkpoint;
    thread_pool *pool;
    const brazen_progress *progress; // or null
    const char *data_name;
    os_sink data;
    uint64_t data_size;
    hash_table powers; // see probe.h
    brazen_status *status;
} llm_draft;

// Writes the weights, and gives the editor's model its graph. The `data` of each of its tensors
// points to a `model_place`.
brazen_status *llm_draft_decoder(llm_draft *draft);

// Tells of the layers that are done, and returns whether to go on.
bool llm_report(llm_draft *draft, const char *stage, int64_t layers_done);

static inline bool llm_failed(const llm_draft *draft) {
    return draft->status || draft->editor.failed;
}
static inline void llm_fail(llm_draft *draft, brazen_status *status) {
    draft->status = status_first(draft->status, status);
}

#define LLM_NAME(draft, ...)                                                                       \
    llm_checked_name(draft, arena_print(&(draft)->editor.model->arena, __VA_ARGS__))
static inline const char *llm_checked_name(llm_draft *draft, const char *name) {
    draft->editor.failed |= !name;
    return name ? name : "";
}

// --- Weights ---

// Any thread may read part of a row.
typedef struct llm_matrix {
    int64_t rows, columns;
    void (*read)(const void *self, int64_t row, int64_t first_column, int64_t count, float *values);
    const void *self;
    const float *input_powers; // of the columns, or null
    int64_t experts; // if above 0, the rows are those of so many matrices, and are stored as such
    // If its codes are to be kept: turns a row into one of the tensor that has them.
    const llm_tensor *(*locate_codes)(const void *self, int64_t *row);
} llm_matrix;

typedef enum llm_layout { LLM_AS_IT_IS, LLM_TRANSPOSED, LLM_VECTOR } llm_layout;

// Stores it in the model's float type, and returns `name`.
const char *llm_store_floats(llm_draft *draft, const char *name, llm_matrix matrix,
                             llm_layout layout);

// The names of a quantized matrix's tensors; "" for zero points that it has not.
typedef struct llm_quantized {
    const char *codes, *scales, *zero_points;
    int bits;
} llm_quantized;

// Stores it for MatMulNBits or QMoE, or for DequantizeLinear if the settings ask for QDQ.
llm_quantized llm_store_quantized(llm_draft *draft, const char *name, llm_matrix matrix,
                                  quantize_format format);
