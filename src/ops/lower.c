// Lowers the steps of a prepared model, one after the other.
#include "ops/prepared.h"

// Holding all items would make a loop that grows a sequence quadratic. Those not held are either
// kept already, by an earlier cut, or computed once more.
enum { HELD_ITEMS = 256 };

void op_hold(const op_value *value, int change) {
    if (value->kind == OP_TENSOR) value->tensor->holds += change;
    if (value->kind != OP_SEQUENCE) return;
    for (size_t index = value->count - MIN(value->count, HELD_ITEMS); index < value->count; index++)
        value->items[index]->holds += change;
}

static void op_define(op_scope *scope, const op_name *name, op_value value) {
    if (name->place == OP_OMITTED) return;
    scope->frame[name->place] = value;
    op_hold(&value, 1);
}

static void op_finish(op_scope *scope, const op_name *names) {
    for (const op_name *name = names; name; name = name->next)
        op_hold(&scope->frame[name->place], -1);
}

// A weight becomes a value when it is first read, so one that only an untaken branch reads is free.
static op_value op_fetch(op_scope *scope, const op_name *name) {
    if (name->weight && scope->frame[name->place].kind == OP_ABSENT) {
        graph_begin_node(scope->builder, name->weight->name, GRAPH_FROM_WEIGHTS);
        op_define(scope, name, (op_value){OP_TENSOR, op_tensor(scope->builder, name->weight)});
    }
    return scope->frame[name->place];
}

static graph_origin op_origin(const op_value *value) {
    // A sequence's length is part of its shape.
    if (value->kind == OP_SEQUENCE) return GRAPH_FROM_SHAPES;
    return value->kind == OP_TENSOR ? value->tensor->origin : GRAPH_FROM_WEIGHTS;
}

static brazen_status *op_check_operands(const op_node *node) {
    const op_definition *definition = node->definition;
    if (definition->takes_any_kind) return NULL;
    for (size_t index = 0; index < node->input_count; index++) {
        if (node->operands[index].kind == OP_SEQUENCE)
            return status_create(BRAZEN_INVALID_MODEL,
                                 "input %zu is a sequence; take a tensor from it with SequenceAt",
                                 index);
        if (!node->inputs[index] &&
            (index < (size_t)definition->least_inputs || definition->most_inputs == OP_MANY))
            return status_create(BRAZEN_INVALID_MODEL, "input %zu is absent; give it a tensor",
                                 index);
    }
    return NULL;
}

static brazen_status *op_define_outputs(op_scope *scope, const op_step *step, const op_node *node) {
    for (size_t index = 0; index < step->output_count; index++) {
        if (node->results[index].kind == OP_ABSENT && op_wants(node, index) &&
            !step->definition->takes_any_kind)
            return status_create(BRAZEN_UNSUPPORTED,
                                 "it does not give an output %zu; take that from the model", index);
        op_define(scope, step->outputs[index], node->results[index]);
    }
    return NULL;
}

static brazen_status *op_lower_step(op_scope *scope, const op_body *body, const op_step *step) {
    graph_builder *builder = scope->builder;
    op_value *operands = scope->frame + body->first_place;
    op_node node = {
        .builder = builder,
        .definition = step->definition,
        .opset = step->opset,
        .input_count = step->input_count,
        .output_count = step->output_count,
        .inputs = scope->tensors + body->first_place,
        .operands = operands,
        .results = operands + body->width,
        .attributes = step->attributes,
        .attribute_count = step->attribute_count,
        .scope = scope,
    };
    graph_origin origin = GRAPH_FROM_WEIGHTS;
    for (size_t index = 0; index < op_operand_count(step); index++) {
        operands[index] =
            index < step->input_count ? op_fetch(scope, step->inputs[index]) : (op_value){0};
        node.inputs[index] = operands[index].kind == OP_TENSOR ? operands[index].tensor : NULL;
        origin = MAX(origin, op_origin(&operands[index]));
    }
    graph_spend(builder, GRAPH_STEPS_OF_OPERATION + step->input_count + step->output_count);
    STATUS_TRY(graph_take_status(builder));
    STATUS_TRY(op_check_operands(&node));
    for (size_t index = 0; index < step->output_count; index++) node.results[index] = (op_value){0};

    scope->step = step;
    graph_begin_node(builder, step->label, origin);
    op_set_output(&node, 0, step->definition->lower(builder, &node));
    STATUS_TRY(graph_take_status(builder));
    return op_define_outputs(scope, step, &node);
}

// Its inputs are defined already.
static brazen_status *op_lower_body(op_scope *scope, const op_body *body, op_value *outputs) {
    for (size_t index = 0; index < body->step_count; index++) {
        const op_step *step = &body->steps[index];
        STATUS_TRY_AT(op_lower_step(scope, body, step), "node '%s' (%s)", step->label,
                      step->definition->name);
        op_finish(scope, step->finished);
    }
    for (size_t index = 0; index < body->source->output_count; index++)
        outputs[index] = op_fetch(scope, body->outputs[index]);
    op_finish(scope, body->finished);
    return graph_take_status(scope->builder);
}

void op_lower_subgraph(op_node *node, const model_graph *subgraph, const op_value *inputs,
                       op_value *outputs) {
    op_scope *scope = node->scope;
    graph_builder *builder = node->builder;
    if (++scope->subgraphs_lowered > OP_MOST_SUBGRAPH_RUNS)
        graph_fail(builder, BRAZEN_UNSUPPORTED,
                   "loops and branches ran their bodies more than %d times in one run; check the "
                   "loop's condition, or split the work into several runs",
                   OP_MOST_SUBGRAPH_RUNS);
    if (!graph_spend(builder, subgraph->input_count + subgraph->output_count)) return;
    const op_step *step = scope->step;
    const graph_origin origin = builder->extent_origin;
    op_body *const *body = step->bodies;
    while ((*body)->source != subgraph) body++;
    for (size_t index = 0; index < subgraph->input_count; index++)
        if (!(subgraph->inputs[index].flags & BRAZEN_PORT_HAS_DEFAULT))
            op_define(scope, (*body)->inputs[index], *inputs++);
    graph_fail_with(builder, op_lower_body(scope, *body, outputs));
    scope->step = step;
    graph_begin_node(builder, step->label, origin);
}

brazen_status *op_model_lower(const op_model *prepared, graph_builder *builder,
                              const op_value *inputs, graph_value *seed, op_value *outputs) {
    op_scope scope = {
        .builder = builder,
        .frame = graph_allocate(builder, prepared->place_count, sizeof(op_value)),
        .tensors = graph_allocate(builder, prepared->place_count, sizeof(graph_value *)),
        .seed = seed,
    };
    STATUS_TRY(graph_take_status(builder));
    for (size_t index = 0; index < prepared->main.source->input_count; index++)
        op_define(&scope, prepared->main.inputs[index], inputs[index]);
    return op_lower_body(&scope, &prepared->main, outputs);
}
