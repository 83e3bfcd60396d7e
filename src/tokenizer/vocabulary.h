// The tokens of a byte-pair encoding, and the merges that make them.
#pragma once

#include "base/hash.h"
#include "base/span.h"
#include "base/status.h"

enum { TOKENIZER_NO_ID = -1, TOKENIZER_MOST_IDS = 1 << 24 };

typedef struct tokenizer_token {
    span spelling;
    int32_t id;
} tokenizer_token;

// Ready for use as `{.arena = arena}`. It keeps its first failure, as a `text` does.
typedef text tokenizer_ids;

static inline void tokenizer_ids_append(tokenizer_ids *ids, int32_t id) {
    text_append_bytes(ids, &id, sizeof id);
}

typedef struct tokenizer_vocabulary {
    hash_table tokens; // by their spellings
    struct tokenizer_merge *merges;
    size_t merge_slots;
    int32_t unknown, bytes[256]; // for characters without a token; any may be TOKENIZER_NO_ID
    bool fuses_unknown, ignores_merges;
} tokenizer_vocabulary;

int32_t tokenizer_vocabulary_id(const tokenizer_vocabulary *vocabulary, span spelling);

// `pairs` holds the spellings of each merge's two halves, the merge that applies first in front.
brazen_status *tokenizer_set_merges(tokenizer_vocabulary *vocabulary, const span *pairs,
                                    size_t count, arena *scratch);

// Ready for use as `{.arena = arena}`. It grows to fit the longest word.
typedef struct tokenizer_workspace {
    arena *arena;
    struct tokenizer_symbol *symbols;
    struct tokenizer_candidate *heap;
    size_t capacity, symbol_count, heap_size;
} tokenizer_workspace;

brazen_status *tokenizer_encode_word(const tokenizer_vocabulary *vocabulary, span word,
                                     tokenizer_workspace *work, tokenizer_ids *ids);
