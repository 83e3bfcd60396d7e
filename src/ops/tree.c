// Ensembles of decision trees. They are walked on the host while lowering.
#include <math.h>

#include "ops/compose.h"

enum { LESS_EQUAL, LESS, GREATER_EQUAL, GREATER, EQUAL, UNEQUAL, MEMBER };
enum { AVERAGE, SUM, MINIMUM, MAXIMUM };
enum { UNCHANGED, SOFTMAX, LOGISTIC, SOFTMAX_OF_NONZERO, PROBIT };

typedef struct op_reals {
    const double *items;
    size_t count;
} op_reals;

typedef struct op_forest {
    op_list roots, features, missing_is_true, targets;
    op_list children[2], child_is_leaf[2]; // by the outcome of the test
    op_reals modes, splits, weights, members;
    size_t *first_member; // by node
    int64_t feature_count, target_count, aggregate;
} op_forest;

static op_reals op_reals_attribute(const op_node *node, const char *name) {
    const model_attribute *attribute = op_attribute(node, name, MODEL_TENSOR);
    if (!attribute) return (op_reals){0};
    const double *items =
        graph_read_doubles(node->builder, op_tensor(node->builder, attribute->tensor));
    return (op_reals){items, items ? (size_t)attribute->tensor->count : 0};
}

static bool op_is_below(int64_t index, size_t count) { return (uint64_t)index < count; }

// Whether every index in the forest points to something.
static bool op_forest_is_whole(const op_forest *forest) {
    const size_t nodes = forest->modes.count, leaves = forest->weights.count;
    bool whole = forest->splits.count == nodes && forest->features.count == nodes &&
                 forest->targets.count == leaves &&
                 (forest->missing_is_true.count == nodes || forest->missing_is_true.count == 0);
    for (int outcome = 0; outcome < 2; outcome++) {
        const op_list children = forest->children[outcome],
                      is_leaf = forest->child_is_leaf[outcome];
        whole = whole && children.count == nodes && is_leaf.count == nodes;
        for (size_t index = 0; whole && index < nodes; index++)
            whole = op_is_below(children.items[index], is_leaf.items[index] ? leaves : nodes) &&
                    op_is_below(forest->features.items[index], (size_t)forest->feature_count) &&
                    forest->modes.items[index] >= 0 && forest->modes.items[index] <= MEMBER;
    }
    for (size_t index = 0; whole && index < leaves; index++)
        whole = op_is_below(forest->targets.items[index], (size_t)forest->target_count);
    for (size_t index = 0; whole && index < forest->roots.count; index++)
        whole = op_is_below(forest->roots.items[index], nodes);
    return whole;
}

// The sets follow each other in the order of their nodes, and a NaN ends each.
static void op_find_sets(op_forest *forest) {
    size_t member = 0;
    for (size_t index = 0; index < forest->modes.count; index++) {
        if (forest->modes.items[index] != MEMBER) continue;
        forest->first_member[index] = member;
        while (member < forest->members.count && !isnan(forest->members.items[member++])) {
        }
    }
}

static bool op_read_forest(const op_node *node, int64_t feature_count, op_forest *forest) {
    graph_builder *builder = node->builder;
    *forest = (op_forest){
        .roots = op_integers(node, "tree_roots", -1),
        .features = op_integers(node, "nodes_featureids", -1),
        .missing_is_true = op_integers(node, "nodes_missing_value_tracks_true", -1),
        .targets = op_integers(node, "leaf_targetids", -1),
        .children = {op_integers(node, "nodes_falsenodeids", -1),
                     op_integers(node, "nodes_truenodeids", -1)},
        .child_is_leaf = {op_integers(node, "nodes_falseleafs", -1),
                          op_integers(node, "nodes_trueleafs", -1)},
        .modes = op_reals_attribute(node, "nodes_modes"),
        .splits = op_reals_attribute(node, "nodes_splits"),
        .weights = op_reals_attribute(node, "leaf_weights"),
        .members = op_reals_attribute(node, "membership_values"),
        .feature_count = feature_count,
        .target_count = op_required_integer(node, "n_targets", 1, INT32_MAX),
        .aggregate = op_integer(node, "aggregate_function", SUM),
    };
    if (!op_forest_is_whole(forest) || !op_is_below(forest->aggregate, MAXIMUM + 1))
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "its trees do not fit each other, or an input of %" PRId64
                   " features; check the input, or export the model again",
                   feature_count);
    forest->first_member = graph_allocate(builder, forest->modes.count, sizeof(size_t));
    if (graph_failed(builder)) return false;
    op_find_sets(forest);
    return true;
}

