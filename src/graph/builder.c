// The builder's state, and how a draft becomes a value.
#include <string.h>

#include "graph/draft.h"

// No count of elements or of their bytes comes near overflowing.
static const int64_t most_elements = INT64_C(1) << 56;

// Each takes about half a kilobyte.
enum { MOST_VALUES = 5000000 };

// The data of what has no elements, and of the failed value.
static const uint64_t nothing;

void graph_builder_init(graph_builder *builder, arena *arena) {
    *builder = (graph_builder){
        .arena = arena,
        .ranks = {.count = 1},
        .node = "",
        .by_identity = {.arena = arena},
        .strings = {.arena = arena},
        .failed = {GRAPH_CONSTANT, BRAZEN_FLOAT32, .data = &nothing, .node = ""},
    };
    // A lowering that has not noticed the failure may still divide by an extent.
    for (int axis = 0; axis < GRAPH_MAX_RANK; axis++) builder->failed.shape.extents[axis] = 1;
}

brazen_status *graph_take_status(graph_builder *builder) {
    brazen_status *status = builder->status;
    builder->status = NULL;
    return status;
}

graph_value *graph_fail_with(graph_builder *builder, brazen_status *status) {
    builder->status = status_first(builder->status, status);
    return &builder->failed;
}

graph_value *graph_fail(graph_builder *builder, brazen_code code, const char *format, ...) {
    if (graph_failed(builder)) return &builder->failed;
    va_list arguments;
    va_start(arguments, format);
    builder->status = status_create_from(code, format, arguments);
    va_end(arguments);
    return &builder->failed;
}

void *graph_check_memory(graph_builder *builder, void *memory) {
    if (!memory) graph_fail_with(builder, status_no_memory());
    return memory;
}

void *graph_allocate(graph_builder *builder, size_t count, size_t size) {
    return graph_check_memory(builder, arena_allocate(builder->arena, count, size));
}

void graph_begin_node(graph_builder *builder, const char *name, graph_origin origin) {
    builder->node = name;
    builder->extent_origin = MIN(origin, GRAPH_FROM_SHAPES);
    builder->least_origin = GRAPH_FROM_WEIGHTS;
}

// --- Checks ---

bool graph_spend(graph_builder *builder, uint64_t steps) {
    if (steps <= GRAPH_MOST_STEPS - builder->steps_spent)
        builder->steps_spent += steps;
    else
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "folding constants and unrolling loops takes over %d steps; check the sizes "
                   "that it comes from, or store the results in the model",
                   GRAPH_MOST_STEPS);
    return !graph_failed(builder);
}

bool graph_check_shape(graph_builder *builder, const graph_shape *shape) {
    if (shape->rank < 0 || shape->rank > GRAPH_MAX_RANK)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "it needs a tensor of %d axes; merge axes in the model, as %d are the most",
                   shape->rank, GRAPH_MAX_RANK);
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank && !graph_failed(builder); axis++) {
        if (shape->extents[axis] < 0)
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the shape %s has a negative extent; check that the inputs are large enough",
                       graph_shape_text(shape).characters);
        if (__builtin_mul_overflow(count, MAX(shape->extents[axis], 1), &count) ||
            count > most_elements)
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the shape %s has too many elements; check the sizes that it comes from",
                       graph_shape_text(shape).characters);
    }
    return !graph_failed(builder);
}

bool graph_check_axis(graph_builder *builder, const graph_value *x, int axis) {
    if (axis < 0 || axis >= x->shape.rank)
        graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                   "the shape %s has no axis %d; check the ranks of the inputs",
                   graph_shape_text(&x->shape).characters, axis);
    return !graph_failed(builder);
}

bool graph_check_same_type(graph_builder *builder, const graph_value *a, const graph_value *b) {
    if (a->type != b->type)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "it mixes the types %s and %s; add a Cast to the model", number_name(a->type),
                   number_name(b->type));
    return !graph_failed(builder);
}

// --- Identity ---

// What tells a value from others, but for its inputs, takes at most three words an axis, and a few.
enum { KEY_WORDS = 4 * GRAPH_MAX_RANK + 16 };

typedef struct graph_key {
    size_t count;
    uint64_t words[KEY_WORDS];
} graph_key;

static void graph_key_add(graph_key *key, const void *words, size_t count) {
    memcpy(key->words + key->count, words, count * sizeof *key->words);
    key->count += count;
}

