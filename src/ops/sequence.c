// Sequences and optionals. They only arrange values while a model is lowered, and cost no kernel.
#include "ops/sequence.h"

#include "ops/network.h"

static const char *const kind_names[] = {
    [OP_ABSENT] = "absent", [OP_TENSOR] = "a tensor", [OP_SEQUENCE] = "a sequence"};

static bool op_check_kind(const op_node *node, size_t input, op_value_kind kind) {
    const op_value_kind actual = node->operands[input].kind;
    if (actual != kind)
        graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT, "input %zu is %s; give it %s", input,
                   kind_names[actual], kind_names[kind]);
    return actual == kind;
}

graph_value *op_tensor_operand(const op_node *node, size_t input) {
    return op_check_kind(node, input, OP_TENSOR) ? node->inputs[input] : &node->builder->failed;
}

op_value op_sequence_operand(const op_node *node, size_t input) {
    return op_check_kind(node, input, OP_SEQUENCE) ? node->operands[input]
                                                   : (op_value){OP_SEQUENCE};
}

op_value op_append(graph_builder *builder, op_value sequence, graph_value *item) {
    if (sequence.count > 0) graph_check_same_type(builder, sequence.items[0], item);
    // Another sequence may have claimed the next place already.
    if (sequence.spare == 0 || sequence.items[sequence.count]) {
        const size_t room = 2 * sequence.count + 1;
        if (!graph_spend(builder, room)) return sequence;
        graph_value **items = graph_allocate(builder, room, sizeof(graph_value *));
        if (!items) return sequence;
        for (size_t index = 0; index < sequence.count; index++)
            items[index] = sequence.items[index];
        sequence.items = items;
        sequence.spare = sequence.count + 1;
    }
    sequence.items[sequence.count++] = item;
    sequence.spare--;
    return sequence;
}

// Appends the items of `source` from `first` up to, and without, `end`.
static op_value op_extend(graph_builder *builder, op_value sequence, op_value source, size_t first,
                          size_t end) {
    for (size_t index = first; index < end; index++)
        sequence = op_append(builder, sequence, source.items[index]);
    return sequence;
}

static int op_rank_of_items(const op_node *node, op_value sequence) {
    if (sequence.count > 0) return sequence.items[0]->shape.rank;
    graph_fail(node->builder, BRAZEN_INVALID_ARGUMENT,
               "the sequence is empty; give it at least one tensor");
    return 0;
}

graph_value *op_stack(const op_node *node, op_value sequence, int64_t axis) {
    graph_builder *builder = node->builder;
    const int place = op_axis(node, axis, op_rank_of_items(node, sequence) + 1);
    graph_value **pieces = graph_allocate(builder, sequence.count, sizeof(graph_value *));
    for (size_t index = 0; index < sequence.count && !graph_failed(builder); index++) {
        const graph_shape *first = &sequence.items[0]->shape, *own = &sequence.items[index]->shape;
        if (!graph_shape_equal(first, own))
            graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                       "the shapes %s and %s cannot be stacked; give every item the same shape",
                       graph_shape_text(first).characters, graph_shape_text(own).characters);
        pieces[index] = op_insert_axes(builder, sequence.items[index], 1U << place);
    }
    if (graph_failed(builder)) return &builder->failed;
    return graph_concat(builder, pieces, sequence.count, place);
}

// --- Sequences ---

static graph_value *op_give(op_node *node, op_value result) {
    node->results[0] = result;
    return NULL;
}

// The position that an input gives, which lies below `end`. It defaults to the last such.
static size_t op_position(const op_node *node, size_t input, op_value sequence, size_t end) {
    graph_builder *builder = node->builder;
    const int64_t count = (int64_t)sequence.count;
    int64_t given = (int64_t)end - 1;
    if (node->operands[input].kind != OP_ABSENT) {
        const int64_t *read = graph_read_integers(
            builder, op_as_scalar(builder, op_tensor_operand(node, input), "the position"));
        given = read ? *read : 0;
    }
    const int64_t position = given < 0 ? given + count : given;
    if (position >= 0 && position < (int64_t)end) return (size_t)position;
    graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
               "position %" PRId64 " is outside a sequence of %" PRId64 "; check its length first",
               given, count);
    return 0;
}

static graph_value *op_lower_construct(graph_builder *builder, op_node *node) {
    op_value sequence = {OP_SEQUENCE};
    for (size_t index = 0; index < node->input_count; index++)
        sequence = op_append(builder, sequence, node->inputs[index]);
    return op_give(node, sequence);
}

static graph_value *op_lower_length(graph_builder *builder, op_node *node) {
    return op_extent(builder, (int64_t)op_sequence_operand(node, 0).count);
}

static graph_value *op_lower_at(graph_builder *builder, op_node *node) {
    const op_value sequence = op_sequence_operand(node, 0);
    const size_t position = op_position(node, 1, sequence, sequence.count);
    return graph_failed(builder) ? &builder->failed : sequence.items[position];
}