static bool op_passes_test(const op_forest *forest, int64_t at, const double *features) {
    const double x = features[forest->features.items[at]], split = forest->splits.items[at];
    if (isnan(x) && forest->missing_is_true.count && forest->missing_is_true.items[at]) return true;
    switch ((int)forest->modes.items[at]) {
    case LESS_EQUAL: return x <= split;
    case LESS: return x < split;
    case GREATER_EQUAL: return x >= split;
    case GREATER: return x > split;
    case EQUAL: return x == split;
    case UNEQUAL: return x != split;
    default: break;
    }
    const op_reals members = forest->members;
    for (size_t index = forest->first_member[at];
         index < members.count && !isnan(members.items[index]); index++)
        if (members.items[index] == x) return true;
    return false;
}

// -1 if the path goes round in a circle.
static int64_t op_find_leaf(const op_forest *forest, int64_t at, const double *features) {
    for (size_t depth = 0; depth < forest->modes.count; depth++) {
        const bool outcome = op_passes_test(forest, at, features);
        const int64_t child = forest->children[outcome].items[at];
        if (forest->child_is_leaf[outcome].items[at]) return child;
        at = child;
    }
    return -1;
}

// A target that no tree votes for scores 0.
static bool op_score_row(const op_forest *forest, const double *features, double *scores) {
    for (int64_t target = 0; target < forest->target_count; target++)
        scores[target] = forest->aggregate >= MINIMUM ? NAN : 0;
    for (size_t tree = 0; tree < forest->roots.count; tree++) {
        const int64_t leaf = op_find_leaf(forest, forest->roots.items[tree], features);
        if (leaf < 0) return false;
        double *score = &scores[forest->targets.items[leaf]];
        const double weight = forest->weights.items[leaf];
        switch (forest->aggregate) {
        case AVERAGE: *score += weight / (double)forest->roots.count; break;
        case SUM: *score += weight; break;
        case MINIMUM: *score = fmin(*score, weight); break;
        default: *score = fmax(*score, weight);
        }
    }
    for (int64_t target = 0; forest->aggregate >= MINIMUM && target < forest->target_count;
         target++)
        if (isnan(scores[target])) scores[target] = 0;
    return true;
}

// The inverse of the normal distribution, by bisection.
static double op_probit(double probability) {
    if (!(probability > 0 && probability < 1)) return log(probability) - log(1 - probability);
    double x = 0;
    for (int exponent = 5; exponent > -54; exponent--)
        x += ldexp(erfc(-x / sqrt(2)) / 2 < probability ? 1 : -1, exponent);
    return x;
}

static graph_value *op_transform_scores(graph_builder *builder, graph_value *scores,
                                        int64_t transform) {
    const uint32_t targets = op_axis_bits(1, 2);
    if (transform == SOFTMAX) return op_softmax(builder, scores, targets);
    if (transform == LOGISTIC) return graph_unary(builder, GRAPH_SIGMOID, scores);
    if (transform != SOFTMAX_OF_NONZERO) return scores;
    graph_value *is_zero = graph_binary_scalar(builder, GRAPH_EQUAL, scores, 0);
    graph_value *masked =
        graph_select(builder, is_zero, graph_scalar(builder, scores->type, -INFINITY), scores);
    return graph_select(builder, is_zero, scores, op_softmax(builder, masked, targets));
}

static graph_value *op_lower_tree_ensemble(graph_builder *builder, op_node *node) {
    graph_value *x = node->inputs[0];
    const int64_t transform = op_attribute(node, "post_transform", MODEL_INTEGER)
                                  ? op_required_integer(node, "post_transform", UNCHANGED, PROBIT)
                                  : UNCHANGED;
    op_forest forest;
    if (!op_check_rank(node, x, "the input", 2, 2) ||
        !op_read_forest(node, x->shape.extents[1], &forest))
        return &builder->failed;
    const int64_t rows = x->shape.extents[0], targets = forest.target_count;
    const double *features = graph_read_doubles(builder, x);
    double *scores = graph_allocate(builder, (size_t)rows, (size_t)targets * sizeof *scores);
    if (graph_failed(builder)) return &builder->failed;
    for (int64_t row = 0; row < rows; row++)
        if (!op_score_row(&forest, features + row * forest.feature_count, scores + row * targets))
            return graph_fail(builder, BRAZEN_INVALID_MODEL,
                              "one of its trees has a cycle; export the model again");
    for (int64_t index = 0; transform == PROBIT && index < rows * targets; index++)
        scores[index] = op_probit(scores[index]);
    graph_value *result = graph_constant(builder, BRAZEN_FLOAT64, GRAPH_SHAPE(rows, targets),
                                         scores, GRAPH_FROM_WEIGHTS);
    return graph_cast(builder, op_transform_scores(builder, result, transform), x->type);
}

const op_definition op_tree_family[] = {
    {"TreeEnsemble", op_lower_tree_ensemble, 1, 1, .since = 5, .domain = OP_ML},
    {0},
};
