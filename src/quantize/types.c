// Finds the type and the rank of each tensor, by a probe that computes nothing.

#include "quantize/probe.h"

// None of the tensor: the result has its type and its rank, and takes no computing.
static const char *build_specimen(model_editor *editor, const char *const *tensors,
                                  const quantize_watch *watch) {
    (void)watch;
    const char *stack = MODEL_NODE(editor, "Unsqueeze", tensors[0], MODEL_INTEGERS_OF(editor, 0));
    return model_edit_slice(editor, stack, 0, 0, 0, 1);
}

static brazen_status *collect_specimen(const quantize_watch *watch, const brazen_tensor *result) {
    quantize_value *value = watch->self;
    value->type = result->type;
    value->rank = result->rank - 1;
    return NULL;
}

static void exempt(const quantize_scope *scope, const char *name, bool *is_exempt) {
    const quantize_value *value = quantize_look_up(scope, name);
    if (value) is_exempt[value->index] = true;
}

static void exempt_ports(const quantize_scope *scope, const brazen_port *ports, size_t count,
                         bool *is_exempt) {
    for (size_t index = 0; index < count; index++)
        if (ports[index].flags & (BRAZEN_PORT_SEQUENCE | BRAZEN_PORT_OPTIONAL))
            exempt(scope, ports[index].name, is_exempt);
}

// Sequences and optionals have no specimens. They are known by what makes them or reads them.
static void exempt_containers(const quantize_scope *scope, bool *is_exempt) {
    static const char *const makers[] = {"SequenceConstruct", "SequenceEmpty", "SequenceErase",
                                         "SequenceInsert",    "SequenceMap",   "SplitToSequence",
                                         "Optional"};
    static const char *const readers[] = {
        "ConcatFromSequence", "SequenceAt",  "SequenceErase",      "SequenceInsert",
        "SequenceLength",     "SequenceMap", "OptionalGetElement", "OptionalHasElement"};
    const model_graph *graph = scope->graph;
    exempt_ports(scope, graph->inputs, graph->input_count, is_exempt);
    exempt_ports(scope, graph->outputs, graph->output_count, is_exempt);
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        for (size_t row = 0; row < ARRAY_COUNT(makers); row++)
            for (size_t item = 0; quantize_node_is(node, makers[row]) && item < node->output_count;
                 item++)
                exempt(scope, node->outputs[item], is_exempt);
        for (size_t row = 0; row < ARRAY_COUNT(readers); row++)
            if (quantize_node_is(node, readers[row]) && node->input_count)
                exempt(scope, node->inputs[0], is_exempt);
    }
}

brazen_status *quantize_find_types(quantize_job *job) {
    const quantize_survey *survey = &job->survey;
    arena *arena = &survey->model->arena;
    bool *is_exempt = ARENA_NEW(arena, bool, survey->value_count);
    STATUS_TRY_MEMORY(is_exempt);
    for (size_t index = 0; index < survey->scope_count; index++)
        exempt_containers(survey->scopes[index], is_exempt);
    quantize_probe probe = {build_specimen, collect_specimen};
    for (size_t index = 0; index < survey->scopes[0]->value_count; index++) {
        quantize_value *value = survey->scopes[0]->values[index];
        if (!value->type && value->reads && !is_exempt[value->index])
            STATUS_TRY(quantize_probe_add(&probe, arena, (quantize_watch){value, .self = value}));
    }
    return quantize_probe_run(job, &probe);
}
