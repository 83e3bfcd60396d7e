// Operators that turn tokens and columns into features. Those with a vocabulary look it up on the
// host while lowering.
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "ops/network.h"

// Integers, floats and strings as words that are equal where the elements are; NaN equals NaN.
static const uint64_t *op_read_tokens(graph_builder *builder, graph_value *x) {
    const size_t count = (size_t)graph_count(x);
    const bool is_real = number_is_float(x->type), is_text = x->type == BRAZEN_STRING;
    if (!is_real && !is_text) return (const uint64_t *)graph_read_integers(builder, x);
    const char *const *strings = is_text ? graph_read(builder, x) : NULL;
    const double *reals = is_real ? graph_read_doubles(builder, x) : NULL;
    uint64_t *tokens = graph_allocate(builder, count, sizeof *tokens);
    for (size_t index = 0; tokens && strings && index < count; index++)
        tokens[index] = (uintptr_t)strings[index];
    for (size_t index = 0; tokens && reals && index < count; index++) {
        const double real = isnan(reals[index]) ? NAN : reals[index] + 0.0; // -0 becomes 0
        memcpy(&tokens[index], &real, sizeof real);
    }
    return tokens;
}

// Reads the tokens of x, and those of the vocabulary that they are to be found in.
static bool op_read_vocabulary(graph_builder *builder, graph_value *x, graph_value *vocabulary,
                               const uint64_t **tokens, const uint64_t **known) {
    if (x->type == BRAZEN_STRING || vocabulary->type == BRAZEN_STRING ||
        number_is_float(x->type) != number_is_float(vocabulary->type))
        graph_check_same_type(builder, x, vocabulary);
    *known = op_read_tokens(builder, vocabulary);
    *tokens = op_read_tokens(builder, x);
    return !graph_failed(builder);
}

static void op_enter(graph_builder *builder, hash_table *table, const uint64_t *tokens,
                     size_t count, const void *meaning) {
    void **entry = hash_table_insert(table, tokens, count * sizeof *tokens);
    if (entry)
        *entry = (void *)meaning;
    else
        graph_fail_with(builder, status_no_memory());
}

// The first attribute whose name starts with `prefix`, as a vector; or null.
static graph_value *op_vector_attribute(const op_node *node, const char *prefix) {
    graph_builder *builder = node->builder;
    for (size_t index = 0; index < node->attribute_count; index++) {
        const model_attribute *attribute = &node->attributes[index];
        if (!text_after(attribute->name, prefix) || !attribute->count) continue;
        graph_value *value = op_attribute_value(builder, attribute);
        if (value) return op_along_axis(builder, value, 0, 1);
    }
    return NULL;
}

// --- LabelEncoder ---

static graph_value *op_default_label(const op_node *node, brazen_type type) {
    graph_builder *builder = node->builder;
    graph_value *given = op_vector_attribute(node, "default_tensor");
    if (given) return given;
    const graph_shape one = GRAPH_SHAPE(1);
    if (type == BRAZEN_STRING) {
        const char *label = op_string(node, "default_string", "_Unused");
        return graph_constant(builder, type, one, &label, GRAPH_FROM_WEIGHTS);
    }
    graph_value *label = number_is_float(type)
                             ? graph_scalar(builder, type, op_float(node, "default_float", -0.0))
                             : graph_integer(builder, op_integer(node, "default_int64", -1));
    return graph_reshape(builder, graph_cast(builder, label, type), one);
}

static graph_value *op_lower_label_encoder(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *keys = op_vector_attribute(node, "keys_"),
                *values = op_vector_attribute(node, "values_");
    if (!keys || !values || graph_count(keys) != graph_count(values))
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "its keys and values do not pair up; give it as many of each");
    graph_value *labels = graph_concat(
        builder, (graph_value *[]){values, op_default_label(node, values->type)}, 2, 0);
    int64_t *places = graph_allocate(builder, (size_t)graph_count(x), sizeof *places);
    const uint64_t *tokens, *known;
    if (!op_read_vocabulary(builder, x, keys, &tokens, &known)) return &builder->failed;
    hash_table table = {.arena = builder->arena};
    for (int64_t index = 0; index < graph_count(keys); index++)
        op_enter(builder, &table, &known[index], 1, &known[index]);
    for (int64_t index = 0, count = graph_count(x); index < count; index++) {
        const uint64_t *key = hash_table_find(&table, &tokens[index], sizeof *tokens);
        places[index] = key ? key - known : graph_count(keys);
    }
    return graph_take(builder, labels, 0,
                      graph_constant(builder, BRAZEN_INT64, x->shape, places, GRAPH_FROM_WEIGHTS));
}

// --- TfIdfVectorizer ---

typedef struct op_ngrams {
    hash_table columns; // from the tokens of an n-gram to its column
    int64_t column_count;
    int64_t shortest, longest, most_skip;
    uint64_t *gram; // room for the longest
} op_ngrams;

