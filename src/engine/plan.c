// Makes plans: lowers a model between its edges, and cuts the graph where lowering needs a run.
#include "engine/plan.h"

#include "engine/edges.h"
#include "engine/sharing.h"

typedef struct plan_maker {
    const brazen_engine *engine;
    run *run;
    plan *plan;
    plan_step *parent; // of the next step to be made
    plan_key key;      // of that step
    plan_style *style;
    pins_found pinned;
    // The steps that this run has already taken. Lowering passes their cuts first.
    const plan_step **taken;
    size_t taken_count, replayed_count;
    size_t first_unseen_value; // no value before it is worth keeping at the next cut
    bool has_strings;
    int *shared_inputs; // of the last step, by its outputs; null before that
} plan_maker;

static brazen_status *plan_make_segment(plan_maker *maker, backend *device, backend_weights weights,
                                        graph_value *const *outputs, size_t count,
                                        segment *segment) {
    const brazen_engine *engine = maker->engine;
    const schedule_options options = {.target = &device->target,
                                      .precision = maker->style->is_wide ? BRAZEN_FLOAT32
                                                                         : engine->precision,
                                      .unfused = engine->unfused,
                                      .wide_nodes = &maker->pinned.nodes,
                                      .shared_inputs = maker->shared_inputs};
    const bool narrows = device->target.stores_narrow && options.precision != BRAZEN_FLOAT32;
    // What the passes and the backend build from weights must not inherit the node's origin.
    graph_begin_node(weights.builder, weights.builder->node, GRAPH_FROM_WEIGHTS);
    if (narrows)
        STATUS_TRY(pins_find(engine->pins, weights.builder, options.precision, &maker->pinned));
    STATUS_TRY(segment_create(device, weights, outputs, count, &options, segment));
    return narrows && options.precision ? pins_report_coordinates(engine->pins, &segment->schedule)
                                        : NULL;
}

static brazen_status *plan_add_step(plan_maker *maker, graph_value *const *outputs, size_t count,
                                    bool is_last) {
    plan *plan = maker->plan;
    plan_step *step = ARENA_NEW(&plan->arena, plan_step, 1);
    STATUS_TRY_MEMORY(step);
    *step = (plan_step){.plan = plan,
                        .parent = maker->parent,
                        .key = maker->key,
                        .first_slot = maker->run->slot_count};
    *(plan->last_step ? &plan->last_step->first_child : &plan->first_step) = step;
    maker->parent = plan->last_step = step;

    const rehearsal *rehearsal = maker->style->rehearsal;
    const backend_weights none = {.builder = &plan->builder};
    for (size_t index = 0; rehearsal && index < rehearsal->absent_count; index++) {
        STATUS_TRY(plan_make_segment(maker, rehearsal->absent[index], none, outputs, count,
                                     &(segment){0}));
        if (is_last) STATUS_TRY(rehearsal->report(rehearsal->self, index + 1));
    }
    backend *device = maker->engine->device;
    if (rehearsal && is_last && device == maker->engine->host) return NULL; // nothing to compile
    STATUS_TRY(plan_make_segment(maker, device, weights_claim_source(&plan->weights), outputs,
                                 count, &step->segment));

    const schedule *schedule = &step->segment.schedule;
    for (size_t index = 0; index < schedule->buffer_count; index++)
        maker->has_strings |= schedule->buffers[index]->type == BRAZEN_STRING;
    return NULL;
}

static brazen_status *plan_set_key(plan_maker *maker, plan_key key) {
    maker->key = (plan_key){arena_copy(&maker->plan->arena, key.bytes, key.size, 1), key.size};
    return maker->key.bytes ? NULL : status_no_memory();
}

// --- Cuts ---

static bool plan_is_worth_keeping(const graph_value *value) {
    return value->origin == GRAPH_FROM_RUN && value->holds > 0 &&
           graph_behind_views(value)->primitive != GRAPH_INPUT &&
           graph_behind_views(value)->primitive != GRAPH_CONSTANT;
}

// The value to be read comes first. If it is an input already, nothing needs to run.
static brazen_status *plan_choose_crossings(plan_maker *maker, graph_value *read,
                                            graph_value ***values, size_t *count) {
    graph_builder *builder = &maker->plan->builder;
    if (read->primitive == GRAPH_INPUT) return NULL;
    const size_t unseen = builder->value_count - maker->first_unseen_value;
    STATUS_TRY_MEMORY(*values = ARENA_NEW(builder->arena, graph_value *, unseen + 1));
    (*values)[(*count)++] = read;
    for (size_t id = maker->first_unseen_value; id < builder->value_count; id++)
        if (builder->values[id] != read && plan_is_worth_keeping(builder->values[id]))
            (*values)[(*count)++] = builder->values[id];
    maker->first_unseen_value = builder->value_count;
    return NULL;
}

