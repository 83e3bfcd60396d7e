// What genai_config.json says about running a model.
#pragma once

#include "generate/search.h"

enum { GENERATE_MOST_END_TOKENS = 32 };

typedef struct generate_vocabulary {
    int64_t size;
    int64_t ends[GENERATE_MOST_END_TOKENS]; // the tokens that end a text
    size_t end_count;
} generate_vocabulary;

typedef struct generate_config {
    const char *path;                               // of the ONNX file
    const char *tokens, *mask, *positions, *logits; // the names of ports
    int64_t context, head_size;
    generate_vocabulary vocabulary;
    generate_search search;
} generate_config;

// Reads `text`, or the folder's file if that is null. Strings go to the arena.
brazen_status *generate_config_read(const char *folder, const char *text, arena *arena,
                                    generate_config *config);
