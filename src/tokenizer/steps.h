// Text reaches the vocabulary through a chain of steps. Each rewrites a piece, or cuts it up, and
// hands the results to the next. Added tokens, normalizers and pre-tokenizers are all such steps.
#pragma once

#include "base/pattern.h"
#include "tokenizer/vocabulary.h"
#include "json/document.h"

enum { TOKENIZER_MOST_STEPS = 32 };

// One call of `brazen_tokenizer_encode`.
typedef struct tokenizer_run {
    const tokenizer_vocabulary *vocabulary;
    const struct tokenizer_step *first, *end;
    size_t largest_piece; // lest a chain of replacements fill all memory
    text rewritten[TOKENIZER_MOST_STEPS];
    tokenizer_workspace work;
    tokenizer_ids ids;
} tokenizer_run;

// Valid UTF-8.
typedef struct tokenizer_piece {
    span characters;
    bool starts_text;
} tokenizer_piece;

// What becomes of the matches at which a piece is cut.
typedef enum tokenizer_behavior {
    TOKENIZER_ISOLATED,
    TOKENIZER_REMOVED,
    TOKENIZER_MERGED_WITH_PREVIOUS,
    TOKENIZER_MERGED_WITH_NEXT,
    TOKENIZER_CONTIGUOUS,
} tokenizer_behavior;

typedef struct tokenizer_step tokenizer_step;
typedef brazen_status *tokenizer_rewrite(const tokenizer_run *run, const tokenizer_step *step,
                                         tokenizer_piece piece, text *result);
typedef brazen_status *tokenizer_cut(tokenizer_run *run, const tokenizer_step *step,
                                     tokenizer_piece piece);

struct tokenizer_step {
    tokenizer_rewrite *rewrite; // one of these two
    tokenizer_cut *cut;
    pattern *expression; // what to look for; or, if that is null:
    span sought;
    span content; // what to put in
    tokenizer_behavior behavior;
    bool is_inverted;
    bool only_if_missing, only_at_start; // of a prefix
    bool composes, is_compatible;        // of a normal form
    struct tokenizer_trie *added;
};

typedef struct tokenizer_steps {
    tokenizer_step items[TOKENIZER_MOST_STEPS];
    size_t count;
} tokenizer_steps;

tokenizer_rewrite tokenizer_prepend, tokenizer_replace, tokenizer_spell_bytes, tokenizer_normalize;
tokenizer_cut tokenizer_split, tokenizer_cut_added;

void tokenizer_run_begin(tokenizer_run *run, const tokenizer_step *first, const tokenizer_step *end,
                         size_t size, arena *scratch);

// Applies one step that rewrites. The result lasts until that step's next piece.
brazen_status *tokenizer_run_rewrite(tokenizer_run *run, const tokenizer_step *step,
                                     tokenizer_piece *piece);

// Takes the bytes from `start` to `end` of a piece through this step and all later ones, to ids.
brazen_status *tokenizer_run_from(tokenizer_run *run, const tokenizer_step *step,
                                  tokenizer_piece piece, size_t start, size_t end);

// The byte that a printable character stands for, or -1.
int tokenizer_character_byte(int32_t point);

// Appends the steps of tokenizer.json, with one for added tokens on each side of the normalizer's.
// Returns the second of those.
tokenizer_step *tokenizer_read_steps(json_document *json, arena *arena, tokenizer_steps *steps);
