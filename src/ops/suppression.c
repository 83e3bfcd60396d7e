// NonMaxSuppression. A group is one class of one image, and all groups advance together.
//
// The boxes are taken in blocks, best first. A box is kept if no kept box before it overlaps it.
// Within a block that rule is applied to all boxes at once until nothing changes, which takes as
// many rounds as the longest chain of overlaps. Memory grows with the square of a block only.
#include <math.h>

#include "ops/families.h"
#include "ops/network.h"

enum {
    SUPPRESSION_SMALLEST_BLOCK = 32,
    SUPPRESSION_LARGEST_BLOCK = 512,
    SUPPRESSION_MOST_PAIRS = 1 << 22, // in one block of all groups
    SUPPRESSION_FIRST_ROUNDS = 8,
};

typedef struct suppression {
    graph_builder *builder;
    graph_value *boxes, *images; // the input, and each group's image as [groups, 1]
    graph_value *most_overlap;
    bool by_centre;
    int64_t limit;                          // of kept boxes in a group
    graph_value *order, *is_candidate;      // [groups, boxes], best first
    graph_value *chosen, *chosen_count;     // [groups, limit], with -1 past the count; [groups, 1]
    graph_value *is_open, *beats, *is_kept; // of the current block
} suppression;

// Keeps all that has been worked out across a read, which would otherwise compute it again.
static void suppression_hold(const suppression *state, int change) {
    graph_value *const held[] = {state->order,        state->is_candidate, state->chosen,
                                 state->chosen_count, state->is_open,      state->beats,
                                 state->is_kept};
    for (size_t index = 0; index < ARRAY_COUNT(held); index++)
        if (held[index]) held[index]->holds += change;
}

static bool suppression_read_any(const suppression *state, graph_value *flags) {
    graph_builder *builder = state->builder;
    flags = graph_reduce(builder, GRAPH_MAXIMUM, flags, op_axis_bits(0, flags->shape.rank));
    suppression_hold(state, 1);
    const uint8_t *any = graph_read(builder, flags);
    suppression_hold(state, -1);
    return any && *any;
}

// Where boxes of [groups, count] start and end in one direction, as [groups, count, 1].
// The box -1 has no area, and so overlaps nothing.
static void suppression_span(const suppression *state, graph_value *numbers, int direction,
                             graph_value **start, graph_value **end) {
    graph_builder *builder = state->builder;
    graph_value *columns[2];
    for (int index = 0; index < 2; index++) {
        graph_value *place[] = {state->images, numbers,
                                graph_integer(builder, direction + 2 * index)};
        columns[index] =
            op_insert_axes(builder, graph_gather(builder, state->boxes, place), 1 << 2);
    }
    if (state->by_centre) {
        graph_value *half = op_affine(builder, columns[1], 0.5, 0);
        *start = graph_subtract(builder, columns[0], half);
        *end = graph_add(builder, columns[0], half);
    } else {
        *start = graph_binary(builder, GRAPH_MINIMUM, columns[0], columns[1]);
        *end = graph_binary(builder, GRAPH_MAXIMUM, columns[0], columns[1]);
    }
}

// Whether each of the first boxes overlaps each of the second too much: [groups, first, second].
static graph_value *suppression_overlaps(const suppression *state, graph_value *first,
                                         graph_value *second) {
    graph_builder *builder = state->builder;
    graph_value *lengths[3][2]; // of the first, the second and their intersection, by direction
    for (int direction = 0; direction < 2; direction++) {
        graph_value *starts[3], *ends[3];
        suppression_span(state, first, direction, &starts[0], &ends[0]);
        suppression_span(state, second, direction, &starts[1], &ends[1]);
        starts[1] = op_transpose(builder, starts[1]);
        ends[1] = op_transpose(builder, ends[1]);
        starts[2] = graph_binary(builder, GRAPH_MAXIMUM, starts[0], starts[1]);
        ends[2] = graph_binary(builder, GRAPH_MINIMUM, ends[0], ends[1]);
        ends[2] = graph_binary(builder, GRAPH_MAXIMUM, ends[2], starts[2]);
        for (int box = 0; box < 3; box++)
            lengths[box][direction] = graph_subtract(builder, ends[box], starts[box]);
    }
    graph_value *areas[3];
    for (int box = 0; box < 3; box++)
        areas[box] = graph_multiply(builder, lengths[box][0], lengths[box][1]);
    graph_value *either = graph_subtract(builder, graph_add(builder, areas[0], areas[1]), areas[2]);
    return graph_binary(builder, GRAPH_LESS, state->most_overlap,
                        graph_divide(builder, areas[2], either));
}

