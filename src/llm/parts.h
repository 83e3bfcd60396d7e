// The nodes of the parts that decoders share: linear layers, embeddings and norms.
#pragma once

#include "llm/modules.h"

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

// RMS or layer normalization of the last axis, which has `width` elements.
const char *llm_norm(llm_draft *draft, const char *path, const char *x, int64_t width);

// Adds x, unless it is null, to `*residual`, and returns the norm of the sum.
const char *llm_add_and_norm(llm_draft *draft, const char *path, const char **residual,
                             const char *x);
