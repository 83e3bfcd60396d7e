// Every way to choose ends in finding the highest score. Sampling first adds Gumbel noise, after
// which a token is the highest as often as its softmax says. The vocabulary is never sorted, and is
// searched in blocks, so that the work spreads over a whole GPU.
#include "generate/sampler.h"

#include <math.h>

#include "generate/nodes.h"

enum { GREEDY_BLOCK = 128 };

// The nucleus of a whole vocabulary is found to within a factor of exp(DEPTH / TRIALS^ROUNDS), or
// 1.00003, in probability.
enum { NUCLEUS_DEPTH = 32, NUCLEUS_TRIALS = 16, NUCLEUS_ROUNDS = 5 };

typedef struct sampler {
    step_nodes nodes;
    const char *knobs;
    const char *ids; // of the whole vocabulary, as int32
} sampler;

// Tokens with their scores, along the last axis.
typedef struct field {
    const char *scores, *ids;
} field;

#define NODE(sampler, ...) STEP_NODE(&(sampler)->nodes, __VA_ARGS__)
#define LIST(sampler, ...) STEP_LIST(&(sampler)->nodes, __VA_ARGS__)

// --- Small steps ---

static const char *cast(sampler *sampler, const char *x, brazen_type type) {
    return model_edit_cast(&sampler->nodes.editor, x, type);
}

static const char *real(sampler *sampler, float value) {
    return model_edit_float(&sampler->nodes.editor, value);
}

static const char *token(sampler *sampler, int64_t id) {
    return cast(sampler, LIST(sampler, id), BRAZEN_INT32);
}

static const char *knob(sampler *sampler, int index) {
    return NODE(sampler, "Gather", sampler->knobs, LIST(sampler, index));
}

static const char *choice(sampler *sampler, step_choice axis) {
    return step_extent(&sampler->nodes, sampler->nodes.choices, (int)axis);
}

static size_t mark(const sampler *sampler) { return model_edit_mark(&sampler->nodes.editor); }

static const char *along_rows(sampler *sampler, const char *reduction, const char *x) {
    return NODE(sampler, reduction, x, LIST(sampler, -1));
}

static const char *flat(sampler *sampler, const char *x) {
    return NODE(sampler, "Reshape", x, LIST(sampler, 0, -1));
}

static const char *only_where(sampler *sampler, const char *condition, const char *scores) {
    return NODE(sampler, "Where", condition, scores, real(sampler, -INFINITY));
}

// As [batch, blocks, size].
static const char *in_blocks(sampler *sampler, const char *scores, const char *size) {
    step_nodes *nodes = &sampler->nodes;
    const char *gap =
        NODE(sampler, "Mod", NODE(sampler, "Neg", step_extent(nodes, scores, 1)), size);
    const char *pads = STEP_JOIN(nodes, 0, LIST(sampler, 0, 0, 0), gap);
    scores = NODE(sampler, "Pad", scores, pads, real(sampler, -INFINITY));
    return NODE(sampler, "Reshape", scores, STEP_JOIN(nodes, 0, LIST(sampler, 0, -1), size));
}

// The tokens in such blocks, whose numbers are along the last axis but one.
static const char *ids_in_blocks(sampler *sampler, const char *blocks, const char *size) {
    const char *starts =
        NODE(sampler, "Unsqueeze", NODE(sampler, "Mul", blocks, size), LIST(sampler, -1));
    const char *ids = NODE(sampler, "Add", starts, step_count_to(&sampler->nodes, size));
    return cast(sampler, ids, BRAZEN_INT32);
}

// --- The highest score. Of equals the first token wins. ---

static field find_winners(sampler *sampler, field all) {
    const char *best = along_rows(sampler, "ReduceMax", all.scores);
    const char *is_best = NODE(sampler, "Equal", all.scores, best);
    const char *ids = NODE(sampler, "Where", is_best, all.ids, token(sampler, INT32_MAX));
    ids = along_rows(sampler, "ReduceMin", ids);
    return (field){flat(sampler, best), flat(sampler, ids)};
}

// A NaN spreads to the highest score, so that one test finds any fault.
static const char *choose_among(sampler *sampler, field all) {
    const field winner = find_winners(sampler, all);
    const char *size = NODE(sampler, "Abs", winner.scores);
    const char *is_finite = NODE(sampler, "Less", size, real(sampler, INFINITY));
    return NODE(sampler, "Where", is_finite, winner.ids, token(sampler, -1));
}

