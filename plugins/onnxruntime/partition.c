// Each node gets a stage: the most times that any path to it has left our nodes. Our nodes of one
// stage form a partition. No path leaves a partition and comes back to it, as it would come back at
// a later stage; and no grouping has fewer partitions.
#include "partition.h"

#include <string.h>

#include "import.h"
#include "load.h"
#include "ops/lower.h"

enum { PARTITION_MOST_WARNINGS = 20 };

typedef enum member_role {
    MEMBER_OURS,
    MEMBER_CONTEXT, // one of our EPContext nodes, which is a partition by itself
    MEMBER_LEFT,
    MEMBER_TAKEN, // in an earlier round, or by an earlier provider
} member_role;

typedef struct member {
    const ort_node *node;
    member_role role;
    size_t stage;
    const char *reason; // for leaving it
} member;

// One use of a value. A model's input has no producer, and its output no consumer.
typedef struct edge {
    member *producer, *consumer;
    brazen_port port;
    bool is_capture; // only a subgraph of the consumer reads it
} edge;

typedef struct partitioner {
    partition_state *state;
    arena *arena;
    model *model; // which has the opsets, and nothing else
    member *members;
    edge *edges; // in the order of their consumers
    size_t member_count, edge_count;
    hash_table producers;
} partitioner;

// --- What we support ---

static brazen_status *partition_check_types(arena *arena, ort_values values) {
    for (size_t index = 0; index < values.count; index++) {
        brazen_port port;
        STATUS_TRY(import_port(arena, values.items[index], &port));
        if (port.type == IMPORT_FOREIGN)
            return status_create(BRAZEN_UNSUPPORTED, "the type or rank of '%s' is not supported",
                                 port.name);
    }
    return NULL;
}

// Fails as BRAZEN_UNSUPPORTED, with the reason, for a node that we cannot run.
static brazen_status *partition_check(const partitioner *partitioner, const ort_node *node) {
    const int opset = model_opset_version(partitioner->model, NULL, node->domain);
    if (!op_is_supported(node->domain, node->type, opset))
        return status_create(BRAZEN_UNSUPPORTED, "the operator is not supported (%s%sopset %d)",
                             node->domain, *node->domain ? ", " : "", opset);
    STATUS_TRY(partition_check_types(partitioner->arena, node->inputs));
    STATUS_TRY(partition_check_types(partitioner->arena, node->outputs));
    for (size_t body = 0; body < node->body_count; body++) {
        ort_node *nodes;
        size_t count;
        STATUS_TRY(ort_read_nodes(partitioner->arena, node->bodies[body], &nodes, &count));
        for (const ort_node *inner = nodes; inner < nodes + count; inner++)
            STATUS_TRY_AT(partition_check(partitioner, inner), "in its %s, node '%s' (%s)",
                          node->body_names[body], inner->name, inner->type);
    }
    return NULL;
}

static brazen_status *partition_choose_role(const partitioner *partitioner, member *member) {
    const ort_node *node = member->node;
    const char *provider;
    ORT_TRY(Node_GetEpName, node->handle, &provider);
    if (provider && *provider) {
        member->role = MEMBER_TAKEN;
    } else if (ep_context_is_node(node->domain, node->type)) {
        member->role = load_is_ours(partitioner->arena, node) ? MEMBER_CONTEXT : MEMBER_LEFT;
        member->reason = "another provider compiled it";
    } else {
        brazen_status *status = partition_check(partitioner, node);
        if (!status || brazen_status_code(status) != BRAZEN_UNSUPPORTED) return status;
        member->role = MEMBER_LEFT;
        member->reason = arena_copy_string(partitioner->arena, brazen_status_message(status));
        brazen_status_destroy(status);
        STATUS_TRY_MEMORY(member->reason);
    }
    return NULL;
}

// --- The graph ---

