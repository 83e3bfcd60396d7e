// Orders nodes by a depth-first search with a stack of its own, since chains can be very long.
#include "model/model.h"

#include <string.h>

#include "base/hash.h"

typedef struct name_list {
    const char **names;
    size_t count;
} name_list;

typedef enum visit_stage { UNSEEN, OPEN, PLACED } visit_stage;

// The search's state for a node.
typedef struct visit {
    model_node node;
    name_list reads; // its inputs, and what its subgraphs read from around them
    size_t next_read;
    struct visit *waiting; // the one below it on the stack
    visit_stage stage;
} visit;

typedef struct sorter {
    arena *scratch;
    hash_table sources; // for each name, the visit that gives it
    visit given;        // stands for the source of inputs, weights and outer values
    name_list *outer_reads;
} sorter;

static brazen_status *sort_graph(arena *scratch, model_graph *graph, name_list *outer_reads);

static brazen_status *add_name(arena *scratch, name_list *list, const char *name) {
    const char **place = ARENA_APPEND(scratch, list->names, list->count);
    STATUS_TRY_MEMORY(place);
    *place = name;
    return NULL;
}

static brazen_status *define(sorter *sorter, const char *name, visit *source) {
    if (!*name) return NULL;
    void **place = hash_table_insert(&sorter->sources, name, strlen(name));
    STATUS_TRY_MEMORY(place);
    if (*place)
        return status_create(BRAZEN_INVALID_MODEL,
                             "'%s' is defined twice; give each tensor a name of its own", name);
    *place = source;
    return NULL;
}

// A name that the graph does not define is noted, once, as read from around it.
static brazen_status *find_source(sorter *sorter, const char *name, visit **source) {
    *source = *name ? hash_table_find(&sorter->sources, name, strlen(name)) : &sorter->given;
    if (*source) return NULL;
    if (!sorter->outer_reads)
        return status_create(BRAZEN_INVALID_MODEL,
                             "no input, weight or node gives '%s'; export the model again", name);
    *source = &sorter->given;
    STATUS_TRY(add_name(sorter->scratch, sorter->outer_reads, name));
    return define(sorter, name, *source);
}

// Some exporters repeat a weight. As in ONNX Runtime, the last one counts.
static brazen_status *define_weights(sorter *sorter, model_graph *graph, hash_table *weights) {
    size_t kept = 0;
    for (size_t index = 0; index < graph->weight_count; index++) {
        const model_tensor weight = graph->weights[index];
        void **place = hash_table_insert(weights, weight.name, strlen(weight.name));
        STATUS_TRY_MEMORY(place);
        if (!*place) {
            *place = &graph->weights[kept++];
            STATUS_TRY(define(sorter, weight.name, &sorter->given));
        }
        *(model_tensor *)*place = weight;
    }
    graph->weight_count = kept;
    return NULL;
}

static brazen_status *define_given(sorter *sorter, model_graph *graph) {
    hash_table weights = {.arena = sorter->scratch};
    STATUS_TRY(define_weights(sorter, graph, &weights));
    for (size_t index = 0; index < graph->input_count; index++) {
        brazen_port *input = &graph->inputs[index];
        if (hash_table_find(&weights, input->name, strlen(input->name)))
            input->flags |= BRAZEN_PORT_HAS_DEFAULT;
        else
            STATUS_TRY(define(sorter, input->name, &sorter->given));
    }
    return NULL;
}

static brazen_status *sort_subgraphs(arena *scratch, const model_attribute *attributes,
                                     size_t count, name_list *outer_reads) {
    for (size_t index = 0; index < count; index++) {
        const model_attribute *attribute = &attributes[index];
        if (attribute->kind == MODEL_GRAPH && attribute->graph)
            STATUS_TRY_AT(sort_graph(scratch, (model_graph *)attribute->graph, outer_reads),
                          "attribute '%s'", attribute->name);
    }
    return NULL;
}

static brazen_status *prepare_visit(sorter *sorter, visit *visit) {
    const model_node *node = &visit->node;
    for (size_t index = 0; index < node->output_count; index++)
        STATUS_TRY(define(sorter, node->outputs[index], visit));
    for (size_t index = 0; index < node->input_count; index++)
        STATUS_TRY(add_name(sorter->scratch, &visit->reads, node->inputs[index]));
    return sort_subgraphs(sorter->scratch, node->attributes, node->attribute_count, &visit->reads);
}

// Follows the node's next read, and puts its source on the stack if that is still to be placed.
static brazen_status *follow_read(sorter *sorter, visit **top) {
    const char *name = (*top)->reads.names[(*top)->next_read++];
    visit *source;
    STATUS_TRY(find_source(sorter, name, &source));
    if (source->stage == PLACED) return NULL;
    if (source->stage == OPEN)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it reads '%s', which depends on its own result; "
                             "break the cycle, or express it as a Loop",
                             name);
    source->waiting = *top;
    *top = source;
    return NULL;
}

// Writes the node to `*place` and on, after all that it depends on.
static brazen_status *place_node(sorter *sorter, visit *top, model_node **place) {
    while (top && top->stage != PLACED) {
        top->stage = OPEN;
        if (top->next_read < top->reads.count) {
            brazen_status *status = follow_read(sorter, &top);
            if (status) return model_at_node(status, &top->node);
            continue;
        }
        top->stage = PLACED;
        *(*place)++ = top->node;
        top = top->waiting;
    }
    return NULL;
}

// `outer_reads` is null for a graph that has nothing around it.
static brazen_status *sort_graph(arena *scratch, model_graph *graph, name_list *outer_reads) {
    sorter sorter = {scratch, {.arena = scratch}, {.stage = PLACED}, outer_reads};
    STATUS_TRY(define_given(&sorter, graph));
    visit *visits = ARENA_NEW(scratch, visit, graph->node_count);
    STATUS_TRY_MEMORY(visits);
    for (size_t index = 0; index < graph->node_count; index++) {
        visits[index].node = graph->nodes[index];
        STATUS_TRY(model_at_node(prepare_visit(&sorter, &visits[index]), &graph->nodes[index]));
    }
    model_node *place = graph->nodes;
    for (size_t index = 0; index < graph->node_count; index++)
        STATUS_TRY(place_node(&sorter, &visits[index], &place));
    for (size_t index = 0; index < graph->output_count; index++) {
        visit *source;
        STATUS_TRY_AT(find_source(&sorter, graph->outputs[index].name, &source), "output %zu",
                      index);
    }
    return NULL;
}

static brazen_status *sort_function(arena *scratch, model_function *function) {
    name_list outer_reads = {0}; // a default's are known only where it is used
    STATUS_TRY(sort_subgraphs(scratch, function->defaults, function->default_count, &outer_reads));
    return sort_graph(scratch, &function->body, NULL);
}

brazen_status *model_sort(model *model) {
    arena scratch = {.allocator = model->arena.allocator};
    brazen_status *status = sort_graph(&scratch, &model->graph, NULL);
    for (size_t index = 0; !status && index < model->function_count; index++) {
        model_function *function = &model->functions[index];
        status = status_at(sort_function(&scratch, function), "function '%s'", function->name);
    }
    arena_release(&scratch);
    return status;
}