// Those of the boxes that nothing on the last axis of `beaten` rules out.
static graph_value *suppression_survivors(graph_builder *builder, graph_value *boxes,
                                          graph_value *beaten) {
    beaten = op_remove_axes(builder, graph_reduce(builder, GRAPH_MAXIMUM, beaten, 1 << 2), 1 << 2);
    return graph_binary(builder, GRAPH_AND, boxes, op_not(builder, beaten));
}

static void suppression_settle(suppression *state) {
    graph_builder *builder = state->builder;
    graph_value *before = state->is_kept = state->is_open;
    for (int rounds = SUPPRESSION_FIRST_ROUNDS;; rounds *= 2) {
        for (int round = 0; round < rounds; round++) {
            before = state->is_kept;
            graph_value *beaten = graph_binary(builder, GRAPH_AND, state->beats,
                                               op_insert_axes(builder, before, 1 << 1));
            state->is_kept = suppression_survivors(builder, state->is_open, beaten);
        }
        graph_value *changed = graph_binary(builder, GRAPH_XOR, before, state->is_kept);
        if (!suppression_read_any(state, changed)) return;
    }
}

static void suppression_take_block(suppression *state, int64_t start, int64_t size) {
    graph_builder *builder = state->builder;
    graph_value *numbers = graph_slice(builder, state->order, 1, start, size, 1);
    graph_value *earlier = graph_slice(builder, state->chosen, 1, 0, MIN(start, state->limit), 1);
    state->is_open =
        suppression_survivors(builder, graph_slice(builder, state->is_candidate, 1, start, size, 1),
                              suppression_overlaps(state, numbers, earlier));
    graph_value *is_better = graph_binary(builder, GRAPH_LESS, op_positions(builder, size, 2, 3),
                                          op_positions(builder, size, 1, 3));
    state->beats =
        graph_binary(builder, GRAPH_AND, is_better, suppression_overlaps(state, numbers, numbers));
    suppression_settle(state);

    graph_value *kept = graph_cast(builder, state->is_kept, BRAZEN_INT64);
    graph_value *counts =
        graph_add(builder, state->chosen_count, graph_scan(builder, GRAPH_ADD, kept, 1));
    graph_value *place[] = {
        op_positions(builder, numbers->shape.extents[0], 0, 2),
        op_where(builder, state->is_kept, op_affine(builder, counts, 1, -1), -1)};
    state->chosen = graph_scatter(builder, GRAPH_CAST, state->chosen, numbers, place);
    state->chosen_count = graph_slice(builder, counts, 1, size - 1, 1, 1);
    state->is_open = state->beats = state->is_kept = NULL;
}

// Whether a group that has room has candidates from `start` on.
static bool suppression_goes_on(const suppression *state, int64_t start) {
    graph_builder *builder = state->builder;
    graph_value *has_room =
        op_with_extent(builder, GRAPH_LESS, state->chosen_count, (double)state->limit);
    graph_value *is_next = graph_slice(builder, state->is_candidate, 1, start, 1, 1);
    return suppression_read_any(state, graph_binary(builder, GRAPH_AND, has_room, is_next));
}

static graph_value *suppression_threshold(const op_node *node, int input, brazen_type type,
                                          double fallback) {
    graph_builder *builder = node->builder;
    if (!node->inputs[input]) return graph_scalar(builder, type, fallback);
    return graph_cast(builder, op_as_scalar(builder, node->inputs[input], "a threshold"), type);
}

