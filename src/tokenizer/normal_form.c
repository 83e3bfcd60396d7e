// Unicode's normal forms, from utf8proc's tables.
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "tokenizer/steps.h"

enum { LONGEST_DECOMPOSITION = 18 };

// The `tokenizers` library normalizes by Unicode 9, so it leaves alone what these ranges have
// gained since.
static const int32_t too_new[][2] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
    {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C0, 0x107BF}, {0x10D00, 0x10FFF},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E},
    {0x11800, 0x11AAF}, {0x11D00, 0x1613F}, {0x16D40, 0x16FFF}, {0x1CC00, 0x1CEFF},
    {0x1E030, 0x1E7FF}, {0x1F16C, 0x1F16C}, {0x1FB00, 0x1FBFF},
};

static bool is_too_new(int32_t point) {
    size_t range = 0;
    while (range < ARRAY_COUNT(too_new) && too_new[range][1] < point) range++;
    return range < ARRAY_COUNT(too_new) && too_new[range][0] <= point;
}

static int combining_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

typedef struct mark {
    int32_t point;
    size_t position;
} mark;

static int compare_marks(const void *left, const void *right) {
    const mark *a = left, *b = right;
    const int order = combining_class(a->point) - combining_class(b->point);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

// Sorts each run of marks by class. utf8proc would take quadratic time for it.
static brazen_status *order_marks(int32_t *points, size_t count, arena *scratch) {
    for (size_t start = 0, length; start < count; start += length + 1) {
        for (length = 0; start + length < count && combining_class(points[start + length]);)
            length++;
        if (length < 2) continue;
        mark *marks = ARENA_NEW(scratch, mark, length);
        STATUS_TRY_MEMORY(marks);
        for (size_t index = 0; index < length; index++)
            marks[index] = (mark){points[start + index], index};
        qsort(marks, length, sizeof *marks, compare_marks);
        for (size_t index = 0; index < length; index++) points[start + index] = marks[index].point;
    }
    return NULL;
}

// Appends the code points that have been decomposed so far, and forgets them.
static brazen_status *finish_points(const tokenizer_step *step, text *decomposed, text *result) {
    STATUS_TRY_MEMORY(text_string(decomposed));
    int32_t *points = (int32_t *)decomposed->characters;
    utf8proc_ssize_t count = (utf8proc_ssize_t)(decomposed->length / sizeof *points);
    STATUS_TRY(order_marks(points, (size_t)count, decomposed->arena));
    if (step->composes)
        count = utf8proc_normalize_utf32(points, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (utf8proc_ssize_t index = 0; index < count; index++)
        utf8_append(result, (uint32_t)points[index]);
    decomposed->length = 0;
    return NULL;
}

brazen_status *tokenizer_normalize(const tokenizer_run *run, const tokenizer_step *step,
                                   tokenizer_piece piece, text *result) {
    const utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (step->is_compatible ? UTF8PROC_COMPAT : 0);
    text decomposed = {.arena = run->work.arena};
    while (piece.characters.size) {
        const int32_t point = utf8_take_first(&piece.characters);
        // U+11A7 combines with nothing, but utf8proc lets a Hangul syllable swallow it.
        if (is_too_new(point) || point == 0x11A7) {
            STATUS_TRY(finish_points(step, &decomposed, result));
            utf8_append(result, (uint32_t)point);
            continue;
        }
        int32_t parts[LONGEST_DECOMPOSITION];
        const utf8proc_ssize_t count =
            utf8proc_decompose_char(point, parts, LONGEST_DECOMPOSITION, options, NULL);
        text_append_bytes(&decomposed, parts,
                          (size_t)MIN(count, LONGEST_DECOMPOSITION) * sizeof *parts);
    }
    return finish_points(step, &decomposed, result);
}
