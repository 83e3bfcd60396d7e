// Each run borrows a context that works on its stream, and waits for the result: only then are its
// faults known, and may ONNX Runtime hand its tensors' memory to a run on another stream.
#include "compute.h"

#include <string.h>

#include "base/number.h"
#include "engine/engine.h"

// An application that makes a new stream for each run must not leave a context behind for each.
enum { COMPUTE_MOST_IDLE = 16 };

typedef struct worker {
    brazen_context *context;
    void *stream;
} worker;

typedef struct compute {
    OrtNodeComputeInfo info;
    arena arena;
    brazen_engine *engine;
    void *stream;
    const brazen_port **inputs; // the engine's, by the fused node's; null for an omitted one
    size_t *output_positions;   // among the fused node's, by the engine's
    size_t input_count, output_count;
    const brazen_port *withheld; // an input of the engine that the fused node lacks, or null
    os_mutex mutex;
    worker idle[COMPUTE_MOST_IDLE]; // the most recently used last
    size_t idle_count;
} compute;

// One run.
typedef struct call {
    const compute *compute;
    OrtKernelContext *kernel;
    brazen_context *context;
    arena arena;
    OrtValue **items; // copies of the tensors of sequences
    size_t item_count;
} call;

// --- Contexts ---

static worker compute_remove_idle(compute *compute, size_t index) {
    const worker removed = compute->idle[index];
    memmove(&compute->idle[index], &compute->idle[index + 1],
            (--compute->idle_count - index) * sizeof removed);
    return removed;
}

static brazen_status *compute_borrow(compute *compute, void *stream, worker *borrowed) {
    *borrowed = (worker){.stream = stream};
    os_lock(&compute->mutex);
    for (size_t index = compute->idle_count; !borrowed->context && index-- > 0;)
        if (compute->idle[index].stream == stream) *borrowed = compute_remove_idle(compute, index);
    os_unlock(&compute->mutex);
    if (borrowed->context) return NULL;
    return brazen_context_create(compute->engine, stream, &borrowed->context);
}

static void compute_return(compute *compute, worker returned) {
    worker oldest = {0};
    os_lock(&compute->mutex);
    if (compute->idle_count == COMPUTE_MOST_IDLE) oldest = compute_remove_idle(compute, 0);
    compute->idle[compute->idle_count++] = returned;
    os_unlock(&compute->mutex);
    brazen_context_destroy(oldest.context);
}

// --- Inputs and outputs ---

static brazen_status *call_bind_sequence(call *call, const char *name, const OrtValue *sequence) {
    size_t count;
    OrtAllocator *allocator;
    ORT_TRY(GetValueCount, sequence, &count);
    ORT_TRY(GetAllocatorWithDefaultOptions, &allocator);
    brazen_tensor *tensors = ARENA_NEW(&call->arena, brazen_tensor, count);
    STATUS_TRY_MEMORY(tensors);
    for (size_t index = 0; index < count; index++) {
        OrtValue **item = ARENA_APPEND(&call->arena, call->items, call->item_count);
        STATUS_TRY_MEMORY(item);
        ORT_TRY(GetValue, sequence, (int)index, allocator, item);
        STATUS_TRY(ort_read_tensor(&call->arena, *item, &tensors[index]));
    }
    return brazen_context_bind_input(call->context, name, tensors, count);
}

static brazen_status *call_bind_input(call *call, size_t position) {
    const brazen_port *port = call->compute->inputs[position];
    if (!port) return NULL;
    const OrtValue *value;
    int is_present = 0;
    ORT_TRY(KernelContext_GetInput, call->kernel, position, &value);
    if (value) ORT_TRY(HasValue, value, &is_present);
    if (!is_present) return brazen_context_bind_input(call->context, port->name, NULL, 0);
    if (port->flags & BRAZEN_PORT_SEQUENCE) return call_bind_sequence(call, port->name, value);
    brazen_tensor tensor;
    STATUS_TRY(ort_read_tensor(&call->arena, value, &tensor));
    return brazen_context_bind_input(call->context, port->name, &tensor, 1);
}

static brazen_status *call_get_output(const call *call, size_t output, const brazen_tensor *tensor,
                                      OrtValue **value) {
    return ORT_CALL(KernelContext_GetOutput, call->kernel, call->compute->output_positions[output],
                    tensor->shape, (size_t)tensor->rank, value);
}

// Has kernels write straight to ONNX Runtime's tensor, which is the caller's if it is bound.
static brazen_status *call_place_output(void *self, size_t output, brazen_tensor *tensor) {
    call *call = self;
    if (tensor->type == BRAZEN_STRING) return NULL;
    OrtValue *value;
    brazen_tensor placed;
    STATUS_TRY(call_get_output(call, output, tensor, &value));
    STATUS_TRY(ort_read_tensor(&call->arena, value, &placed));
    if (placed.type != tensor->type)
        return status_create(BRAZEN_INVALID_MODEL,
                             "it is %s, but the model declares %s; export the model again",
                             number_name(tensor->type), number_name(placed.type));
    tensor->data = placed.data;
    tensor->memory = placed.memory;
    return NULL;
}

