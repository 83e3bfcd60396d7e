// Contexts: binding tensors, running, and handing out the results.
#include "base/text.h"
#include "engine/sharing.h"
#include "engine/tree.h"

struct brazen_context {
    arena arena;
    const brazen_engine *engine;
    ports_binding *inputs, *outputs; // by port
    text shapes;                     // the key of the bound inputs
    _Alignas(16) uint64_t seed;
    context_placer placer;
    sharing sharing;
    size_t input_slot_count;
    run run;
    tree tree;
    const plan_step *finished; // the last step of the last run, unless that failed
};

static brazen_status *context_initialize(brazen_context *context, void *stream) {
    const brazen_engine *engine = context->engine;
    arena *arena = &context->arena;
    const double now = os_seconds();
    context->seed = hash_bytes((hash){(uintptr_t)context}, &now, sizeof now).low << 32;
    STATUS_TRY_MEMORY(context->inputs = ARENA_NEW(arena, ports_binding, engine->inputs.count));
    STATUS_TRY_MEMORY(context->outputs = ARENA_NEW(arena, ports_binding, engine->outputs.count));
    STATUS_TRY(sharing_create(arena, engine->outputs.count, &context->sharing));
    return run_create(engine, stream, arena, &context->run);
}

brazen_status *brazen_context_create(brazen_engine *engine, void *stream,
                                     brazen_context **created) {
    const brazen_allocator allocator = engine->arena.allocator;
    brazen_context *context = *created = memory_allocate(allocator, sizeof *context);
    STATUS_TRY_MEMORY(context);
    *context = (brazen_context){
        .arena = {.allocator = allocator}, .engine = engine, .shapes = {.arena = &context->arena}};
    brazen_status *status = context_initialize(context, stream);
    if (status) {
        brazen_context_destroy(context);
        *created = NULL;
    }
    return status;
}

void brazen_context_destroy(brazen_context *context) {
    if (!context) return;
    const brazen_allocator allocator = context->arena.allocator;
    brazen_status_destroy(run_wait(&context->run));
    tree_release(&context->tree);
    run_destroy(&context->run);
    arena_release(&context->arena);
    memory_free(allocator, context);
}

backend_stream *context_stream(const brazen_context *context) { return context->run.stream; }

void context_set_placer(brazen_context *context, context_placer placer) {
    context->placer = placer;
}

// --- Binding. A binding that fails leaves its port unbound. ---

static brazen_status *context_read_tensors(brazen_context *context, const brazen_port *port,
                                           const brazen_tensor *tensors, size_t count,
                                           ports_binding *binding) {
    if (count != 1 && !(port->flags & BRAZEN_PORT_SEQUENCE))
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it is no sequence, but was given %zu tensors; give one", count);
    for (size_t index = 0; index < count; index++) {
        if (index == binding->capacity)
            STATUS_TRY_MEMORY(ARENA_APPEND(&context->arena, binding->tensors, binding->capacity));
        STATUS_TRY(ports_read_tensor(&tensors[index], context->engine->device->memory,
                                     &binding->tensors[index]));
    }
    binding->count = count;
    return NULL;
}

static brazen_status *context_bind(brazen_context *context, const ports *ports, const char *name,
                                   const brazen_tensor *tensors, size_t count) {
    const bool is_input = ports == &context->engine->inputs;
    size_t index;
    STATUS_TRY(ports_find(ports, name, &index));
    ports_binding *binding = &(is_input ? context->inputs : context->outputs)[index];
    binding->is_bound = false;
    if (!tensors) return NULL;
    brazen_status *status =
        context_read_tensors(context, &ports->items[index], tensors, count, binding);
    for (size_t item = 0; is_input && !status && item < count; item++)
        status = ports_check_input(ports, index, &binding->tensors[item]);
    binding->is_bound = !status;
    return status_at(status, "%s '%s'", ports->role, name);
}

brazen_status *brazen_context_bind_input(brazen_context *context, const char *name,
                                         const brazen_tensor *tensors, size_t count) {
    const brazen_engine *engine = context->engine;
    return engine_label(engine, context_bind(context, &engine->inputs, name, tensors, count));
}

brazen_status *brazen_context_bind_output(brazen_context *context, const char *name,
                                          const brazen_tensor *tensor) {
    const brazen_engine *engine = context->engine;
    return engine_label(engine, context_bind(context, &engine->outputs, name, tensor, 1));
}

