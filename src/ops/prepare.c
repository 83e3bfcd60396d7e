// Prepares a model: resolves its names, inlines its functions and looks its operators up.
#include <string.h>

#include "base/text.h"
#include "ops/prepared.h"

// Functions that call each other can stand for any number of nodes, and so for any memory.
enum { MOST_DEPTH = 64, MOST_NODES = 1000000, MOST_NAMES = 20000000 };

typedef struct op_preparation {
    const model *model;
    arena *arena; // of the result
    arena *scratch;
    op_model *prepared;
    op_name *omitted;
    size_t node_count, name_count;
    int depth;
    hash_table functions; // by `op_function_key`
    hash_table unsupported;
    text unsupported_list;
} op_preparation;

// A call of a function.
typedef struct op_call {
    const model_function *function;
    const model_node *node;
    const char *label;
    const struct op_namespace *caller;
} op_call;

// The names of one graph, or of one call.
typedef struct op_namespace {
    hash_table names;
    const struct op_namespace *outer; // whose names it sees too
    const op_call *call;              // the innermost around it, or null
    op_body *body;                    // that takes its nodes
    op_name **defined;                // the list of that body's names
} op_namespace;

static brazen_status *op_prepare_nodes(op_preparation *preparation, op_namespace *space,
                                       const model_graph *graph);
static brazen_status *op_prepare_body(op_preparation *preparation, const op_namespace *outer,
                                      const model_graph *graph, op_body *body);

// --- Names ---

static brazen_status *op_bind(op_namespace *space, const char *spelling, op_name *name) {
    return hash_table_put(&space->names, spelling, strlen(spelling), name);
}

static brazen_status *op_declare(op_preparation *preparation, op_namespace *space,
                                 const char *spelling, op_name **name) {
    *name = preparation->omitted;
    if (!*spelling) return NULL;
    STATUS_TRY_MEMORY(*name = ARENA_NEW(preparation->arena, op_name, 1));
    **name = (op_name){.place = preparation->prepared->place_count++,
                       .body = space->body,
                       .last_step = space->body->step_count,
                       .next = *space->defined};
    *space->defined = *name;
    return op_bind(space, spelling, *name);
}

// Finds a name, and notes that the step now being prepared in the name's body reads it.
static brazen_status *op_use(const op_preparation *preparation, const op_namespace *space,
                             const char *spelling, op_name **name) {
    *name = *spelling ? NULL : preparation->omitted;
    for (; space && !*name; space = space->outer)
        *name = hash_table_find(&space->names, spelling, strlen(spelling));
    if (!*name)
        return status_create(BRAZEN_INVALID_MODEL,
                             "nothing defines the value '%s'; export the model again", spelling);
    if ((*name)->body) (*name)->last_step = (*name)->body->step_count;
    return NULL;
}

static brazen_status *op_declare_weights(op_preparation *preparation, op_namespace *space,
                                         const model_graph *graph) {
    for (size_t index = 0; index < graph->weight_count; index++) {
        const model_tensor *weight = &graph->weights[index];
        if (!*weight->name) continue;
        op_name *name = hash_table_find(&space->names, weight->name, strlen(weight->name));
        if (!name || name == preparation->omitted)
            STATUS_TRY(op_declare(preparation, space, weight->name, &name));
        name->weight = weight;
    }
    return NULL;
}

// --- Attributes ---

// Follows references out through the callers. Null if none gives a value, and there is no default.
// `*space` becomes that in which the value was written, whose names a graph may read.
static const model_attribute *op_dereference(const model_attribute *attribute,
                                             const op_namespace **space) {
    if (!attribute || !attribute->reference) return attribute;
    const op_call *call = (*space)->call;
    if (!call) return NULL;
    const op_namespace *caller = call->caller;
    const model_attribute *given =
        op_dereference(model_find_attribute(call->node, attribute->reference), &caller);
    if (given) {
        *space = caller;
        return given;
    }
    given = model_attribute_named(call->function->defaults, call->function->default_count,
                                  attribute->reference);
    return given && !given->reference ? given : NULL;
}

