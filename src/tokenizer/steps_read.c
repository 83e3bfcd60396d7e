// Normalizers and pre-tokenizers, each as a few steps.
#include "tokenizer/stages.h"
#include "tokenizer/steps.h"

typedef struct reader {
    arena *arena;
    tokenizer_steps *steps;
} reader;

static void add(reader *read, json_document *json, tokenizer_step step) {
    if (read->steps->count < TOKENIZER_MOST_STEPS)
        read->steps->items[read->steps->count++] = step;
    else
        tokenizer_refuse(json, "a chain of more than %d steps", TOKENIZER_MOST_STEPS);
}

// --- Patterns ---

// The file's expressions are Oniguruma's. PCRE2 would count U+180E as a space, and would take a
// class inside a class, an intersection, or \h for something else.
static void translate(json_document *json, const char *expression, text *result) {
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
    bool is_in_class = false;
    for (const char *next = expression; *next;) {
        const span item = {next, next[0] == '\\' && next[1] ? 2 : 1};
        const bool nests = *next == '[' || (next[0] == '&' && next[1] == '&');
        if ((is_in_class && nests) || span_is(item, "\\h") || span_is(item, "\\H"))
            tokenizer_refuse(json, "the pattern at '%.20s'", next);
        if (span_is(item, "\\s"))
            text_append(result, is_in_class ? SPACES : "[" SPACES "]");
        else if (span_is(item, "\\S") && !is_in_class)
            text_append(result, "[^" SPACES "]");
        else
            span_append(result, item);
        if (*next == '[' || *next == ']') is_in_class = *next == '[';
        next += item.size;
    }
#undef SPACES
}

static pattern *compile(reader *read, json_document *json, const char *expression) {
    text translated = {.arena = read->arena};
    translate(json, expression, &translated);
    pattern *compiled = NULL;
    json_fail_with(json, text_string(&translated) ? pattern_compile_search(text_string(&translated),
                                                                           read->arena, &compiled)
                                                  : status_no_memory());
    return compiled;
}

// A step that looks for the stage's pattern.
static tokenizer_step read_pattern(reader *read, json_document *json, json_object *stage) {
    json_object *choice = json_member(json, stage, "pattern", json_type_object);
    const char *expression = json_string(json, choice, "Regex", NULL);
    if (expression) return (tokenizer_step){.expression = compile(read, json, expression)};
    const span sought = json_copy_text(json, choice, "String", read->arena);
    if (!sought.size) tokenizer_refuse(json, "an empty pattern");
    return (tokenizer_step){.sought = sought};
}

static tokenizer_behavior read_behavior(json_document *json, json_object *stage) {
    static const char *const names[] = {"Isolated", "Removed", "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous"};
    const char *name = json_string(json, stage, "behavior", names[0]);
    for (size_t index = 0; index < ARRAY_COUNT(names); index++)
        if (strcmp(name, names[index]) == 0) return (tokenizer_behavior)index;
    tokenizer_refuse(json, "the behavior '%s'", name);
    return TOKENIZER_ISOLATED;
}

static void add_split(reader *read, json_document *json, const char *expression,
                      tokenizer_behavior behavior) {
    add(read, json,
        (tokenizer_step){
            .cut = tokenizer_split, compile(read, json, expression), .behavior = behavior});
}

// --- Normalizers ---

static void read_normal_form(void *self, json_document *json, json_object *stage) {
    const char *name = json_string(json, stage, "type", "");
    add(self, json,
        (tokenizer_step){tokenizer_normalize, .composes = strchr(name, 'C') != NULL,
                         .is_compatible = strchr(name, 'K') != NULL});
}

static void read_prepend(void *self, json_document *json, json_object *stage) {
    reader *read = self;
    const span prefix = json_copy_text(json, stage, "prepend", read->arena);
    add(read, json, (tokenizer_step){tokenizer_prepend, .content = prefix});
}

static void read_replace(void *self, json_document *json, json_object *stage) {
    reader *read = self;
    tokenizer_step step = read_pattern(read, json, stage);
    step.rewrite = tokenizer_replace;
    step.content = json_copy_text(json, stage, "content", read->arena);
    add(read, json, step);
}

static const tokenizer_stage_type normalizers[] = {
    {"NFC", read_normal_form},  {"NFD", read_normal_form}, {"NFKC", read_normal_form},
    {"NFKD", read_normal_form}, {"Prepend", read_prepend}, {"Replace", read_replace},
};

// --- Pre-tokenizers ---

static void read_split(void *self, json_document *json, json_object *stage) {
    tokenizer_step step = read_pattern(self, json, stage);
    step.cut = tokenizer_split;
    step.behavior = read_behavior(json, stage);
    step.is_inverted = json_flag(json, stage, "invert");
    add(self, json, step);
}

static void read_byte_level(void *self, json_document *json, json_object *stage) {
    static const char words[] =
        "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    if (json_allows(json, stage, "add_prefix_space"))
        add(self, json,
            (tokenizer_step){tokenizer_prepend, .content = span_of(" "), .only_if_missing = true});
    if (json_allows(json, stage, "use_regex")) add_split(self, json, words, TOKENIZER_ISOLATED);
    add(self, json, (tokenizer_step){tokenizer_spell_bytes});
}

static void read_metaspace(void *self, json_document *json, json_object *stage) {
    reader *read = self;
    const span mark = json_copy_text(json, stage, "replacement", read->arena);
    const char *scheme = tokenizer_prepend_scheme(json, stage);
    add(read, json, (tokenizer_step){tokenizer_replace, .sought = span_of(" "), .content = mark});
    if (strcmp(scheme, "never") != 0)
        add(read, json,
            (tokenizer_step){tokenizer_prepend, .content = mark, .only_if_missing = true,
                             .only_at_start = strcmp(scheme, "first") == 0});
    if (json_allows(json, stage, "split"))
        add(read, json,
            (tokenizer_step){
                .cut = tokenizer_split, .sought = mark, .behavior = TOKENIZER_MERGED_WITH_NEXT});
}

static void read_digits(void *self, json_document *json, json_object *stage) {
    const bool is_individual = json_flag(json, stage, "individual_digits");
    add_split(self, json, "\\p{N}", is_individual ? TOKENIZER_ISOLATED : TOKENIZER_CONTIGUOUS);
}

static void read_punctuation(void *self, json_document *json, json_object *stage) {
    add_split(self, json, "[$+<=>^`|~\\p{P}]", read_behavior(json, stage));
}

static const tokenizer_stage_type pre_tokenizers[] = {
    {"Split", read_split},   {"ByteLevel", read_byte_level},    {"Metaspace", read_metaspace},
    {"Digits", read_digits}, {"Punctuation", read_punctuation},
};

tokenizer_step *tokenizer_read_steps(json_document *json, arena *arena, tokenizer_steps *steps) {
    static const tokenizer_stage_kind kinds[] = {
        {"normalizer", "normalizers", normalizers, ARRAY_COUNT(normalizers)},
        {"pre_tokenizer", "pretokenizers", pre_tokenizers, ARRAY_COUNT(pre_tokenizers)},
    };
    reader read = {arena, steps};
    tokenizer_step *cuts_added = NULL;
    for (size_t index = 0; index < ARRAY_COUNT(kinds); index++) {
        add(&read, json, (tokenizer_step){.cut = tokenizer_cut_added});
        cuts_added = &steps->items[steps->count - 1];
        tokenizer_read_stages(json, &kinds[index], &read);
    }
    return cuts_added;
}