// --- Running ---

static run_home context_home(const ports_tensor *tensor) {
    return (run_home){tensor->data, tensor->memory, tensor->size};
}

static bool context_is_fed_back(const brazen_context *context) {
    for (size_t index = 0; index < context->engine->inputs.count; index++) {
        const ports_binding *binding = &context->inputs[index];
        for (size_t item = 0; binding->is_bound && item < binding->count; item++)
            if (run_owns(&context->run, binding->tensors[item].data)) return true;
    }
    return false;
}

// Gives an input its slots, and its part of the key.
static brazen_status *context_add_input(brazen_context *context, const brazen_port *port,
                                        const ports_binding *binding) {
    if (!binding->is_bound && !(port->flags & (BRAZEN_PORT_OPTIONAL | BRAZEN_PORT_HAS_DEFAULT)))
        return status_create(BRAZEN_INVALID_ARGUMENT, "input '%s' is missing; give it a tensor",
                             port->name);
    const int64_t count = binding->is_bound ? (int64_t)binding->count : -1;
    text_append_bytes(&context->shapes, &count, sizeof count);
    for (int64_t item = 0; item < count; item++) {
        const ports_tensor *tensor = &binding->tensors[item];
        const int32_t kind[] = {(int32_t)tensor->type, tensor->shape.rank};
        text_append_bytes(&context->shapes, kind, sizeof kind);
        text_append_bytes(&context->shapes, tensor->shape.extents,
                          (size_t)tensor->shape.rank * sizeof(int64_t));
        STATUS_TRY(run_add_input(&context->run, context_home(tensor)));
    }
    return NULL;
}

static brazen_status *context_add_inputs(brazen_context *context) {
    const ports *ports = &context->engine->inputs;
    context->run.slot_count = 0;
    STATUS_TRY(
        run_add_input(&context->run, (run_home){&context->seed, BRAZEN_HOST, sizeof(uint64_t)}));
    context->shapes.length = 0;
    context->shapes.failed = false;
    for (size_t index = 0; index < ports->count; index++)
        STATUS_TRY(context_add_input(context, &ports->items[index], &context->inputs[index]));
    context->input_slot_count = context->run.slot_count;
    return NULL;
}

static brazen_status *context_check_bound_output(const plan_output *output,
                                                 const ports_tensor *bound) {
    if (output->kind != OP_TENSOR)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "it is %s, but is bound to a tensor; leave it unbound",
                             output->kind == OP_SEQUENCE ? "a sequence" : "absent");
    const plan_tensor *result = output->tensors;
    if (result->type == bound->type && graph_shape_equal(&result->shape, &bound->shape))
        return NULL;
    return status_create(BRAZEN_INVALID_ARGUMENT,
                         "it is %s %s, but is bound to %s %s; bind a tensor that matches",
                         number_name(result->type), graph_shape_text(&result->shape).characters,
                         number_name(bound->type), graph_shape_text(&bound->shape).characters);
}

// Finds where the caller wants an output. Without a `result`, the placer cannot be asked yet.
static brazen_status *context_find_home(brazen_context *context, size_t index,
                                        const plan_output *result) {
    const ports_binding *binding = &context->outputs[index];
    run_home *home = &context->sharing.outputs[index];
    *home = binding->is_bound ? context_home(binding->tensors) : (run_home){0};
    if (!result) return NULL;
    if (binding->is_bound) return context_check_bound_output(result, binding->tensors);
    if (!context->placer.place || result->kind != OP_TENSOR) return NULL;
    const plan_tensor *sole = result->tensors;
    brazen_tensor tensor = {NULL, BRAZEN_HOST, sole->type, sole->shape.rank, sole->shape.extents};
    STATUS_TRY(context->placer.place(context->placer.self, index, &tensor));
    *home = (run_home){tensor.data, tensor.memory, sole->size};
    return NULL;
}

// `results` may be null.
static brazen_status *context_find_homes(brazen_context *context, const plan_output *results,
                                         bool *shares_anew) {
    const ports *ports = &context->engine->outputs;
    for (size_t index = 0; index < ports->count; index++)
        STATUS_TRY_AT(context_find_home(context, index, results ? &results[index] : NULL),
                      "output '%s'", ports->items[index].name);
    return sharing_update(&context->sharing, &context->run, context->input_slot_count, shares_anew);
}

