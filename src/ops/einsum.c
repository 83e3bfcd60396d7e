// Einsum, as matrix products of its operands from left to right.
#include <string.h>

#include "base/text.h"
#include "ops/families.h"
#include "ops/network.h"

// A label is a letter, in ASCII's order, or an axis under the ellipsis, aligned to the right.
enum { EINSUM_LETTERS = 52, EINSUM_LABELS = EINSUM_LETTERS + GRAPH_MAX_RANK };

typedef uint64_t einsum_set; // a bit for each label

typedef struct einsum_labels {
    int count;
    int items[EINSUM_LABELS];
} einsum_labels;

typedef struct einsum_term {
    graph_value *value;
    einsum_labels labels; // of its axes
    einsum_set wanted_later;
} einsum_term;

typedef struct einsum_equation {
    graph_builder *builder;
    const char *text, *next;
    int64_t extents[EINSUM_LABELS];
    einsum_set seen, repeated;
} einsum_equation;

static einsum_set einsum_bit(int label) { return (einsum_set)1 << label; }

static einsum_set einsum_set_of(const einsum_labels *labels) {
    einsum_set set = 0;
    for (int axis = 0; axis < labels->count; axis++) set |= einsum_bit(labels->items[axis]);
    return set;
}

// Appends those of `from` that are in the set, once each.
static void einsum_append(einsum_labels *to, const einsum_labels *from, einsum_set set) {
    for (int axis = 0; axis < from->count; axis++)
        if (set & ~einsum_set_of(to) & einsum_bit(from->items[axis]))
            to->items[to->count++] = from->items[axis];
}

static int64_t einsum_span(const einsum_equation *equation, einsum_set set) {
    int64_t span = 1;
    for (int label = 0; label < EINSUM_LABELS; label++)
        if (set & einsum_bit(label)) span *= equation->extents[label];
    return span;
}

// --- Reading the equation ---

static bool einsum_fail(const einsum_equation *equation, const char *cause) {
    graph_fail(equation->builder, BRAZEN_INVALID_ARGUMENT,
               "the equation '%s' %s; correct it, or feed inputs that fit it", equation->text,
               cause);
    return false;
}

static bool einsum_accept(einsum_equation *equation, const char *token) {
    equation->next += strspn(equation->next, " ");
    const char *rest = text_after(equation->next, token);
    if (rest) equation->next = rest;
    return rest;
}

// Reads a term's letters. Returns how many come before its ellipsis, or -1 if it has none.
static int einsum_read_letters(einsum_equation *equation, einsum_labels *labels) {
    int ellipsis = -1;
    while (labels->count <= GRAPH_MAX_RANK) {
        equation->next += strspn(equation->next, " ");
        if (ellipsis < 0 && einsum_accept(equation, "...")) {
            ellipsis = labels->count;
            continue;
        }
        const char letter = *equation->next;
        if (letter >= 'A' && letter <= 'Z')
            labels->items[labels->count++] = letter - 'A';
        else if (letter >= 'a' && letter <= 'z')
            labels->items[labels->count++] = letter - 'a' + 26;
        else
            break;
        equation->next++;
    }
    return ellipsis;
}

static void einsum_insert_ellipsis(einsum_labels *labels, int place, int count) {
    int *items = labels->items + place;
    memmove(items + count, items, (size_t)(labels->count - place) * sizeof *items);
    for (int axis = 0; axis < count; axis++) items[axis] = EINSUM_LABELS - count + axis;
    labels->count += count;
}

static bool einsum_read_operand(einsum_equation *equation, einsum_term *term) {
    const graph_shape *shape = &term->value->shape;
    const int ellipsis = einsum_read_letters(equation, &term->labels);
    if (ellipsis >= 0 && term->labels.count < shape->rank)
        einsum_insert_ellipsis(&term->labels, ellipsis, shape->rank - term->labels.count);
    if (term->labels.count != shape->rank)
        return einsum_fail(equation, "does not match the rank of an input");
    for (int axis = 0; axis < shape->rank; axis++) {
        const int label = term->labels.items[axis];
        int64_t *extent = &equation->extents[label];
        if (!(equation->seen & einsum_bit(label)) || *extent == 1) *extent = shape->extents[axis];
        if (shape->extents[axis] != *extent && shape->extents[axis] != 1)
            return einsum_fail(equation, "gives one label to axes of different extents");
        equation->repeated |= equation->seen & einsum_bit(label);
        equation->seen |= einsum_bit(label);
    }
    return true;
}

static bool einsum_read_result(einsum_equation *equation, einsum_labels *labels) {
    int ellipsis = 0;
    if (einsum_accept(equation, "->"))
        ellipsis = einsum_read_letters(equation, labels);
    else
        for (int label = 0; label < EINSUM_LETTERS; label++)
            if (equation->seen & ~equation->repeated & einsum_bit(label))
                labels->items[labels->count++] = label;
    if (*equation->next) return einsum_fail(equation, "is malformed, or has too many terms");
    if (ellipsis >= 0)
        einsum_insert_ellipsis(labels, ellipsis,
                               __builtin_popcountll(equation->seen >> EINSUM_LETTERS));
    if (__builtin_popcountll(einsum_set_of(labels) & equation->seen) != labels->count)
        return einsum_fail(equation, "has an unknown or repeated label in its result");
    return true;
}

// --- Computing ---

