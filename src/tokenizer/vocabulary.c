#include "tokenizer/vocabulary.h"

#include "base/utf8.h"

typedef struct tokenizer_merge {
    int32_t left, right, result;
    uint32_t rank; // from 1; 0 in a free slot
} merge;

// A word is a list of these. One that has merged into its left neighbour has no id.
typedef struct tokenizer_symbol {
    int32_t id, previous, next;
} symbol;

// A merge that was possible when it entered the heap.
typedef struct tokenizer_candidate {
    uint32_t rank;
    int32_t position, result;
} candidate;

enum { NO_SYMBOL = -1 };

int32_t tokenizer_vocabulary_id(const tokenizer_vocabulary *vocabulary, span spelling) {
    const tokenizer_token *token =
        hash_table_find(&vocabulary->tokens, spelling.bytes, spelling.size);
    return token ? token->id : TOKENIZER_NO_ID;
}

// The merge of two tokens, or else the free slot where it belongs.
static merge *find_merge(const tokenizer_vocabulary *vocabulary, int32_t left, int32_t right) {
    for (uint64_t slot = hash_mix(0, (uint64_t)left << 32 | (uint32_t)right);; slot++) {
        merge *found = &vocabulary->merges[slot & (vocabulary->merge_slots - 1)];
        if (!found->rank || (found->left == left && found->right == right)) return found;
    }
}

brazen_status *tokenizer_set_merges(tokenizer_vocabulary *vocabulary, const span *pairs,
                                    size_t count, arena *scratch) {
    for (vocabulary->merge_slots = 1; vocabulary->merge_slots <= count + count / 2;)
        vocabulary->merge_slots *= 2;
    vocabulary->merges = ARENA_NEW(vocabulary->tokens.arena, merge, vocabulary->merge_slots);
    STATUS_TRY_MEMORY(vocabulary->merges);
    text joined = {.arena = scratch};
    for (uint32_t rank = 1; rank <= count; rank++, pairs += 2) {
        joined.length = 0;
        span_append(&joined, pairs[0]);
        span_append(&joined, pairs[1]);
        STATUS_TRY_MEMORY(text_string(&joined));
        const merge added = {tokenizer_vocabulary_id(vocabulary, pairs[0]),
                             tokenizer_vocabulary_id(vocabulary, pairs[1]),
                             tokenizer_vocabulary_id(vocabulary, span_of_text(&joined)), rank};
        if (added.left < 0 || added.right < 0 || added.result < 0)
            return status_create(BRAZEN_INVALID_MODEL,
                                 "the merge of '%.*s' and '%.*s' needs a token that the vocabulary "
                                 "lacks; download the file again",
                                 SPAN_SHOWN(pairs[0]), SPAN_SHOWN(pairs[1]));
        *find_merge(vocabulary, added.left, added.right) = added;
    }
    return NULL;
}

// --- From characters to symbols ---

static brazen_status *make_room(tokenizer_workspace *work, size_t size) {
    work->symbol_count = work->heap_size = 0;
    if (size <= work->capacity) return NULL;
    if (size > INT32_MAX / 2)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "a word has %zu bytes; encode the text in parts", size);
    work->capacity = MAX(size, MIN(work->capacity * 2, INT32_MAX / 2));
    work->symbols = ARENA_NEW(work->arena, symbol, work->capacity);
    // There are fewer merges than symbols, and each takes one candidate and gives two at most.
    work->heap = ARENA_NEW(work->arena, candidate, work->capacity * 2);
    STATUS_TRY_MEMORY(work->symbols && work->heap);
    return NULL;
}

static void add_symbol(tokenizer_workspace *work, int32_t id) {
    const int32_t position = (int32_t)work->symbol_count++;
    work->symbols[position] = (symbol){id, position - 1, NO_SYMBOL};
    if (position > 0) work->symbols[position - 1].next = position;
}

static bool add_bytes(const tokenizer_vocabulary *vocabulary, span character,
                      tokenizer_workspace *work) {
    const unsigned char *bytes = (const unsigned char *)character.bytes;
    for (size_t index = 0; index < character.size; index++)
        if (vocabulary->bytes[bytes[index]] < 0) return false;
    for (size_t index = 0; index < character.size; index++)
        add_symbol(work, vocabulary->bytes[bytes[index]]);
    return true;
}

