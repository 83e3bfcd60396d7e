// Added tokens, which are cut out of a text before any other step sees them.
#include <utf8proc.h>

#include "base/utf8.h"
#include "tokenizer/tokenizer.h"

typedef struct added_token {
    int32_t id;
    bool is_single_word, strips_left, strips_right;
} added_token;

typedef struct tokenizer_trie {
    struct tokenizer_trie *child, *sibling;
    const added_token *token; // that ends here
    char byte;
} trie;

// --- Reading ---

static brazen_status *insert(trie **link, span spelling, const added_token *token, arena *arena) {
    for (size_t index = 0; index < spelling.size; index++, link = &(*link)->child) {
        while (*link && (*link)->byte != spelling.bytes[index]) link = &(*link)->sibling;
        if (!*link) STATUS_TRY_MEMORY(*link = ARENA_NEW(arena, trie, 1));
        (*link)->byte = spelling.bytes[index];
        if (index + 1 == spelling.size) (*link)->token = token;
    }
    return NULL;
}

// A token that is looked for in normalized text goes through the normalizer itself.
static brazen_status *normalize(const tokenizer_step *first, const tokenizer_step *end,
                                arena *scratch, span *spelling) {
    tokenizer_run run;
    tokenizer_run_begin(&run, first, end, spelling->size, scratch);
    tokenizer_piece piece = {*spelling};
    for (const tokenizer_step *step = first; step < end; step++)
        STATUS_TRY(tokenizer_run_rewrite(&run, step, &piece));
    *spelling = piece.characters;
    return NULL;
}

static brazen_status *read_token(brazen_tokenizer *tokenizer, json_document *json,
                                 json_object *item, tokenizer_step *late_step, int32_t *next_id,
                                 arena *scratch) {
    arena *arena = &tokenizer->arena;
    tokenizer_token spelled = {json_copy_text(json, item, "content", arena)};
    if (!spelled.spelling.size) return NULL;
    // As in the `tokenizers` library, a token's place in the list gives its id, whatever it states.
    spelled.id = tokenizer_vocabulary_id(&tokenizer->added, spelled.spelling);
    if (spelled.id < 0)
        spelled.id = tokenizer_vocabulary_id(&tokenizer->vocabulary, spelled.spelling);
    if (spelled.id < 0) spelled.id = (*next_id)++;
    STATUS_TRY(tokenizer_add_token(tokenizer, &tokenizer->added, spelled));
    tokenizer_entry *entry = &tokenizer->entries[spelled.id];
    entry->is_special = json_flag(json, item, "special");

    added_token *token = ARENA_NEW(arena, added_token, 1);
    STATUS_TRY_MEMORY(token);
    *token = (added_token){spelled.id, json_flag(json, item, "single_word"),
                           json_flag(json, item, "lstrip"), json_flag(json, item, "rstrip")};
    tokenizer_step *step = tokenizer->steps.items;
    if (json_flag(json, item, "normalized")) {
        STATUS_TRY(normalize(step + 1, late_step, scratch, &spelled.spelling));
        // The library decodes that spelling, and knows special tokens only by their own.
        entry->is_special &= span_equal(entry->spelling, spelled.spelling);
        entry->spelling =
            (span){arena_copy_text(arena, spelled.spelling.bytes, spelled.spelling.size),
                   spelled.spelling.size};
        STATUS_TRY_MEMORY(entry->spelling.bytes);
        step = late_step;
    }
    return insert(&step->added, spelled.spelling, token, arena);
}

void tokenizer_read_added(brazen_tokenizer *tokenizer, json_document *json,
                          tokenizer_step *late_step, arena *scratch) {
    json_object *list = json_member(json, json->root, "added_tokens", json_type_array);
    int32_t next_id = (int32_t)tokenizer->vocabulary.tokens.count;
    for (size_t index = 0; index < json_length(list) && !json->status; index++)
        json_fail_with(json, read_token(tokenizer, json, json_object_array_get_idx(list, index),
                                        late_step, &next_id, scratch));
}

// --- Finding ---

// The longest token that the text starts with, or null.
static const added_token *find_longest(const trie *node, span characters, size_t *size) {
    const added_token *longest = NULL;
    for (size_t index = 0; index < characters.size; index++, node = node->child) {
        while (node && node->byte != characters.bytes[index]) node = node->sibling;
        if (!node) break;
        if (node->token) longest = node->token, *size = index + 1;
    }
    return longest;
}

static bool is_in_word(int32_t point) {
    const utf8proc_category_t category = utf8proc_category(point);
    const bool is_joiner = point == 0x200C || point == 0x200D;
    return is_joiner || category == UTF8PROC_CATEGORY_PC ||
           (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL);
}

static bool touches_word(span before, span after) {
    return (before.size && is_in_word(utf8_take_last(&before))) ||
           (after.size && is_in_word(utf8_take_first(&after)));
}

static span strip(span characters, int32_t (*take)(span *)) {
    for (span rest = characters; rest.size && utf8_is_space(take(&rest));) characters = rest;
    return characters;
}

brazen_status *tokenizer_cut_added(tokenizer_run *run, const tokenizer_step *step,
                                   tokenizer_piece piece) {
    const span whole = piece.characters;
    size_t done = 0;
    for (size_t start = 0, size; step->added && start < whole.size; start += size) {
        size = 1;
        const added_token *token = find_longest(step->added, span_from(whole, start), &size);
        if (!token) continue;
        span before = span_between(whole, 0, start), after = span_from(whole, start + size);
        if (token->is_single_word && touches_word(before, after)) continue;
        before = span_from(before, MIN(done, start));
        if (token->strips_left) before = strip(before, utf8_take_last);
        if (token->strips_right) after = strip(after, utf8_take_first);
        STATUS_TRY(tokenizer_run_from(run, step + 1, piece, done, done + before.size));
        tokenizer_ids_append(&run->ids, token->id);
        done = whole.size - after.size;
    }
    return tokenizer_run_from(run, step + 1, piece, done, whole.size);
}
