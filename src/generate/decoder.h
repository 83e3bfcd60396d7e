// Recognises a decoder as onnxruntime-genai's builder and ours write it. This changes nothing.
#pragma once

#include "generate/config.h"

// The inputs of GroupQueryAttention.
enum {
    GENERATE_PAST_KEY = 3,
    GENERATE_PAST_VALUE,
    GENERATE_LAST_POSITIONS,
    GENERATE_TOTAL,
    GENERATE_COSINES,
    GENERATE_SINES,
};

// The keys or the values of one layer, as [batch, heads, positions, head_size].
typedef struct generate_cache_part {
    const char *past, *present;
    brazen_type type;
    int64_t heads, head_size;
} generate_cache_part;

typedef struct generate_decoder {
    brazen_port tokens, mask, positions, logits; // a null name stands for one that it has not
    generate_cache_part *parts;
    size_t part_count;
    // Sequences that are longer than this take the long tables of rope; 0 if it has none. Either
    // Ifs choose the tables, or they are joined: the long rows follow the short ones.
    int64_t rope_threshold;
    bool has_joined_tables;
    bool is_quantized;
} generate_decoder;

// The result points into the model, and into the arena.
brazen_status *generate_decoder_find(const model *model, const generate_config *config,
                                     arena *arena, generate_decoder *decoder);

bool generate_is_attention(const model_node *node);

// The length above which a node, if it is such an If, takes the long tables of rope; else 0.
int64_t generate_rope_threshold(const model_graph *graph, const model_node *node);
