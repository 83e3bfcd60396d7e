// Matmuls with weights that share their input become one, as attention's Q, K and V do. Its weights
// are theirs side by side, and the maps that follow each by its columns, as a bias does, follow the
// whole. Each result then turns into a slice of that, in place, so that its readers stay as they
// are.
#include "graph/codes.h"
#include "graph/draft.h"
#include "passes/precision.h"

// Products further apart are left alone, as their results would wait in memory for their readers.
enum { MOST_PIECES = 4, MOST_PRODUCTS_BETWEEN = 2 };
enum { COLUMNS_OF_VECTOR = 8, MOST_OPERAND_DEPTH = 6 };

typedef struct merger {
    scheduler *scheduler;
    graph_value **sole_readers; // by order; the value itself if it has several, or is an output
    // Maps and views alone lead from it to an output. Its own kernel can write that, where a slice
    // would take another.
    bool *only_makes_output;
    bool *is_merged;
    const graph_value *first;
    graph_value *whole, *pieces[MOST_PIECES]; // the same columns, so far
    int count;
} merger;

static int64_t columns_of(const graph_value *value) {
    return value->shape.rank ? value->shape.extents[value->shape.rank - 1] : 0;
}

static graph_value *sole_reader(const merger *merger, const graph_value *value) {
    graph_value *reader = merger->sole_readers[value->order];
    return reader == value ? NULL : reader;
}

static void find_sole_readers(const scheduler *scheduler, graph_value **readers) {
    for (size_t order = 0; order < scheduler->value_count; order++) {
        graph_value *reader = scheduler->values[order];
        for (int index = 0; index < reader->input_count; index++) {
            graph_value *input = reader->inputs[index];
            readers[input->order] = readers[input->order] ? input : reader;
        }
    }
    for (size_t slot = 0; slot < scheduler->output_count; slot++)
        readers[scheduler->outputs[slot]->order] = scheduler->outputs[slot];
}

static void find_makers_of_outputs(const merger *merger) {
    const scheduler *scheduler = merger->scheduler;
    for (size_t slot = 0; slot < scheduler->output_count; slot++)
        merger->only_makes_output[scheduler->outputs[slot]->order] = true;
    for (size_t order = scheduler->value_count; order-- > 0;) {
        const graph_value *next = sole_reader(merger, scheduler->values[order]);
        if (next && (next->primitive == GRAPH_MAP || graph_is_view(next)))
            merger->only_makes_output[order] = merger->only_makes_output[next->order];
    }
}

// --- Which ---

static bool may_merge(const merger *merger, const graph_value *value) {
    return value->primitive == GRAPH_MATMUL && !merger->is_merged[value->order] &&
           value->inputs[0]->origin == GRAPH_FROM_RUN &&
           value->inputs[1]->origin == GRAPH_FROM_WEIGHTS && value->shape.extents[0] == 1 &&
           columns_of(value) % COLUMNS_OF_VECTOR == 0 &&
           !precision_is_pinned(merger->scheduler, value) &&
           !merger->only_makes_output[value->order];
}

static bool are_alike(const graph_value *a, const graph_value *b) {
    return a->inputs[0] == b->inputs[0] && a->inputs[1]->type == b->inputs[1]->type &&
           a->type == b->type && graph_codes_match(a->inputs[1]->codes, b->inputs[1]->codes);
}

static void find_pieces(merger *merger, graph_value *first) {
    const scheduler *scheduler = merger->scheduler;
    merger->first = merger->pieces[0] = first;
    merger->count = 1;
    int between = 0;
    for (size_t order = (size_t)first->order + 1;
         order < scheduler->value_count && between <= MOST_PRODUCTS_BETWEEN &&
         merger->count < MOST_PIECES;
         order++) {
        graph_value *value = scheduler->values[order];
        if (!placement_is_product(value) || value->origin != GRAPH_FROM_RUN) continue;
        if (may_merge(merger, value) && are_alike(first, value))
            merger->pieces[merger->count++] = value;
        else
            between++;
    }
}

// --- The maps that follow ---