static void add_characters(const tokenizer_vocabulary *vocabulary, span word,
                           tokenizer_workspace *work) {
    bool owes_unknown = false;
    while (word.size) {
        span character = word;
        utf8_take_first(&word);
        character.size -= word.size;
        const int32_t id = tokenizer_vocabulary_id(vocabulary, character);
        if (id < 0 && add_bytes(vocabulary, character, work)) continue;
        if (owes_unknown && (id >= 0 || !vocabulary->fuses_unknown))
            add_symbol(work, vocabulary->unknown);
        if (id >= 0) add_symbol(work, id);
        owes_unknown = id < 0 && vocabulary->unknown >= 0;
    }
    if (owes_unknown) add_symbol(work, vocabulary->unknown);
}

// --- Merging, the lowest rank first and then from the left ---

static bool comes_before(candidate a, candidate b) {
    return a.rank != b.rank ? a.rank < b.rank : a.position < b.position;
}

static void push_candidate(tokenizer_workspace *work, candidate added) {
    size_t place = work->heap_size++;
    for (; place && comes_before(added, work->heap[(place - 1) / 2]); place = (place - 1) / 2)
        work->heap[place] = work->heap[(place - 1) / 2];
    work->heap[place] = added;
}

static candidate pop_candidate(tokenizer_workspace *work) {
    candidate *heap = work->heap;
    const candidate first = heap[0], last = heap[--work->heap_size];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < work->heap_size; place = child) {
        child += child + 1 < work->heap_size && comes_before(heap[child + 1], heap[child]);
        if (!comes_before(heap[child], last)) break;
        heap[place] = heap[child];
    }
    heap[place] = last;
    return first;
}

// How a symbol merges with the next, or null.
static const merge *merge_at(const tokenizer_vocabulary *vocabulary, const symbol *symbols,
                             int32_t position) {
    if (position == NO_SYMBOL || symbols[position].next == NO_SYMBOL) return NULL;
    const merge *found =
        find_merge(vocabulary, symbols[position].id, symbols[symbols[position].next].id);
    return found->rank ? found : NULL;
}

static void propose(const tokenizer_vocabulary *vocabulary, tokenizer_workspace *work,
                    int32_t position) {
    const merge *found = merge_at(vocabulary, work->symbols, position);
    if (found) push_candidate(work, (candidate){found->rank, position, found->result});
}

static void merge_all(const tokenizer_vocabulary *vocabulary, tokenizer_workspace *work) {
    for (int32_t position = 0; position < (int32_t)work->symbol_count; position++)
        propose(vocabulary, work, position);
    while (work->heap_size) {
        const candidate best = pop_candidate(work);
        const merge *current = merge_at(vocabulary, work->symbols, best.position);
        if (!current || current->result != best.result) continue;
        symbol *left = &work->symbols[best.position], *right = &work->symbols[left->next];
        *left = (symbol){best.result, left->previous, right->next};
        *right = (symbol){TOKENIZER_NO_ID, NO_SYMBOL, NO_SYMBOL};
        if (left->next != NO_SYMBOL) work->symbols[left->next].previous = best.position;
        propose(vocabulary, work, left->previous);
        propose(vocabulary, work, best.position);
    }
}

brazen_status *tokenizer_encode_word(const tokenizer_vocabulary *vocabulary, span word,
                                     tokenizer_workspace *work, tokenizer_ids *ids) {
    const int32_t whole =
        vocabulary->ignores_merges ? tokenizer_vocabulary_id(vocabulary, word) : TOKENIZER_NO_ID;
    if (whole >= 0) {
        tokenizer_ids_append(ids, whole);
        return NULL;
    }
    STATUS_TRY(make_room(work, word.size));
    add_characters(vocabulary, word, work);
    merge_all(vocabulary, work);
    for (size_t position = 0; position < work->symbol_count; position++)
        if (work->symbols[position].id >= 0) tokenizer_ids_append(ids, work->symbols[position].id);
    return NULL;
}