static brazen_status *context_add_output(brazen_context *context, size_t port,
                                         const plan_output *output) {
    run *run = &context->run;
    run_home home = context->sharing.outputs[port];
    for (const plan_tensor *tensor = output->tensors; tensor < output->tensors + output->count;
         tensor++) {
        home.size = tensor->size;
        if (home.size > 0)
            STATUS_TRY(tensor->is_in_place
                           ? run_add_output_in_place(run, home)
                           : run_add_output(run, home, context->sharing.overlaps[port]));
    }
    return NULL;
}

// After an overflow, which a wait has found, all further plans are in float32.
static void context_widen(brazen_context *context) {
    tree_release(&context->tree);
    context->tree.style.is_wide = true;
    context->run.overflowed = NULL;
}

// Finds or makes the plan for the inputs and what shares their memory, and runs all of it but its
// last step.
static brazen_status *context_walk(brazen_context *context, plan_step **last) {
    const sharing *sharing = &context->sharing;
    context->tree.style.shared_inputs = sharing->shared_count ? sharing->inputs : NULL;
    if (sharing->shared_count)
        text_append_bytes(&context->shapes, sharing->inputs, sharing->output_count * sizeof(int));
    const plan_key key = {text_string(&context->shapes), context->shapes.length};
    STATUS_TRY_MEMORY(key.bytes);
    return tree_walk(&context->tree, context->engine, context->inputs, key, &context->run, last);
}

// A placer tells where the outputs lie only once their shapes are known. Until then they are taken
// to share what they shared in the last run.
static brazen_status *context_plan(brazen_context *context, plan_step **last) {
    const brazen_engine *engine = context->engine;
    context->finished = NULL;
    if (context->run.overflowed) context_widen(context);
    run_begin(&context->run, context_is_fed_back(context));
    context->seed++;
    STATUS_TRY(context_add_inputs(context));
    STATUS_TRY(profiles_check(&engine->profiles, &engine->inputs, context->inputs));
    if (!context->placer.place) STATUS_TRY(context_find_homes(context, NULL, &(bool){false}));
    return context_walk(context, last);
}

brazen_status *context_rehearse(brazen_context *context, const rehearsal *rehearsal,
                                bool *read_values) {
    context->tree.style.rehearsal = rehearsal;
    brazen_status *status = context_plan(context, &(plan_step *){NULL});
    *read_values = context->tree.style.cut_count > 0;
    return engine_label(context->engine, status);
}

static brazen_status *context_enqueue(brazen_context *context) {
    const brazen_engine *engine = context->engine;
    run *run = &context->run;
    plan_step *last;
    STATUS_TRY(context_plan(context, &last));
    bool shares_anew;
    STATUS_TRY(context_find_homes(context, last->outputs, &shares_anew));
    if (shares_anew) {
        STATUS_TRY(context_add_inputs(context));
        STATUS_TRY(context_walk(context, &last));
    }
    for (size_t index = 0; index < engine->outputs.count; index++)
        STATUS_TRY_AT(context_add_output(context, index, &last->outputs[index]), "output '%s'",
                      engine->outputs.items[index].name);
    STATUS_TRY(run_segment(run, &last->segment, last->first_slot));
    for (size_t slot = last->first_slot; slot < run->slot_count; slot++)
        STATUS_TRY(run_deliver(run, slot));
    context->finished = last;
    return NULL;
}

brazen_status *brazen_context_enqueue(brazen_context *context) {
    run *run = &context->run;
    run->is_called_off = false;
    brazen_status *status = context_enqueue(context);
    // A rank that fails by itself tells the others here, whichever meeting they have come to.
    if (!run->is_called_off) status = run_meet(run, (world_meeting){"ending a run"}, status);
    run->is_unsettled = !status;
    if (status) context->finished = NULL;
    // After a failure, the caller may free the bound memory at once.
    if (status) status = status_first(status, run_wait(run));
    return engine_label(context->engine, status);
}

brazen_status *brazen_context_wait(brazen_context *context) {
    run *run = &context->run;
    run->busy = true; // our front ends add work to the stream too
    brazen_status *status = run_wait(run);
    if (run->is_unsettled) status = run_meet(run, (world_meeting){"waiting for a run"}, status);
    run->is_unsettled = false;
    if (status) context->finished = NULL;
    return engine_label(context->engine, status);
}

bool context_has_overflowed(const brazen_context *context) {
    return context->run.overflowed != NULL;
}