static suppression suppression_begin(const op_node *node, int64_t limit) {
    graph_builder *builder = node->builder;
    const int64_t *extents = node->inputs[1]->shape.extents, groups = extents[0] * extents[1];
    graph_value *boxes = op_widen(builder, node->inputs[0]);
    graph_value *scores = graph_reshape(builder, node->inputs[1], GRAPH_SHAPE(groups, extents[2]));
    graph_value *group = op_positions(builder, groups, 0, 2);
    graph_value *passes = graph_binary(
        builder, GRAPH_LESS, suppression_threshold(node, 4, scores->type, -INFINITY), scores);
    graph_value *order = graph_sort(builder, op_where(builder, passes, scores, -INFINITY), 1, true);
    return (suppression){
        .builder = builder,
        .boxes = boxes,
        .images = op_with_extent(builder, GRAPH_DIVIDE, group, (double)extents[1]),
        .most_overlap = graph_binary_scalar(builder, GRAPH_MAXIMUM,
                                            suppression_threshold(node, 3, boxes->type, 0), 0),
        .by_centre = op_integer(node, "center_point_box", 0) != 0,
        .limit = limit,
        .order = order,
        .is_candidate = graph_gather(builder, passes, (graph_value *[]){group, order}),
        .chosen = graph_expand(builder, graph_integer(builder, -1), GRAPH_SHAPE(groups, limit)),
        .chosen_count = graph_integer(builder, 0),
    };
}

// Rows of an image, a class and a box.
static graph_value *suppression_list(const suppression *state, int64_t classes) {
    graph_builder *builder = state->builder;
    graph_value *is_filled =
        graph_binary(builder, GRAPH_LESS_EQUAL, graph_integer(builder, 0), state->chosen);
    state->chosen->holds++;
    graph_value *places = op_along_axis(builder, op_find_true(builder, is_filled), 0, 2);
    state->chosen->holds--;
    graph_value *group = op_with_extent(builder, GRAPH_DIVIDE, places, (double)state->limit);
    graph_value *rank = op_with_extent(builder, GRAPH_REMAINDER, places, (double)state->limit);
    graph_value *columns[] = {
        op_with_extent(builder, GRAPH_DIVIDE, group, (double)classes),
        op_with_extent(builder, GRAPH_REMAINDER, group, (double)classes),
        graph_gather(builder, state->chosen, (graph_value *[]){group, rank}),
    };
    return graph_concat(builder, columns, ARRAY_COUNT(columns), 1);
}

static graph_value *suppression_lower(graph_builder *builder, op_node *node) {
    graph_value *boxes = node->inputs[0], *scores = node->inputs[1];
    const int64_t count = boxes->shape.extents[1];
    if (!op_check_shape(builder, boxes, "the boxes", GRAPH_SHAPE(OP_ANY, OP_ANY, 4)) ||
        !op_check_shape(builder, scores, "the scores",
                        GRAPH_SHAPE(boxes->shape.extents[0], OP_ANY, count)))
        return NULL;
    const int64_t limit = node->inputs[2]
                              ? op_read_count(builder, node->inputs[2],
                                              "max_output_boxes_per_class", INT64_MIN, INT64_MAX)
                              : 0;
    if (limit <= 0 || graph_count(scores) == 0)
        return op_zeros(builder, BRAZEN_INT64, GRAPH_SHAPE(0, 3));

    const int64_t groups = graph_count(scores) / count;
    int64_t block = SUPPRESSION_LARGEST_BLOCK;
    while (block > SUPPRESSION_SMALLEST_BLOCK && groups > SUPPRESSION_MOST_PAIRS / (block * block))
        block /= 2;
    suppression state = suppression_begin(node, MIN(limit, count));
    int64_t start = 0;
    do {
        suppression_take_block(&state, start, MIN(block, count - start));
        start += block;
    } while (start < count && suppression_goes_on(&state, start));
    return suppression_list(&state, scores->shape.extents[1]);
}

const op_definition op_suppression_family[] = {
    {"NonMaxSuppression", suppression_lower, 2, 5, .since = 10},
    {0},
};
