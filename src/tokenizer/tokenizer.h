// What a folder's tokenizer.json and tokenizer_config.json describe.
#pragma once

#include "tokenizer/stages.h"
#include "tokenizer/steps.h"

typedef struct tokenizer_entry {
    span spelling; // null bytes for an id without a token
    bool is_special;
} tokenizer_entry;

// What becomes of each token's spelling, in this order.
typedef struct tokenizer_decoder {
    span mark, replacement;
    bool drops_first_marks; // those in a text's first token
    bool falls_back;        // <0x41> is a byte
    bool spells_bytes;      // each character is a byte
    bool is_fused;          // what follows applies to the whole text
    span stripped;          // at its start, up to so many times:
    int64_t strip_count;
    bool adds_spaces; // between tokens, where the file has no decoder
} tokenizer_decoder;

struct brazen_tokenizer {
    arena arena;
    tokenizer_vocabulary vocabulary, added; // the second has only tokens
    tokenizer_entry *entries;               // by id
    size_t entry_count;
    tokenizer_steps steps;
    tokenizer_ids before, after; // the special tokens around a text
    tokenizer_decoder decoder;
    struct tokenizer_chat *chat;
    // Each holds what one function gave last.
    arena encoded, decoded, rendered;
};

// Copies the spelling. There must be an entry for the id.
brazen_status *tokenizer_add_token(brazen_tokenizer *tokenizer, tokenizer_vocabulary *vocabulary,
                                   tokenizer_token token);

// `late_step` is the one that cuts tokens out of normalized text.
void tokenizer_read_added(brazen_tokenizer *tokenizer, json_document *json,
                          tokenizer_step *late_step, arena *scratch);
void tokenizer_read_decoder(brazen_tokenizer *tokenizer, json_document *json);
brazen_status *tokenizer_read_chat(brazen_tokenizer *tokenizer, model *files, const char *folder);

// Gives a result to the caller of a public function.
brazen_status *tokenizer_give_text(const text *result, const char **characters, size_t *size);

static inline brazen_status *tokenizer_null_argument(void) {
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "an argument is null; see brazen.h for those that may be");
}
