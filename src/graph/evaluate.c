// Reading a value: which values to evaluate, in which order, and when to ask for a run instead.
#include "graph/evaluate.h"

// Only a run gives the others: inputs, collectives, and what the passes of an earlier segment made.
static graph_evaluator *const evaluators[] = {
    [GRAPH_IOTA] = graph_evaluate_iota,     [GRAPH_VIEW] = graph_evaluate_view,
    [GRAPH_PAD] = graph_evaluate_pad,       [GRAPH_CONCAT] = graph_evaluate_concat,
    [GRAPH_GATHER] = graph_evaluate_gather, [GRAPH_MAP] = graph_evaluate_map,
    [GRAPH_REDUCE] = graph_evaluate_reduce, [GRAPH_SCAN] = graph_evaluate_scan,
    [GRAPH_SORT] = graph_evaluate_sort,     [GRAPH_SCATTER] = graph_evaluate_scatter,
    [GRAPH_MATMUL] = graph_evaluate_matmul, [GRAPH_CONV] = graph_evaluate_conv,
};

static bool graph_needs_run(const graph_value *value) {
    return value->primitive != GRAPH_RESHAPE &&
           (value->primitive >= ARRAY_COUNT(evaluators) || !evaluators[value->primitive]);
}

static brazen_status *graph_evaluate_one(graph_builder *builder, graph_value *value) {
    if (value->primitive == GRAPH_RESHAPE) {
        value->data = value->inputs[0]->data;
        return NULL;
    }
    void *result =
        arena_allocate(builder->arena, (size_t)graph_count(value), number_bytes(value->type));
    STATUS_TRY_MEMORY(result);
    arena scratch = {.allocator = builder->arena->allocator};
    brazen_status *status =
        evaluators[value->primitive](&(graph_evaluation){value, result, &scratch});
    arena_release(&scratch);
    if (!status) value->data = result;
    if (status && value->node != builder->node) return status_at(status, "node '%s'", value->node);
    return status;
}

// Unrolled loops make long chains, so the path back to the root is kept in `next` too, and not on
// the stack.
graph_value *graph_list_needs(graph_builder *builder, graph_value *root) {
    graph_value *first = NULL, **end = &first, *value = root;
    const uint32_t walk = ++builder->walk;
    root->walk = (graph_walk){walk};
    while (value) {
        if (graph_needs_run(value)) return NULL;
        if (value->walk.inputs_seen < value->input_count) {
            graph_value *input = value->inputs[value->walk.inputs_seen++];
            if (input->data || input->walk.number == walk) continue;
            input->walk = (graph_walk){walk, .next = value};
            value = input;
        } else {
            *end = value;
            end = &value->walk.next;
            value = value->walk.next;
        }
    }
    return first;
}

// The elements that a value's evaluator visits for each of its own.
static int64_t graph_steps_of_element(const graph_value *value) {
    enum { SORT_STEPS = 16 };
    graph_value *const *inputs = value->inputs;
    switch (value->primitive) {
    case GRAPH_RESHAPE: return 0;
    case GRAPH_REDUCE: return graph_count(inputs[0]) / graph_count(value);
    case GRAPH_SORT: return SORT_STEPS;
    case GRAPH_SCATTER: return 1 + graph_count(inputs[1]) / graph_count(value);
    case GRAPH_MATMUL: return inputs[0]->shape.extents[2];
    case GRAPH_CONV: return graph_count(inputs[1]) / inputs[1]->shape.extents[0];
    default: return 1;
    }
}

// All is paid for first, so that a refusal takes no time and no memory.
static void graph_spend_on(graph_builder *builder, const graph_value *needs) {
    for (const graph_value *need = needs; need; need = need->walk.next) {
        uint64_t steps;
        if (__builtin_mul_overflow(graph_count(need), graph_steps_of_element(need), &steps))
            steps = UINT64_MAX;
        if (!graph_spend(builder, steps)) return;
    }
}

bool graph_evaluate(graph_builder *builder, graph_value *value) {
    graph_value *need = value->data ? NULL : graph_list_needs(builder, value);
    graph_spend_on(builder, need);
    for (; need && !graph_failed(builder); need = need->walk.next)
        builder->status = graph_evaluate_one(builder, need);
    return value->data && !graph_failed(builder);
}

static void graph_resolve(graph_builder *builder, graph_value *value) {
    if (!builder->resolver.resolve) {
        graph_fail(builder, BRAZEN_INTERNAL_ERROR,
                   "a value is needed before the run that gives it; report this fault");
        return;
    }
    // The resolver plans a segment, and the passes and the backend build values of their own.
    const char *node = builder->node;
    const graph_origin extent_origin = builder->extent_origin;
    const void *data = NULL;
    graph_fail_with(builder,
                    builder->resolver.resolve(builder->resolver.self, builder, value, &data));
    graph_begin_node(builder, node, extent_origin);
    if (!graph_failed(builder)) value->data = data;
}

const void *graph_read(graph_builder *builder, graph_value *value) {
    const size_t count = (size_t)graph_count(value), size = number_bytes(value->type);
    if (count > 0 && !graph_evaluate(builder, value) && !graph_failed(builder))
        graph_resolve(builder, value);
    if (graph_failed(builder)) return NULL;
    if (value->origin != GRAPH_FROM_WEIGHTS) builder->least_origin = GRAPH_FROM_SHAPES;
    if (count == 0) return builder->failed.data;
    if ((uintptr_t)value->data % size == 0) return value->data;
    return graph_check_memory(builder, arena_copy(builder->arena, value->data, count, size));
}

static const void *graph_read_as(graph_builder *builder, graph_value *value, brazen_type type) {
    if (value->type == BRAZEN_STRING)
        graph_fail(builder, BRAZEN_INVALID_MODEL,
                   "it needs numbers, and has strings; add a Cast to the model");
    const void *data = graph_read(builder, value);
    if (!data || value->type == type) return data;
    const size_t count = (size_t)graph_count(value);
    if (!graph_spend(builder, count)) return NULL;
    void *converted = graph_allocate(builder, count, number_bytes(type));
    if (converted) number_convert(type, converted, value->type, data, count);
    return converted;
}

const int64_t *graph_read_integers(graph_builder *builder, graph_value *value) {
    return graph_read_as(builder, value, BRAZEN_INT64);
}

const double *graph_read_doubles(graph_builder *builder, graph_value *value) {
    return graph_read_as(builder, value, BRAZEN_FLOAT64);
}
