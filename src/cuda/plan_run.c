// Runs a plan: launch by launch the first time, and as a CUDA graph from then on.
//
// The graph is built node by node. Capturing a stream would give the same graph, but would make
// any other thread of the process fail that synchronises the GPU meanwhile. So only cuBLASLt's
// calls and plans with collectives are captured, as nothing else tells what those launch.
#include "cuda/plan.h"

static const void *plan_address_of(const cuda_binding *binding, const cuda_stream *stream,
                                   void *const *addresses) {
    if (binding->buffer) return addresses[binding->buffer->index];
    return binding->kind == CUDA_BIND_WORKSPACE ? stream->workspace : stream->fault_on_device;
}

static brazen_status *plan_patch(cuda_plan *plan, const cuda_stream *stream,
                                 void *const *addresses) {
    for (cuda_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (cuda_patch *patch = step->patches; patch < step->patches + step->patch_count;
             patch++) {
            const void *address = plan_address_of(&patch->binding, stream, addresses);
            if (address == patch->address) continue;
            STATUS_TRY(cuda_step_bind(step, &plan->device->driver, &patch->binding, address));
            patch->address = address;
        }
    return NULL;
}

// --- Launch by launch ---

static brazen_status *plan_launch_step(cuda_step *step, const cuda_stream *stream, bool overlap) {
    const backend_collectives *collectives = stream->device->backend.collectives;
    void *const *addresses = step->arguments;
    if (step->kernel->kind == KERNEL_COLLECTIVE)
        return collectives->run(collectives->self, step->kernel, addresses[0], addresses[1],
                                (backend_stream *)stream);
    if (step->vendor_product)
        STATUS_TRY(cublas_launch(&stream->device->cublas, step->vendor_product, step->arguments,
                                 stream->handle));
    if (step->blocks == 0) return NULL;
    driver_launch_attribute early = {DRIVER_PROGRAMMATIC_STREAM_SERIALIZATION, {.flag = 1}};
    const driver_launch launch = {
        .grid = {step->blocks, 1, 1},
        .block = {step->threads, 1, 1},
        .shared_bytes = step->shared_bytes,
        .stream = stream->handle,
        .attributes = &early,
        .attribute_count = overlap && step->starts_early,
    };
    STATUS_TRY_AT(DRIVER_CALL(&stream->device->driver, cuLaunchKernelEx, &launch, step->function,
                              &step->arguments, NULL),
                  "kernel %s", step->tactic);
    return NULL;
}

static brazen_status *plan_launch_steps(cuda_plan *plan, const cuda_stream *stream) {
    for (size_t index = 0; index < plan->step_count; index++)
        STATUS_TRY(plan_launch_step(&plan->steps[index], stream, true));
    return NULL;
}

static brazen_status *plan_time_steps(cuda_plan *plan, const cuda_stream *stream,
                                      driver_event **marks, backend_kernel_report *reports) {
    const cuda_driver *driver = &plan->device->driver;
    STATUS_TRY(cuda_stream_mark(stream, &marks[0]));
    for (size_t index = 0; index < plan->step_count; index++) {
        STATUS_TRY(plan_launch_step(&plan->steps[index], stream, false));
        STATUS_TRY(cuda_stream_mark(stream, &marks[index + 1]));
    }
    DRIVER_TRY(driver, cuStreamSynchronize, stream->handle);
    for (size_t index = 0; index < plan->step_count; index++) {
        reports[index].tactic = plan->steps[index].tactic;
        STATUS_TRY(
            cuda_seconds_between(driver, marks[index], marks[index + 1], &reports[index].seconds));
    }
    return NULL;
}

static brazen_status *plan_profile(cuda_plan *plan, const cuda_stream *stream,
                                   backend_kernel_report *reports) {
    arena scratch = {.allocator = plan->arena.allocator};
    driver_event **marks = ARENA_NEW(&scratch, driver_event *, plan->step_count + 1);
    STATUS_TRY_MEMORY(marks);
    brazen_status *status = plan_time_steps(plan, stream, marks, reports);
    for (size_t index = 0; index <= plan->step_count && marks[index]; index++)
        plan->device->driver.cuEventDestroy(marks[index]);
    arena_release(&scratch);
    return status;
}

// --- As a graph ---

static driver_kernel_node plan_describe_node(cuda_step *step) {
    return (driver_kernel_node){
        .function = step->function,
        .grid = {step->blocks, 1, 1},
        .block = {step->threads, 1, 1},
        .shared_bytes = step->shared_bytes,
        .parameters = &step->arguments,
    };
}

static brazen_status *plan_capture(cuda_device *device, cuda_step *steps, size_t count,
                                   driver_graph **graph) {
    const cuda_driver *driver = &device->driver;
    cuda_stream stream = {device};
    DRIVER_TRY(driver, cuStreamCreate, &stream.handle, DRIVER_STREAM_NON_BLOCKING);
    brazen_status *status =
        DRIVER_CALL(driver, cuStreamBeginCapture, stream.handle, DRIVER_CAPTURE_RELAXED);
    if (!status) {
        for (size_t index = 0; index < count && !status; index++)
            status = plan_launch_step(&steps[index], &stream, index > 0);
        status =
            status_first(status, DRIVER_CALL(driver, cuStreamEndCapture, stream.handle, graph));
    }
    driver->cuStreamDestroy(stream.handle);
    return status;
}

// Adds a step's node to `graph`, or without one updates it in the executable.
static brazen_status *plan_set_node(cuda_plan *plan, cuda_step *step, driver_graph *graph) {
    const cuda_driver *driver = &plan->device->driver;
    if (!step->vendor_product) {
        const driver_kernel_node node = plan_describe_node(step);
        return graph ? DRIVER_CALL(driver, cuGraphAddKernelNode, &step->node, graph, NULL, 0, &node)
                     : DRIVER_CALL(driver, cuGraphExecKernelNodeSetParams, plan->executable,
                                   step->node, &node);
    }
    driver_graph *child = NULL;
    brazen_status *status = plan_capture(plan->device, step, 1, &child);
    if (!status)
        status = graph ? DRIVER_CALL(driver, cuGraphAddChildGraphNode, &step->node, graph, NULL, 0,
                                     child)
                       : DRIVER_CALL(driver, cuGraphExecChildGraphNodeSetParams, plan->executable,
                                     step->node, child);
    if (child) driver->cuGraphDestroy(child);
    return status;
}

// Whether a step can run beside all of those from `first` up to it.
static bool plan_runs_beside(const cuda_step *first, const cuda_step *step) {
    enum { MOST_SIDE_BY_SIDE = 4 };
    for (const cuda_step *other = first; other < step; other++)
        if ((other->uses_workspace && step->uses_workspace) ||
            !kernels_are_independent(other->kernel, step->kernel))
            return false;
    return step - first < (step->reads_early ? 1 : MOST_SIDE_BY_SIDE);
}

// The steps form groups that run side by side, each group after the whole of the one before.
static brazen_status *plan_chain_nodes(cuda_plan *plan, driver_graph *graph) {
    static const driver_edge plain = {0};
    static const driver_edge early = {.from_port = DRIVER_KERNEL_NODE_PORT_PROGRAMMATIC,
                                      .type = DRIVER_DEPENDENCY_TYPE_PROGRAMMATIC};
    const cuda_driver *driver = &plan->device->driver;
    const cuda_step *group = plan->steps, *group_before = group;
    for (cuda_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        STATUS_TRY(plan_set_node(plan, step, graph));
        step->node_is_stale = false;
        if (!plan_runs_beside(group, step)) {
            group_before = group;
            group = step;
        }
        for (const cuda_step *before = group_before; before < group; before++)
            DRIVER_TRY(driver, cuGraphAddDependencies, graph, &before->node, &step->node,
                       step->starts_early && !before->vendor_product ? &early : &plain, 1);
    }
    return DRIVER_CALL(driver, cuGraphInstantiateWithFlags, &plan->executable, graph, 0);
}

static brazen_status *plan_build_graph(cuda_plan *plan) {
    driver_graph *graph = NULL;
    DRIVER_TRY(&plan->device->driver, cuGraphCreate, &graph, 0);
    brazen_status *status = plan_chain_nodes(plan, graph);
    if (status)
        plan->device->driver.cuGraphDestroy(graph);
    else
        plan->graph = graph;
    return status;
}

static brazen_status *plan_launch_graph(cuda_plan *plan, const cuda_stream *stream) {
    const cuda_driver *driver = &plan->device->driver;
    if (!plan->graph) STATUS_TRY(plan_build_graph(plan));
    for (cuda_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->node_is_stale) STATUS_TRY(plan_set_node(plan, step, NULL));
        step->node_is_stale = false;
    }
    return DRIVER_CALL(driver, cuGraphLaunch, plan->executable, stream->handle);
}

