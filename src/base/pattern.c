#include "base/pattern.h"

#include <string.h>

#include "base/os.h"

// From PCRE2's binary interface.
#define PCRE2_ANCHORED 0x80000000U
#define PCRE2_ENDANCHORED 0x20000000U
#define PCRE2_WHOLE (PCRE2_ANCHORED | PCRE2_ENDANCHORED)
#define PCRE2_UTF 0x80000U
#define PCRE2_UCP 0x20000U
#define PCRE2_MULTILINE 0x400U
#define PCRE2_NEVER_BACKSLASH_C 0x100000U
#define PCRE2_NO_UTF_CHECK 0x40000000U
#define PCRE2_DOTALL 0x20U
#define PCRE2_SUBSTITUTE_EXTENDED 0x200U
enum { PCRE2_ERROR_NOMATCH = -1, PCRE2_ERROR_NOMEMORY = -48, PCRE2_ERROR_HEAP_FAILED = 121 };

// X(name, result, parameters)
#define PCRE2_FUNCTIONS(X)                                                                         \
    X(general_context_create, void *,                                                              \
      (void *(*)(size_t, void *), void (*)(void *, void *), void *))                               \
    X(compile_context_create, void *, (void *))                                                    \
    X(compile, void *, (const char *, size_t, uint32_t, int *, size_t *, void *))                  \
    X(match_data_create, void *, (uint32_t, void *))                                               \
    X(match, int, (const void *, const char *, size_t, size_t, uint32_t, void *, void *))          \
    X(get_ovector_pointer, size_t *, (void *))                                                     \
    X(substitute, int,                                                                             \
      (const void *, const char *, size_t, size_t, uint32_t, void *, void *, const char *, size_t, \
       char *, size_t *))                                                                          \
    X(get_error_message, int, (int, char *, size_t))

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations
#define DECLARE_FUNCTION(name, result, parameters) result(*name) parameters;
#define LOAD_FUNCTION(name, result, parameters)                                                    \
    compiled->name = (result(*) parameters)os_find_function(library, "pcre2_" #name "_8");         \
    complete = complete && compiled->name;
// NOLINTEND(bugprone-macro-parentheses)

struct pattern {
    PCRE2_FUNCTIONS(DECLARE_FUNCTION)
    void *code, *match_data;
};

#define PCRE2_FILE OS_CHOICE("libpcre2-8.so.0", "libpcre2-8.dll")
#define PCRE2_REMEDY OS_CHOICE("install the package libpcre2-8-0", "keep that file beside brazen")

static brazen_status *pattern_load(pattern *compiled) {
    void *library = os_open_library(PCRE2_FILE);
    bool complete = library != NULL;
    if (library) {
        PCRE2_FUNCTIONS(LOAD_FUNCTION)
    }
    return complete ? NULL
                    : status_create(BRAZEN_UNSUPPORTED, "it needs PCRE2, and " PCRE2_FILE
                                                        " was not found; " PCRE2_REMEDY);
}

static void *pattern_allocate(size_t size, void *arena) { return arena_allocate(arena, size, 1); }

static void pattern_keep(void *memory, void *arena) { (void)memory, (void)arena; }

static brazen_status *pattern_failure(const pattern *compiled, int error, const char *subject,
                                      const char *remedy) {
    if (error == PCRE2_ERROR_NOMEMORY || error == PCRE2_ERROR_HEAP_FAILED)
        return status_no_memory();
    char cause[160] = "";
    compiled->get_error_message(error, cause, sizeof cause);
    return status_create(BRAZEN_INVALID_ARGUMENT, "%s (%s); %s", subject, cause, remedy);
}

static brazen_status *pattern_create(const char *expression, uint32_t options, arena *arena,
                                     pattern *compiled) {
    STATUS_TRY(pattern_load(compiled));
    void *memory = compiled->general_context_create(pattern_allocate, pattern_keep, arena);
    void *context = memory ? compiled->compile_context_create(memory) : NULL;
    STATUS_TRY_MEMORY(context && (compiled->match_data = compiled->match_data_create(1, memory)));
    int error;
    size_t offset;
    compiled->code = compiled->compile(expression, strlen(expression), options | PCRE2_UTF, &error,
                                       &offset, context);
    if (compiled->code) return NULL;
    return pattern_failure(compiled, error, "the pattern is malformed", "correct it");
}

brazen_status *pattern_compile(const char *expression, arena *arena, pattern **compiled) {
    STATUS_TRY_MEMORY(*compiled = ARENA_NEW(arena, pattern, 1));
    return pattern_create(expression, PCRE2_WHOLE, arena, *compiled);
}

brazen_status *pattern_match(pattern *compiled, const char *string, bool *matches) {
    const int result =
        compiled->match(compiled->code, string, strlen(string), 0, 0, compiled->match_data, NULL);
    *matches = result >= 0;
    if (result >= PCRE2_ERROR_NOMATCH) return NULL;
    return pattern_failure(compiled, result, "a string cannot be matched",
                           "give valid UTF-8, or simplify the pattern");
}

brazen_status *pattern_compile_search(const char *expression, arena *arena, pattern **compiled) {
    STATUS_TRY_MEMORY(*compiled = ARENA_NEW(arena, pattern, 1));
    return pattern_create(expression, PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, arena,
                          *compiled);
}

brazen_status *pattern_find(pattern *compiled, span subject, size_t from, span *found) {
    const int result = compiled->match(compiled->code, subject.bytes, subject.size, from,
                                       PCRE2_NO_UTF_CHECK, compiled->match_data, NULL);
    *found = (span){0};
    if (result == PCRE2_ERROR_NOMATCH) return NULL;
    if (result < 0)
        return pattern_failure(compiled, result, "a text cannot be searched",
                               "simplify the pattern");
    const size_t *ends = compiled->get_ovector_pointer(compiled->match_data);
    const size_t start = MAX(ends[0], from); // as \K may move either end anywhere
    *found = span_between(subject, start, MAX(ends[1], start));
    return NULL;
}

static brazen_status *pattern_substitute_case(const char *string, bool upper, arena *scratch,
                                              char *changed, size_t capacity) {
    pattern all;
    STATUS_TRY(pattern_create(".*", PCRE2_WHOLE | PCRE2_DOTALL | PCRE2_UCP, scratch, &all));
    const char *replacement = upper ? "\\U$0" : "\\L$0";
    const int result =
        all.substitute(all.code, string, strlen(string), 0, PCRE2_SUBSTITUTE_EXTENDED,
                       all.match_data, NULL, replacement, strlen(replacement), changed, &capacity);
    if (result >= 0) return NULL;
    return pattern_failure(&all, result, "a string has no case", "give valid UTF-8");
}

brazen_status *pattern_change_case(const char *string, bool upper, arena *arena,
                                   const char **changed) {
    const size_t capacity = 2 * strlen(string) + 1; // a character of two bytes may map to three
    char *result = arena_allocate(arena, capacity, 1);
    STATUS_TRY_MEMORY(*changed = result);
    const char first = upper ? 'a' : 'A', last = upper ? 'z' : 'Z';
    size_t index = 0;
    for (char letter; (letter = string[index]) && !(letter & 0x80); index++)
        result[index] = (char)(letter >= first && letter <= last ? letter ^ ('a' - 'A') : letter);
    if (!string[index]) return NULL;
    struct arena scratch = {.allocator = arena->allocator};
    brazen_status *status = pattern_substitute_case(string, upper, &scratch, result, capacity);
    arena_release(&scratch);
    return status;
}
