// Lifts the vocabulary and the merges out of a tokenizer.json. They are nearly all of the file,
// and json-c, which reads the rest, would make an object of each of their strings.
#pragma once

#include "tokenizer/vocabulary.h"

typedef struct tokenizer_tables {
    tokenizer_token *tokens;
    span *halves; // two for each merge
    size_t token_count, half_count;
    span rest; // the file, with nulls for those tables
} tokenizer_tables;

// The results point into the file and the arena.
brazen_status *tokenizer_read_tables(span file, arena *arena, tokenizer_tables *tables);
