#include "mutate_protobuf.h"

#include "base/hash.h"
#include "fuzz.h"

enum { LONGEST_STRING = 4096 };

// clang-format off
static const int64_t edge_integers[] = {
    0, 1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 17, 32, 64, 255, 1 << 16, 1 << 24, INT32_MAX,
    INT64_C(1) << 31, INT64_C(1) << 32, INT64_C(1) << 48, INT64_C(1) << 62, INT64_MAX,
    -1, -2, -3, -4, -13, INT32_MIN, -INT64_MAX, INT64_MIN,
};
static const float edge_floats[] = {
    0, 1, -1, 0.5f, 2, 3, 1e-9f, 1e-40f, 65536, 1e10f, 1e19f, -1e19f, 3e38f,
    __builtin_inff(), -__builtin_inff(), __builtin_nanf(""),
};
// clang-format on

// A field, and where it is.
typedef struct place {
    wire_field field;
    const uint8_t *start, *end;
    uint64_t path; // stands for the tags that lead to it, which tell its meaning
} place;

typedef struct survey {
    arena *arena;
    place *places;
    size_t count;
} survey;

// Without a schema, a string that happens to parse passes for a message, which does little harm.
static bool is_message(wire_span span) {
    wire_outcome outcome;
    for (wire_field field; (outcome = wire_take_field(&span, &field)) == WIRE_FIELD;) continue;
    return outcome == WIRE_END;
}

// Steps from one field of a message to the next.
static bool take_place(wire_span *message, uint64_t path, place *next) {
    next->start = message->bytes;
    if (wire_take_field(message, &next->field) != WIRE_FIELD) return false;
    next->end = message->bytes;
    next->path = hash_mix(path, next->field.tag);
    return true;
}

static void add_places(survey *survey, wire_span message, uint64_t path) {
    for (place next; take_place(&message, path, &next);) {
        *(place *)ARENA_APPEND(survey->arena, survey->places, survey->count) = next;
        if (is_message(next.field.span)) add_places(survey, next.field.span, next.path);
    }
}

static survey survey_of(wire_span message, arena *arena) {
    survey survey = {arena};
    add_places(&survey, message, 0);
    return survey;
}

// A random field that means the same as `like`, or else that one.
static const place *choose_alike(const survey *survey, const place *like, uint64_t *dice) {
    const place *chosen = like;
    size_t seen = 0;
    for (size_t index = 0; index < survey->count; index++)
        if (survey->places[index].path == like->path && fuzz_roll(dice, ++seen) == 0)
            chosen = &survey->places[index];
    return chosen;
}

// --- New fields ---

static uint64_t mutate_number(uint64_t bits, bool is_float, uint64_t *dice) {
    if (is_float)
        memcpy(&bits, &edge_floats[fuzz_roll(dice, ARRAY_COUNT(edge_floats))], sizeof(float));
    else if (fuzz_roll(dice, 3) == 0)
        bits += fuzz_roll(dice, 9) - 4;
    else
        bits = (uint64_t)edge_integers[fuzz_roll(dice, ARRAY_COUNT(edge_integers))];
    return bits;
}

// Bytes may be a tensor's data, so they are also mutated as integers and as floats.
static void put_mutated_bytes(text *fields, wire_field field, uint64_t *dice) {
    uint8_t bytes[LONGEST_STRING] = {0};
    size_t size = MIN(field.span.size, sizeof bytes);
    memcpy(bytes, field.span.bytes, size);
    const size_t width = fuzz_roll(dice, 2) && size % 8 == 0 ? 8 : 4;
    if (size > 0 && size % width == 0 && fuzz_roll(dice, 4) > 0) {
        uint8_t *word = bytes + fuzz_roll(dice, size / width) * width;
        uint64_t bits = 0;
        memcpy(&bits, word, width);
        bits = mutate_number(bits, width == 4 && fuzz_roll(dice, 2), dice);
        memcpy(word, &bits, width);
    } else {
        size = LLVMFuzzerMutate(bytes, size, MIN(size + 32, sizeof bytes));
    }
    wire_put_bytes(fields, field.tag, bytes, size);
}

static void put_mutated(text *fields, wire_field field, uint64_t *dice) {
    const wire_kind kind = field.tag & 7;
    if (kind == WIRE_BYTES)
        put_mutated_bytes(fields, field, dice);
    else
        wire_put_number(fields, field.tag, mutate_number(field.value, kind == WIRE_FIXED32, dice));
}

// --- Putting them in ---

typedef struct change {
    const place *old;
    bool takes_twins; // the fields that mean the same and are equal, such as all inputs' types
    span fields;
} change;

static span bytes_of(const place *place) {
    return (span){(const char *)place->start, (size_t)(place->end - place->start)};
}

static void put_changed(text *result, wire_span message, uint64_t path, const change *change) {
    const place *old = change->old;
    for (place next; take_place(&message, path, &next);) {
        const bool is_twin = next.path == old->path && span_equal(bytes_of(&next), bytes_of(old));
        if (is_twin && (change->takes_twins || next.start == old->start)) {
            span_append(result, change->fields);
        } else if (next.field.span.size > 0 && is_message(next.field.span)) {
            const size_t start = wire_begin(result, next.field.tag);
            put_changed(result, next.field.span, next.path, change);
            wire_end(result, start);
        } else {
            span_append(result, bytes_of(&next));
        }
    }
}

// Most fields are names, and most faults come from numbers, so those get a second chance.
static const place *choose_place(const survey *survey, uint64_t *dice) {
    const place *first = &survey->places[fuzz_roll(dice, survey->count)];
    return first->field.span.size ? &survey->places[fuzz_roll(dice, survey->count)] : first;
}

void mutate_protobuf(wire_span message, wire_span donor, uint64_t *dice, text *result) {
    enum { GRAFT, ADD, DROP, CHOICES = 8 };
    const survey own = survey_of(message, result->arena);
    const survey other = donor.bytes ? survey_of(donor, result->arena) : own;
    if (own.count == 0) return;
    const place *old = choose_place(&own, dice);
    const size_t choice = fuzz_roll(dice, donor.bytes ? DROP : CHOICES);
    text fields = {.arena = result->arena};
    if (choice == ADD) span_append(&fields, bytes_of(old));
    if (choice <= ADD) span_append(&fields, bytes_of(choose_alike(&other, old, dice)));
    if (choice > DROP) put_mutated(&fields, old->field, dice);
    put_changed(result, message, 0, &(change){old, fuzz_roll(dice, 2), span_of_text(&fields)});
}