// --- With collectives ---

// NCCL's part of a graph cannot be updated, so new addresses take a new graph.
static brazen_status *plan_capture_anew(cuda_plan *plan) {
    const cuda_driver *driver = &plan->device->driver;
    if (plan->graph) {
        driver->cuGraphExecDestroy(plan->executable);
        driver->cuGraphDestroy(plan->graph);
    }
    driver_graph *graph = plan->graph = NULL;
    brazen_status *status = plan_capture(plan->device, plan->steps, plan->step_count, &graph);
    if (!status)
        status = DRIVER_CALL(driver, cuGraphInstantiateWithFlags, &plan->executable, graph, 0);
    if (status && graph) driver->cuGraphDestroy(graph);
    if (!status) plan->graph = graph;
    for (size_t index = 0; index < plan->step_count; index++)
        plan->steps[index].node_is_stale = false;
    return status;
}

// NCCL wants all ranks to launch directly, or all to replay graphs that they captured together.
static brazen_status *plan_launch_together(cuda_plan *plan, const cuda_stream *stream,
                                           bool is_direct) {
    enum { DIRECTLY = 1, ANEW = 2 };
    const backend_collectives *collectives = plan->device->backend.collectives;
    if (!collectives->stay_on_device) return plan_launch_steps(plan, stream);
    unsigned wishes = is_direct ? DIRECTLY : plan->graph ? 0 : ANEW;
    for (size_t index = 0; index < plan->step_count; index++)
        if (plan->steps[index].node_is_stale) wishes |= ANEW;
    STATUS_TRY(collectives->vote(collectives->self, &wishes));
    if (wishes & DIRECTLY) return plan_launch_steps(plan, stream);
    if (wishes & ANEW) STATUS_TRY(plan_capture_anew(plan));
    return DRIVER_CALL(&plan->device->driver, cuGraphLaunch, plan->executable, stream->handle);
}

static brazen_status *plan_run(cuda_plan *plan, const cuda_stream *stream, void *const *addresses,
                               backend_kernel_report *reports) {
    STATUS_TRY(plan_patch(plan, stream, addresses));
    if (reports) return plan_profile(plan, stream, reports);
    // A caller who captures its stream gets our kernels as nodes of its own graph.
    int capturing = 0;
    if (!stream->owned)
        DRIVER_TRY(&plan->device->driver, cuStreamIsCapturing, stream->handle, &capturing);
    const bool direct =
        !plan->has_run || plan->step_count < 2 || capturing || plan->device->backend.avoids_graphs;
    plan->has_run = true;
    if (plan->has_collectives) return plan_launch_together(plan, stream, direct);
    return direct ? plan_launch_steps(plan, stream) : plan_launch_graph(plan, stream);
}

brazen_status *cuda_plan_run(backend_plan *opaque, backend_stream *stream, void *const *addresses,
                             backend_kernel_report *reports) {
    cuda_plan *plan = (cuda_plan *)opaque;
    STATUS_TRY(cuda_enter(plan->device));
    return cuda_leave(plan->device, plan_run(plan, (cuda_stream *)stream, addresses, reports));
}