static brazen_status *partition_add_edges(partitioner *partitioner, ort_values values,
                                          member *consumer, bool are_captures) {
    for (size_t index = 0; index < values.count; index++) {
        bool is_weight = true;
        if (values.items[index])
            ORT_TRY(ValueInfo_IsConstantInitializer, values.items[index], &is_weight);
        if (is_weight) continue;
        edge *edge = ARENA_APPEND(partitioner->arena, partitioner->edges, partitioner->edge_count);
        STATUS_TRY_MEMORY(edge);
        STATUS_TRY(import_port(partitioner->arena, values.items[index], &edge->port));
        edge->producer =
            hash_table_find(&partitioner->producers, edge->port.name, strlen(edge->port.name));
        edge->consumer = consumer;
        edge->is_capture = are_captures;
    }
    return NULL;
}

static brazen_status *partition_note_inputs(partition_state *state, ort_values inputs) {
    if (state->inputs) return NULL;
    STATUS_TRY(ort_read_names(state->reported.arena, inputs, &state->inputs));
    state->input_count = inputs.count;
    return NULL;
}

static brazen_status *partition_read(partitioner *partitioner, const OrtGraph *graph) {
    arena *arena = partitioner->arena;
    STATUS_TRY(import_opsets(graph, partitioner->model));
    ort_values inputs, outputs;
    ORT_LIST(arena, graph, Graph, Inputs, inputs.items, inputs.count);
    ORT_LIST(arena, graph, Graph, Outputs, outputs.items, outputs.count);
    STATUS_TRY(partition_note_inputs(partitioner->state, inputs));
    ort_node *nodes;
    STATUS_TRY(ort_read_nodes(arena, graph, &nodes, &partitioner->member_count));
    STATUS_TRY_MEMORY(partitioner->members = ARENA_NEW(arena, member, partitioner->member_count));
    for (size_t index = 0; index < partitioner->member_count; index++) {
        member *member = &partitioner->members[index];
        member->node = &nodes[index];
        STATUS_TRY(partition_choose_role(partitioner, member));
        STATUS_TRY(partition_add_edges(partitioner, member->node->inputs, member, false));
        STATUS_TRY(partition_add_edges(partitioner, member->node->captures, member, true));
        STATUS_TRY(ort_enter_names(&partitioner->producers, member->node->outputs, member));
    }
    return partition_add_edges(partitioner, outputs, NULL, false);
}

// --- Stages and borders ---

static bool partition_is_ours(const member *member) {
    return member && member->role == MEMBER_OURS;
}

static void partition_assign_stages(partitioner *partitioner) {
    for (size_t index = 0; index < partitioner->member_count; index++)
        partitioner->members[index].stage = 0;
    for (size_t index = 0; index < partitioner->edge_count; index++) {
        member *producer = partitioner->edges[index].producer;
        member *consumer = partitioner->edges[index].consumer;
        if (!producer || !consumer) continue;
        const bool leaves = partition_is_ours(producer) && !partition_is_ours(consumer);
        consumer->stage = MAX(consumer->stage, producer->stage + leaves);
    }
}

static bool partition_are_together(const member *one, const member *other) {
    return partition_is_ours(one) && partition_is_ours(other) && one->stage == other->stage;
}

static bool partition_reads_directly(const partitioner *partitioner, const edge *capture) {
    for (size_t index = 0; index < partitioner->edge_count; index++) {
        const edge *edge = &partitioner->edges[index];
        if (!edge->is_capture && partition_are_together(edge->consumer, capture->consumer) &&
            strcmp(edge->port.name, capture->port.name) == 0)
            return true;
    }
    return false;
}

// Why ONNX Runtime cannot pass a value into or out of a partition, or null if it can.
static const char *partition_obstacle(const partitioner *partitioner, const edge *edge,
                                      bool enters) {
    const partition_state *state = partitioner->state;
    const bool is_sequence = edge->port.flags & BRAZEN_PORT_SEQUENCE;
    if (is_sequence && !enters) return "a plugin cannot return a sequence";
    if (is_sequence && state->on_gpu) return "a sequence cannot be on the GPU";
    if (edge->port.type == BRAZEN_STRING && state->on_gpu) return "strings cannot be on the GPU";
    if (enters && edge->is_capture && !state->gets_captures &&
        !partition_reads_directly(partitioner, edge))
        return "before 1.27, ONNX Runtime gives a plugin no value that only subgraphs read; update "
               "it, or compile the model to a context model and open that";
    return NULL;
}

