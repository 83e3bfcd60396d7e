// Operators on text. They work on the host while lowering: they read their inputs, and their
// results are constants.
#include <string.h>

#include "base/pattern.h"
#include "ops/op.h"

static const char *const *op_read_strings(graph_builder *builder, graph_value *x) {
    if (x->type != BRAZEN_STRING)
        graph_fail(builder, BRAZEN_INVALID_MODEL, "it needs strings, and has %s; add a Cast",
                   number_name(x->type));
    const char *const *strings = graph_read(builder, x);
    for (int64_t index = 0; strings && index < graph_count(x); index++)
        if (!graph_spend(builder, strlen(strings[index]))) return NULL;
    return strings;
}

static graph_value *op_strings(graph_builder *builder, graph_shape shape, const char **strings) {
    return graph_constant(builder, BRAZEN_STRING, shape, strings, GRAPH_FROM_WEIGHTS);
}

static graph_value *op_lower_string_concat(graph_builder *builder, op_node *node) {
    graph_shape shape = node->inputs[0]->shape;
    if (!graph_join_shapes(builder, &shape, &node->inputs[1]->shape)) return &builder->failed;
    const char *const *left =
        op_read_strings(builder, graph_expand(builder, node->inputs[0], shape));
    const char *const *right =
        op_read_strings(builder, graph_expand(builder, node->inputs[1], shape));
    const size_t count = (size_t)graph_shape_count(&shape);
    const char **joined = graph_allocate(builder, count, sizeof *joined);
    if (graph_failed(builder)) return &builder->failed;
    for (size_t index = 0; index < count; index++) {
        joined[index] = arena_print(builder->arena, "%s%s", left[index], right[index]);
        if (!joined[index]) return graph_fail_with(builder, status_no_memory());
    }
    return op_strings(builder, shape, joined);
}

static graph_value *op_lower_regex_full_match(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const char *const *strings = op_read_strings(builder, x);
    const size_t count = (size_t)graph_count(x);
    bool *matches = graph_allocate(builder, count, sizeof *matches);
    pattern *compiled = NULL;
    graph_fail_with(builder,
                    pattern_compile(op_string(node, "pattern", ""), builder->arena, &compiled));
    for (size_t index = 0; index < count && !graph_failed(builder); index++)
        graph_fail_with(builder, pattern_match(compiled, strings[index], &matches[index]));
    return graph_constant(builder, BRAZEN_BOOL, x->shape, matches, GRAPH_FROM_WEIGHTS);
}

// --- StringSplit ---

typedef struct op_splitting {
    const char *delimiter; // "" for runs of white space, which give no empty pieces
    int64_t most_splits;   // negative for any number
} op_splitting;

// Counts the pieces of a string, and copies them to `pieces` unless that is null.
static int64_t op_split_string(graph_builder *builder, op_splitting splitting, const char *string,
                               const char **pieces) {
    static const char spaces[] = " \t\n\v\f\r";
    const size_t gap = strlen(splitting.delimiter);
    for (int64_t count = 0;; count++) {
        if (!gap) string += strspn(string, spaces);
        if (!gap && !*string) return count;
        const char *end = gap ? strstr(string, splitting.delimiter) : strpbrk(string, spaces);
        if (count == splitting.most_splits) end = NULL;
        if (pieces) {
            pieces[count] =
                end ? arena_copy_text(builder->arena, string, (size_t)(end - string)) : string;
            if (!pieces[count]) graph_fail_with(builder, status_no_memory());
        }
        if (!end) return count + 1;
        string = end + gap;
    }
}

static graph_value *op_lower_string_split(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_splitting splitting = {op_string(node, "delimiter", ""),
                                    op_integer(node, "maxsplit", -1)};
    const char *const *strings = op_read_strings(builder, x);
    const int64_t count = graph_count(x);
    int64_t *lengths = graph_allocate(builder, (size_t)count, sizeof *lengths), width = 0;
    if (!op_check_rank(node, x, "the input", 0, GRAPH_MAX_RANK - 1)) return &builder->failed;
    for (int64_t index = 0; index < count; index++) {
        lengths[index] = op_split_string(builder, splitting, strings[index], NULL);
        width = MAX(width, lengths[index]);
    }
    const char **pieces = graph_allocate(builder, (size_t)count, (size_t)width * sizeof *pieces);
    for (int64_t index = 0; pieces && index < count; index++)
        op_split_string(builder, splitting, strings[index], pieces + index * width);
    op_set_output(node, 1,
                  graph_constant(builder, BRAZEN_INT64, x->shape, lengths, GRAPH_FROM_WEIGHTS));
    graph_shape shape = x->shape;
    shape.extents[shape.rank++] = width;
    return op_strings(builder, shape, pieces);
}

// --- StringNormalizer ---

typedef enum op_case { CASE_KEPT, CASE_LOWER, CASE_UPPER } op_case;

static const char *op_in_case(graph_builder *builder, const char *string, op_case wanted) {
    if (wanted == CASE_KEPT) return string;
    const char *changed = NULL;
    graph_fail_with(builder,
                    pattern_change_case(string, wanted == CASE_UPPER, builder->arena, &changed));
    return graph_failed(builder) ? "" : changed;
}

static hash_table op_stop_words(const op_node *node, op_case folding) {
    graph_builder *builder = node->builder;
    hash_table words = {.arena = builder->arena};
    const model_attribute *listed = op_attribute(node, "stopwords", MODEL_STRINGS);
    for (size_t index = 0; listed && index < listed->count; index++) {
        const char *word = op_in_case(builder, listed->strings[index], folding);
        void **entry = hash_table_insert(&words, word, strlen(word));
        if (entry)
            *entry = builder;
        else
            graph_fail_with(builder, status_no_memory());
    }
    return words;
}

static graph_value *op_lower_string_normalizer(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const op_case wanted = (op_case)OP_CHOICE(node, "case_change_action", "NONE", "LOWER", "UPPER");
    const op_case folding = op_integer(node, "is_case_sensitive", 0) ? CASE_KEPT : CASE_LOWER;
    const hash_table stop_words = op_stop_words(node, folding);
    const char *const *strings = op_read_strings(builder, x);
    const int64_t count = graph_count(x);
    const char **kept = graph_allocate(builder, (size_t)count + 1, sizeof *kept);
    if (!op_check_rank(node, x, "the input", 1, 2)) return &builder->failed;
    graph_shape shape = x->shape;
    int64_t *length = &shape.extents[shape.rank - 1];
    if (shape.rank == 2 && shape.extents[0] != 1)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "the input has the shape %s; give it one row",
                          graph_shape_text(&shape).characters);
    *length = 0;
    for (int64_t index = 0; index < count; index++) {
        const char *key = stop_words.count ? op_in_case(builder, strings[index], folding) : "";
        if (!hash_table_find(&stop_words, key, strlen(key)))
            kept[(*length)++] = op_in_case(builder, strings[index], wanted);
    }
    *length = MAX(*length, 1); // if nothing is left, an empty string is
    return op_strings(builder, shape, kept);
}

const op_definition op_string_family[] = {
    {"RegexFullMatch", op_lower_regex_full_match, 1, 1, .since = 20},
    {"StringConcat", op_lower_string_concat, 2, 2, .since = 20},
    {"StringNormalizer", op_lower_string_normalizer, 1, 1, .since = 10},
    {"StringSplit", op_lower_string_split, 1, 1, .since = 20},
    {0},
};