brazen_status *context_trail(brazen_context *context) {
    bool has_fault = false;
    STATUS_TRY(context->run.device->functions->trail(context->run.stream, &has_fault));
    STATUS_TRY(run_vote(&context->run, "looking for faults", &has_fault));
    return has_fault ? brazen_context_wait(context) : NULL;
}

static brazen_status *context_run_once(brazen_context *context) {
    STATUS_TRY(brazen_context_enqueue(context));
    return brazen_context_wait(context);
}

// Whether the last run has written over its inputs, which have the first slots.
static bool context_ran_in_place(const brazen_context *context) {
    const run *run = &context->run;
    const size_t first_result = context->input_slot_count;
    for (size_t result = first_result; result < run->slot_count; result++)
        for (size_t input = PLAN_FIRST_INPUT_SLOT; input < first_result; input++)
            if (run_homes_overlap(run->homes[input], run->homes[result])) return true;
    return false;
}

brazen_status *brazen_context_run(brazen_context *context) {
    run *run = &context->run;
    const bool follows_others = run->suspect != NULL; // an overflow could be theirs
    brazen_status *status = context_run_once(context);
    if (!status) return NULL;
    bool is_final = !run->overflowed || follows_others || context_ran_in_place(context);
    brazen_status *lost = run_vote(run, "deciding whether to repeat a run", &is_final);
    if (is_final || lost) return status_first(status, lost);
    brazen_status_destroy(status);
    status_log(context->engine->backend_options.logger, BRAZEN_WARNING,
               "node '%s': a value is too large for float16, so this run is repeated in float32, "
               "and later ones stay there; for more speed, choose the precision bf16",
               run->overflowed);
    context->seed--;
    if (run->report) *run->report = (context_report){0};
    return context_run_once(context);
}

brazen_status *context_profile(brazen_context *context, arena *arena, context_report *report) {
    *report = (context_report){0};
    context->run.report = report;
    context->run.report_arena = arena;
    brazen_status *status = brazen_context_run(context);
    context->run.report = NULL;
    for (const plan_step *step = context->finished; step && step->plan;
         step = step->plan->first_step->parent)
        report->weight_bytes += step->plan->weights.bytes;
    return status;
}

// --- Results ---

static brazen_status *context_locate(run *run, const plan_output *output, brazen_memory memory,
                                     const brazen_tensor **located) {
    void *room;
    STATUS_TRY(storage_stack_take(&run->frame->host, output->count * sizeof **located, &room));
    brazen_tensor *tensors = room;
    for (size_t item = 0; item < output->count; item++) {
        const plan_tensor *result = &output->tensors[item];
        STATUS_TRY(ports_check_memory(memory, result->type, run->device->memory));
        // An empty tensor has no slot, but callers are spared a null address.
        tensors[item] =
            (brazen_tensor){room, memory, result->type, result->shape.rank, result->shape.extents};
        if (result->size > 0)
            STATUS_TRY(run_locate(run, result->slot, memory, &tensors[item].data));
    }
    *located = tensors;
    return NULL;
}

static brazen_status *context_output(brazen_context *context, const char *name,
                                     brazen_memory memory, const brazen_tensor **tensors,
                                     size_t *count) {
    size_t index;
    STATUS_TRY(ports_find(&context->engine->outputs, name, &index));
    if (!context->finished)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "no run has given output '%s'; run the context first", name);
    const plan_output *output = &context->finished->outputs[index];
    if (output->kind == OP_SEQUENCE && !count)
        return status_create(BRAZEN_INVALID_ARGUMENT,
                             "output '%s' is a sequence; ask for its count too", name);
    if (output->kind == OP_ABSENT) return NULL;
    if (memory == BRAZEN_HOST && context->run.busy) {
        brazen_status *status = run_wait(&context->run);
        if (status) context->finished = NULL;
        STATUS_TRY(status);
    }
    STATUS_TRY_AT(context_locate(&context->run, output, memory, tensors), "output '%s'", name);
    if (count) *count = output->count;
    return NULL;
}

brazen_status *brazen_context_output(brazen_context *context, const char *name,
                                     brazen_memory memory, const brazen_tensor **tensors,
                                     size_t *count) {
    *tensors = NULL;
    if (count) *count = 0;
    return engine_label(context->engine, context_output(context, name, memory, tensors, count));
}