static brazen_status *call_deliver_strings(call *call, size_t output) {
    const brazen_port *port = brazen_engine_output(call->compute->engine, output);
    if (port->type != BRAZEN_STRING) return NULL;
    const brazen_tensor *tensor;
    STATUS_TRY(brazen_context_output(call->context, port->name, BRAZEN_HOST, &tensor, NULL));
    if (!tensor) return NULL;
    OrtValue *value;
    STATUS_TRY(call_get_output(call, output, tensor, &value));
    return ORT_CALL(FillStringTensor, value, tensor->data, ort_element_count(tensor));
}

static brazen_status *call_run(call *call) {
    for (size_t position = 0; position < call->compute->input_count; position++)
        STATUS_TRY(call_bind_input(call, position));
    context_set_placer(call->context, (context_placer){call_place_output, call});
    STATUS_TRY(brazen_context_run(call->context));
    for (size_t output = 0; output < call->compute->output_count; output++)
        STATUS_TRY(call_deliver_strings(call, output));
    return NULL;
}

static brazen_status *compute_run(compute *compute, OrtKernelContext *kernel) {
    if (compute->withheld)
        return status_create(BRAZEN_UNSUPPORTED,
                             "ONNX Runtime does not pass '%s' on, as before 1.27 it gives a plugin "
                             "no value that only subgraphs read; open the context model that this "
                             "session has written",
                             compute->withheld->name);
    void *stream = NULL;
    if (engine_backend(compute->engine)->memory == BRAZEN_CUDA)
        ORT_TRY(KernelContext_GetGPUComputeStream, kernel, &stream);
    worker worker;
    STATUS_TRY(compute_borrow(compute, stream ? stream : compute->stream, &worker));
    call call = {compute, kernel, worker.context};
    brazen_status *status = call_run(&call);
    compute_return(compute, worker);
    for (size_t index = 0; index < call.item_count; index++) ort->ReleaseValue(call.items[index]);
    arena_release(&call.arena);
    return status;
}

// --- ONNX Runtime's table ---

static OrtStatus *compute_create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                                       void **state) {
    (void)context;
    *state = info;
    return NULL;
}

static void compute_release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info, (void)state;
}

static OrtStatus *compute_compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel) {
    (void)state;
    return ort_give_status(compute_run((compute *)info, kernel));
}

// --- Matching ports ---

// Gives `count` for a name that is not there.
static size_t compute_find(const char *const *names, size_t count, const char *name) {
    size_t position = 0;
    while (position < count && strcmp(names[position], name) != 0) position++;
    return position;
}

static brazen_status *compute_match_ports(compute *compute, const ort_node *fused) {
    arena *arena = &compute->arena;
    const char **inputs, **outputs;
    STATUS_TRY(ort_read_names(arena, fused->inputs, &inputs));
    STATUS_TRY(ort_read_names(arena, fused->outputs, &outputs));
    compute->input_count = fused->inputs.count;
    STATUS_TRY_MEMORY(compute->inputs = ARENA_NEW(arena, const brazen_port *, fused->inputs.count));
    const brazen_port *port;
    for (size_t index = 0; (port = brazen_engine_input(compute->engine, index)); index++) {
        const size_t position = compute_find(inputs, fused->inputs.count, port->name);
        if (position < fused->inputs.count)
            compute->inputs[position] = port;
        else
            compute->withheld = port;
    }
    while ((port = brazen_engine_output(compute->engine, compute->output_count))) {
        size_t *position = ARENA_APPEND(arena, compute->output_positions, compute->output_count);
        STATUS_TRY_MEMORY(position);
        *position = compute_find(outputs, fused->outputs.count, port->name);
        if (*position == fused->outputs.count)
            return status_create(BRAZEN_INVALID_MODEL,
                                 "the compiled context has the output '%s', but its node does not; "
                                 "compile the model again",
                                 port->name);
    }
    return NULL;
}

brazen_status *compute_create(brazen_engine *engine, const ort_node *fused, void *stream,
                              OrtNodeComputeInfo **info) {
    arena arena = {0};
    compute *compute = ARENA_NEW(&arena, struct compute, 1);
    if (!compute) {
        brazen_engine_destroy(engine);
        return status_no_memory();
    }
    *compute = (struct compute){
        {ORT_OLDEST_API, compute_create_state, compute_compute, compute_release_state},
        arena,
        engine,
        stream};
    brazen_status *status = compute_match_ports(compute, fused);
    if (status)
        compute_destroy(&compute->info);
    else
        *info = &compute->info;
    return status;
}

void compute_destroy(OrtNodeComputeInfo *info) {
    compute *compute = (struct compute *)info;
    for (size_t index = 0; index < compute->idle_count; index++)
        brazen_context_destroy(compute->idle[index].context);
    brazen_engine_destroy(compute->engine);
    arena_release(&compute->arena);
}