static const char *choose_best(sampler *sampler, const char *scores) {
    step_nodes *nodes = &sampler->nodes;
    const char *size = LIST(sampler, GREEDY_BLOCK), *blocks = in_blocks(sampler, scores, size);
    const char *ids =
        ids_in_blocks(sampler, step_count_to(nodes, step_extent(nodes, blocks, 1)), size);
    return choose_among(sampler, find_winners(sampler, (field){blocks, ids}));
}

// --- Noise ---

static const char *bits_of(sampler *sampler, uint64_t bits) {
    return cast(sampler, LIST(sampler, (int64_t)bits), BRAZEN_UINT64);
}

static const char *shifted(sampler *sampler, const char *bits, int count) {
    bits = NODE(sampler, "BitShift", bits, bits_of(sampler, (uint64_t)count));
    model_set_string(&sampler->nodes.editor, "direction", "RIGHT");
    return bits;
}

// A token's noise is SplitMix64 of its id and the feed's key, whatever other tokens take part.
static const char *add_noise(sampler *sampler, field all) {
    enum { DIGITS = 23 };
    const char *key = step_column(&sampler->nodes, STEP_RANDOM);
    const char *bits = NODE(sampler, "Add", key, cast(sampler, all.ids, BRAZEN_INT64));
    bits = cast(sampler, bits, BRAZEN_UINT64);
    bits = NODE(sampler, "Mul", bits, bits_of(sampler, 0x9e3779b97f4a7c15));
    bits = NODE(sampler, "BitwiseXor", bits, shifted(sampler, bits, 30));
    bits = NODE(sampler, "Mul", bits, bits_of(sampler, 0xbf58476d1ce4e5b9));
    bits = NODE(sampler, "BitwiseXor", bits, shifted(sampler, bits, 27));
    bits = NODE(sampler, "Mul", bits, bits_of(sampler, 0x94d049bb133111eb));
    const char *draw = cast(sampler, shifted(sampler, bits, 64 - DIGITS), BRAZEN_FLOAT32);
    draw = NODE(sampler, "Add", draw, real(sampler, 0.5F));
    draw = NODE(sampler, "Mul", draw, real(sampler, 1.0F / (1 << DIGITS)));
    draw = NODE(sampler, "Log", NODE(sampler, "Neg", NODE(sampler, "Log", draw)));
    return NODE(sampler, "Sub", all.scores, draw);
}

// The highest becomes 0.
static const char *temper(sampler *sampler, const char *scores, const char *best) {
    scores = NODE(sampler, "Sub", scores, best);
    return NODE(sampler, "Div", scores, knob(sampler, STEP_TEMPERATURE));
}

// The weight that the nucleus must reach.
static const char *nucleus_weight(sampler *sampler, const char *weights) {
    const char *total = along_rows(sampler, "ReduceSum", weights);
    return NODE(sampler, "Mul", total, knob(sampler, STEP_TOP_P));
}

// --- Sampling among the top k ---

// The highest scores, in order, and their places.
static field top_of(sampler *sampler, const char *scores, const char *count, const char *places) {
    scores = NODE(sampler, "TopK", scores, count);
    MODEL_SET_OUTPUTS(&sampler->nodes.editor, scores, places);
    return (field){scores, places};
}

// The top k all lie in the k blocks whose own best are highest.
static field find_top(sampler *sampler, const char *scores) {
    model_editor *editor = &sampler->nodes.editor;
    const char *k = choice(sampler, STEP_TOP_K), *size = choice(sampler, STEP_BLOCK);
    const char *blocks = in_blocks(sampler, scores, size);
    const char *bests = flat(sampler, along_rows(sampler, "ReduceMax", blocks));
    const char *count = NODE(sampler, "Min", k, step_extent(&sampler->nodes, bests, 1));
    const char *chosen = top_of(sampler, bests, count, "top_blocks").ids;
    scores =
        NODE(sampler, "GatherND", blocks, NODE(sampler, "Unsqueeze", chosen, LIST(sampler, -1)));
    model_set_integer(editor, "batch_dims", 1);
    field top = top_of(sampler, flat(sampler, scores), k, "top_places");
    const char *ids = flat(sampler, ids_in_blocks(sampler, chosen, size));
    top.ids = NODE(sampler, "GatherElements", ids, top.ids);
    model_set_integer(editor, "axis", 1);
    return top;
}

static const char *keep_sorted_nucleus(sampler *sampler, const char *scores) {
    const char *weights = NODE(sampler, "Exp", scores);
    const char *before = NODE(sampler, "CumSum", weights, LIST(sampler, 1));
    model_set_integer(&sampler->nodes.editor, "exclusive", 1);
    const char *is_in = NODE(sampler, "Less", before, nucleus_weight(sampler, weights));
    return only_where(sampler, is_in, scores);
}