// Gives up the nodes at a border that their values cannot cross, which makes new borders.
static bool partition_retreat(partitioner *partitioner) {
    bool retreated = false;
    for (size_t index = 0; index < partitioner->edge_count; index++) {
        const edge *edge = &partitioner->edges[index];
        member *const ends[] = {edge->producer, edge->consumer};
        if (partition_are_together(edge->producer, edge->consumer)) continue;
        for (int enters = 0; enters < 2; enters++) {
            if (!partition_is_ours(ends[enters])) continue;
            const char *reason = partition_obstacle(partitioner, edge, enters);
            if (!reason) continue;
            ends[enters]->role = MEMBER_LEFT;
            ends[enters]->reason = reason;
            retreated = true;
        }
    }
    return retreated;
}

// --- The answer ---

static brazen_status *partition_report(const partitioner *partitioner, const member *member) {
    partition_state *state = partitioner->state;
    const ort_node *node = member->node;
    const char *name = node->name;
    if (!*name && node->outputs.count > 0 && node->outputs.items[0])
        ORT_TRY(GetValueInfoName, node->outputs.items[0], &name);
    const char *line =
        arena_print(state->reported.arena, "node '%s' (%s) is left to other providers: %s", name,
                    node->type, member->reason);
    void **seen = line ? hash_table_insert(&state->reported, line, strlen(line)) : NULL;
    STATUS_TRY_MEMORY(seen);
    if (*seen) return NULL;
    *seen = state;
    const size_t number = state->reported.count;
    status_log(state->logger, number <= PARTITION_MOST_WARNINGS ? BRAZEN_WARNING : BRAZEN_NOTICE,
               "%s%s", line,
               number == PARTITION_MOST_WARNINGS ? "; any others are logged as information" : "");
    return NULL;
}

static brazen_status *partition_claim(OrtEpGraphSupportInfo *claims, const OrtNode *const *nodes,
                                      size_t count) {
    static const OrtNodeFusionOptions options = {ORT_OLDEST_API,
                                                 .drop_constant_initializers = true};
    if (count == 0) return NULL;
    return ort_take_status(
        ort_ep->EpGraphSupportInfo_AddNodesToFuse(claims, nodes, count, &options));
}

static brazen_status *partition_answer(const partitioner *partitioner,
                                       OrtEpGraphSupportInfo *claims) {
    const member *first = partitioner->members, *end = first + partitioner->member_count;
    size_t last_stage = 0;
    for (const member *member = first; member < end; member++) {
        last_stage = MAX(last_stage, member->stage);
        if (member->role == MEMBER_LEFT) STATUS_TRY(partition_report(partitioner, member));
        if (member->role == MEMBER_CONTEXT)
            STATUS_TRY(partition_claim(claims, &member->node->handle, 1));
    }
    const OrtNode **group = ARENA_NEW(partitioner->arena, const OrtNode *, (size_t)(end - first));
    STATUS_TRY_MEMORY(group);
    for (size_t stage = 0; stage <= last_stage; stage++) {
        size_t count = 0;
        for (const member *member = first; member < end; member++)
            if (member->role == MEMBER_OURS && member->stage == stage)
                group[count++] = member->node->handle;
        STATUS_TRY(partition_claim(claims, group, count));
    }
    return NULL;
}

brazen_status *partition_graph(partition_state *state, const OrtGraph *graph,
                               OrtEpGraphSupportInfo *claims) {
    // Control flow is taken whole, with its node, or else not at all.
    const OrtNode *parent;
    ORT_TRY(Graph_GetParentNode, graph, &parent);
    if (parent) return NULL;

    model *model;
    STATUS_TRY(model_create((brazen_allocator){0}, &model));
    partitioner partitioner = {state, &model->arena, model, .producers.arena = &model->arena};
    brazen_status *status = partition_read(&partitioner, graph);
    if (!status) {
        do partition_assign_stages(&partitioner);
        while (partition_retreat(&partitioner));
        status = partition_answer(&partitioner, claims);
    }
    model_destroy(model);
    return status;
}