static void graph_key_add_parameters(graph_key *key, const graph_value *draft) {
    const size_t rank = (size_t)draft->shape.rank;
    uint64_t word = 0;
    switch (draft->primitive) {
    case GRAPH_INPUT: word = (uint64_t)draft->slot; break;
    case GRAPH_CONSTANT: graph_key_add(key, &draft->identity, 2); break;
    case GRAPH_PAD: graph_key_add(key, draft->pad_before, rank); break;
    case GRAPH_CONCAT: word = (uint64_t)draft->axis; break;
    case GRAPH_MAP: word = (uintptr_t)draft->complaint; break;
    case GRAPH_SCATTER: word = draft->appends; break;
    case GRAPH_REDUCE: word = draft->reduced_axes; break;
    case GRAPH_SORT: word = (uint64_t)draft->wanted << 1 | draft->descending; break;
    case GRAPH_COLLECTIVE: word = (uint64_t)draft->turn << 2 | draft->exchange; break;
    case GRAPH_CONV: graph_key_add(key, &draft->conv, sizeof draft->conv / sizeof word); break;
    case GRAPH_VIEW:
        graph_key_add(key, draft->view.starts, (size_t)draft->inputs[0]->shape.rank);
        graph_key_add(key, draft->view.steps, rank);
        for (size_t axis = 0; axis < rank; axis++)
            word = word << 4 | (uint64_t)(draft->view.sources[axis] + 1);
        break;
    default: break;
    }
    graph_key_add(key, &word, 1);
}

static hash graph_identify(const graph_value *draft, graph_origin origin) {
    graph_key key;
    key.count = 1;
    key.words[0] = (uint64_t)draft->primitive << 32 | (uint64_t)draft->function << 24 |
                   (uint64_t)draft->type << 16 | (uint64_t)origin << 8 |
                   (uint64_t)draft->shape.rank;
    graph_key_add(&key, draft->shape.extents, (size_t)draft->shape.rank);
    graph_key_add_parameters(&key, draft);
    hash earlier = {0};
    for (int index = 0; index < draft->input_count; index++) {
        if (key.count + 2 > KEY_WORDS) {
            earlier = hash_bytes(earlier, key.words, key.count * sizeof *key.words);
            key.count = 0;
        }
        graph_key_add(&key, &draft->inputs[index]->identity, 2);
    }
    return hash_bytes(earlier, key.words, key.count * sizeof *key.words);
}

// --- Committing ---

static graph_value *graph_append(graph_builder *builder, const graph_value *draft,
                                 graph_origin origin) {
    graph_value *value = builder->spare;
    const hash identity = value->identity;
    graph_value **inputs = NULL;
    if (draft->input_count) {
        inputs = arena_copy(builder->arena, draft->inputs, (size_t)draft->input_count,
                            sizeof(graph_value *));
        if (!inputs) return NULL;
    }
    graph_value **entry = ARENA_APPEND(builder->arena, builder->values, builder->value_count);
    if (!entry) return NULL;
    *value = *draft;
    value->origin = origin;
    value->id = (int)builder->value_count - 1;
    value->inputs = inputs;
    value->identity = identity;
    value->node = builder->node;
    return *entry = value;
}

static graph_value *graph_find_or_append(graph_builder *builder, const graph_value *draft,
                                         graph_origin origin) {
    // The table keeps the address of a new key, so the key starts out where it would stay.
    if (!builder->spare) builder->spare = graph_allocate(builder, 1, sizeof(graph_value));
    if (!builder->spare) return &builder->failed;
    builder->spare->identity = graph_identify(draft, origin);
    void **known =
        hash_table_insert(&builder->by_identity, &builder->spare->identity, sizeof(hash));
    if (known && *known) return *known;
    graph_value *value = known ? graph_append(builder, draft, origin) : NULL;
    builder->spare = NULL;
    if (!value) return graph_fail_with(builder, status_no_memory());
    return *known = value;
}

graph_value *graph_commit(graph_builder *builder, const graph_value *draft) {
    if (!graph_check_shape(builder, &draft->shape) ||
        !graph_spend(builder, GRAPH_STEPS_OF_OPERATION + (uint64_t)draft->input_count))
        return &builder->failed;
    if (builder->value_count >= MOST_VALUES)
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "with its loops unrolled, a run has over %d operations; split the work "
                          "into several runs",
                          MOST_VALUES);
    if (number_format_of(draft->type)->class == NUMBER_INVALID)
        return graph_fail(builder, BRAZEN_UNSUPPORTED,
                          "element type %d is not supported; use a real number type",
                          (int)draft->type);
    graph_origin origin = MAX(draft->origin, builder->least_origin);
    for (int index = 0; index < draft->input_count; index++)
        origin = MAX(origin, draft->inputs[index]->origin);
    if (draft->primitive == GRAPH_INPUT || graph_count(draft) > 0)
        return graph_find_or_append(builder, draft, origin);
    const graph_value empty = {GRAPH_CONSTANT, draft->type, .shape = draft->shape,
                               .data = &nothing};
    return graph_find_or_append(builder, &empty, MIN(origin, GRAPH_FROM_SHAPES));
}