// x with the axes that the labels call for.
static einsum_term einsum_label(const einsum_equation *equation, graph_value *x,
                                const einsum_labels *labels) {
    if (labels->count > GRAPH_MAX_RANK) {
        einsum_fail(equation, "makes a product with too many axes");
        return (einsum_term){x};
    }
    graph_shape shape = {labels->count};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = equation->extents[labels->items[axis]];
    return (einsum_term){graph_reshape(equation->builder, x, shape), *labels};
}

static int einsum_axis_of(const einsum_labels *labels, int label) {
    int axis = 0;
    while (axis < labels->count && labels->items[axis] != label) axis++;
    return axis;
}

// Broadcasts an operand to its labels' extents, and takes its diagonals.
static einsum_term einsum_make_distinct(const einsum_equation *equation, const einsum_term *term) {
    graph_builder *builder = equation->builder;
    graph_shape shape = term->value->shape;
    einsum_term distinct = {0};
    einsum_append(&distinct.labels, &term->labels, ~(einsum_set)0);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.extents[axis] = equation->extents[term->labels.items[axis]];
    distinct.value = graph_expand(builder, term->value, shape);
    if (distinct.labels.count == shape.rank) return distinct;

    graph_value *indices[GRAPH_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        indices[axis] = op_positions(builder, shape.extents[axis],
                                     einsum_axis_of(&distinct.labels, term->labels.items[axis]),
                                     distinct.labels.count);
    distinct.value = graph_gather(builder, distinct.value, indices);
    return distinct;
}

static einsum_term einsum_sum_unwanted(const einsum_equation *equation, const einsum_term *term,
                                       einsum_set wanted) {
    einsum_labels kept = {0};
    einsum_append(&kept, &term->labels, wanted);
    if (kept.count == term->labels.count) return *term;
    uint32_t axes = 0;
    for (int axis = 0; axis < term->labels.count; axis++)
        if (!(wanted & einsum_bit(term->labels.items[axis]))) axes |= 1U << axis;
    return einsum_label(equation, graph_reduce(equation->builder, GRAPH_ADD, term->value, axes),
                        &kept);
}

// Permutes a term so that its labels come as they do in `sequence`, which has them all.
static graph_value *einsum_arrange(graph_builder *builder, const einsum_term *term,
                                   const einsum_labels *sequence) {
    graph_axes order = {0};
    for (int index = 0; index < sequence->count; index++) {
        const int axis = einsum_axis_of(&term->labels, sequence->items[index]);
        if (axis < term->labels.count) order.order[order.count++] = axis;
    }
    return graph_permute(builder, term->value, order);
}

static einsum_term einsum_contract(const einsum_equation *equation, einsum_term a, einsum_term b,
                                   einsum_set wanted) {
    graph_builder *builder = equation->builder;
    a = einsum_sum_unwanted(equation, &a, wanted | einsum_set_of(&b.labels));
    b = einsum_sum_unwanted(equation, &b, wanted | einsum_set_of(&a.labels));
    const einsum_set in_a = einsum_set_of(&a.labels), in_b = einsum_set_of(&b.labels);
    const einsum_set batch = in_a & in_b & wanted, inner = in_a & in_b & ~wanted;
    einsum_labels sequence = {0}, result = {0};
    einsum_append(&sequence, &a.labels, batch);
    einsum_append(&sequence, &a.labels, ~inner);
    einsum_append(&sequence, &a.labels, inner);
    einsum_append(&sequence, &b.labels, in_b);
    einsum_append(&result, &sequence, ~inner);

    const int64_t count = einsum_span(equation, batch), depth = einsum_span(equation, inner);
    graph_value *left =
        graph_reshape(builder, einsum_arrange(builder, &a, &sequence),
                      GRAPH_SHAPE(count, einsum_span(equation, in_a & ~in_b), depth));
    graph_value *right =
        graph_reshape(builder, einsum_arrange(builder, &b, &sequence),
                      GRAPH_SHAPE(count, depth, einsum_span(equation, in_b & ~in_a)));
    return einsum_label(equation,
                        inner ? graph_cast(builder, graph_matmul(builder, left, right), left->type)
                              : graph_multiply(builder, left, right),
                        &result);
}

static graph_value *einsum_lower(graph_builder *builder, op_node *node) {
    const char *spelling = op_string(node, "equation", "");
    einsum_equation equation = {builder, spelling, spelling};
    einsum_term *terms = graph_allocate(builder, node->input_count, sizeof *terms);
    if (!terms) return NULL;
    for (size_t index = 0; index < node->input_count; index++) {
        terms[index].value = node->inputs[index];
        if (!node->inputs[index] || (index > 0 && !einsum_accept(&equation, ",")))
            einsum_fail(&equation, "has not one term for each input");
        if (graph_failed(builder) || !einsum_read_operand(&equation, &terms[index])) return NULL;
    }
    einsum_labels result = {0};
    if (!einsum_read_result(&equation, &result)) return NULL;

    einsum_set wanted = einsum_set_of(&result);
    for (size_t index = node->input_count; index-- > 0;) {
        terms[index].wanted_later = wanted;
        wanted |= einsum_set_of(&terms[index].labels);
    }
    einsum_term product = einsum_make_distinct(&equation, &terms[0]);
    for (size_t index = 1; index < node->input_count; index++)
        product =
            einsum_contract(&equation, product, einsum_make_distinct(&equation, &terms[index]),
                            terms[index].wanted_later);
    product = einsum_sum_unwanted(&equation, &product, einsum_set_of(&result));
    return einsum_arrange(builder, &product, &result);
}

const op_definition op_einsum_family[] = {
    {"Einsum", einsum_lower, 1, OP_MANY, .since = 12},
    {0},
};