static bool varies_by_column_alone(const graph_value *value) {
    for (int axis = 0; axis < value->shape.rank - 1; axis++)
        if (value->shape.extents[axis] > 1 &&
            (value->primitive != GRAPH_VIEW || value->view.steps[axis] != 0))
            return false;
    return true;
}

// Whether a value is sure not to derive from the matmuls.
static bool is_ready(const merger *merger, const graph_value *value, int depth) {
    if (value->origin != GRAPH_FROM_RUN || value->order < merger->first->order) return true;
    if (depth == MOST_OPERAND_DEPTH || (value->primitive != GRAPH_MAP && !graph_is_view(value)))
        return false;
    for (int index = 0; index < value->input_count; index++)
        if (!is_ready(merger, value->inputs[index], depth + 1)) return false;
    return true;
}

// A piece's next step, if that is a map of it alone or with one number for each column.
typedef struct step {
    graph_value *map, *operand;
} step;

static bool has_identity(graph_function function) {
    return function == GRAPH_ADD || function == GRAPH_MULTIPLY || function == GRAPH_MINIMUM ||
           function == GRAPH_MAXIMUM;
}

static step next_step(const merger *merger, const graph_value *piece) {
    graph_value *map = sole_reader(merger, piece);
    if (!map || map->primitive != GRAPH_MAP || map->input_count > 2 ||
        map->function == GRAPH_REQUIRE || precision_is_pinned(merger->scheduler, map))
        return (step){0};
    if (map->input_count == 1) return (step){map};
    const bool is_second = map->inputs[1] == piece;
    graph_value *operand = map->inputs[!is_second];
    const bool follows = (!is_second || has_identity(map->function)) &&
                         varies_by_column_alone(operand) && is_ready(merger, operand, 0);
    return follows ? (step){map, operand} : (step){0};
}

// The scalar that an operand repeats, or else its first row.
static graph_value *first_row(graph_builder *builder, graph_value *operand) {
    if (operand->primitive == GRAPH_VIEW && graph_count(operand->inputs[0]) == 1)
        return graph_reshape(builder, operand->inputs[0], (graph_shape){0});
    for (int axis = 0; axis < operand->shape.rank - 1; axis++)
        operand = graph_slice(builder, operand, axis, 0, 1, 1);
    return graph_reshape(builder, operand, GRAPH_SHAPE(columns_of(operand)));
}

// The steps' operands side by side. A piece that takes no step gets the function's identity.
static graph_value *join_operands(const merger *merger, const step *steps, const graph_value *map) {
    graph_builder *builder = merger->scheduler->builder;
    graph_value *rows[MOST_PIECES];
    bool is_one_scalar = true;
    for (int piece = 0; piece < merger->count; piece++) {
        uint64_t identity = 0;
        if (!steps[piece].map) graph_reduction_identity(map->function, map->type, &identity);
        rows[piece] = steps[piece].map ? first_row(builder, steps[piece].operand)
                                       : graph_constant(builder, map->type, (graph_shape){0},
                                                        &identity, GRAPH_FROM_WEIGHTS);
        is_one_scalar &= rows[piece] == rows[0] && rows[0]->shape.rank == 0;
    }
    if (is_one_scalar) return rows[0];
    for (int piece = 0; piece < merger->count; piece++)
        rows[piece] =
            graph_broadcast(builder, rows[piece], &GRAPH_SHAPE(columns_of(merger->pieces[piece])),
                            GRAPH_FROM_WEIGHTS);
    return graph_concat(builder, rows, (size_t)merger->count, 0);
}

// The primitive of `like`, on operands that have all the columns.
static graph_value *widen(graph_builder *builder, const graph_value *like, graph_shape shape,
                          graph_value *a, graph_value *b) {
    builder->node = like->node;
    return graph_commit(builder, &(graph_value){like->primitive, like->type, .shape = shape,
                                                .input_count = like->input_count,
                                                .inputs = (graph_value *[]){a, b},
                                                .function = like->function});
}