static brazen_status *op_prepare_attributes(op_preparation *preparation, const op_namespace *space,
                                            const model_node *node, op_step *step) {
    model_attribute *attributes =
        ARENA_NEW(preparation->arena, model_attribute, node->attribute_count);
    STATUS_TRY_MEMORY(step->attributes = attributes);
    for (size_t index = 0; index < node->attribute_count; index++) {
        const op_namespace *author = space;
        const model_attribute *given = op_dereference(&node->attributes[index], &author);
        if (!given) continue;
        attributes[step->attribute_count] = *given;
        attributes[step->attribute_count++].name = node->attributes[index].name;
        if (given->kind != MODEL_GRAPH) continue;
        op_body **body = ARENA_APPEND(preparation->arena, step->bodies, step->body_count);
        STATUS_TRY_MEMORY(body && (*body = ARENA_NEW(preparation->arena, op_body, 1)));
        STATUS_TRY(op_prepare_body(preparation, author, given->graph, *body));
    }
    return NULL;
}

// --- Nodes ---

static brazen_status *op_note_unsupported(op_preparation *preparation, const model_node *node,
                                          int opset) {
    const char *entry = arena_print(preparation->scratch, "%s (%s%sopset %d)", node->type,
                                    node->domain, *node->domain ? ", " : "", opset);
    STATUS_TRY_MEMORY(entry);
    void **known = hash_table_insert(&preparation->unsupported, entry, strlen(entry));
    STATUS_TRY_MEMORY(known);
    if (!*known)
        text_print(&preparation->unsupported_list, "%s%s",
                   preparation->unsupported.count > 1 ? ", " : "", entry);
    *known = preparation;
    return NULL;
}

static brazen_status *op_check_signature(const op_step *step) {
    const int least = step->definition->least_inputs, most = step->definition->most_inputs;
    const bool few = step->input_count < (size_t)least;
    if (few || (most != OP_MANY && step->input_count > (size_t)most))
        return status_create(BRAZEN_INVALID_MODEL, "it has %zu inputs; give it at %s %d",
                             step->input_count, few ? "least" : "most", few ? least : most);
    if (step->output_count == 0)
        return status_create(BRAZEN_INVALID_MODEL, "it has no output; take it from the model");
    return NULL;
}

static brazen_status *op_prepare_step(op_preparation *preparation, op_namespace *space,
                                      const model_node *node, const char *label) {
    op_step step = {
        .label = label,
        .opset = model_opset_version(preparation->model, space->call ? space->call->function : NULL,
                                     node->domain),
        .inputs = ARENA_NEW(preparation->arena, op_name *, node->input_count),
        .outputs = ARENA_NEW(preparation->arena, op_name *, node->output_count),
        .input_count = node->input_count,
        .output_count = node->output_count,
    };
    STATUS_TRY_MEMORY(step.inputs && step.outputs);
    if (!step.opset)
        return status_create(BRAZEN_INVALID_MODEL,
                             "the model does not say which opset it uses; export it again");
    step.definition = op_find(node->domain, node->type, step.opset);
    if (!step.definition) STATUS_TRY(op_note_unsupported(preparation, node, step.opset));
    for (size_t index = 0; index < node->input_count; index++)
        STATUS_TRY(op_use(preparation, space, node->inputs[index], &step.inputs[index]));
    STATUS_TRY(op_prepare_attributes(preparation, space, node, &step));
    for (size_t index = 0; index < node->output_count; index++)
        STATUS_TRY(op_declare(preparation, space, node->outputs[index], &step.outputs[index]));
    if (!step.definition) return NULL;

    // An omitted input at the end is as none at all, unless a subgraph has a port for it.
    while (step.body_count == 0 && step.input_count > (size_t)step.definition->least_inputs &&
           step.inputs[step.input_count - 1] == preparation->omitted)
        step.input_count--;
    STATUS_TRY(op_check_signature(&step));
    op_body *body = space->body;
    op_step *added = ARENA_APPEND(preparation->arena, body->steps, body->step_count);
    STATUS_TRY_MEMORY(added);
    *added = step;
    body->width = MAX(body->width, MAX(op_operand_count(&step), step.output_count));
    return NULL;
}

