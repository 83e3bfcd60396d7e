// The decoders that can be converted, and the one that a config.json describes.
#pragma once

#include "llm/prequantized.h"
#include "llm/rope.h"

typedef enum llm_projection { LLM_GATE, LLM_UP, LLM_DOWN, LLM_PROJECTIONS } llm_projection;

// A layer's experts are "BLOCK.experts.N.PROJECTION", and its router is "BLOCK.gate".
typedef struct llm_expert_kind {
    const char *block, *projections[LLM_PROJECTIONS];
    bool mixes_sparsely;
} llm_expert_kind;

typedef struct llm_architecture {
    const char *name;     // as `model_type` has it
    const char *defaults; // JSON: what transformers assumes where config.json is silent
    bool is_fused;        // q, k and v are one matrix, and so are gate and up
    bool norms_heads;     // queries and keys are normalized, head by head
    bool norms_results;   // attention and the MLP have a norm after them too
    bool scales_embeddings;
    float norm_offset;              // added to the weights of every norm
    bool has_local_rope;            // layers with a window turn by other angles
    bool centres_norms;             // they are layer norms, with a bias
    const llm_expert_kind *experts; // or null
    const char *genai_type;         // if onnxruntime-genai does not know its name
} llm_architecture;

typedef struct llm_experts {
    int64_t count, chosen, mlp_size;
    bool normalizes; // the shares of the chosen ones
    bool *in_layer;
} llm_experts;

typedef struct llm_decoder {
    const llm_architecture *architecture;
    int64_t layers, hidden_size, mlp_size, heads, kv_heads, head_size, vocabulary, context;
    double epsilon, attention_scale, attention_cap, logit_cap; // a cap of 0 is none
    bool uses_gelu, is_tied;
    int64_t *windows; // of each layer; 0 is none
    llm_rope rope, local_rope;
    llm_experts experts;
    llm_quantization quantization;
} llm_decoder;

// Completes the document with the architecture's defaults, and lifts a `text_config` to its root.
void llm_decoder_read(json_document *config, arena *arena, llm_decoder *decoder);