brazen_status *plan_run_cut(run *run, plan_step *step, plan_key *key) {
    for (size_t index = 0; index < step->crossing_count; index++)
        STATUS_TRY(run_add_output(run, (run_home){.size = step->crossings[index].size}, false));
    STATUS_TRY(run_segment(run, &step->segment, step->first_slot));
    void *bytes;
    STATUS_TRY(run_locate(run, step->read_slot, BRAZEN_HOST, &bytes));
    *key = (plan_key){bytes, run->homes[step->read_slot].size};
    return NULL;
}

static brazen_status *plan_cut(plan_maker *maker, graph_value *read) {
    if (++maker->style->cut_count > REHEARSAL_MOST_CUTS && maker->style->rehearsal)
        return status_create(BRAZEN_UNSUPPORTED,
                             "it reads over %d values; to store its kernels, run the engine before "
                             "saving it",
                             REHEARSAL_MOST_CUTS);
    graph_builder *builder = &maker->plan->builder;
    graph_value **values = NULL;
    size_t count = 0;
    STATUS_TRY(plan_choose_crossings(maker, read, &values, &count));
    STATUS_TRY(plan_add_step(maker, values, count, false));
    plan_step *step = maker->plan->last_step;
    if (maker->style->rehearsal && step->segment.schedule.collective_count > 0)
        return status_create(BRAZEN_UNSUPPORTED,
                             "it reads a value from other ranks, which take no part in a build; to "
                             "store its kernels, run the engine before saving it");
    STATUS_TRY_MEMORY(step->crossings = ARENA_NEW(builder->arena, plan_crossing, count));
    step->crossing_count = count;
    for (size_t index = 0; index < count; index++)
        step->crossings[index] =
            (plan_crossing){values[index]->identity, segment_bytes(values[index])};
    for (size_t index = 0; index < count; index++)
        graph_replace_by_input(builder, values[index], (int)(step->first_slot + index));
    step->read_slot = (size_t)read->slot;
    plan_key key;
    STATUS_TRY(plan_run_cut(maker->run, step, &key));
    return plan_set_key(maker, key);
}

// Passes a cut whose step has run: its crossings are in their slots, and its answer is known.
static plan_key plan_replay_cut(plan_maker *maker) {
    graph_builder *builder = &maker->plan->builder;
    const plan_step *step = maker->taken[maker->replayed_count++];
    for (size_t index = 0; index < step->crossing_count; index++) {
        const hash *identity = &step->crossings[index].identity;
        graph_value *value = hash_table_find(&builder->by_identity, identity, sizeof *identity);
        if (value) graph_replace_by_input(builder, value, (int)(step->first_slot + index));
    }
    if (step->crossing_count > 0) maker->first_unseen_value = builder->value_count;
    const bool is_last = maker->replayed_count == maker->taken_count;
    return is_last ? maker->key : maker->taken[maker->replayed_count]->key;
}

static brazen_status *plan_resolve(void *self, graph_builder *builder, graph_value *value,
                                   const void **data) {
    (void)builder;
    plan_maker *maker = self;
    if (maker->replayed_count == maker->taken_count) {
        STATUS_TRY(plan_cut(maker, value));
        *data = maker->key.bytes;
        return NULL;
    }
    const plan_key answer = plan_replay_cut(maker);
    *data = answer.bytes;
    if (answer.size == segment_bytes(value)) return NULL;
    return status_create(BRAZEN_INTERNAL_ERROR,
                         "lowering read another value than it did before; please report this");
}

static brazen_status *plan_list_taken_steps(plan_maker *maker) {
    for (const plan_step *step = maker->parent; step->parent; step = step->parent)
        maker->taken_count++;
    maker->taken = ARENA_NEW(&maker->plan->arena, const plan_step *, maker->taken_count);
    STATUS_TRY_MEMORY(maker->taken);
    size_t depth = maker->taken_count;
    for (const plan_step *step = maker->parent; step->parent; step = step->parent)
        maker->taken[--depth] = step;
    return NULL;
}

// --- State in place ---

// The one tensor of an output, unless that is empty or something else.
static plan_tensor *plan_sole_tensor(const plan_output *output) {
    return output->kind == OP_TENSOR && output->tensors->size > 0 ? output->tensors : NULL;
}

