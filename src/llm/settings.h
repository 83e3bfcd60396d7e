// What a conversion is asked for. Every entry point comes through here, so all follow one rule.
#pragma once

#include "base/memory.h"
#include "quantize/block.h"

typedef enum llm_provider { LLM_CPU, LLM_CUDA, LLM_TRT_RTX } llm_provider;
typedef enum llm_wish { LLM_UNSAID, LLM_NO, LLM_YES } llm_wish;

typedef struct llm_settings {
    llm_provider provider;
    brazen_type type;       // of activations, and of weights that are not quantized
    quantize_format format; // whose bits are 0 in a float model
    int head_bits, sensitive_bits, expert_bits, accuracy_level;
    bool has_block_size, has_expert_bits; // from the options
    bool quantizes_matmul, quantizes_gather, use_qdq;
    const char *excluded_nodes; // with commas between them
    bool exclude_embeds, exclude_lm_head, include_hidden_states, prune_lm_head;
    llm_wish shared_embeddings;
    bool enable_cuda_graph, config_only;
    int layers; // 0 is all
    const char *filename, *adapter_path;
} llm_settings;

// `options` are "KEY=VALUE", and end in null. The settings point into them.
brazen_status *llm_settings_read(const char *precision, const char *provider,
                                 const char *const *options, llm_settings *settings);

// The name that users give, and that genai_config.json holds.
const char *llm_provider_name(llm_provider provider);

// Whether a list, with `separator` between its items, holds the first `length` bytes of a word.
bool llm_list_holds(const char *list, char separator, const char *word, size_t length);