// The function's names for its inputs and outputs become other names for the caller's values.
static brazen_status *op_inline(op_preparation *preparation, op_namespace *caller,
                                const op_call *call) {
    const model_graph *graph = &call->function->body;
    const model_node *node = call->node;
    for (const op_call *outer = caller->call; outer; outer = outer->caller->call)
        if (outer->function == call->function)
            return status_create(BRAZEN_INVALID_MODEL,
                                 "the function calls itself; write the recursion as a Loop");
    if (node->input_count > graph->input_count || node->output_count > graph->output_count)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it has more inputs or outputs than its function; give it at most "
                             "%zu and %zu",
                             graph->input_count, graph->output_count);
    op_namespace space = {
        {.arena = preparation->scratch}, NULL, call, caller->body, caller->defined};
    op_name *name;
    for (size_t index = 0; index < graph->input_count; index++) {
        const char *argument = index < node->input_count ? node->inputs[index] : "";
        STATUS_TRY(op_use(preparation, caller, argument, &name));
        STATUS_TRY(op_bind(&space, graph->inputs[index].name, name));
    }
    STATUS_TRY(op_prepare_nodes(preparation, &space, graph));
    for (size_t index = 0; index < node->output_count; index++) {
        STATUS_TRY(op_use(preparation, &space, graph->outputs[index].name, &name));
        STATUS_TRY(op_bind(caller, node->outputs[index], name));
    }
    return NULL;
}

static hash op_function_key(const char *domain, const char *name, const char *overload) {
    return hash_string(hash_string(hash_string((hash){0}, domain), name), overload);
}

// Of functions with one name, the first counts.
static brazen_status *op_list_functions(op_preparation *preparation) {
    const model *model = preparation->model;
    hash *keys = ARENA_NEW(preparation->scratch, hash, model->function_count);
    STATUS_TRY_MEMORY(keys);
    for (size_t index = model->function_count; index-- > 0;) {
        model_function *function = &model->functions[index];
        keys[index] = op_function_key(function->domain, function->name, function->overload);
        STATUS_TRY(hash_table_put(&preparation->functions, &keys[index], sizeof *keys, function));
    }
    return NULL;
}

static const model_function *op_function_of(const op_preparation *preparation,
                                            const model_node *node) {
    if (preparation->functions.count == 0) return NULL;
    const hash key = op_function_key(node->domain, node->type, node->overload);
    return hash_table_find(&preparation->functions, &key, sizeof key);
}

static brazen_status *op_prepare_node(op_preparation *preparation, op_namespace *space,
                                      const model_node *node, const char *label) {
    const model_function *function = op_function_of(preparation, node);
    return function ? op_inline(preparation, space, &(op_call){function, node, label, space})
                    : op_prepare_step(preparation, space, node, label);
}

// A node without a name goes by its number and its first output. One in a function follows its
// call.
static const char *op_label(arena *arena, const op_call *call, const model_node *node,
                            size_t number) {
    const char *own = node->name;
    if (!*own)
        own = arena_print(arena, "#%zu -> %.200s", number,
                          node->output_count ? node->outputs[0] : "");
    return own && call ? arena_print(arena, "%.200s/%.200s", call->label, own) : own;
}