static brazen_status *plan_offer_inputs(plan_maker *maker, const edges_outputs *outputs) {
    if (!maker->style->shared_inputs) return NULL;
    int *inputs = maker->shared_inputs = ARENA_NEW(&maker->plan->arena, int, outputs->value_count);
    STATUS_TRY_MEMORY(inputs);
    for (size_t index = 0; index < outputs->value_count; index++) inputs[index] = SHARING_NONE;
    for (size_t port = 0; port < maker->engine->outputs.count; port++) {
        const plan_tensor *tensor = plan_sole_tensor(&outputs->by_port[port]);
        if (tensor)
            inputs[tensor->slot - maker->run->slot_count] = maker->style->shared_inputs[port];
    }
    return NULL;
}

static brazen_status *plan_note_places(const plan_maker *maker, size_t output_count) {
    if (!maker->shared_inputs) return NULL;
    const plan_step *last = maker->plan->last_step;
    const schedule *schedule = &last->segment.schedule;
    bool *overwrites = ARENA_NEW(&maker->plan->arena, bool, output_count);
    STATUS_TRY_MEMORY(overwrites);
    for (size_t index = 0; index < schedule->buffer_count; index++)
        if (schedule->buffers[index]->overwrites) overwrites[schedule->buffers[index]->slot] = true;
    for (size_t port = 0; port < maker->engine->outputs.count; port++) {
        plan_tensor *tensor = plan_sole_tensor(&last->outputs[port]);
        if (tensor) tensor->is_in_place = overwrites[tensor->slot - last->first_slot];
    }
    return NULL;
}

// --- Plans ---

static brazen_status *plan_lower(plan_maker *maker, const plan_request *request) {
    const brazen_engine *engine = request->engine;
    plan *plan = maker->plan;
    graph_builder *builder = &plan->builder;
    STATUS_TRY(plan_set_key(maker, request->key));
    STATUS_TRY(plan_list_taken_steps(maker));

    edges_inputs inputs;
    STATUS_TRY(edges_import(engine, request->inputs, builder, &inputs));
    op_value *results = ARENA_NEW(&plan->arena, op_value, engine->outputs.count);
    STATUS_TRY_MEMORY(results);
    STATUS_TRY(op_model_lower(engine->prepared, builder, inputs.values, inputs.seed, results));
    edges_outputs outputs;
    STATUS_TRY(edges_export(engine, results, maker->run->slot_count, builder, &outputs));
    STATUS_TRY(plan_offer_inputs(maker, &outputs));
    STATUS_TRY(plan_add_step(maker, outputs.values, outputs.value_count, true));
    plan->last_step->outputs = outputs.by_port;
    STATUS_TRY(plan_note_places(maker, outputs.value_count));

    // A string is an address in this plan's arena, so it must not cross a cut into another plan.
    const bool has_cuts = plan->first_step != plan->last_step;
    plan->is_reusable = !inputs.has_strings && !(maker->has_strings && has_cuts);
    return NULL;
}

brazen_status *plan_create(const plan_request *request, plan **created) {
    const brazen_allocator allocator = request->engine->arena.allocator;
    plan *plan = memory_allocate(allocator, sizeof *plan);
    STATUS_TRY_MEMORY(plan);
    *plan = (struct plan){.arena = {.allocator = allocator},
                          .weights = {request->engine->weights, &plan->builder}};
    plan_maker maker = {request->engine, request->run, plan, request->parent,
                        .style = request->style};
    graph_builder_init(&plan->builder, &plan->arena);
    plan->builder.resolver = (graph_resolver){plan_resolve, &maker};
    const module_place *place = &request->engine->place;
    if (place->count) plan->builder.ranks = (graph_ranks){place->rank, place->count, true};
    plan->builder.keeps_fragments = request->engine->device != request->engine->host;
    plan->builder.avoids_copies = request->engine->device->target.is_memory_bound;
    brazen_status *status = plan_lower(&maker, request);
    plan->builder.resolver = (graph_resolver){0};
    status = status_first(status, graph_take_status(&plan->builder));
    if (!status) {
        *created = plan;
        return NULL;
    }
    status = status_first(status, run_wait(request->run));
    plan_destroy(plan);
    return status;
}

void plan_destroy(plan *plan) {
    const brazen_allocator allocator = plan->arena.allocator;
    for (plan_step *step = plan->last_step; step;
         step = step == plan->first_step ? NULL : step->parent)
        segment_destroy(&step->segment);
    weights_claim_release(&plan->weights);
    arena_release(&plan->arena);
    memory_free(allocator, plan);
}
