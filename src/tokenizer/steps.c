#include "tokenizer/steps.h"

#include "base/utf8.h"

// Unicode's longest decomposition, spelled as bytes, grows 22 times.
enum { MOST_GROWTH = 64, SPARE_SIZE = 4096 };

void tokenizer_run_begin(tokenizer_run *run, const tokenizer_step *first, const tokenizer_step *end,
                         size_t size, arena *scratch) {
    *run = (tokenizer_run){.first = first, .end = end, .work.arena = scratch, .ids.arena = scratch};
    run->largest_piece = MIN(size, SIZE_MAX / 2 / MOST_GROWTH) * MOST_GROWTH + SPARE_SIZE;
    for (size_t index = 0; index < TOKENIZER_MOST_STEPS; index++)
        run->rewritten[index].arena = scratch;
}

brazen_status *tokenizer_run_rewrite(tokenizer_run *run, const tokenizer_step *step,
                                     tokenizer_piece *piece) {
    text *result = &run->rewritten[step - run->first];
    result->length = 0;
    if (piece->characters.size) STATUS_TRY(step->rewrite(run, step, *piece, result));
    STATUS_TRY_MEMORY(text_string(result));
    if (result->length > run->largest_piece)
        return status_create(
            BRAZEN_INVALID_MODEL,
            "the tokenizer makes a text over %d times as long; mend its tokenizer.json",
            MOST_GROWTH);
    piece->characters = span_of_text(result);
    return NULL;
}

brazen_status *tokenizer_run_from(tokenizer_run *run, const tokenizer_step *step,
                                  tokenizer_piece piece, size_t start, size_t end) {
    if (start >= end) return NULL;
    piece = (tokenizer_piece){span_between(piece.characters, start, end),
                              piece.starts_text && start == 0};
    for (; step < run->end && step->rewrite; step++)
        STATUS_TRY(tokenizer_run_rewrite(run, step, &piece));
    if (!piece.characters.size) return NULL;
    if (step < run->end) return step->cut(run, step, piece);
    return tokenizer_encode_word(run->vocabulary, piece.characters, &run->work, &run->ids);
}

// --- Searching ---

typedef struct search {
    const tokenizer_step *step;
    span subject;
    size_t start, end; // of the last match
    bool has_matched;
    brazen_status *status;
} search;

// Steps to the next match. An empty one does not count where the one before has ended.
static bool find_next(search *search) {
    const span subject = search->subject;
    for (size_t from = search->end;;) {
        span found;
        if (search->step->expression)
            search->status = pattern_find(search->step->expression, subject, from, &found);
        else
            found = span_find(subject, from, search->step->sought);
        if (!found.bytes) return false;
        const size_t start = (size_t)(found.bytes - subject.bytes);
        if (found.size || start > search->end || !search->has_matched) {
            search->start = start, search->end = start + found.size;
            return search->has_matched = true;
        }
        if (from == subject.size) return false;
        from += utf8_measure(span_from(subject, from), &(bool){false});
    }
}

// --- Rewriting ---

brazen_status *tokenizer_prepend(const tokenizer_run *run, const tokenizer_step *step,
                                 tokenizer_piece piece, text *result) {
    (void)run;
    const bool has_it = step->only_if_missing && span_starts_with(piece.characters, step->content);
    if (!has_it && (piece.starts_text || !step->only_at_start)) span_append(result, step->content);
    span_append(result, piece.characters);
    return NULL;
}

brazen_status *tokenizer_replace(const tokenizer_run *run, const tokenizer_step *step,
                                 tokenizer_piece piece, text *result) {
    search search = {step, piece.characters};
    size_t done = 0;
    for (; result->length <= run->largest_piece && find_next(&search); done = search.end) {
        span_append(result, span_between(piece.characters, done, search.start));
        span_append(result, step->content);
    }
    span_append(result, span_from(piece.characters, done));
    return search.status;
}

// Printable bytes stand for themselves. The others, in their order, take the numbers from 256 on.
enum {
    SOFT_HYPHEN = 0xAD,
    FIRST_FOR_DELETE = 256 + ' ' + 1,
    FOR_SOFT_HYPHEN = FIRST_FOR_DELETE + 0xA1 - 0x7F
};

static int32_t byte_character(uint8_t byte) {
    if (byte <= ' ') return 256 + byte;
    if (byte >= 0x7F && byte < 0xA1) return FIRST_FOR_DELETE + byte - 0x7F;
    return byte == SOFT_HYPHEN ? FOR_SOFT_HYPHEN : byte;
}

int tokenizer_character_byte(int32_t point) {
    if (point < 256) return byte_character((uint8_t)point) == point ? point : -1;
    if (point < FIRST_FOR_DELETE) return point - 256;
    if (point < FOR_SOFT_HYPHEN) return point - FIRST_FOR_DELETE + 0x7F;
    return point == FOR_SOFT_HYPHEN ? SOFT_HYPHEN : -1;
}

brazen_status *tokenizer_spell_bytes(const tokenizer_run *run, const tokenizer_step *step,
                                     tokenizer_piece piece, text *result) {
    (void)run, (void)step;
    for (size_t index = 0; index < piece.characters.size; index++)
        utf8_append(result, (uint32_t)byte_character((uint8_t)piece.characters.bytes[index]));
    return NULL;
}

// --- Splitting ---

// A piece is a row of segments: the matches, and what lies between them. Some of them join.
typedef struct splitter {
    tokenizer_run *run;
    const tokenizer_step *step;
    tokenizer_piece piece;
    size_t start, end; // of the segments that have joined so far
    bool is_match;     // the last of them
} splitter;

static bool joins(tokenizer_behavior behavior, bool left_is_match, bool right_is_match) {
    switch (behavior) {
    case TOKENIZER_MERGED_WITH_PREVIOUS: return !left_is_match && right_is_match;
    case TOKENIZER_MERGED_WITH_NEXT: return left_is_match && !right_is_match;
    case TOKENIZER_CONTIGUOUS: return left_is_match == right_is_match;
    default: return false;
    }
}

static brazen_status *hand_on(splitter *split) {
    const size_t start = split->start;
    split->start = split->end;
    if (split->is_match && split->step->behavior == TOKENIZER_REMOVED) return NULL;
    return tokenizer_run_from(split->run, split->step + 1, split->piece, start, split->end);
}

static brazen_status *add_segment(splitter *split, size_t end, bool is_match) {
    if (!is_match && end == split->end) return NULL;
    is_match ^= split->step->is_inverted;
    if (!joins(split->step->behavior, split->is_match, is_match)) STATUS_TRY(hand_on(split));
    split->end = end;
    split->is_match = is_match;
    return NULL;
}

brazen_status *tokenizer_split(tokenizer_run *run, const tokenizer_step *step,
                               tokenizer_piece piece) {
    splitter split = {run, step, piece};
    search search = {step, piece.characters};
    while (find_next(&search)) {
        STATUS_TRY(add_segment(&split, search.start, false));
        STATUS_TRY(add_segment(&split, search.end, true));
    }
    STATUS_TRY(search.status);
    STATUS_TRY(add_segment(&split, piece.characters.size, false));
    return hand_on(&split);
}