static bool op_list_ngrams(const op_node *node, const uint64_t *pool, int64_t pool_size,
                           op_ngrams *ngrams) {
    graph_builder *builder = node->builder;
    const op_list starts = op_integers(node, "ngram_counts", -1);
    const op_list columns = op_integers(node, "ngram_indexes", -1);
    size_t listed = 0;
    bool fits = starts.count > 0;
    for (size_t length = 1; fits && length <= starts.count; length++) {
        const int64_t end = length < starts.count ? starts.items[length] : pool_size;
        int64_t start = starts.items[length - 1];
        fits = start >= 0 && start <= end && end <= pool_size;
        for (; fits && start + (int64_t)length <= end; start += (int64_t)length, listed++) {
            fits = listed < columns.count && (uint64_t)columns.items[listed] < INT32_MAX;
            if (!fits) break;
            op_enter(builder, &ngrams->columns, pool + start, length, &columns.items[listed]);
            ngrams->column_count = MAX(ngrams->column_count, columns.items[listed] + 1);
        }
    }
    if (!fits)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "ngram_counts and ngram_indexes do not fit the pool; export the model again");
    ngrams->longest = MIN(ngrams->longest, (int64_t)starts.count);
    ngrams->gram = graph_allocate(builder, starts.count, sizeof *ngrams->gram);
    return !graph_failed(builder);
}

static void op_count_ngrams(const op_ngrams *ngrams, const uint64_t *tokens, int64_t count,
                            float *counts) {
    for (int64_t step = 1; step <= MIN(ngrams->most_skip + 1, count); step++) {
        // Skipping makes no new unigrams.
        const int64_t shortest = MAX(ngrams->shortest, step > 1 ? 2 : 1);
        for (int64_t start = 0; start < count; start++)
            for (int64_t length = 1, place = start; length <= ngrams->longest && place < count;
                 length++, place += step) {
                ngrams->gram[length - 1] = tokens[place];
                const int64_t *column = hash_table_find(&ngrams->columns, ngrams->gram,
                                                        (size_t)length * sizeof *tokens);
                if (column && length >= shortest) counts[*column]++;
            }
    }
}

static graph_value *op_weigh_counts(const op_node *node, graph_value *counts,
                                    int64_t column_count) {
    enum { TF, IDF, TFIDF };
    graph_builder *builder = node->builder;
    const int mode = OP_CHOICE(node, "mode", "TF", "IDF", "TFIDF");
    graph_value *weights = op_vector_attribute(node, "weights");
    if (mode == IDF) counts = graph_binary_scalar(builder, GRAPH_MINIMUM, counts, 1);
    if (mode == TF || !weights) return counts;
    // The weights are in the order of the pool, as the columns that they belong to are.
    graph_value *columns = op_vector_attribute(node, "ngram_indexes");
    graph_value *unlisted = op_zeros(builder, weights->type, GRAPH_SHAPE(column_count));
    if (!columns || !op_check_shape(builder, weights, "'weights'", columns->shape)) return counts;
    return graph_multiply(builder, counts,
                          graph_scatter(builder, GRAPH_CAST, unlisted, weights, &columns));
}

static graph_value *op_lower_tfidf(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *pool = op_vector_attribute(node, "pool_");
    if (!pool)
        return graph_fail(builder, BRAZEN_INVALID_MODEL,
                          "it has no pool; give it pool_strings or pool_int64s");
    op_ngrams ngrams = {
        .columns = {.arena = builder->arena},
        .shortest = op_required_integer(node, "min_gram_length", 1, INT32_MAX),
        .longest = op_required_integer(node, "max_gram_length", 1, INT32_MAX),
        .most_skip = op_required_integer(node, "max_skip_count", 0, INT32_MAX),
    };
    const uint64_t *tokens, *known;
    if (!op_check_rank(node, x, "the input", 1, 2) ||
        !op_read_vocabulary(builder, x, pool, &tokens, &known) ||
        !op_list_ngrams(node, known, graph_count(pool), &ngrams))
        return &builder->failed;
    graph_shape shape = x->shape;
    const int last = shape.rank - 1;
    const int64_t rows = graph_shape_span(&shape, 0, last), length = shape.extents[last];
    shape.extents[last] = ngrams.column_count;
    float *counts =
        graph_allocate(builder, (size_t)rows, (size_t)ngrams.column_count * sizeof *counts);
    for (int64_t row = 0; counts && length > 0 && row < rows; row++)
        op_count_ngrams(&ngrams, tokens + row * length, length, counts + row * ngrams.column_count);
    return op_weigh_counts(
        node, graph_constant(builder, BRAZEN_FLOAT32, shape, counts, GRAPH_FROM_WEIGHTS),
        ngrams.column_count);
}

// --- Columns ---

static graph_value *op_lower_binarizer(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    graph_value *real =
        number_is_float(x->type) ? op_widen(builder, x) : graph_cast(builder, x, BRAZEN_FLOAT64);
    graph_value *threshold = graph_scalar(builder, real->type, op_float(node, "threshold", 0));
    return graph_cast(builder, graph_binary(builder, GRAPH_LESS, threshold, real), x->type);
}

static graph_value *op_lower_feature_extractor(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0], *indices = node->inputs[1];
    if (!op_check_rank(node, x, "the input", 1, GRAPH_MAX_RANK)) return &builder->failed;
    if (x->shape.rank == 1) x = op_insert_axes(builder, x, 1 << 0);
    const int last = MAX(x->shape.rank - 1, 0);
    indices = graph_reshape(builder, indices, GRAPH_SHAPE(graph_count(indices)));
    return graph_take(builder, x, last, op_checked_index(builder, indices, x->shape.extents[last]));
}

const op_definition op_feature_family[] = {
    {"ArrayFeatureExtractor", op_lower_feature_extractor, 2, 2, .domain = OP_ML},
    {"Binarizer", op_lower_binarizer, 1, 1, .domain = OP_ML},
    {"LabelEncoder", op_lower_label_encoder, 1, 1, .since = 2, .domain = OP_ML},
    {"TfIdfVectorizer", op_lower_tfidf, 1, 1, .since = 9},
    {0},
};