static const char *sample_top(sampler *sampler, const char *scores) {
    field top = find_top(sampler, scores);
    const char *best = model_edit_slice(&sampler->nodes.editor, top.scores, 1, 0, 1, 1);
    scores = temper(sampler, top.scores, best);
    const size_t start = mark(sampler);
    top.scores = step_if_chosen(&sampler->nodes, STEP_CUTS_TAIL, start,
                                keep_sorted_nucleus(sampler, scores), scores);
    return choose_among(sampler, (field){add_noise(sampler, top), top.ids});
}

// --- Sampling among all ---

// Each round weighs what lies above several trial floors, and keeps the highest that is enough.
static const char *keep_nucleus(sampler *sampler, const char *scores) {
    const char *rows = NODE(sampler, "Unsqueeze", scores, LIST(sampler, 1));
    const char *weights = NODE(sampler, "Exp", rows), *needed = nucleus_weight(sampler, weights);
    const char *floor = real(sampler, -NUCLEUS_DEPTH);
    float rises[NUCLEUS_TRIALS], span = NUCLEUS_DEPTH;
    for (int round = 0; round < NUCLEUS_ROUNDS; round++) {
        span /= NUCLEUS_TRIALS;
        for (int trial = 0; trial < NUCLEUS_TRIALS; trial++)
            rises[trial] = span * (float)(trial + 1);
        const char *trials = model_edit_floats(&sampler->nodes.editor, rises, NUCLEUS_TRIALS);
        trials =
            NODE(sampler, "Add", floor, NODE(sampler, "Reshape", trials, LIST(sampler, -1, 1)));
        const char *is_above = NODE(sampler, "GreaterOrEqual", rows, trials);
        const char *above = NODE(sampler, "Where", is_above, weights, real(sampler, 0));
        const char *is_enough =
            NODE(sampler, "GreaterOrEqual", along_rows(sampler, "ReduceSum", above), needed);
        trials = NODE(sampler, "Where", is_enough, trials, floor);
        floor = NODE(sampler, "ReduceMax", trials, LIST(sampler, 1));
    }
    return only_where(sampler, NODE(sampler, "GreaterOrEqual", scores, flat(sampler, floor)),
                      scores);
}

static const char *sample_all(sampler *sampler, const char *scores) {
    scores = temper(sampler, scores, along_rows(sampler, "ReduceMax", scores));
    const size_t start = mark(sampler);
    scores = step_if_chosen(&sampler->nodes, STEP_CUTS_TAIL, start, keep_nucleus(sampler, scores),
                            scores);
    return choose_best(sampler, add_noise(sampler, (field){scores, sampler->ids}));
}

// --- The whole ---

typedef const char *chooser(sampler *sampler, const char *scores);

static const char *either(sampler *sampler, step_choice choice, chooser *chosen, chooser *otherwise,
                          const char *scores) {
    model_editor *editor = &sampler->nodes.editor;
    const size_t start = mark(sampler);
    const model_graph first = model_edit_branch(editor, start, chosen(sampler, scores));
    const model_graph second = model_edit_branch(editor, start, otherwise(sampler, scores));
    return model_edit_if(editor, step_is_chosen(&sampler->nodes, choice), first, second);
}

static const char *sample(sampler *sampler, const char *scores) {
    return either(sampler, STEP_TOP_K, sample_top, sample_all, scores);
}

static const char *penalize(sampler *sampler, const char *scores, const char *seen) {
    const size_t start = mark(sampler);
    const char *penalty = knob(sampler, STEP_PENALTY);
    const char *is_negative = NODE(sampler, "Less", scores, real(sampler, 0));
    const char *factor =
        NODE(sampler, "Where", is_negative, penalty, NODE(sampler, "Reciprocal", penalty));
    const char *lowered =
        NODE(sampler, "Where", seen, NODE(sampler, "Mul", scores, factor), scores);
    return step_if_chosen(&sampler->nodes, STEP_PENALIZES, start, lowered, scores);
}

static const char *forbid_early_end(sampler *sampler, const char *scores, const char *length,
                                    const generate_vocabulary *vocabulary) {
    length = cast(sampler, length, BRAZEN_FLOAT32);
    const char *is_early = NODE(sampler, "Less", length, knob(sampler, STEP_MIN_LENGTH));
    for (size_t index = 0; index < vocabulary->end_count; index++) {
        const char *is_end =
            NODE(sampler, "Equal", sampler->ids, token(sampler, vocabulary->ends[index]));
        const char *is_forbidden = NODE(sampler, "And", is_end, is_early);
        scores = only_where(sampler, NODE(sampler, "Not", is_forbidden), scores);
    }
    return scores;
}

