// Mutates text a word or a number at a time, which keeps JSON and templates well-formed.
#include <ctype.h>

#include "fuzz.h"

// clang-format off
static const char *const edge_words[] = {
    "0", "1", "2", "3", "8", "16", "33", "-1", "255", "65536", "16777216", "2147483647",
    "4294967296", "4611686018427387904", "9223372036854775807", "-9223372036854775807",
    "-9223372036854775808", "18446744073709551616", "0.5", "1e-300", "1e19", "1e308", "NaN",
    "Infinity", "true", "false", "null", "none", "[]", "{}", "[0]", "''", "\"\"", "",
};
// clang-format on

static bool is_in_word(char character) { return isalnum((uint8_t)character) || character == '_'; }

// The first word from a random place on; or the first that starts with a digit.
static span choose_word(span text, bool is_number, uint64_t *dice) {
    size_t start = fuzz_roll(dice, text.size);
    while (start < text.size &&
           !(is_number ? isdigit((uint8_t)text.bytes[start]) : is_in_word(text.bytes[start])))
        start++;
    size_t end = start;
    while (!is_number && start > 0 && is_in_word(text.bytes[start - 1])) start--;
    while (end < text.size &&
           (is_number ? isdigit((uint8_t)text.bytes[end]) : is_in_word(text.bytes[end])))
        end++;
    return span_between(text, start, end);
}

// Returns 0 if the result does not fit. `bytes` may be those of the text.
static size_t replace(span text, span old, span word, uint8_t *bytes, size_t capacity) {
    char copy[64];
    const size_t before = (size_t)(old.bytes - text.bytes), after = text.size - before - old.size;
    if (word.size > sizeof copy || before + word.size + after > capacity) return 0;
    memcpy(copy, word.bytes, word.size);
    memmove(bytes, text.bytes, before);
    memmove(bytes + before + word.size, old.bytes + old.size, after);
    memcpy(bytes + before, copy, word.size);
    return before + word.size + after;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    uint64_t dice = seed;
    if (size == 0 || fuzz_roll(&dice, 5) < 2) return LLVMFuzzerMutate(bytes, size, capacity);
    const span text = {(const char *)bytes, size};
    const span old = choose_word(text, fuzz_roll(&dice, 2), &dice);
    const span word = fuzz_roll(&dice, 3)
                          ? span_of(edge_words[fuzz_roll(&dice, ARRAY_COUNT(edge_words))])
                          : choose_word(text, false, &dice);
    return replace(text, old, word, bytes, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed) {
    if (first_size == 0 || second_size == 0) return 0;
    uint64_t dice = seed;
    const span text = {(const char *)first, first_size};
    const span old = choose_word(text, false, &dice);
    const span word = choose_word((span){(const char *)second, second_size}, false, &dice);
    return replace(text, old, word, bytes, capacity);
}