// Takes the next step of one piece with the whole, if the others take it too or can sit it out.
static bool follow_piece(merger *merger, int leader) {
    graph_builder *builder = merger->scheduler->builder;
    const graph_value *map = next_step(merger, merger->pieces[leader]).map;
    if (!map) return false;
    step steps[MOST_PIECES];
    for (int piece = 0; piece < merger->count; piece++) {
        steps[piece] = next_step(merger, merger->pieces[piece]);
        const graph_value *own = steps[piece].map;
        if (own && own->function == map->function && own->type == map->type) continue;
        if (!has_identity(map->function) || number_bytes(map->type) == 1) return false;
        steps[piece] = (step){0};
    }
    const graph_shape *shape = &merger->whole->shape;
    graph_value *operand = map->input_count == 1
                               ? NULL
                               : graph_broadcast(builder, join_operands(merger, steps, map), shape,
                                                 GRAPH_FROM_WEIGHTS);
    merger->whole = widen(builder, map, *shape, merger->whole, operand);
    for (int piece = 0; piece < merger->count; piece++)
        if (steps[piece].map) merger->pieces[piece] = steps[piece].map;
    return true;
}

static bool follow_pieces(merger *merger) {
    for (graph_value **piece = merger->pieces; piece < merger->pieces + merger->count; piece++) {
        graph_value *next = sole_reader(merger, *piece);
        if (next && next->primitive == GRAPH_RESHAPE && columns_of(next) == columns_of(*piece))
            *piece = next;
    }
    for (int leader = 0; leader < merger->count; leader++)
        if (follow_piece(merger, leader)) return true;
    return false;
}

// --- Merging ---

static void become_slice(graph_builder *builder, graph_value *piece, graph_value *whole,
                         int64_t start) {
    graph_shape shape = piece->shape;
    shape.extents[shape.rank - 1] = columns_of(whole);
    const graph_value *slice = graph_slice(builder, graph_reshape(builder, whole, shape),
                                           shape.rank - 1, start, columns_of(piece), 1);
    if (!graph_failed(builder)) scheduler_become_view(piece, slice);
}

static void merge_pieces(merger *merger) {
    graph_builder *builder = merger->scheduler->builder;
    const graph_value *first = merger->first;
    graph_value *weights[MOST_PIECES];
    for (int piece = 0; piece < merger->count; piece++) {
        weights[piece] = merger->pieces[piece]->inputs[1];
        merger->is_merged[merger->pieces[piece]->order] = true;
    }
    graph_value *joined = graph_concat(builder, weights, (size_t)merger->count, 2);
    graph_find_codes(builder, joined);
    merger->whole =
        widen(builder, first, GRAPH_SHAPE(1, first->shape.extents[1], columns_of(joined)),
              first->inputs[0], joined);
    while (follow_pieces(merger) && !graph_failed(builder)) {
    }
    int64_t start = 0;
    for (int piece = 0; piece < merger->count; start += columns_of(merger->pieces[piece++]))
        become_slice(builder, merger->pieces[piece], merger->whole, start);
}

bool merge_matmuls(scheduler *scheduler) {
    if (scheduler->options->unfused || scheduler->options->computes_weights) return false;
    const size_t count = scheduler->value_count;
    merger merger = {scheduler, scheduler_allocate(scheduler, count, sizeof(graph_value *)),
                     scheduler_allocate(scheduler, count, sizeof(bool)),
                     scheduler_allocate(scheduler, count, sizeof(bool))};
    if (graph_failed(scheduler->builder)) return false;
    find_sole_readers(scheduler, merger.sole_readers);
    find_makers_of_outputs(&merger);
    const char *node = scheduler->builder->node;
    // The joined weights are no later than the pieces, whatever finding attention has read.
    graph_begin_node(scheduler->builder, node, GRAPH_FROM_WEIGHTS);
    for (size_t order = 0; order < count; order++) {
        if (!may_merge(&merger, scheduler->values[order])) continue;
        find_pieces(&merger, scheduler->values[order]);
        if (merger.count > 1) merge_pieces(&merger);
    }
    scheduler->builder->node = node;
    return merger.whole != NULL;
}
