#include "engine/rehearsal.h"

#include "engine/state.h"

typedef struct rehearsal_input {
    const brazen_port *port; // null if it keeps its default
    graph_shape shape;
} rehearsal_input;

typedef struct rehearsal_inputs {
    rehearsal_input *items;
    size_t largest_bytes;
    const char *unknown; // one that cannot be made up
} rehearsal_inputs;

static const char *const rehearsal_bound_names[] = {"min", "opt", "max"};

// An extent with no lower bound is planned at its best.
static graph_shape rehearsal_shape(const brazen_range *range, profiles_bound bound) {
    graph_shape shape = profiles_shape(range, bound);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.extents[axis] == 0) shape.extents[axis] = range->opt[axis];
    return shape;
}

bool rehearsal_is_needed(const profiles *profiles, size_t profile, profiles_bound bound) {
    const brazen_range *range;
    for (size_t input = 0; (range = profiles_range(profiles, profile, input)); input++) {
        if (range->rank < 0) continue;
        const graph_shape shape = rehearsal_shape(range, bound);
        const graph_shape best = profiles_shape(range, PROFILES_OPT);
        if (!graph_shape_equal(&shape, &best)) return true;
    }
    return bound == PROFILES_OPT;
}

// False if the model leaves some of it free.
static bool rehearsal_declared_shape(const brazen_port *port, graph_shape *shape) {
    for (shape->rank = 0; shape->rank < port->rank; shape->rank++)
        if ((shape->extents[shape->rank] = port->shape[shape->rank]) < 0) return false;
    return port->rank >= 0;
}

static void rehearsal_choose(const rehearsal *rehearsal, size_t index, rehearsal_inputs *inputs) {
    const brazen_engine *engine = rehearsal->engine;
    const brazen_port *port = &engine->inputs.items[index];
    const brazen_range *range = profiles_range(&engine->profiles, rehearsal->profile, index);
    rehearsal_input *input = &inputs->items[index];
    if (range && range->rank >= 0) {
        input->shape = rehearsal_shape(range, rehearsal->bound);
    } else if (port->flags & BRAZEN_PORT_HAS_DEFAULT) {
        return;
    } else if (!rehearsal_declared_shape(port, &input->shape)) {
        inputs->unknown = port->name;
    }
    if (port->type == BRAZEN_STRING || port->type == BRAZEN_UNDEFINED ||
        port->flags & BRAZEN_PORT_SEQUENCE)
        inputs->unknown = port->name;
    input->port = port;
    size_t bytes = number_bytes(port->type);
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (__builtin_mul_overflow(bytes, input->shape.extents[axis], &bytes)) bytes = SIZE_MAX;
    inputs->largest_bytes = MAX(inputs->largest_bytes, bytes);
}

static brazen_status *rehearsal_plan(const rehearsal *rehearsal, const rehearsal_inputs *inputs,
                                     bool *read_values) {
    os_mapping zeros;
    STATUS_TRY(os_map_zeros(inputs->largest_bytes, &zeros));
    brazen_context *context;
    brazen_status *status = brazen_context_create(rehearsal->engine, NULL, &context);
    for (size_t index = 0; index < rehearsal->engine->inputs.count && !status; index++) {
        const rehearsal_input *input = &inputs->items[index];
        if (!input->port) continue;
        const brazen_tensor tensor = {(void *)zeros.bytes, BRAZEN_HOST, input->port->type,
                                      input->shape.rank, input->shape.extents};
        status = brazen_context_bind_input(context, input->port->name, &tensor, 1);
    }
    if (!status) status = context_rehearse(context, rehearsal, read_values);
    brazen_context_destroy(context);
    os_unmap_file(&zeros);
    return status;
}

static brazen_status *rehearsal_judge(const rehearsal *rehearsal, brazen_status *status,
                                      bool read_values) {
    const brazen_code code = brazen_status_code(status);
    const bool is_certain = rehearsal->bound == PROFILES_OPT && !read_values;
    const bool ends_build =
        code == BRAZEN_DEVICE_ERROR || code == BRAZEN_INTERNAL_ERROR || code == BRAZEN_CANCELLED;
    if (!status || is_certain || ends_build) return status;
    status_log(rehearsal->engine->backend_options.logger, BRAZEN_WARNING,
               "the engine lacks kernels for its %s shapes, which fail%s: %s",
               rehearsal_bound_names[rehearsal->bound], read_values ? " on inputs of zeros" : "",
               brazen_status_message(status));
    brazen_status_destroy(status);
    return NULL;
}

static brazen_status *rehearsal_try(const rehearsal *rehearsal, rehearsal_inputs *inputs) {
    const brazen_engine *engine = rehearsal->engine;
    for (size_t index = 0; index < engine->inputs.count; index++)
        rehearsal_choose(rehearsal, index, inputs);
    const bool is_opt = rehearsal->bound == PROFILES_OPT;
    if (inputs->unknown && is_opt && (engine->device->architecture || rehearsal->absent_count))
        status_log(engine->backend_options.logger, BRAZEN_NOTICE,
                   "kernels are left to the first run, as input '%s' has no known shape or is no "
                   "tensor of numbers; to store them, give a profile",
                   inputs->unknown);
    if (inputs->unknown) return NULL;
    bool read_values = false;
    brazen_status *status = rehearsal_plan(rehearsal, inputs, &read_values);
    return rehearsal_judge(rehearsal, status, read_values);
}

brazen_status *rehearsal_run(const rehearsal *rehearsal) {
    arena scratch = {.allocator = rehearsal->engine->arena.allocator};
    rehearsal_inputs inputs = {
        ARENA_NEW(&scratch, rehearsal_input, rehearsal->engine->inputs.count)};
    brazen_status *status = inputs.items ? rehearsal_try(rehearsal, &inputs) : status_no_memory();
    arena_release(&scratch);
    return status;
}