static graph_value *op_lower_insert(graph_builder *builder, op_node *node) {
    const op_value sequence = op_sequence_operand(node, 0);
    const size_t position = op_position(node, 2, sequence, sequence.count + 1);
    op_value result = position == sequence.count
                          ? sequence
                          : op_extend(builder, (op_value){OP_SEQUENCE}, sequence, 0, position);
    result = op_append(builder, result, op_tensor_operand(node, 1));
    return op_give(node, op_extend(builder, result, sequence, position, sequence.count));
}

static graph_value *op_lower_erase(graph_builder *builder, op_node *node) {
    const op_value sequence = op_sequence_operand(node, 0);
    const size_t position = op_position(node, 1, sequence, sequence.count);
    const op_value before = {OP_SEQUENCE, .items = sequence.items, .count = position};
    return op_give(node, op_extend(builder, before, sequence, position + 1, sequence.count));
}

static graph_value *op_lower_join(graph_builder *builder, op_node *node) {
    const op_value sequence = op_sequence_operand(node, 0);
    const int64_t axis = op_required_integer(node, "axis", -GRAPH_MAX_RANK, GRAPH_MAX_RANK);
    if (op_integer(node, "new_axis", 0)) return op_stack(node, sequence, axis);
    return graph_concat(builder, sequence.items, sequence.count,
                        op_axis(node, axis, op_rank_of_items(node, sequence)));
}

static graph_value *op_lower_split(graph_builder *builder, op_node *node) {
    enum { MOST_ITEMS = 1 << 20 };
    graph_value *x = node->inputs[0], *split = node->inputs[1];
    const int axis = op_axis(node, op_integer(node, "axis", 0), x->shape.rank);
    const op_list lengths = op_integers(node, NULL, 1);
    if (graph_failed(builder)) return &builder->failed;
    const bool listed = split && split->shape.rank > 0;
    const bool keeps_axis = split || op_integer(node, "keepdims", 1);
    const int64_t extent = x->shape.extents[axis], size = split && !listed ? lengths.items[0] : 1;
    const int64_t count =
        listed ? (int64_t)lengths.count : divide_up(extent, MAX(MIN(size, extent), 1));
    if (size < 1 || count > MOST_ITEMS)
        return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                          "pieces of %" PRId64 " are too small; use a larger split", size);
    op_value sequence = {OP_SEQUENCE};
    int64_t start = 0;
    for (int64_t index = 0; index < count && !graph_failed(builder); index++) {
        const int64_t length = listed ? lengths.items[index] : MIN(size, extent - start);
        sequence = op_append(builder, sequence,
                             keeps_axis ? graph_slice(builder, x, axis, start, length, 1)
                                        : op_pick(builder, x, axis, start));
        start += length;
    }
    if (start == extent) return op_give(node, sequence);
    return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                      "the pieces add up to %" PRId64 "; make them add up to %" PRId64, start,
                      extent);
}

// --- Optionals. A full one is its content. ---

static graph_value *op_lower_identity(graph_builder *builder, op_node *node) {
    (void)builder;
    return op_give(node, node->operands[0]);
}

static graph_value *op_lower_has_element(graph_builder *builder, op_node *node) {
    const bool present = node->operands[0].kind != OP_ABSENT;
    return graph_constant(builder, BRAZEN_BOOL, (graph_shape){0}, &present, GRAPH_FROM_SHAPES);
}

static graph_value *op_lower_get_element(graph_builder *builder, op_node *node) {
    if (node->operands[0].kind != OP_ABSENT) return op_give(node, node->operands[0]);
    return graph_fail(builder, BRAZEN_INVALID_ARGUMENT,
                      "the optional is empty; give it a value, or test it with OptionalHasElement");
}

const op_definition op_sequence_family[] = {
    {"ConcatFromSequence", op_lower_join, 1, 1, .since = 11, .takes_any_kind = true},
    {"Identity", op_lower_identity, 1, 1, .takes_any_kind = true},
    {"Optional", op_lower_identity, 0, 1, .since = 15, .takes_any_kind = true},
    {"OptionalGetElement", op_lower_get_element, 1, 1, .since = 15, .takes_any_kind = true},
    {"OptionalHasElement", op_lower_has_element, 0, 1, .since = 15, .takes_any_kind = true},
    {"SequenceAt", op_lower_at, 2, 2, .since = 11, .takes_any_kind = true},
    {"SequenceConstruct", op_lower_construct, 1, OP_MANY, .since = 11},
    {"SequenceEmpty", op_lower_construct, 0, 0, .since = 11},
    {"SequenceErase", op_lower_erase, 1, 2, .since = 11, .takes_any_kind = true},
    {"SequenceInsert", op_lower_insert, 2, 3, .since = 11, .takes_any_kind = true},
    {"SequenceLength", op_lower_length, 1, 1, .since = 11, .takes_any_kind = true},
    {"SplitToSequence", op_lower_split, 1, 2, .since = 11},
    {0},
};
