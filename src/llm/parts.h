// The parts that decoders share. A `path` is a module's name, such as "model.layers.0.mlp.up_proj".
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

// A linear layer's weights as the file has them: quantized, or else as floats.
typedef struct llm_stored {
    llm_quantized quantized; // with 0 bits for floats
    const char *floats;
    llm_layout layout; // of the floats
    int64_t inputs, outputs;
    const int64_t *order; // in which they take their inputs, or null
} llm_stored;

// "model.layers.0.mlp.up_proj" has the node "/model/layers.0/mlp/up_proj/MatMul".
const char *llm_node_name(llm_draft *draft, const char *path, const char *type);

// The bits of the weights of a module's node: `bits`, or 0 if the settings leave it as floats.
int llm_bits_for(llm_draft *draft, const char *path, const char *type, int bits);

llm_stored llm_store(llm_draft *draft, const char *path, const llm_linear *linear, int bits,
                     llm_layout layout, const float *input_powers);

// These give the node that reads the weights the name that upstream's builder does.
const char *llm_multiply(llm_draft *draft, const char *path, const char *x,
                         const llm_stored *weights);
const char *llm_look_up(llm_draft *draft, const char *path, const char *ids,
                        const llm_stored *table);

// Stores a linear layer, and applies it.
const char *llm_project(llm_draft *draft, const char *path, const char *x, const llm_linear *linear,
                        int bits);

const char *llm_scalar(llm_draft *draft, double value);
const char *llm_slice(llm_draft *draft, const char *x, int axis, int64_t start, int64_t end);

typedef struct llm_gains {
    const llm_tensor *tensor;
    float offset;
} llm_gains;

llm_gains llm_gains_of(llm_draft *draft, const char *path, int64_t width);
llm_gains llm_norm_bias_of(llm_draft *draft, const char *path, int64_t width);
void llm_read_gains(const void *self, int64_t row, int64_t first, int64_t count, float *values);

// RMS or layer normalization of the last axis, which has `width` elements.
const char *llm_norm(llm_draft *draft, const char *path, const char *x, int64_t width);

// Adds x, unless it is null, to `*residual`, and returns the norm of the sum.
const char *llm_add_and_norm(llm_draft *draft, const char *path, const char **residual,
                             const char *x);