static const char *next_feed(sampler *sampler, const char *length, const char *chosen) {
    step_nodes *nodes = &sampler->nodes;
    const char *moves = cast(sampler, step_column(nodes, STEP_COUNT), BRAZEN_BOOL);
    const char *count = NODE(sampler, "Min", step_column(nodes, STEP_COUNT), LIST(sampler, 1));
    const char *random = step_column(nodes, STEP_RANDOM);
    random = NODE(sampler, "Add", random, LIST(sampler, STEP_RANDOM_STRIDE));
    chosen = NODE(sampler, "Where", moves, chosen, step_column(nodes, STEP_TOKENS));
    return STEP_JOIN(nodes, 1, length, count, random, chosen);
}

static const char *in_turn(sampler *sampler, const char *length, const char *chosen) {
    const char *turn = NODE(sampler, "Mod", length, LIST(sampler, STEP_TURNS));
    const char *is_own =
        NODE(sampler, "Equal", turn, step_count_to(&sampler->nodes, LIST(sampler, STEP_TURNS)));
    return NODE(sampler, "Where", is_own, chosen, step_column(&sampler->nodes, STEP_TOKENS));
}

static const char *next_seen(sampler *sampler, const char *seen, const char *chosen) {
    const size_t start = mark(sampler);
    const char *more = NODE(sampler, "Or", seen, NODE(sampler, "Equal", sampler->ids, chosen));
    return step_if_chosen(&sampler->nodes, STEP_PENALIZES, start, more, seen);
}

// A kernel cannot write the feed that it reads. So the next feed is an output twice: once as it is
// computed, and once as a copy, which may overwrite the feed.
static const char *const output_names[] = {STEP_NEXT_SEEN, STEP_CHOSEN, "brazen.staged_feed",
                                           STEP_NEXT_FEED};

static void add_ports(model_editor *editor) {
    model_add_input(editor, (brazen_port){STEP_FEED, BRAZEN_INT64, .rank = -1});
    model_add_input(editor, (brazen_port){STEP_CHOICES, BRAZEN_BOOL, .rank = -1});
    model_add_input(editor, (brazen_port){STEP_KNOBS, BRAZEN_FLOAT32, .rank = -1});
    model_add_input(editor, (brazen_port){STEP_SEEN, BRAZEN_BOOL, .rank = -1});
    for (size_t index = 0; index < ARRAY_COUNT(output_names); index++) {
        const brazen_type type = index == 0 ? BRAZEN_BOOL : BRAZEN_INT64;
        model_add_output(editor, (brazen_port){output_names[index], type, .rank = -1});
    }
}

brazen_status *sampler_add(model *model, const char *logits,
                           const generate_vocabulary *vocabulary) {
    sampler sampler = {step_nodes_begin(model, "sample")};
    step_nodes *nodes = &sampler.nodes;
    model_editor *editor = &nodes->editor;
    sampler.knobs = model_edit_parameter(editor);
    const char *seen = model_edit_parameter(editor), *scores = model_edit_parameter(editor);
    scores = flat(&sampler, model_edit_slice(editor, scores, 1, -1, INT64_MAX, 1));
    scores = cast(&sampler, scores, BRAZEN_FLOAT32);
    sampler.ids = cast(&sampler, step_count_to(nodes, step_extent(nodes, scores, 1)), BRAZEN_INT32);
    const char *length = step_column(nodes, STEP_FILL);
    length = NODE(&sampler, "Add", length, step_column(nodes, STEP_COUNT));

    scores = forbid_early_end(&sampler, penalize(&sampler, scores, seen), length, vocabulary);
    const char *chosen = either(&sampler, STEP_SAMPLES, sample, choose_best, scores);
    seen = next_seen(&sampler, seen, chosen);
    chosen = cast(&sampler, chosen, BRAZEN_INT64);
    const char *turns = in_turn(&sampler, length, chosen);
    const char *feed = next_feed(&sampler, length, chosen);
    const char *results[] = {seen, turns, feed, NODE(&sampler, "Identity", feed)};
    add_ports(editor);
    return model_edit_call(editor,
                           (const char *[]){STEP_FEED, STEP_CHOICES, STEP_KNOBS, STEP_SEEN, logits},
                           results, output_names, ARRAY_COUNT(output_names));
}
