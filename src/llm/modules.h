// Finds a decoder's weights in its checkpoint. A `path` is a module's name, such as
// "model.layers.0.mlp.up_proj".
#pragma once

#include "llm/draft.h"

#define LLM_LAST_NORM "model.norm"

enum { LLM_MOST_PIECES = 3 };

// The rows of several tensors, one after another.
typedef struct llm_stack {
    struct llm_piece {
        const llm_tensor *tensor; // null for zeros
        int64_t first_row, rows;
    } pieces[LLM_MOST_PIECES];
    int64_t rows, columns;
} llm_stack;

typedef struct llm_linear {
    llm_stack weights, biases; // each bias is a row
    int count;
    bool has_bias;
} llm_linear;

// Turns a row of a stack into one of the tensor that it returns.
const llm_tensor *llm_locate_row(const void *self, int64_t *row);

// These read a stack as an `llm_matrix`.
void llm_read_weights(const void *self, int64_t row, int64_t first, int64_t count, float *values);
void llm_read_bias(const void *self, int64_t row, int64_t first, int64_t count, float *values);

// All of one module.
llm_linear llm_linear_of(llm_draft *draft, const char *path, int64_t inputs, int64_t outputs);

const char *llm_path_in(llm_draft *draft, int layer, const char *module);

// A layer's projections, whether the checkpoint has them fused or apart.
llm_linear llm_qkv_of(llm_draft *draft, int layer);
llm_linear llm_out_of(llm_draft *draft, int layer);

// Of its MLP, or if it has experts, of one of them.
llm_linear llm_mlp_of(llm_draft *draft, int layer, int64_t expert, llm_projection projection);

typedef struct llm_gains {
    const llm_tensor *tensor;
    float offset;
} llm_gains;

llm_gains llm_gains_of(llm_draft *draft, const char *path, int64_t width);
llm_gains llm_norm_bias_of(llm_draft *draft, const char *path, int64_t width);
void llm_read_gains(const void *self, int64_t row, int64_t first, int64_t count, float *values);