static brazen_status *op_check_limits(op_preparation *preparation, const model_graph *graph) {
    preparation->node_count += MAX(graph->node_count, 1);
    preparation->name_count += graph->input_count + graph->output_count + graph->weight_count;
    for (const model_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        preparation->name_count += node->input_count + node->output_count + node->attribute_count;
    if (preparation->depth > MOST_DEPTH)
        return status_create(BRAZEN_UNSUPPORTED,
                             "subgraphs and functions nest more than %d deep; flatten the model",
                             MOST_DEPTH);
    if (preparation->node_count > MOST_NODES || preparation->name_count > MOST_NAMES)
        return status_create(BRAZEN_UNSUPPORTED,
                             "with its functions written out, the model has more than %d nodes, "
                             "or more than %d inputs, outputs and attributes; simplify it",
                             MOST_NODES, MOST_NAMES);
    return NULL;
}

static brazen_status *op_prepare_nodes(op_preparation *preparation, op_namespace *space,
                                       const model_graph *graph) {
    STATUS_TRY(op_check_limits(preparation, graph));
    preparation->depth++;
    STATUS_TRY(op_declare_weights(preparation, space, graph));
    for (size_t index = 0; index < graph->node_count; index++) {
        const model_node *node = &graph->nodes[index];
        const char *label = op_label(preparation->arena, space->call, node, index);
        STATUS_TRY_MEMORY(label);
        STATUS_TRY_AT(op_prepare_node(preparation, space, node, label), "node '%s' (%s)", label,
                      node->type);
    }
    preparation->depth--;
    return NULL;
}

// --- Graphs ---

// Hands each name to the last step that reads it. Weights are held for good.
static void op_schedule_names(op_body *body, op_name *names) {
    while (names) {
        op_name *name = names;
        names = name->next;
        if (name->weight) continue;
        op_name **list = name->last_step < body->step_count ? &body->steps[name->last_step].finished
                                                            : &body->finished;
        name->next = *list;
        *list = name;
    }
}

static brazen_status *op_prepare_body(op_preparation *preparation, const op_namespace *outer,
                                      const model_graph *graph, op_body *body) {
    op_name *defined = NULL;
    op_namespace space = {
        {.arena = preparation->scratch}, outer, outer ? outer->call : NULL, body, &defined};
    *body = (op_body){
        .source = graph,
        .inputs = ARENA_NEW(preparation->arena, op_name *, graph->input_count),
        .outputs = ARENA_NEW(preparation->arena, op_name *, graph->output_count),
    };
    STATUS_TRY_MEMORY(body->inputs && body->outputs);
    for (size_t index = 0; index < graph->input_count; index++)
        STATUS_TRY(
            op_declare(preparation, &space, graph->inputs[index].name, &body->inputs[index]));
    STATUS_TRY(op_prepare_nodes(preparation, &space, graph));
    for (size_t index = 0; index < graph->output_count; index++)
        STATUS_TRY_AT(
            op_use(preparation, &space, graph->outputs[index].name, &body->outputs[index]),
            "output %zu", index);
    op_schedule_names(body, defined);
    body->first_place = preparation->prepared->place_count;
    preparation->prepared->place_count += 2 * body->width;
    return NULL;
}

static brazen_status *op_prepare_main(op_preparation *preparation) {
    STATUS_TRY_MEMORY(preparation->prepared && preparation->omitted);
    STATUS_TRY(op_list_functions(preparation));
    preparation->prepared->place_count = OP_OMITTED + 1;
    brazen_status *status = op_prepare_body(preparation, NULL, &preparation->model->graph,
                                            &preparation->prepared->main);
    if (status || preparation->unsupported.count == 0) return status;
    const char *list = text_string(&preparation->unsupported_list);
    STATUS_TRY_MEMORY(list);
    const bool several = preparation->unsupported.count > 1;
    return status_create(BRAZEN_UNSUPPORTED,
                         "unsupported operator%s: %s; export %s as standard ONNX operators",
                         several ? "s" : "", list, several ? "them" : "it");
}

brazen_status *op_model_prepare(const model *model, arena *arena, const op_model **prepared) {
    struct arena scratch = {.allocator = arena->allocator};
    op_preparation preparation = {
        .model = model,
        .arena = arena,
        .scratch = &scratch,
        .prepared = ARENA_NEW(arena, op_model, 1),
        .omitted = ARENA_NEW(arena, op_name, 1),
        .functions = {.arena = &scratch},
        .unsupported = {.arena = &scratch},
        .unsupported_list = {.arena = &scratch},
    };
    brazen_status *status = op_prepare_main(&preparation);
    arena_release(&scratch);
    *prepared = status ? NULL : preparation.prepared;
    return status;
}
