// Rotary position embeddings: the angles by which each position turns a head's pairs.
#pragma once

#include "json/document.h"

enum { LLM_MOST_PAIRS = 256 };

typedef struct llm_rope {
    int pairs;
    double magnitudes[2]; // of the cosines and sines
    int64_t threshold;    // a longer sequence takes the second frequencies; 0 if there is one set
    float frequencies[2][LLM_MOST_PAIRS];
} llm_rope;

// `parameters` holds all that bears on it, as `rope_parameters` does in config.json.
void llm_rope_read(json_document *json, json_object *parameters, int64_t head_size, int64_t context,
                   llm_rope *rope);

// Writes one value for each pair.
void llm_rope_row(const llm_rope *rope, bool is_long, bool sines, int64_t position, float *values);
